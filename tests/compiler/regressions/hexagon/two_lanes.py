"""A sign extension within two lanes does not abort LLVM."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
f0 = hl.Func("f0")
f0[x, y] = (hl.rounding_mul_shift_right(hl.i8(1), hl.i8(x), 7), hl.i8(1))

f0.vectorize(x, 2, hl.TailStrategy.GuardWithIf)

inputs = []
outputs = [f0]
runs = [
    {"seed": 479, "f0": ((0, 1), (0, 1))},
]
