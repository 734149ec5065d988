"""A clamped coordinate that loses bits in a shift may be anywhere within the clamp."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
f0 = hl.Func("f0")
f0[x, y] = hl.i32(1)
f1 = hl.Func("f1")
f1[x, y] = hl.u8(f0[hl.clamp((x << 29), -3, 8), hl.i32(1)])


inputs = []
outputs = [f0, f1]
runs = [
    {"seed": 555, "f0": ((0, 1), (0, 7)), "f1": ((0, 5), (0, 1))},
]
