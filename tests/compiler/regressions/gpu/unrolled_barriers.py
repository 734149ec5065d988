"""PoCL skipped stores here once it had optimised the branches."""

import halide as hl

x, y, t0, t1, t2, t3, t4, t5, t6, t15, t16, t17 = (
    hl.Var("x"),
    hl.Var("y"),
    hl.Var("t0"),
    hl.Var("t1"),
    hl.Var("t2"),
    hl.Var("t3"),
    hl.Var("t4"),
    hl.Var("t5"),
    hl.Var("t6"),
    hl.Var("t15"),
    hl.Var("t16"),
    hl.Var("t17"),
)
in0 = hl.ImageParam(hl.Int(64), 2, "in0")
edge0 = hl.BoundaryConditions.mirror_interior(in0)
r0 = hl.RDom([(0, 3)], "r0")
f0 = hl.Func("f0")
f0[x, y] = edge0[(x + 1), (y - 2)]
f1 = hl.Func("f1")
f1[x, y] = (f0[((x * 3) + 1), (((y + 1) // 2) - 2)] + f0[(x * 3), ((y + 1) // 2)]) + f0[
    ((x * 3) + 1), (((y + 1) // 2) - 2)
]
f2 = hl.Func("f2")
f2[x, y] = (hl.i64(x) - hl.i64(x)) - hl.i64(y)
f3 = hl.Func("f3")
f3[x, y] = f2[(y - 1), (x + 1)] - hl.i64(hl.i32(10))
f4 = hl.Func("f4")
f4[x, y] = (hl.i64(y) + hl.i64(x)) + hl.i64(y)
f5 = hl.Func("f5")
f5[x, y] = (f4[x, (y + 1)] + f3[(x + 2), y]) + f1[x, (4 - y)]
f5[(r0.x % 3), y] = hl.i64(hl.i8((hl.halving_sub(f5[(r0.x % 3), y], f4[r0.x, y]) - f4[(r0.x - 1), (y - 1)]) // 9))

f0_wrapper = f0.in_(f1)
f5.split(x, t0, t1, 4, hl.TailStrategy.Auto)
f5.unroll(t1)
f5.split(y, y, t2, 3, hl.TailStrategy.RoundUp)
f5.reorder(t1, t2, t0, y)
f5.gpu_blocks(y)
f5.gpu_threads(t2)
f5.update(0).split(y, t3, t4, 4, hl.TailStrategy.ShiftInwardsAndBlend)
f5.update(0).vectorize(t4)
f5.update(0).split(t3, t5, t6, 4, hl.TailStrategy.PredicateStores)
f5.update(0).reorder(r0.x, t6, t4, t5)
f1.compute_at(f5, t1)
f1.align_extent(y, 4)
f0_wrapper.compute_at(f1, x)
f0_wrapper.split(x, t15, t16, 4, hl.TailStrategy.GuardWithIf)
f0_wrapper.split(t15, t15, t17, 4, hl.TailStrategy.GuardWithIf)
f0_wrapper.gpu_threads(t17)

inputs = [in0]
outputs = [f5]
runs = [
    {"seed": 899, "in0": ((0, 7), (0, 12)), "f5": ((0, 2), (0, 5))},
]
