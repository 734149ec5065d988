"""halide/Halide#7872: a reduction stored at root and computed at the inner loop of a guarded split."""

import halide as hl
import numpy as np

a = np.random.default_rng(2).integers(0, 1000, (24, 36), dtype=np.int32)
src = hl.Buffer(a)
x, y, xo, xi = (hl.Var(n) for n in ("x", "y", "xo", "xi"))
box, out = hl.Func("box"), hl.Func("out")
r = hl.RDom([(0, 5), (0, 5)])
box[x, y] = 0
box[x, y] += src[x + r.x, y + r.y]
out[x, y] = box[x, y] // 7
out.split(x, xo, xi, 2, hl.TailStrategy.GuardWithIf)
box.store_root().compute_at(out, xi)
want = sum(a[j : j + 20, i : i + 32] for j in range(5) for i in range(5)) // 7
np.testing.assert_array_equal(np.asarray(out.realize([32, 20])), want)
