"""The shift could wrap only if x were near the end of int32."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
f0 = hl.Func("f0")
f0[x, y] = hl.i32(1)
f1 = hl.Func("f1")
f1[x, y] = hl.u8(f0[((x << 1) // 3), hl.i32(1)])
f2 = hl.Func("f2")
f2[x, y] = hl.u8(x)
f3 = hl.Func("f3")
f3[x, y] = f1[(x + hl.i32(f2[hl.i32(1), hl.i32(1)] >> 5)), y]

f2.compute_root()
f0.compute_root()

inputs = []
outputs = [f3]
runs = [
    {"seed": 50, "f3": ((0, 1), (0, 1))},
]
