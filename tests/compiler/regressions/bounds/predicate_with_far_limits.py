"""Limits that no coordinate meets leave a region empty, though they would overflow if scaled as it is."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(32), 1, "in0")
below, above = hl.Param(hl.Int(32), "below"), hl.Param(hl.Int(32), "above")
conditions = [
    lambda v: v < -(1 << 30),
    lambda v: v > (1 << 30),
    lambda v: v < below,
    lambda v: v > above,
    lambda v: v < x - (1 << 30),
]
total = hl.Func("total")
total[x, y] = in0[x]
for at, condition in enumerate(conditions):
    for scale in (2, -3):
        r = hl.RDom([(1, 5)], f"r{at}_{scale + 3}")
        r.where(condition(r.x))
        total[x, r.x * scale] += in0[r.x * scale]
for condition in conditions[:4]:
    total[x, 0] = hl.select(condition(x), in0[x * 2], hl.undef(hl.Int(32)))
out = hl.Func("out")
out[x, y] = total[x, y]

inputs = [in0, below, above]
outputs = [out]
runs = [
    {"seed": 1, "below": -1073741830, "above": 1073741830, "in0": ((-20, 41),), "out": ((0, 3), (-16, 28))},
    {"seed": 2, "below": -2000000000, "above": 2000000000, "in0": ((-20, 41),), "out": ((0, 3), (-16, 28))},
    {"seed": 3, "below": 3, "above": 1, "in0": ((-20, 41),), "out": ((0, 3), (-16, 28))},
]
