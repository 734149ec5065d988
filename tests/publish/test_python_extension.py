"""`-e python_extension`, compiled as Halide's build scripts compile it."""

import importlib.util
import shutil
import sys
import sysconfig

import ml_dtypes
import numpy as np
import pytest

from farm import hl
from tests.publish.conftest import run

x, y = hl.vars("x y")
GENERATOR = """
import halide as hl

@hl.generator()
class offset:
    src = hl.InputBuffer(hl.Int(16), 2)
    by = hl.InputScalar(hl.Int(8))
    dst = hl.OutputBuffer(hl.Int(16), 2)

    def generate(self):
        x, y = hl.vars("x y")
        self.dst[x, y] = self.src[x, y] + self.by + hl.i16(x)
        self.dst.parallel(y)

hl.main()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, need):
    need(shutil.which("g++"), "g++")
    (made := tmp_path_factory.mktemp("extension")).joinpath("offset.py").write_text(GENERATOR)
    flags = ("-g", "offset", "-r", "module", "-e", "python_extension,static_library", "-o", ".")
    run(sys.executable, "-m", "farm.hl", "offset.py", *flags, "target=x86-64-linux-sse41,x86-64-linux", cwd=made)
    return made


def compiled(folder, name, *words):
    flags = ("-std=c++17", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I", sysconfig.get_path("include"))
    run("g++", *flags, *words, "-o", f"{name}.so", cwd=folder)
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, folder / f"{name}.so"))


def test_a_file_is_a_module(folder):
    offset = compiled(folder, "offset", "offset.py.cpp", "offset.a").offset
    src, dst = np.arange(6, dtype=np.int16).reshape(2, 3), np.zeros((2, 3), np.int16)
    assert offset(src, -128, dst=dst) is None and (dst == src - 128 + [0, 1, 2]).all()
    offset(src.T, 1, dst.T)  # Fortran's order is [x, y]
    assert (dst == src + 1 + [0, 1, 2]).all()
    buffers = [hl.Buffer(src), hl.Buffer(dst)]
    for buffer in buffers:
        buffer.set_min([10, 0])
    offset(buffers[0], 0, buffers[1])
    assert (dst == src + np.array([10, 11, 12])).all()
    for arguments, kind, words in [
        ((src, 128, dst), ValueError, "Invalid argument by: Expected a int8, got 128"),
        ((src, 1.0, dst), ValueError, "Invalid argument by"),
        ((src[0], 1, dst), ValueError, "Invalid argument src: Expected 2 dimensions, got 1"),
        ((src, 1, dst[:, ::2]), ValueError, "Invalid argument dst: Expected a contiguous array"),
        ((src, 1, np.broadcast_to(dst, (2, 3))), ValueError, "dst: Expected an array that can be written"),
        ((src.view(np.uint16), 1, dst), RuntimeError, r"Halide Runtime Error: -3 \(src must be an array of int16"),
        ((src[:1], 1, dst), RuntimeError, r"Halide Runtime Error: -4 \(Input buffer src"),
        ((src, 1), ValueError, "offset takes 3 arguments, not 2"),
    ]:
        with pytest.raises(kind, match=words):
            offset(*arguments)


def test_several_files_make_one_module(folder):
    types = {'a "half"': hl.Float(16), "brain": hl.BFloat(16), "flag": hl.Bool(), "wide": hl.UInt(64)}
    half, brain, flag, wide = scalars = [hl.Param(type_, name) for name, type_ in types.items()]
    echo = hl.Func("echo")
    echo[x] = hl.mux(x, [hl.f64(half), hl.f64(brain), hl.f64(flag), hl.f64(wide)])
    outputs = {hl.OutputFileType.python_extension: folder / "echo.py.cpp", hl.OutputFileType.object: folder / "echo.o"}
    echo.compile_to(outputs, scalars, "inner::echo", hl.Target("x86-64-linux-user_context-c_plus_plus_name_mangling"))
    run(
        *("g++", "-fPIC", "-c", "-I", sysconfig.get_path("include"), "module.py.cpp"),
        *("-DHALIDE_PYTHON_EXTENSION_MODULE_NAME=both", "-DHALIDE_PYTHON_EXTENSION_FUNCTIONS=X(offset) X(echo)"),
        cwd=folder,
    )
    files = ("module.py.o", "offset.py.cpp", "echo.py.cpp", "echo.o", "offset.a")
    both, out = compiled(folder, "both", "-DHALIDE_PYTHON_EXTENSION_OMIT_MODULE_DEFINITION", *files), np.zeros(4)
    for number in np.float32([0, -1.3, 2049, 2051, 257, 65519, 65520, 3e-8, 1e-6, 6.1e-5, 3.4e38, np.inf, np.nan]):
        both.echo(None, number, number, True, 2**63, out)
        with np.errstate(over="ignore"):
            np.testing.assert_equal(out, [np.float16(number), float(ml_dtypes.bfloat16(number)), 1, 2**63])
    with pytest.raises(RuntimeError, match="Input buffer src"):
        both.offset(np.zeros((1, 1), np.int16), 0, np.zeros((2, 2), np.int16))
