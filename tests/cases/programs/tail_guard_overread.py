"""halide/Halide#6186: a guarded split wrongly demanded input rows past the end of the image."""

import halide as hl
import numpy as np

a = np.random.default_rng(6).integers(0, 256, (3, 50, 21), dtype=np.uint8)
src = hl.ImageParam(hl.UInt(8), 3, "src")
src.set(hl.Buffer(a))
x, y, c, strip = (hl.Var(n) for n in ("x", "y", "c", "strip"))
inv, out = hl.Func("inv"), hl.Func("out")
inv[x, y, c] = 255 - src[x, y, c]
out[x, y, c] = inv[x, y, c] // 2
out.split(y, strip, y, 32, hl.TailStrategy.GuardWithIf)
inv.compute_at(out, y)
np.testing.assert_array_equal(np.asarray(out.realize([21, 50, 3])), (255 - a) // 2)
