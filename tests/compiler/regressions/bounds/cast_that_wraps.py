"""A clamped coordinate that wraps in a cast to int32 may be anywhere within the clamp."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(32), 2, "in0")
f0 = hl.Func("f0")
f0[x, y] = in0[hl.clamp(hl.i32(hl.i64(x) * 1431655766), -3, 8), hl.i32(1)]


inputs = [in0]
outputs = [f0]
runs = [
    {"seed": 69, "f0": ((7, 4), (0, 1))},
]
