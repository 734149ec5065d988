"""Our public names against the wheel's.

Each function under surface/ runs on both implementations, and must return and print the same. While it runs on ours,
every public name is watched, and one counts as working only if that function called it and the call returned.
"""

import contextlib
import functools
import inspect
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import halide
import numpy as np
import pytest

from farm import hl
from tests.hl.surface import buffers, compiling, expressions, parameters, scheduling, unbound

MODULES = (expressions, scheduling, parameters, buffers, compiling, unbound)
PROGRAMS = [
    program
    for module in MODULES
    for name, program in vars(module).items()
    if inspect.isfunction(program) and not name.startswith("_")
]
MANUAL = Path(__file__).parents[2] / "docs" / "language.md"

OUT_OF_SCOPE = {"Func.compile_to_c", "Pipeline.compile_to_c"}
NEEDS_A_GPU = {"Buffer.copy_to_device", "Buffer.device_malloc"}  # tests/gpu calls them
# These can only raise, here as in Halide, since a variable is no bool.
NEVER_VALID = {"Var.logical_not", "RVar.logical_not", "RDom.logical_not"}


def _public(owner):
    return {name: getattr(owner, name) for name in vars(owner) if not name.startswith("_")}


TOP = {name: value for name, value in _public(halide).items() if name not in ("halide_", "imageio")}
ENUMS = {name for name, value in TOP.items() if hasattr(value, "__members__")}
FUNCTIONS = {name for name, value in TOP.items() if inspect.isroutine(value)}
FUNCTIONS |= {f"BoundaryConditions.{name}" for name in _public(halide.BoundaryConditions)}
METHODS = {
    f"{owner}.{name}"
    for owner, value in TOP.items()
    if inspect.isclass(value) and owner not in ENUMS
    for name, member in _public(value).items()
    if callable(member)
}


def _place(name):
    owner, _, attribute = name.rpartition(".")
    return getattr(hl, owner) if owner else hl, attribute


def _watcher(name, called):
    found = inspect.getattr_static(*_place(name))
    kind = type(found) if isinstance(found, staticmethod | classmethod) else None
    real = found.__func__ if kind else found
    files = {module.__file__ for module in MODULES}

    def watched(*args, **kwargs):
        result = real(*args, **kwargs)
        if sys._getframe(1).f_code.co_filename in files:
            called.add(name)
        return result

    return kind(watched) if kind else watched


@contextlib.contextmanager
def _output_into(lines):
    """Halide writes some of its text from C++, and some through Python."""
    with tempfile.TemporaryFile("w+", buffering=1) as file, contextlib.ExitStack() as undo:
        undo.enter_context(mock.patch.multiple(sys, stdout=file, stderr=file))
        saved = os.dup(2)
        undo.callback(os.close, saved)
        undo.callback(os.dup2, saved, 2)
        os.dup2(file.fileno(), 2)
        yield
        file.seek(0)
        lines += [line for line in file if not line.startswith("Warning")]


def _flattened(value):
    """Arrays, and text without the numbers that keep names apart."""
    if isinstance(value, hl.Buffer | halide.Buffer):
        yield from (repr(value), np.array(value))
    elif isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _flattened(item)
    else:
        yield re.sub(r"\$\d+|_\d+(?=\.0\(\))", "", repr(value))


def _observe(program, module):
    printed = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), _output_into(printed):
        result = program(module)
    return list(_flattened([result, printed]))


@functools.cache
def _run_ours(program):
    called = set()
    with contextlib.ExitStack() as undo:
        for name in FUNCTIONS | METHODS:
            undo.enter_context(mock.patch.object(*_place(name), _watcher(name, called)))
        return _observe(program, hl), called


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_behaves_as_halide(program):
    ours = _run_ours(program)[0]
    if inspect.getmodule(program) is unbound:
        return
    theirs = _observe(program, halide)
    assert [each for each in ours if isinstance(each, str)] == [each for each in theirs if isinstance(each, str)]
    for at, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=f"item {at}", strict=True)
        elif isinstance(wanted, np.ndarray):
            np.testing.assert_array_equal(got, wanted, f"item {at}", strict=True)


def test_every_public_name_exists():
    assert [name for name in TOP if not hasattr(hl, name)] == []
    assert [name for name in FUNCTIONS | METHODS if not hasattr(*_place(name))] == []
    assert set(hl.__all__) == {*TOP, "set_print_handler"}
    for name in ENUMS:
        theirs, ours = ({key: int(v) for key, v in getattr(m, name).__members__.items()} for m in (halide, hl))
        assert theirs.items() <= ours.items(), name


@pytest.mark.parametrize("names", [FUNCTIONS, METHODS], ids=["functions", "methods"])
def test_what_is_not_refused_has_been_called(names):
    called = set().union(*(_run_ours(program)[1] for program in PROGRAMS))
    # The user writes these two, and a generator calls them.
    assert names - called - {"Generator.configure", "Generator.generate"} == names & (
        OUT_OF_SCOPE | NEVER_VALID | NEEDS_A_GPU
    )
    in_scope = names - OUT_OF_SCOPE
    print(f"{len(in_scope & called)} of {len(in_scope)} called, besides {len(names - in_scope)} out of scope")
    assert len(in_scope & called) >= 0.95 * len(in_scope)


@pytest.mark.parametrize("name", sorted(OUT_OF_SCOPE))
def test_the_rest_raise_their_name_and_are_in_the_manual(name):
    f = hl.lambda_func(hl.Var("x"), 0)
    owner, _, method = name.rpartition(".")
    subject = {"": hl, "Func": f, "Stage": hl.Stage(f), "Pipeline": hl.Pipeline(f), "Buffer": hl.Buffer()}[owner]
    with pytest.raises(hl.HalideError, match=rf"test_surface.py:\d+: .*\b{method} is not supported"):
        getattr(subject, method)(hl.Target(), hl.AutoschedulerParams())
    assert re.search(rf"`(\w+\.)?{method}`", MANUAL.read_text(encoding="utf-8"))
