"""One pipeline for planar, interleaved and flipped images, run over crops with other mins."""

import halide as hl
import numpy as np

x, y, c = hl.vars("x y c")
image, offset = hl.ImageParam(hl.UInt(8), 3, "image"), hl.Param(hl.UInt(8), "offset", 40)
lighter = hl.Func("lighter")
lighter[x, y, c] = hl.saturating_add(image[x, y, c], offset) - hl.u8(c)

out = lighter.output_buffer()
image.dim(0).set_stride(hl.Expr())
out.dim(0).set_stride(hl.Expr()).dim(2).set_bounds(0, 3)
packed = (image.dim(0).stride() == 3) & (image.dim(2).stride() == 1) & (out.dim(0).stride() == 3)
lighter.specialize(packed & (out.dim(2).stride() == 1)).reorder(c, x, y).unroll(c).vectorize(x, 8)
lighter.specialize((image.dim(0).stride() == 1) & (out.dim(0).stride() == 1)).vectorize(x, 8)

planar = np.random.default_rng(5).integers(0, 256, (3, 5, 21), dtype=np.uint8)
interleaved = np.ascontiguousarray(planar.transpose(1, 2, 0)).transpose(2, 0, 1)
one_row = np.lib.stride_tricks.as_strided(planar, strides=(planar.strides[0], 0, 1))
for source in (planar, interleaved, planar[:, ::-1, ::-1], one_row):
    for target in (hl.Buffer(hl.UInt(8), [21, 5, 3]), hl.Buffer.make_interleaved(hl.UInt(8), 21, 5, 3)):
        target.fill(0)
        image.set(hl.Buffer(source))
        window = target.cropped([(2, 17), (1, 3)])
        lighter.realize(window)
        print(image.get(), window, np.asarray(target).sum(axis=(0, 1)).tolist())

image.reset()
query = hl.Buffer(hl.UInt(8), [9, 2, 3])
query.set_min([100, -50])
lighter.infer_input_bounds(query)
print(image.get())
