"""A depthwise separable layer on NHWC data: a zero-padded 3x3 filter for each channel, ReLU6, then a 1x1 mix."""

import halide as hl

BATCH, H, W, C_IN, C_OUT = 8, 112, 112, 32, 32


@hl.generator(name="depthwise_conv")
class depthwise_conv:
    src = hl.InputBuffer(hl.Float(32), 4)
    spatial = hl.InputBuffer(hl.Float(32), 3)
    mix = hl.InputBuffer(hl.Float(32), 2)
    bias = hl.InputBuffer(hl.Float(32), 1)
    dst = hl.OutputBuffer(hl.Float(32), 4)

    def generate(self):
        c, x, y, n = hl.vars("c x y n")
        filtered, active, mixed = hl.funcs("filtered active mixed")
        area = [(0, C_IN), (0, self.src.dim(1).extent()), (0, self.src.dim(2).extent())]
        padded = hl.BoundaryConditions.constant_exterior(self.src, 0.0, area)
        tap = hl.RDom([(0, 3), (0, 3)], "tap")
        filtered[c, x, y, n] = hl.f32(0)
        filtered[c, x, y, n] += padded[c, x + tap.x - 1, y + tap.y - 1, n] * self.spatial[c, tap.x, tap.y]
        active[c, x, y, n] = hl.clamp(filtered[c, x, y, n], 0.0, 6.0)
        k = hl.RDom([(0, C_IN)], "k")
        mixed[c, x, y, n] = self.bias[c]
        mixed[c, x, y, n] += active[k.x, x, y, n] * self.mix[c, k.x]
        self.dst[c, x, y, n] = mixed[c, x, y, n]

        # Channel counts are fixed and channels are dense.
        self.dst.bound(c, 0, C_OUT)
        self.src.dim(1).set_stride(C_IN)
        self.spatial.dim(1).set_stride(C_IN).dim(2).set_stride(3 * C_IN)
        self.mix.dim(1).set_stride(C_OUT)

        self.src.set_estimates([(0, C_IN), (0, W), (0, H), (0, BATCH)])
        self.spatial.set_estimates([(0, C_IN), (0, 3), (0, 3)])
        self.mix.set_estimates([(0, C_OUT), (0, C_IN)])
        self.bias.set_estimates([(0, C_OUT)])
        self.dst.set_estimates([(0, C_OUT), (0, W), (0, H), (0, BATCH)])

        if not self.using_autoscheduler():
            # A row is filtered into L1, then mixed in register tiles of (two channel vectors) x (four pixels).
            lanes = min(self.natural_vector_size(hl.Float(32)), C_OUT // 2)
            group, run, ci, xi, line = hl.vars("group run ci xi line")
            self.dst.tile(c, x, group, run, ci, xi, 2 * lanes, 4).reorder(ci, xi, group, run, y, n)
            self.dst.vectorize(ci, lanes).unroll(ci).unroll(xi).fuse(y, n, line).parallel(line)
            mixed.compute_at(self.dst, group).vectorize(c, lanes).unroll(c).unroll(x)
            mixed.update().reorder(c, x, k.x).vectorize(c, lanes).unroll(c).unroll(x)
            active.compute_at(self.dst, line).reorder(x, c).vectorize(c, lanes)
            filtered.compute_at(active, x).vectorize(c)
            filtered.update().vectorize(c).unroll(tap.x).unroll(tap.y)


def example(rng, scale=1):
    import numpy as np

    def centred(*shape):
        return rng.random(shape, dtype=np.float32) - np.float32(0.5)

    w, h = max(8, int(W * scale)), max(4, int(H * scale))
    inputs = [centred(BATCH, h, w, C_IN), centred(3, 3, C_IN), centred(C_IN, C_OUT), centred(C_OUT)]
    return inputs, [np.empty((BATCH, h, w, C_OUT), np.float32)]


if __name__ == "__main__":
    hl.main()
