"""Rotate a grey float image about its centre with bilinear sampling. Every load is at a computed place."""

import halide as hl

W, H = 2048, 1536


@hl.generator(name="rotate")
class rotate:
    src = hl.InputBuffer(hl.Float(32), 2)
    cosine = hl.InputScalar(hl.Float(32))
    sine = hl.InputScalar(hl.Float(32))
    dst = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y = hl.vars("x y")
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        middle_x, middle_y = self.src.width() // 2, self.src.height() // 2
        dx, dy = hl.f32(x - middle_x), hl.f32(y - middle_y)
        u, v = dx * self.cosine - dy * self.sine, dx * self.sine + dy * self.cosine
        left, top = hl.i32(hl.floor(u)) + middle_x, hl.i32(hl.floor(v)) + middle_y
        upper, lower = (hl.lerp(edge[left, row], edge[left + 1, row], u - hl.floor(u)) for row in (top, top + 1))
        self.dst[x, y] = hl.lerp(upper, lower, v - hl.floor(v))

        self.src.set_estimates([(0, W), (0, H)])
        self.cosine.set_estimate(0.9375)
        self.sine.set_estimate(0.34375)
        self.dst.set_estimates([(0, W), (0, H)])

        if not self.using_autoscheduler():
            # Tiles keep the slanted rows that they read in cache.
            run, band, xi, yi = hl.vars("run band xi yi")
            self.dst.tile(x, y, run, band, xi, yi, 64, 32).parallel(band)
            self.dst.vectorize(xi, self.natural_vector_size(hl.Float(32)))


def example(rng, scale=1):
    import numpy as np

    w, h = max(64, int(W * scale)), max(32, int(H * scale))
    return [rng.random((h, w), dtype=np.float32), 0.9375, 0.34375], [np.empty((h, w), np.float32)]


if __name__ == "__main__":
    hl.main()
