"""Whole programs, written for Halide, print the same under `python -m farm.hl`."""

from pathlib import Path

import pytest

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_same_output(python, script):
    theirs, ours = python(script), python("-m", "farm.hl", script)
    assert (theirs.returncode, ours.returncode) == (0, 0), theirs.stderr + ours.stderr
    assert theirs.stdout
    assert ours.stdout.splitlines() == theirs.stdout.splitlines()
