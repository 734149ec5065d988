"""Histogram equalisation: a factored scatter, a scan and a table look-up."""

import halide as hl
import numpy as np

data = (np.random.default_rng(2).beta(2, 5, (61, 83)) * 255).astype(np.uint8)
image = hl.ImageParam(hl.UInt(8), 2, "image")
x, y, i, strip = hl.vars("x y i strip")
pixels, levels = hl.RDom(image), hl.RDom([(1, 255)]).x

histogram, running, equalised = hl.funcs("histogram running equalised")
histogram[i] = 0
histogram[hl.cast(hl.Int(32), image[pixels.x, pixels.y])] += 1
running[i] = histogram[0]
running[levels] = running[levels - 1] + histogram[levels]
equalised[x, y] = hl.u8(running[image[x, y]] * 255 / (image.width() * image.height()))

outer, inner = hl.RVar("outer"), hl.RVar("inner")
partial = histogram.compute_root().update().split(pixels.y, outer, inner, 8).rfactor(outer, strip)
partial.compute_root().vectorize(i, 8).update().parallel(strip)
histogram.update().vectorize(i, 8)
running.compute_root()
equalised.parallel(y).vectorize(x, 16, hl.TailStrategy.GuardWithIf)

image.set(hl.Buffer(data))
print(np.asarray(histogram.realize([256])).tolist())
print(np.asarray(equalised.realize([83, 61]))[::20, ::9])
