"""Float work in a long vector compiles before the worker's time runs out."""

import halide as hl

x, y, t0 = hl.Var("x"), hl.Var("y"), hl.Var("t0")
in0 = hl.ImageParam(hl.Float(32), 2, "in0")
f0 = hl.Func("f0")
f0[x, y] = (in0[x, y] + in0[(x + 1), (y + 1)]) + in0[(x + 2), (y + 1)]
f1 = hl.Func("f1")
f1[x, y] = hl.u8(
    hl.min(
        hl.abs(
            hl.round(
                (
                    hl.lerp(
                        f0[((x * 2) - 1), (y + 1)], (hl.floor(hl.sqrt(hl.abs(f0[(x * 2), y])) + 0.25) * hl.f32(0)), 0.25
                    )
                    * 4
                )
                / 4
            )
        ),
        250,
    )
)
f2 = hl.Func("f2")
f2[x, y] = hl.mux(x % 4, [f1[(x // 4), y], f1[((x // 4) + 1), y], f1[((x // 4) + 2), (y + 1)], f1[((x // 4) + 3), y]])
f3 = hl.Func("f3")
f3[x, y] = f2[x, y]

f2.compute_root()
f2.align_bounds(x, 4, 0)
f2.split(x, x, t0, 4, hl.TailStrategy.RoundUp)
f2.unroll(t0)
f2.vectorize(x, 64, hl.TailStrategy.RoundUp)
f3.vectorize(x, 64, hl.TailStrategy.RoundUp)

inputs = [in0]
outputs = [f3]
runs = [
    {"seed": 176, "f3": ((-1, 1), (0, 13))},
    {"seed": 971, "f3": ((6, 13), (0, 9))},
    {"seed": 955, "f3": ((0, 0), (0, 1))},
]
