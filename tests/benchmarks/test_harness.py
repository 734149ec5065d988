import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.compilers import FARM, HALIDE
from benchmarks.isolation import MeasurementError, in_new_process
from benchmarks.memory import peak_growth
from benchmarks.outputs import MismatchError, compare, poison
from benchmarks.report import Report
from benchmarks.settings import Settings


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_one_file_loads_under_each_compiler():
    assert FARM.load("blur").hl.__name__ == "farm.hl"
    assert HALIDE.load("blur").hl.__name__ == "halide"


def test_a_callable_from_the_other_compiler_is_refused():
    compiled = HALIDE.compile(HALIDE.load("rotate").rotate, "host")
    with pytest.raises(RuntimeError, match="farm should have compiled"):
        FARM.vouch(compiled)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.float32])
def test_an_unwritten_element_is_a_mismatch(dtype):
    expected, actual = np.arange(6, dtype=dtype).reshape(2, 3), np.empty((2, 3), dtype)
    poison([actual], [expected])
    actual.flat[:5] = expected.flat[:5]
    with pytest.raises(MismatchError, match=r"1 of 6 values differ.* at \(1, 2\)"):
        compare([actual], [expected], integer_tolerance=1)


def test_integers_must_be_equal_unless_a_tolerance_is_given():
    assert compare([np.uint8([4])], [np.uint8([5])], integer_tolerance=1) == 1
    with pytest.raises(MismatchError):
        compare([np.uint8([4])], [np.uint8([5])])
    with pytest.raises(MismatchError):
        compare([np.int8([127])], [np.int8([-128])], integer_tolerance=1)


def test_peak_memory_counts_what_the_call_freed_again():
    assert peak_growth(lambda: np.ones(40 << 20, np.uint8).sum()) == pytest.approx(40 << 20, rel=0.1)


def test_a_process_that_dies_fails_only_its_measurement():
    with pytest.raises(MeasurementError, match="status 3"):
        in_new_process(os._exit, 3)


def test_report_gives_geometric_means_and_failures():
    report = Report("Title", Settings("host", 1, 0), {"a": {"ms": 1, "x": 2}, "b": {"ms": 1, "x": 8}})
    report.failures["c"] = "crashed"
    report.add_geometric_means("x")
    assert "| geometric mean of 2 |      | 4.00 |" in report.markdown()
    assert "FAILED c: crashed" in report.markdown()


def test_an_unknown_pipeline_is_a_usage_error():
    result = benchmarks("blurr")
    assert result.returncode == 2
    assert "no pipeline 'blurr'" in result.stderr


def test_a_quick_run_reports_both_compilers():
    result = benchmarks("rotate", "--quick", "--scale", "0.05", "--json")
    assert result.returncode == 0, result.stderr
    row = json.loads(result.stdout)["rows"]["rotate"]
    assert row["speed-up"] == pytest.approx(row["Halide ms"] / row["farm ms"])
