"""PoCL aborted on this once it had optimised the branches."""

import halide as hl

x, y, t0, t1, t2, t3, t4, t5, t6, t7 = (
    hl.Var("x"),
    hl.Var("y"),
    hl.Var("t0"),
    hl.Var("t1"),
    hl.Var("t2"),
    hl.Var("t3"),
    hl.Var("t4"),
    hl.Var("t5"),
    hl.Var("t6"),
    hl.Var("t7"),
)
f1 = hl.Func("f1")
f1[x] = hl.u8(1)
f2 = hl.Func("f2")
f2[x, y] = f1[x]

f2.split(y, y, t0, 3, hl.TailStrategy.GuardWithIf)
f2.split(t0, t1, t2, 2, hl.TailStrategy.GuardWithIf)
f2.unroll(t2)
f2.split(y, y, t3, 1, hl.TailStrategy.GuardWithIf)
f2.split(x, t4, t5, 3, hl.TailStrategy.Auto)
f2.reorder(t2, t1, t5, t3, t4, y)
f2.gpu_blocks(t4)
f2.gpu_blocks(y)
f1.compute_at(f2, t2)
f1.split(x, t6, t7, 2, hl.TailStrategy.GuardWithIf)
f1.gpu_threads(t7)

inputs = []
outputs = [f2]
runs = [
    {"seed": 272, "f2": ((0, 1), (0, 1))},
]
