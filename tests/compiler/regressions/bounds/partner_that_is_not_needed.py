"""Nothing reads f2 or f4, so only their partners are left to run the loops at which f0 and f5 are computed."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
in0 = hl.ImageParam(hl.Int(32), 2, "in0")
f0, f1, f2, f3, f4, f5, f6 = (hl.Func(f"f{number}") for number in range(7))
f0[x, y] = in0[x, y] + 1
f5[x, y] = in0[x, y] + 2
f1[x, y] = f0[x - 1, y] - f0[x, y + 1]
f2[x, y] = x
f3[x, y] = f5[x + 1, y] + f5[x, y - 1]
f4[x, y] = y
f6[x, y] = hl.select(x < x, f2[x, y] + f4[x, y], f1[x, y] + f3[x, y])

for each in (f1, f2, f3, f4):
    each.compute_root()
f1.compute_with(f2, x)
f0.compute_at(f2, x).store_at(f2, y)
f4.compute_with(f3, y)
f5.compute_at(f4, y)

inputs = [in0]
outputs = [f6]
runs = [
    {"seed": 802, "f6": ((-2, 11), (3, 5))},
]
