"""A register pair that pads a short table does not abort LLVM."""

import halide as hl

x = hl.Var("x")
in0 = hl.ImageParam(hl.Int(16), 1, "in0")
in2 = hl.ImageParam(hl.Int(8), 1, "in2")
edge0 = hl.BoundaryConditions.repeat_edge(in0)
f0 = hl.Func("f0")
f0[x] = hl.saturating_cast(hl.Int(16), ((hl.u32(edge0[x]) + 0) // 128))
f1 = hl.Func("f1")
f1[x] = f0[x]
f2 = hl.Func("f2")
f2[x] = in2[hl.i32(hl.u8(f1[x]) % 16)]
f3 = hl.Func("f3")
f3[x] = f2[x]

f3.vectorize(x, 128, hl.TailStrategy.GuardWithIf)

inputs = [in0, in2]
outputs = [f3]
runs = [
    {"seed": 917, "in0": ((0, 1),), "f3": ((0, 1),)},
]
