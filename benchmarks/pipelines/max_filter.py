"""The largest value in each 27x27 square of a grey float image, from maxima over runs of 3, 9 and 27 pixels."""

import halide as hl

W, H = 2560, 1920
SPACINGS = (1, 3, 9)


@hl.generator(name="max_filter")
class max_filter:
    src = hl.InputBuffer(hl.Float(32), 2)
    dst = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y = hl.vars("x y")
        passes = [hl.BoundaryConditions.repeat_edge(self.src)]
        for dx, dy in [(0, d) for d in SPACINGS] + [(d, 0) for d in SPACINGS]:
            before, wider = passes[-1], hl.Func(f"run_{dx}_{dy}")
            wider[x, y] = hl.max(before[x - dx, y - dy], before[x, y], before[x + dx, y + dy])
            passes.append(wider)
        self.dst[x, y] = passes[-1][x, y]

        self.src.set_estimates([(0, W), (0, H)])
        self.dst.set_estimates([(0, W), (0, H)])

        if not self.using_autoscheduler():
            # The vertical passes slide down each band, and the horizontal ones need a single row.
            lanes = self.natural_vector_size(hl.Float(32))
            band, row = hl.vars("band row")
            self.dst.split(y, band, row, 240, hl.TailStrategy.GuardWithIf).parallel(band).vectorize(x, lanes)
            for f in passes[1:3]:
                f.store_at(self.dst, band).compute_at(self.dst, row).vectorize(x, lanes)
            for f in passes[3:-1]:
                f.compute_at(self.dst, row).hoist_storage(self.dst, band).vectorize(x, lanes)


def example(rng, scale=1):
    import numpy as np

    w, h = max(64, int(W * scale)), max(64, int(H * scale))
    return [rng.random((h, w), dtype=np.float32)], [np.empty((h, w), np.float32)]


if __name__ == "__main__":
    hl.main()
