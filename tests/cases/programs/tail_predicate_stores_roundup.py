"""halide/Halide#7892: PredicateStores then RoundUp on a vectorized initialisation."""

import halide as hl
import numpy as np

a = np.random.default_rng(5).integers(0, 1000, (20, 36), dtype=np.int32)
src = hl.Buffer(a)
x, y, xo, xi, xa, xb = (hl.Var(n) for n in ("x", "y", "xo", "xi", "xa", "xb"))
box, out = hl.Func("box"), hl.Func("out")
r = hl.RDom([(0, 5), (0, 5)])
box[x, y] = 7
box[x, y] += src[x + r.x, y + r.y]
out[x, y] = box[x, y] * 2
box.vectorize(x).split(x, xo, xi, 2, hl.TailStrategy.PredicateStores)
box.split(xo, xa, xb, 4, hl.TailStrategy.RoundUp).unroll(xb)
box.update(0).unscheduled()
want = 2 * (7 + sum(a[j : j + 16, i : i + 32] for j in range(5) for i in range(5)))
np.testing.assert_array_equal(np.asarray(out.realize([32, 16])), want)
