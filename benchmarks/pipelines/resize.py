"""Shrink planar uint8 colour by a run-time factor with a Catmull-Rom filter, first down the columns and then across."""

import halide as hl

W, H = 3840, 2160
STEP = 2.375  # source pixels for each one of the result
TOLERANCE = 1  # the result is rounded from floats


def catmull_rom(t):
    t = hl.abs(t)
    near, far = (t * 1.5 - 2.5) * t * t + 1.0, ((2.5 - t * 0.5) * t - 4.0) * t + 2.0
    return hl.select(t < 1.0, near, t < 2.0, far, 0.0)


@hl.generator(name="resize")
class resize:
    src = hl.InputBuffer(hl.UInt(8), 3)
    step = hl.InputScalar(hl.Float(32))  # from 1 to 8
    dst = hl.OutputBuffer(hl.UInt(8), 3)

    def generate(self):
        x, y, c, k = hl.vars("x y c k")
        edge = hl.BoundaryConditions.repeat_edge(self.src, [(0, self.src.width()), (0, self.src.height())])
        step = hl.clamp(self.step, 1.0, 8.0)
        tap = hl.RDom([(0, hl.i32(hl.ceil(step * 4.0)))], "tap")

        def centre(at):
            return (hl.f32(at) + 0.5) * step - 0.5

        def first(at):
            return hl.i32(hl.ceil(centre(at) - step * 2.0))

        def kernel(name):
            raw, total, weights = hl.Func(name + "_raw"), hl.Func(name + "_total"), hl.Func(name)
            raw[x, k] = catmull_rom((hl.f32(first(x) + k) - centre(x)) / step)
            total[x] = hl.f32(0)
            total[x] += raw[x, tap.x]
            weights[x, k] = raw[x, k] / total[x]
            return weights, total

        kernels = [kernel("down"), kernel("across")]
        (down, _), (across, _) = kernels
        short, small = hl.funcs("short small")
        short[x, y, c] = hl.sum(down[y, tap.x] * hl.f32(edge[x, first(y) + tap.x, c]))
        small[x, y, c] = hl.f32(0)
        small[x, y, c] += across[x, tap.x] * short[first(x) + tap.x, y, c]
        self.dst[x, y, c] = hl.u8_sat(small[x, y, c] + 0.5)
        self.dst.bound(c, 0, 3)

        self.src.set_estimates([(0, W), (0, H), (0, 3)])
        self.step.set_estimate(STEP)
        self.dst.set_estimates([(0, int(W / STEP)), (0, int(H / STEP)), (0, 3)])

        if not self.using_autoscheduler():
            # A band of shortened rows is stored transposed, so that the pass across reads whole vectors.
            lanes = self.natural_vector_size(hl.Float(32))
            run, band, xi, yi = hl.vars("run band xi yi")
            self.dst.tile(x, y, run, band, xi, yi, 16, 16).reorder(xi, yi, run, c, band)
            self.dst.vectorize(xi).parallel(band)
            small.compute_at(self.dst, run).reorder_storage(y, x, c).reorder(y, x).vectorize(y, min(lanes, 16))
            small.update().reorder(y, tap.x, x).vectorize(y, min(lanes, 16)).unroll(y)
            turned = short.in_(small).compute_at(self.dst, c).reorder_storage(y, x, c)
            turned.reorder(y, x).vectorize(y, min(lanes, 16)).unroll(y)
            short.compute_at(self.dst, c).vectorize(x, 2 * lanes)
            for weights, total in kernels:
                weights.compute_root().reorder(k, x).vectorize(x, lanes)
                total.compute_at(weights, x).vectorize(x).update().vectorize(x)


def example(rng, scale=1):
    import numpy as np

    w, h = max(128, int(W * scale)), max(64, int(H * scale))
    small = np.empty((3, int(h / STEP), int(w / STEP)), np.uint8)
    return [rng.integers(0, 256, (3, h, w), dtype=np.uint8), STEP], [small]


if __name__ == "__main__":
    hl.main()
