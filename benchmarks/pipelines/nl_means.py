"""Non-local means of a grey float image: average the pixels of a 7x7 area by how alike their 5x5 patches are."""

import halide as hl

W, H = 1280, 960
SEARCH, PATCH = 3, 2  # radii


@hl.generator(name="nl_means")
class nl_means:
    src = hl.InputBuffer(hl.Float(32), 2)
    sigma = hl.InputScalar(hl.Float(32))
    dst = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, dx, dy = hl.vars("x y dx dy")
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        padded, gap, column, totals = hl.funcs("padded gap column totals")
        padded[x, y] = edge[x, y]
        gap[x, y, dx, dy] = (padded[x, y] - padded[x + dx, y + dy]) ** 2

        def patch_sum(tap):
            return sum((tap(d) for d in range(1 - PATCH, PATCH + 1)), tap(-PATCH))

        column[x, y, dx, dy] = patch_sum(lambda d: gap[x, y + d, dx, dy])
        shift = hl.RDom([(-SEARCH, 2 * SEARCH + 1)] * 2, "shift")
        falloff = -1.0 / (self.sigma * self.sigma * (2 * PATCH + 1) ** 2)
        weight = hl.exp(patch_sum(lambda d: column[x + d, y, shift.x, shift.y]) * falloff)
        totals[x, y] = (hl.f32(0), hl.f32(0))
        totals[x, y] = (totals[x, y][0] + weight * padded[x + shift.x, y + shift.y], totals[x, y][1] + weight)
        self.dst[x, y] = totals[x, y][0] / totals[x, y][1]

        self.src.set_estimates([(0, W), (0, H)])
        self.sigma.set_estimate(0.25)
        self.dst.set_estimates([(0, W), (0, H)])

        if not self.using_autoscheduler():
            # A tile and its sums stay in L1 while all the shifts pass over it.
            lanes = self.natural_vector_size(hl.Float(32))
            run, band, xi, yi = hl.vars("run band xi yi")
            self.dst.tile(x, y, run, band, xi, yi, 128, 16).vectorize(xi, lanes).parallel(band)
            padded.compute_at(self.dst, run).vectorize(x, lanes)
            totals.compute_at(self.dst, run).vectorize(x, lanes)
            totals.update().reorder(x, y, shift.x, shift.y).vectorize(x, lanes)
            column.compute_at(totals, shift.x).reorder(y, x).vectorize(x, lanes, hl.TailStrategy.RoundUp).unroll(y)


def example(rng, scale=1):
    import numpy as np

    w, h = max(128, int(W * scale)), max(16, int(H * scale))
    return [rng.random((h, w), dtype=np.float32), 0.25], [np.empty((h, w), np.float32)]


if __name__ == "__main__":
    hl.main()
