"""halide/Halide#8414: a numpy float32 scalar silently became the boolean constant true."""

import halide as hl
import numpy as np

gain = np.float32(2.75)
x = hl.Var("x")
out = hl.Func("out")
out[x] = hl.f32(x) * hl.Expr(gain)
np.testing.assert_array_equal(np.asarray(out.realize([6])), np.arange(6, dtype=np.float32) * gain)
