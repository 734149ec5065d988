"""A float divisor in a vector's coordinate is not taken for the period of a ramp."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Float(32), 2, "in0")
f2 = hl.Func("f2")
f2[x, y] = (hl.f32(1), hl.strict_float(hl.f32(1) + in0[hl.i32(hl.round(hl.f32(x) / 4)), hl.i32(1)]))

f2.vectorize(x, 8, hl.TailStrategy.GuardWithIf)

inputs = [in0]
outputs = [f2]
runs = [
    {"seed": 891, "f2": ((0, 1), (0, 1))},
]
