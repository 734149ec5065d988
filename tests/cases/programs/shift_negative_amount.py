"""halide/Halide#3325 (fix #4154): a shift by a negative amount must shift the other way."""

import halide as hl
import numpy as np

v = np.random.default_rng(12).integers(-200, 200, 32, dtype=np.int16)
s = np.resize(np.arange(-6, 7, dtype=np.int16), 32)
vb, sb = hl.Buffer(v), hl.Buffer(s)
x = hl.Var("x")
out = hl.Func("out")
out[x] = (vb[x] << sb[x], vb[x] >> sb[x])
out.vectorize(x, 16)
left, right = out.realize([32])
up, down = v << abs(s), v >> abs(s)
np.testing.assert_array_equal(np.asarray(left), np.where(s >= 0, up, down))
np.testing.assert_array_equal(np.asarray(right), np.where(s >= 0, down, up))
