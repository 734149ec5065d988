"""The limits of this sum overflow int64, though its value is small."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
p3 = hl.Param(hl.UInt(8), "p3")
f0 = hl.Func("f0")
f0[x, y] = hl.i32(0)
f0[x, y] = hl.i32(1)
f1 = hl.Func("f1")
f1[x, y] = hl.i16(
    hl.clamp(
        (
            ((hl.i64(f0[hl.i32(1), y]) * hl.i64(f0[x, y])) + hl.i64(p3))
            + (hl.i64(f0[hl.i32(1), hl.i32(1)]) * hl.i64(f0[x, y]))
        ),
        -32768,
        32767,
    )
)
f2 = hl.Func("f2")
f2[x] = hl.u8(1)
f3 = hl.Func("f3")
f3[x, y] = f2[hl.clamp(hl.i32(f1[hl.i32(1), hl.i32(1)]), 0, 16)]

f2.compute_root()

inputs = [p3]
outputs = [f3]
runs = [
    {"seed": 442, "p3": 91, "f3": ((0, 1), (0, 1))},
]
