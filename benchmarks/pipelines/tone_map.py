"""Tone mapping of planar linear float RGB: compress the luminance on a log scale, roll off, then apply a gamma."""

import halide as hl

W, H = 1920, 1080


@hl.generator(name="tone_map")
class tone_map:
    src = hl.InputBuffer(hl.Float(32), 3)
    gamma = hl.InputScalar(hl.Float(32))
    dst = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        x, y, c = hl.vars("x y c")
        light, gain = hl.funcs("light gain")
        light[x, y, c] = hl.max(self.src[x, y, c], 1 / 64)
        luminance = light[x, y, 0] * 0.25 + light[x, y, 1] * 0.625 + light[x, y, 2] * 0.125
        gain[x, y] = hl.log(luminance + 1.0) / luminance
        self.dst[x, y, c] = hl.pow(1.0 - hl.exp(-light[x, y, c] * gain[x, y]), 1.0 / self.gamma)
        self.dst.bound(c, 0, 3)

        self.src.set_estimates([(0, W), (0, H), (0, 3)])
        self.gamma.set_estimate(2.25)
        self.dst.set_estimates([(0, W), (0, H), (0, 3)])

        if not self.using_autoscheduler():
            lanes = self.natural_vector_size(hl.Float(32))
            self.dst.reorder(x, c, y).vectorize(x, lanes).parallel(y, 8)
            gain.compute_at(self.dst, y).vectorize(x, lanes)


def example(rng, scale=1):
    import numpy as np

    w, h = max(64, int(W * scale)), max(8, int(H * scale))
    return [rng.random((3, h, w), dtype=np.float32) * np.float32(8), 2.25], [np.empty((3, h, w), np.float32)]


if __name__ == "__main__":
    hl.main()
