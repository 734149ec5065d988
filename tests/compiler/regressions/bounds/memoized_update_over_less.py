"""A memoized Func is keyed by what each of its stages computes."""

import halide as hl

x, y, t0, t1 = hl.Var("x"), hl.Var("y"), hl.Var("t0"), hl.Var("t1")
r0 = hl.RDom([(3, 12)], "r0")
f0 = hl.Func("f0")
f0[x, y] = hl.u32(1) - hl.u32(x)
f2 = hl.Func("f2")
f2[x, y] = hl.u32(262143)
f2[x, hl.i32(hl.u8(f0[r0.x, (x // 2)]) >> 5)] = f2[x, hl.i32(hl.u8(f0[r0.x, hl.i32(1)]) >> 5)]
f2[x, y] = hl.u32(1)
f3 = hl.Func("f3")
f3[x, y] = f2[hl.i32(1), y]

f3.tile(x, y, t0, t1, 3, 2, hl.TailStrategy.GuardWithIf)
f2.compute_at(f3, t1)
f2.memoize()

inputs = []
outputs = [f3]
runs = [
    {"seed": 943, "f3": ((0, 1), (0, 2))},
]
