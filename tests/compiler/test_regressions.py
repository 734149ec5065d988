"""Scripts that the compiler once got wrong, by topic, in the fuzzer's form. The reference gives the right values."""

import os
from pathlib import Path

import pytest

from fuzz.subjects import HOST, unavailable
from fuzz.worker import Worker

# The topics that are about one target.
TARGETS = {"wasm": "wasm-32-wasmrt-wasm_simd128", "hexagon": "hexagon-32-noos-hvx", "gpu": "host-opencl"}
SCRIPTS = sorted(Path(__file__).with_name("regressions").glob("*/*.py"))


@pytest.fixture(scope="module")
def worker():
    with Worker() as running:
        yield running


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_script_passes(worker, path):
    subject = TARGETS.get(path.parent.name, HOST)
    if subject != HOST and (problem := unavailable(subject)) and not os.environ.get("CI"):
        pytest.skip(problem)
    outcome = worker.check(path.read_text(), subject)
    assert outcome.kind == "passed", outcome.detail
