"""Scripts that the compiler once got wrong, by topic, in the fuzzer's form. The reference gives the right values."""

from pathlib import Path

import pytest

from fuzz.subjects import HOST
from fuzz.worker import Worker

SCRIPTS = sorted(Path(__file__).with_name("regressions").glob("*/*.py"))


@pytest.fixture(scope="module")
def worker():
    with Worker() as running:
        yield running


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_script_passes(worker, path):
    outcome = worker.check(path.read_text(), HOST)
    assert outcome.kind == "passed", outcome.detail
