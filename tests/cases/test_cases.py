"""Self-checking programs made from public bug reports. Several of them fail on Halide 21."""

import runpy
import sys
from pathlib import Path

import pytest

from farm import hl

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_passes(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "halide", hl)
    assert runpy.run_path(str(program), run_name="__main__")["hl"] is hl
