"""Saturating a uint16 with its top bit set gives 255, not 0."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in1 = hl.ImageParam(hl.Int(8), 1, "in1")
f0 = hl.Func("f0")
f0[x, y] = in1[hl.i32(hl.saturating_cast(hl.UInt(8), hl.u16(x - 1)))]
f1 = hl.Func("f1")
f1[x, y] = f0[x, y]
f2 = hl.Func("f2")
f2[x, y] = hl.u8(f1[x, y])

f2.vectorize(x, 16, hl.TailStrategy.GuardWithIf)

inputs = [in1]
outputs = [f2]
runs = [
    {"seed": 187, "f2": ((0, 16), (0, 1))},
]
