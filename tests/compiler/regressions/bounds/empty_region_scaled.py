"""A region that a predicate leaves empty stays empty when divided by a parameter."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(16), 2, "in0")
p0 = hl.Param(hl.Int(32), "p0")
p1 = hl.Param(hl.Int(32), "p1")
edge0 = hl.BoundaryConditions.repeat_edge(in0)
r1 = hl.RDom([(1, p1 * 3)], "r1")
f2 = hl.Func("f2")
f2[x, y] = hl.i16(10)
r1.where((r1.x != 2) & (y < hl.i32(-536870912)))
f2[hl.i32(edge0[((r1.x + p0) - 2), ((y // p0) + 2)] % 7), y] = hl.i16(1)

edge0.compute_root()

inputs = [in0, p0, p1]
outputs = [f2]
runs = [
    {"seed": 998, "p0": 1, "p1": 2, "in0": ((0, 1), (0, 1)), "f2": ((0, 1), (0, 1))},
]
