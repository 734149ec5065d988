"""Each index seems to differ between lanes, until its terms are collected."""

import halide as hl

x = hl.Var("x")
r = hl.RDom([(0, 32)], "r")
in0 = hl.ImageParam(hl.Int(16), 1, "in0")
in1 = hl.ImageParam(hl.UInt(8), 1, "in1")
in2 = hl.ImageParam(hl.Float(32), 1, "in2")
edge0 = hl.BoundaryConditions.repeat_edge(in0)


def nothing(at):
    own = hl.i16(hl.saturating_cast(hl.Int(8), hl.u32(edge0[at])))
    return hl.i32(hl.i8(hl.saturating_cast(hl.Int(16), hl.widening_sub(own, own))))


f0, f1 = hl.Func("f0"), hl.Func("f1")
f0[x] = hl.i32(0)
f0[nothing(r.x) + 2] += hl.i32(edge0[r.x])
f1[x] = (in1[nothing(x) + 3], in2[nothing(x) + 1], in1[nothing(x) + 4], f0[x])

f0.compute_root().update().atomic().vectorize(r.x, 8)
f1.vectorize(x, 16, hl.TailStrategy.GuardWithIf)

inputs = [in0, in1, in2]
outputs = [f1]
runs = [
    {"seed": 283, "in0": ((0, 40),), "f1": ((0, 37),)},
]
