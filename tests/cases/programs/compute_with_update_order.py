"""halide/Halide#3943 (fix #4797): fusing an update into another Func ran it before its own initialisation."""

import halide as hl
import numpy as np

a = np.random.default_rng(15).integers(0, 1000, (7, 11), dtype=np.int32)
src = hl.Buffer(a)
x, y = hl.Var("x"), hl.Var("y")
p, q, out = hl.Func("p"), hl.Func("q"), hl.Func("out")
p[x, y] = src[x, y]
p[x, y] *= 3
q[x, y] = x - y
q[x, y] += src[x, y]
out[x, y] = p[x, y] + 100 * q[x, y]
p.compute_root()
q.compute_root().update(0).unscheduled()
p.update(0).compute_with(q, y)
jj, ii = np.mgrid[:7, :11]
np.testing.assert_array_equal(np.asarray(out.realize([11, 7])), 3 * a + 100 * (ii - jj + a))
