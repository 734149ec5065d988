"""The size of f0 is known only through casts, which keep their bits for every block that there is."""

import halide as hl

x, y, t0, t1, t2, t3 = hl.Var("x"), hl.Var("y"), hl.Var("t0"), hl.Var("t1"), hl.Var("t2"), hl.Var("t3")
f0 = hl.Func("f0")
f0[x, y] = hl.i32(1)
f1 = hl.Func("f1")
f1[x, y] = f0[hl.i32(hl.absd(x, 3)), hl.i32(1)]

f1.split(x, x, t0, 3, hl.TailStrategy.GuardWithIf)
f1.split(y, t1, t2, 2, hl.TailStrategy.GuardWithIf)
f1.split(x, x, t3, 4, hl.TailStrategy.GuardWithIf)
f1.reorder(t0, t3, t2, x, t1)
f1.gpu_blocks(x)
f0.compute_at(f1, t2)

inputs = []
outputs = [f1]
runs = [
    {"seed": 3, "f1": ((0, 1), (0, 1))},
]
