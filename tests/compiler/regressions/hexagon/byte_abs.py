"""The absolute value of bytes uses no instruction that came after v62."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(8), 2, "in0")
f0 = hl.Func("f0")
f0[x, y] = hl.i8(hl.abs(in0[x, y]))
f1 = hl.Func("f1")
f1[x, y] = hl.halving_sub(hl.u16(hl.i8(x)), hl.u16(f0[x, y]))

f1.vectorize(x, 8, hl.TailStrategy.GuardWithIf)

inputs = [in0]
outputs = [f1]
runs = [
    {"seed": 44, "f1": ((0, 1), (0, 1))},
]
