"""Generators that call each other, built from the command line and then run from C."""

import ctypes
import subprocess
import sys

import halide as hl
import numpy as np

x, y = hl.Var("x"), hl.Var("y")


@hl.generator(name="halve")
class Halve:
    rounds = hl.GeneratorParam(True)
    source = hl.InputBuffer(hl.UInt(8), 2)
    half = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(g):
        total = sum(hl.u16(g.source[2 * x + i, 2 * y + j]) for i in (0, 1) for j in (0, 1))
        g.half[x, y] = hl.u8((total + (2 if g.rounds else 0)) / 4)


@hl.alias(mask_high={"level": 150})
@hl.generator(name="mask")
class Mask:
    level = hl.GeneratorParam(100)
    source = hl.InputBuffer(hl.UInt(8), 2)
    value = hl.InputScalar(hl.UInt(8))
    masked = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(g):
        small = Halve.call(g.source, generator_params={"rounds": False})
        g.masked[x, y] = hl.select(small[x, y] > g.level, g.value, small[x, y])
        g.masked.vectorize(x, g.natural_vector_size(hl.UInt(8)), hl.TailStrategy.GuardWithIf)
        small.compute_at(g.masked, y)


class Dimension(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int32) for name in ("min", "extent", "stride", "flags"))


def c_buffer(array):
    dims = (Dimension * 2)(Dimension(0, array.shape[1], 1), Dimension(0, array.shape[0], array.shape[1]))
    kept.append(dims)
    return (ctypes.c_uint64 * 7)(0, 0, array.ctypes.data, 0, 2 << 32 | 1 << 16 | 8 << 8 | 1, ctypes.addressof(dims))


kept = []
source, result = np.random.default_rng(4).integers(0, 256, (6, 18), dtype=np.uint8), np.zeros((3, 9), np.uint8)
with hl.GeneratorContext(hl.get_jit_target_from_environment()):
    Mask().compile_to_callable()(source, value=1, masked=result)
print(result)

sys.argv[1:] = ["-g", "mask_high", "-o", ".", "-e", "h,o", "target=host"]
hl.main()
subprocess.run(["cc", "-shared", "mask_high.o", "-o", "mask_high.so", "-lpthread", "-ldl"], check=True)
status = ctypes.CDLL("./mask_high.so").mask_high(c_buffer(source), ctypes.c_uint8(255), c_buffer(result))
print(status, result)
