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


def test_trace_packets_are_halides(python, tmp_path):
    (tmp_path / "traced.py").write_text(
        "import halide as hl\nx, f = hl.Var('x'), hl.Func('f')\nf[x] = x * 3\n"
        "f.vectorize(x, 4).trace_stores().trace_realizations().realize([8])\n"
    )
    python("traced.py", HL_TRACE_FILE="theirs")
    python("-m", "farm.hl", "traced.py", HL_TRACE_FILE="ours")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
