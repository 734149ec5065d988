"""halide/Halide#9166, #9279: vectorized subtraction of a widened, wrapped uint8 product."""

import halide as hl
import numpy as np

a = np.arange(256, dtype=np.uint8)
src = hl.Buffer(a)
x = hl.Var("x")
small = hl.i8(32) / hl.i8(src[x]) - 16
snapped = (small / -33) * -33
out = hl.Func("out")
out[x] = hl.i16(small) - hl.i16(hl.u8(snapped) * 223)
out.vectorize(x, 4)


def div(n, d):
    safe = np.where(d == 0, 1, d)
    return np.where(d == 0, 0, (n - n % abs(safe)) // safe)


s = div(32, a.view(np.int8).astype(np.int64)) - 16
want = s - (div(s, np.int64(-33)) * -33 * 223) % 256
np.testing.assert_array_equal(np.asarray(out.realize([256])), want)
