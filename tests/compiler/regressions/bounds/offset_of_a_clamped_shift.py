"""An offset stays outside a clamp of a value that may be the least int32."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
r0 = hl.RDom([(3, 3)], "r0")
f1 = hl.Func("f1")
f1[x, y] = hl.i64(1)
f1[r0.x, y] = hl.i64(1)
f2 = hl.Func("f2")
f2[x, y] = f1[x, (hl.clamp((y << 29), -3, 8) - 1)] & 31
f3 = hl.Func("f3")
f3[x, y] = hl.i16(f2[hl.i32(1), (y - 1)]) - hl.i16(f2[x, y])


inputs = []
outputs = [f3]
runs = [
    {"seed": 648, "f3": ((0, 1), (0, 7))},
]
