"""Edge-preserving smoothing of a grey float image: splat into a coarse (x, y, brightness) grid, blur it, slice it."""

import halide as hl

W, H = 1536, 1280
CELL = 8  # pixels along one side of a grid cell
BINS = 8  # brightness steps; a power of two, so that the bin is found without rounding


@hl.generator(name="bilateral_grid")
class bilateral_grid:
    src = hl.InputBuffer(hl.Float(32), 2)
    dst = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, z, c = hl.vars("x y z c")
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        grid, deep, wide, tall = hl.funcs("grid deep wide tall")

        # Channel 0 sums the samples and channel 1 counts them.
        spot = hl.RDom([(-CELL // 2, CELL), (-CELL // 2, CELL)], "spot")
        sample = hl.clamp(edge[x * CELL + spot.x, y * CELL + spot.y], 0.0, 1.0)
        grid[x, y, z, c] = hl.f32(0)
        grid[x, y, hl.i32(sample * BINS + 0.5), c] += hl.mux(c, [sample, 1.0])

        def binomial(tap):
            return tap(-2) + tap(2) + (tap(-1) + tap(1)) * 4.0 + tap(0) * 6.0

        deep[x, y, z, c] = binomial(lambda d: grid[x, y, z + d, c])
        wide[x, y, z, c] = binomial(lambda d: deep[x + d, y, z, c])
        tall[x, y, z, c] = binomial(lambda d: wide[x, y + d, z, c])

        depth = hl.clamp(self.src[x, y], 0.0, 1.0) * BINS
        layer = hl.i32(depth)

        def sliced(channel):
            def along(tap, at):
                return hl.lerp(tap(at // CELL), tap(at // CELL + 1), hl.f32(at % CELL) * (1 / CELL))

            def plane(k):
                return along(lambda j: along(lambda i: tall[i, j, k, channel], x), y)

            return hl.lerp(plane(layer), plane(layer + 1), depth - hl.f32(layer))

        self.dst[x, y] = sliced(0) / sliced(1)

        self.src.set_estimates([(0, W), (0, H)])
        self.dst.set_estimates([(0, W), (0, H)])

        if not self.using_autoscheduler():
            lanes = self.natural_vector_size(hl.Float(32))
            band, row = hl.vars("band row")
            deep.compute_root().reorder(c, x, z, y).vectorize(x, lanes).unroll(c).parallel(y)
            grid.compute_at(deep, y).vectorize(x, lanes)
            grid.update().reorder(c, spot.x, spot.y, x, y).unroll(c)
            tall.compute_root().split(y, band, row, 32).reorder(c, x, row, z, band)
            tall.vectorize(x, lanes).unroll(c).parallel(band)
            wide.store_at(tall, z).compute_at(tall, row).vectorize(x, lanes)
            self.dst.parallel(y, 16).vectorize(x, min(lanes, CELL))


def example(rng, scale=1):
    import numpy as np

    w, h = max(64, int(W * scale)), max(32, int(H * scale))
    slope = np.add.outer(np.linspace(0, 0.4, h), np.linspace(0, 0.4, w))
    return [(slope + rng.random((h, w)) * 0.2).astype(np.float32)], [np.empty((h, w), np.float32)]


if __name__ == "__main__":
    hl.main()
