"""What a predicate says of a coordinate does not hold in a producer computed outside it."""

import halide as hl

x = hl.Var("x")
in0 = hl.ImageParam(hl.UInt(8), 1, "in0")
p0 = hl.Param(hl.Int(32), "p0")
r0 = hl.RDom([(-2, 2)], "r0")
f0 = hl.Func("f0")
f0[x] = in0[x]
f1 = hl.Func("f1")
f1[x] = hl.i32(12)
r0.where((r0.x != 2) & (p0 > x))
f1[x] = hl.i32(f0[(x + r0.x)])
f2 = hl.Func("f2")
f2[x] = hl.u16(f1[x])

f0.compute_at(f2, x)

inputs = [in0, p0]
outputs = [f2]
runs = [
    {"seed": 678, "p0": -1, "f2": ((0, 3),)},
]
