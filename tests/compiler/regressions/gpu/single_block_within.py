"""A loop over one block disappears, and its counter must too."""

import halide as hl

x, y, t1, t2, t3, t4 = hl.Var("x"), hl.Var("y"), hl.Var("t1"), hl.Var("t2"), hl.Var("t3"), hl.Var("t4")
f0 = hl.Func("f0")
f0[x, y] = hl.f32(x)
f1 = hl.Func("f1")
f1[x, y] = hl.saturating_cast(hl.UInt(8), f0[x, hl.i32(1)])

f1.tile(x, y, t1, t2, 2, 4, hl.TailStrategy.GuardWithIf)
f0.compute_at(f1, t1)
f0.store_at(f1, x)
f0.split(y, t3, t4, 8, hl.TailStrategy.GuardWithIf)
f0.gpu_blocks(x)
f0.gpu_blocks(t3)

inputs = []
outputs = [f1]
runs = [
    {"seed": 890, "f1": ((0, 1), (0, 1))},
]
