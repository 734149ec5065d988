"""Rounding a bfloat16 keeps its type."""

import halide as hl

x = hl.Var("x")
f1 = hl.Func("f1")
f1[x] = hl.cast(hl.BFloat(16), 1)
f1[x] = hl.clamp(hl.round(hl.cast(hl.BFloat(16), 1) / 4), -32, 32)
f3 = hl.Func("f3")
f3[x] = hl.f32(f1[hl.i32(1)])


inputs = []
outputs = [f3]
runs = [
    {"seed": 625, "f3": ((0, 1),)},
]
