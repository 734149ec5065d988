"""halide/Halide#7890: rfactor on an update whose pure variable was already split."""

import halide as hl
import numpy as np

a = np.random.default_rng(7).integers(0, 1000, (20, 36), dtype=np.int32)
src = hl.Buffer(a)
x, y, xo, xi, yo, yi, u = (hl.Var(n) for n in ("x", "y", "xo", "xi", "yo", "yi", "u"))
box, out = hl.Func("box"), hl.Func("out")
r = hl.RDom([(0, 5), (0, 5)])
box[x, y] = 0
box[x, y] += src[x + r.x, y + r.y]
out[x, y] = box[x, y] - 9
out.split(y, yo, yi, 2)
box.compute_root().split(x, xo, xi, 4)
box.update(0).split(x, xo, xi, 1)
box.update(0).rfactor(r.x, u)
want = sum(a[j : j + 16, i : i + 32] for j in range(5) for i in range(5)) - 9
np.testing.assert_array_equal(np.asarray(out.realize([32, 16])), want)
