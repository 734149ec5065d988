"""The limits of int32 are no bounds for an absolute value."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(32), 2, "in0")
p1 = hl.Param(hl.Int(32), "p1")
r1 = hl.RDom([(-1, p1 * 3)], "r1")
f1 = hl.Func("f1")
f1[x, y] = hl.i32(1)
f1[x, r1.x] = in0[hl.i32(1), (hl.i32(hl.abs(r1.x)) - 1)]

f1.update(0).vectorize(r1.x, 8, hl.TailStrategy.GuardWithIf)

inputs = [in0, p1]
outputs = [f1]
runs = [
    {"seed": 915, "p1": 3, "f1": ((0, 1), (0, 1))},
]
