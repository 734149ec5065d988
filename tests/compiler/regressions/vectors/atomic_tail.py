"""The tail of a vectorised atomic sum adds each term once, not once for each lane."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
r0 = hl.RDom([(0, 5), (-2, 1)], "r0")
f0 = hl.Func("f0")
f0[x, y] = hl.i8(4)
f0[x, y] = f0[x, y] + hl.i8(r0.x)

f0.update(0).atomic()
f0.update(0).vectorize(r0.x, 4, hl.TailStrategy.GuardWithIf)

inputs = []
outputs = [f0]
runs = [
    {"seed": 440, "f0": ((0, 1), (0, 1))},
]
