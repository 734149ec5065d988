"""Work in 64 bits in a long vector compiles before the worker's time runs out."""

import halide as hl

x, t0 = hl.Var("x"), hl.Var("t0")
in0 = hl.ImageParam(hl.UInt(8), 1, "in0")
f0 = hl.Func("f0")
f0[x] = hl.u8(
    hl.clamp(
        (
            hl.select(
                (hl.i32(in0[x]) == hl.i32(in0[(x - 1)])),
                hl.i32(in0[(x - 1)]),
                hl.lerp(hl.i32(12), hl.i32(in0[x]), hl.u8(hl.i32(in0[x]))),
            )
            // 10
        ),
        0,
        256,
    )
)
f1 = hl.Func("f1")
f1[x] = hl.mux(x % 3, [f0[(x // 3)], f0[((x // 3) + 1)], f0[((x // 3) + 2)]])
f2 = hl.Func("f2")
f2[x] = f1[x]

f1.compute_root()
f1.align_bounds(x, 3, 0)
f1.split(x, x, t0, 3, hl.TailStrategy.RoundUp)
f1.unroll(t0)
f1.vectorize(x, 128, hl.TailStrategy.RoundUp)
f2.vectorize(x, 128, hl.TailStrategy.RoundUp)

inputs = [in0]
outputs = [f2]
runs = [
    {"seed": 371, "f2": ((0, 1),)},
    {"seed": 986, "f2": ((0, 4),)},
    {"seed": 515, "f2": ((0, 1),)},
]
