"""A loop's interior keeps the clamp around a coordinate that may wrap."""

import halide as hl

x, y, t0, t1 = hl.Var("x"), hl.Var("y"), hl.Var("t0"), hl.Var("t1")
in0 = hl.ImageParam(hl.Int(32), 2, "in0")
f0 = hl.Func("f0")
f0[x, y] = in0[hl.clamp(hl.i32(hl.i64(x) * 1431655766), -3, 8), hl.i32(1)]
f3 = hl.Func("f3")
f3[x, y] = f0[hl.i32(hl.abs(x)), y]

f3.tile(y, x, t0, t1, 3, 2, hl.TailStrategy.GuardWithIf)

inputs = [in0]
outputs = [f3]
runs = [
    {"seed": 711, "f3": ((-5, 2), (0, 1))},
]
