"""A multiply-accumulate on pairs of registers does not abort LLVM."""

import halide as hl

x = hl.Var("x")
in0 = hl.ImageParam(hl.UInt(8), 1, "in0")
f0 = hl.Func("f0")
f0[x] = hl.i16(1)
f1 = hl.Func("f1")
f1[x] = f0[x] + (f0[x] * hl.i16(in0[x]))
f2 = hl.Func("f2")
f2[x] = hl.u8(f1[x])

f0.compute_root()
f1.compute_root()
f1.vectorize(x, 64, hl.TailStrategy.GuardWithIf)

inputs = [in0]
outputs = [f2]
runs = [
    {"seed": 923, "f2": ((0, 1),)},
]
