"""Reads a PNG, sharpens and tints it in fixed point, and writes it back."""

import zlib

import halide as hl
import halide.imageio
import numpy as np

halide.imageio.imwrite("in.png", np.random.default_rng(1).integers(0, 256, (3, 45, 70), dtype=np.uint8))
photo = hl.Buffer(halide.imageio.imread("in.png"))
print(photo, photo.width(), photo.height(), photo.channels())

x, y, c, yo, yi = hl.vars("x y c yo yi")
edge = hl.BoundaryConditions.mirror_interior(photo)
wide, across, blurred, result = hl.funcs("wide across blurred result")
wide[x, y, c] = hl.cast(hl.UInt(16), edge[x, y, c])
across[x, y, c] = wide[x - 1, y, c] + 2 * wide[x, y, c] + wide[x + 1, y, c]
blurred[x, y, c] = (across[x, y - 1, c] + 2 * across[x, y, c] + across[x, y + 1, c] + 8) >> 4
tint = hl.mux(c, [hl.i16(9), hl.i16(0), hl.i16(-9)])
result[x, y, c] = hl.u8_sat(2 * hl.i16(wide[x, y, c]) - hl.i16(blurred[x, y, c]) + tint)

result.bound(c, 0, 3).reorder(c, x, y).unroll(c).split(y, yo, yi, 16).parallel(yo).vectorize(x, 16)
across.store_at(result, yo).compute_at(result, yi).vectorize(x, 16)
halide.imageio.imwrite("out.png", result.realize([photo.width(), photo.height(), 3]))
back = halide.imageio.imread("out.png")
print(back.shape, back.dtype, zlib.crc32(back.tobytes()), back[:, 0, :4].tolist())
