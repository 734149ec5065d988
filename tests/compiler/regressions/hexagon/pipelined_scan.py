"""A scan's load stays after the store that the iteration before it made."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(16), 2, "in0")
p0 = hl.Param(hl.Int(32), "p0")
p1 = hl.Param(hl.Int(32), "p1")
edge0 = hl.BoundaryConditions.repeat_edge(in0)
r1 = hl.RDom([(1, p1 * 3)], "r1")
f1 = hl.Func("f1")
f1[x, y] = hl.u8(1)
f1[(r1.x + p0), y] = hl.mul_shift_right(f1[((r1.x + p0) - 1), y], hl.u8(edge0[y, r1.x]), 7)


inputs = [in0, p0, p1]
outputs = [f1]
runs = [
    {"seed": 242, "p0": 0, "p1": 4, "in0": ((0, 1), (0, 7)), "f1": ((0, 1), (0, 1))},
]
