import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import emulated, halide_library
from benchmarks.settings import Settings


def test_both_compilers_are_counted_on_each_target(need, tmp_path):
    need(shutil.which("qemu-hexagon"), "qemu-user")
    options = ["--scale", "0.01", "--seconds", "0.01", "--json", "--dump", tmp_path]
    command = [sys.executable, "-m", "benchmarks", "emulated", "blur", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reports = json.loads(done.stdout)
    for target, unit in dict(arm64="instructions", armv7="instructions", wasm="fuel", hexagon="packets").items():
        row = reports[target]["rows"]["blur"]
        assert row["count ratio"] == pytest.approx(row[f"farm {unit}"] / row[f"Halide {unit}"])
        assert ("time ratio" in row) == (target == "wasm")
        assert "halide_error_bad_type" in (tmp_path / target / "blur.halide.s").read_text()
        assert "farm_check_arguments" in (tmp_path / target / "blur.farm.s").read_text()


def test_a_pipeline_that_halide_cannot_build_is_still_checked(monkeypatch):
    monkeypatch.setattr(halide_library, "_compile", lambda name, target: "it does not compile")
    row, excuse = emulated.measure("median", Settings("wasm-32-wasmrt", 1, 0, 0.01), None)
    assert (list(row), row["difference"], excuse) == (["farm fuel", "difference"], 0, "it does not compile")
