"""3x3 median of a grey uint8 image: sort each column of three, then pick from the three sorted columns."""

import halide as hl

W, H = 6144, 4096


def middle(a, b, c):
    return hl.max(hl.min(a, b), hl.min(hl.max(a, b), c))


@hl.generator(name="median")
class median:
    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        x, y = hl.vars("x y")
        edge = hl.BoundaryConditions.mirror_interior(self.src)
        ranked = hl.Func("ranked")
        column = [edge[x, y + d] for d in (-1, 0, 1)]
        ranked[x, y] = (hl.min(*column), middle(*column), hl.max(*column))
        lows, middles, highs = ([ranked[x + d, y][rank] for d in (-1, 0, 1)] for rank in range(3))
        self.dst[x, y] = middle(hl.max(*lows), middle(*middles), hl.min(*highs))

        self.src.set_estimates([(0, W), (0, H)])
        self.dst.set_estimates([(0, W), (0, H)])

        if not self.using_autoscheduler():
            lanes = self.natural_vector_size(hl.UInt(8))
            band, row = hl.vars("band row")
            self.dst.split(y, band, row, 32).parallel(band).vectorize(x, lanes)
            ranked.compute_at(self.dst, row).hoist_storage(self.dst, band).vectorize(x, lanes)


def example(rng, scale=1):
    import numpy as np

    w, h = max(256, int(W * scale)), max(32, int(H * scale))
    return [rng.integers(0, 256, (h, w), dtype=np.uint8)], [np.empty((h, w), np.uint8)]


if __name__ == "__main__":
    hl.main()
