"""The limits of f0 are those of int32, and cannot be widened by the bit that changes."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(32), 2, "in0")
edge0 = hl.BoundaryConditions.mirror_image(in0)
r0 = hl.RDom([(1, 3)], "r0")
f0 = hl.Func("f0")
f0[x, y] = hl.saturating_cast(hl.Int(32), hl.widening_mul(edge0[hl.i32(1), y], edge0[(x + 2), y]) >> 1) ^ hl.i32(1)
f1 = hl.Func("f1")
f1[x, y] = hl.u8(f0[hl.i32(1), hl.i32(1)])
f2 = hl.Func("f2")
f2[x, y] = hl.argmax(r0, (f0[hl.i32(f1[hl.i32(1), hl.i32(1)] >> 5), r0.x] % 100))[0]

f0.compute_root()

inputs = [in0]
outputs = [f2]
runs = [
    {"seed": 540, "in0": ((0, 3), (0, 2)), "f2": ((0, 1), (0, 1))},
]
