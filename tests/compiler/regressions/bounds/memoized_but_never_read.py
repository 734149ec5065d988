"""Nothing is left of the memoized Func, not even its storage."""

import halide as hl

x, y, t0, t1 = hl.Var("x"), hl.Var("y"), hl.Var("t0"), hl.Var("t1")
r0 = hl.RDom([(1, 8)], "r0")
f0 = hl.Func("f0")
f0[()] = hl.u16(1)
f1 = hl.Func("f1")
f1[x, y] = f0[()]
f2 = hl.Func("f2")
f2[x] = hl.i16(-5)
f2[(r0.x % 3)] = hl.select((r0.x < hl.i32(-1048575)), hl.i16(hl.i16(f1[r0.x, hl.i32(0)])), hl.undef(hl.Int(16)))

f1.compute_root()
f1.memoize()
f1.split(x, t0, t1, 5, hl.TailStrategy.GuardWithIf)

inputs = []
outputs = [f2]
runs = [
    {"seed": 849, "f2": ((0, 1),)},
]
