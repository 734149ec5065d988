"""halide/Halide#8140: stages that resample at different rates, all slid along the output's rows."""

import halide as hl
import numpy as np

a = np.random.default_rng(3).integers(0, 256, (64, 64), dtype=np.uint8)
# Each stage sums taps of (earlier stage, rate, dx, dy); rate 0 halves the coordinate.
STAGES = [
    [(0, 0, 2, 1), (0, 0, 0, 2), (0, 2, 0, 0), (0, 2, -1, 0)],
    [(0, 1, 1, 2), (0, 1, 1, 1), (1, 0, -2, -1), (1, 0, 0, -2)],
    [(1, 1, -1, 2), (1, 1, 1, -1), (1, 0, 0, 0), (1, 0, -1, -2)],
    [(3, 2, 1, 0), (3, 2, -2, 2), (2, 0, 0, 0), (2, 0, 1, 1)],
]


def at(v, rate, d):
    return (v // 2 if rate == 0 else v * rate) + d


def ref(k, i, j):
    if k == 0:
        return a[np.clip(j, 0, 63), np.clip(i, 0, 63)].astype(np.int64)
    return sum(ref(p, at(i, s, dx), at(j, s, dy)) for p, s, dx, dy in STAGES[k - 1]) % 256


x, y = hl.Var("x"), hl.Var("y")
src = hl.ImageParam(hl.UInt(8), 2, "src")
src.set(hl.Buffer(a))
fs = [hl.BoundaryConditions.repeat_edge(src)]
for k, taps in enumerate(STAGES):
    terms = [fs[p][at(x, s, dx), at(y, s, dy)] for p, s, dx, dy in taps]
    f = hl.Func(f"s{k}")
    f[x, y] = (terms[0] + terms[1]) + (terms[2] + terms[3])
    fs.append(f)
for f in fs[:-1]:
    f.store_root().compute_at(fs[-1], y)
jj, ii = np.mgrid[:32, :32]
np.testing.assert_array_equal(np.asarray(fs[-1].realize([32, 32])), ref(4, ii, jj))
