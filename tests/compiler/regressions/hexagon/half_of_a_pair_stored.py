"""Sums of widened values, whose halves are stored, do not abort LLVM's scheduler."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in1 = hl.ImageParam(hl.Int(8), 1, "in1")
f1 = hl.Func("f1")
f1[x, y] = hl.i16(0)
f2 = hl.Func("f2")
total = hl.u32(f1[x // 2 - 1, y]) + hl.u32(f1[x // 2, y]) * hl.u32(in1[1]) + hl.u32(f1[x // 2 + 1, 1])
f2[x, y] = hl.i8(hl.clamp(total + hl.u32(hl.i16(y + 1)), 1, 126))

f1.compute_root()
f2.vectorize(x, 8, hl.TailStrategy.RoundUp)

inputs = [in1]
outputs = [f2]
runs = [
    {"seed": 936, "in1": ((0, 2),), "f2": ((0, 72), (0, 2))},
]
