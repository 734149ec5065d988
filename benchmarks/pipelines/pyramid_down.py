"""Halve a grey uint8 image with the 5x5 binomial filter, rounding to nearest."""

import halide as hl

W, H = 6144, 4096


def binomial(tap):
    return tap(-2) + tap(2) + (tap(-1) + tap(1)) * 4 + tap(0) * 6


@hl.generator(name="pyramid_down")
class pyramid_down:
    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        x, y = hl.vars("x y")
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        short = hl.Func("short")
        short[x, y] = binomial(lambda d: hl.u16(edge[x, 2 * y + d]))
        self.dst[x, y] = hl.u8((binomial(lambda d: short[2 * x + d, y]) + 128) >> 8)

        self.src.set_estimates([(0, W), (0, H)])
        self.dst.set_estimates([(0, W // 2), (0, H // 2)])

        if not self.using_autoscheduler():
            lanes = self.natural_vector_size(hl.UInt(16))
            band, row = hl.vars("band row")
            self.dst.split(y, band, row, 16).parallel(band).vectorize(x, lanes)
            short.compute_at(self.dst, row).hoist_storage(self.dst, band).vectorize(x, lanes)


def example(rng, scale=1):
    import numpy as np

    w, h = max(256, int(W * scale)), max(32, int(H * scale))
    return [rng.integers(0, 256, (h, w), dtype=np.uint8)], [np.empty((h // 2, w // 2), np.uint8)]


if __name__ == "__main__":
    hl.main()
