"""The type of the extent allows 2^26 blocks, but memory is needed only for those that there are."""

import halide as hl

x, u, t5 = hl.Var("x"), hl.Var("u"), hl.Var("t5")
s0, s1 = hl.RVar("s0"), hl.RVar("s1")
p1 = hl.Param(hl.Int(32), "p1")
r0 = hl.RDom([(1, p1 - 1), (0, 5)], "r0")
f0 = hl.Func("f0")
f0[x] = hl.i32(1)
f1 = hl.Func("f1")
f1[x] = hl.i16(1)
f1[x] = hl.i16(f0[r0.x])
f2 = hl.Func("f2")
f2[x] = hl.i32(f1[hl.saturating_sub(x, 2)])

f1.update(0).split(r0.x, s0, s1, 7, hl.TailStrategy.GuardWithIf)
f1_partial = f1.update(0).rfactor([(s0, u)])
f1.compute_root()
f1.update(0).split(x, x, t5, 32, hl.TailStrategy.GuardWithIf)
f1.update(0).gpu_blocks(x)
f1.update(0).gpu_threads(t5)
f1_partial.store_in(hl.MemoryType.Heap)

inputs = [p1]
outputs = [f2]
runs = [
    {"seed": 93, "p1": 3, "f2": ((0, 1),)},
]
