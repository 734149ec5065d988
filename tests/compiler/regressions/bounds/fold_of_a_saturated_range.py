"""A window whose only limit is the range of int32 is not folded."""

import halide as hl

x, t6 = hl.Var("x"), hl.Var("t6")
in0 = hl.ImageParam(hl.Float(32), 1, "in0")
p1 = hl.Param(hl.Int(32), "p1")
edge0 = hl.BoundaryConditions.mirror_interior(in0)
f0 = hl.Func("f0")
f0[x] = edge0[(x - 1)]
f3 = hl.Func("f3")
f3[x] = f0[x]
f5 = hl.Func("f5")
f5[x] = hl.saturating_cast(hl.UInt(8), f3[hl.saturating_sub(x, 2)])

f0.compute_root()
f0.split(x, x, t6, p1, hl.TailStrategy.GuardWithIf)
edge0.compute_at(f0, x)
edge0.store_root()

inputs = [in0, p1]
outputs = [f5]
runs = [
    {"seed": 852, "p1": 4, "in0": ((0, 4),), "f5": ((0, 2),)},
]
