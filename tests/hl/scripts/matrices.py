"""A register-blocked matrix product, with packed panels and a specialization for small sizes."""

import halide as hl
import numpy as np

a, b = hl.ImageParam(hl.Float(32), 2, "a"), hl.ImageParam(hl.Float(32), 2, "b")
x, y, xi, yi, tile = hl.vars("x y xi yi tile")
k = hl.RDom([(0, a.width())], "k")
dot, product = hl.Func("dot"), hl.Func("product")
dot[x, y] += a[k, y] * b[x, k]
product[x, y] = dot[x, y]

shape = product.output_buffer()
large = product.specialize((shape.width() >= 16) & (shape.height() >= 4))
large.tile(x, y, xi, yi, 16, 4).vectorize(xi, 8).unroll(xi).unroll(yi).parallel(y)
dot.compute_at(product, x).vectorize(x, 8, hl.TailStrategy.GuardWithIf)
dot.update().reorder(x, y, k).vectorize(x, 8, hl.TailStrategy.GuardWithIf).unroll(k, 2)
b.in_().compute_root().vectorize(hl._0, 4, hl.TailStrategy.GuardWithIf)
multiply = product.compile_to_callable([a, b])

rng = np.random.default_rng(3)
for rows, inner, columns in ((1, 1, 1), (3, 7, 5), (4, 8, 16), (37, 29, 50)):
    left = rng.integers(-9, 10, (rows, inner)).astype(np.float32)
    right = rng.integers(-9, 10, (inner, columns)).astype(np.float32)
    result = np.full((rows, columns), np.nan, np.float32)
    multiply(left, right, result)
    print(result.shape, np.array_equal(result, left @ right), result[-1, -3:])
