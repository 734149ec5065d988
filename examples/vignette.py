"""Darken planar float RGB towards its corners, by the cosine-to-the-fourth law of a simple lens."""

import halide as hl


@hl.generator()
class vignette:
    src = hl.InputBuffer(hl.Float(32), 3)
    strength = hl.InputScalar(hl.Float(32))
    dst = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        x, y, c = hl.vars("x y c")
        half_width, half_height = hl.f32(self.src.width()) * 0.5, hl.f32(self.src.height()) * 0.5
        dx, dy = hl.f32(x) + 0.5 - half_width, hl.f32(y) + 0.5 - half_height
        reach = self.strength / (half_width * half_width + half_height * half_height)
        secant_squared = 1.0 + (dx * dx + dy * dy) * reach

        gain = hl.Func("gain")
        gain[x, y] = 1.0 / (secant_squared * secant_squared)
        self.dst[x, y, c] = self.src[x, y, c] * gain[x, y]
        self.dst.bound(c, 0, 3)

        self.src.set_estimates([(0, 1920), (0, 1080), (0, 3)])
        self.dst.set_estimates([(0, 1920), (0, 1080), (0, 3)])
        self.strength.set_estimate(0.5)

        # One vector of gains serves all three channels.
        run, lane = hl.vars("run lane")
        self.dst.split(x, run, lane, max(4, self.natural_vector_size(hl.Float(32))))
        self.dst.reorder(lane, c, run, y).vectorize(lane).unroll(c).parallel(y, 8)
        gain.compute_at(self.dst, run).vectorize(x)


if __name__ == "__main__":
    hl.main()
