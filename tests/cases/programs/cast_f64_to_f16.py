"""halide/Halide#8906: float64 to float16 went through float32 and rounded twice."""

import halide as hl
import numpy as np

lo = np.float16([1.0, 2.0, 0.5, 12.0, -1.0, -4.0, 100.0, 0.25])
hi = np.nextafter(lo, lo * np.float16(2))
a = np.nextafter((lo.astype(np.float64) + hi) / 2, hi.astype(np.float64))
src = hl.Buffer(a)
x = hl.Var("x")
out = hl.Func("out")
out[x] = hl.reinterpret(hl.UInt(16), hl.strict_float(hl.cast(hl.Float(16), src[x])))
np.testing.assert_array_equal(np.asarray(out.realize([8])), a.astype(np.float16).view(np.uint16))
