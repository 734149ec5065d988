"""halide/Halide#8922 (fix #8924): a masked access one lane wide broke code generation."""

import halide as hl
import numpy as np

W = hl.get_jit_target_from_environment().natural_vector_size(hl.Float(32))
N = 4 * W
a = np.arange(N + 1, dtype=np.float32)
src = hl.ImageParam(hl.Float(32), 1, "src")
src.set(hl.Buffer(a))
x, xo, xi = hl.Var("x"), hl.Var("xo"), hl.Var("xi")
tripled, out = hl.Func("tripled"), hl.Func("out")
tripled[x] = src[x] * 3
out[x] = hl.select(x < W, 0, tripled[x] + tripled[x + 1])
out.split(x, xo, xi, W)
tripled.compute_at(out, xo).vectorize(x)
want = np.where(np.arange(N) < W, 0, 3 * (a[:-1] + a[1:]))
np.testing.assert_array_equal(np.asarray(out.realize([N])), want)
