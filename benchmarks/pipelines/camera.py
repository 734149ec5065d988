"""A 10-bit RGGB mosaic to planar 8-bit colour: remove hot pixels, demosaic, correct the colour, apply a tone curve."""

import halide as hl

W, H = 2560, 1920
WHITE = 1023
MARGIN = 6  # the mosaic has this many more pixels on each side than the picture


@hl.generator(name="camera")
class camera:
    raw = hl.InputBuffer(hl.UInt(16), 2)
    matrix = hl.InputBuffer(hl.Int(16), 2)  # Q8, a row of three for each output channel
    shoulder = hl.InputScalar(hl.Float(32))  # the larger, the flatter the tone curve
    dst = hl.OutputBuffer(hl.UInt(8), 3)

    def generate(self):
        x, y, c = hl.vars("x y c")
        clean, site, green_at_red, green_at_blue = hl.funcs("clean site green_at_red green_at_blue")
        colour, corrected, curve = hl.funcs("colour corrected curve")

        def sensor(dx, dy):
            return self.raw[x + MARGIN + dx, y + MARGIN + dy]

        brightest = hl.max(sensor(-2, 0), sensor(2, 0), sensor(0, -2), sensor(0, 2))
        clean[x, y] = hl.min(sensor(0, 0), brightest, hl.u16(WHITE))
        site[x, y, c] = hl.i16(hl.mux(c, [clean[2 * x + n % 2, 2 * y + n // 2] for n in range(4)]))

        def plane(f, *channel):
            return lambda dx=0, dy=0: f[x + dx, y + dy, *channel]

        red, green_r, green_b, blue = (plane(site, n) for n in range(4))

        def along_smoother(a, b, p, q):
            return hl.select(
                hl.absd(a, b) < hl.absd(p, q), hl.rounding_halving_add(a, b), hl.rounding_halving_add(p, q)
            )

        green_at_red[x, y] = along_smoother(green_r(-1, 0), green_r(), green_b(0, -1), green_b())
        green_at_blue[x, y] = along_smoother(green_b(), green_b(1, 0), green_r(), green_r(0, 1))
        at_red, at_blue = plane(green_at_red), plane(green_at_blue)

        # Red and blue are interpolated as differences from green.
        def tint(own, green, *offsets):
            total = sum((own(*at) - green(*at) for at in offsets[1:]), own(*offsets[0]) - green(*offsets[0]))
            return total // len(offsets)

        def mosaic(name, top_left, top_right, bottom_left, bottom_right):
            quad = [hl.Func(f"{name}_{n}") for n in range(4)]
            for f, value in zip(quad, (top_left, top_right, bottom_left, bottom_right), strict=True):
                f[x, y] = value
            a, b, p, q = (f[x // 2, y // 2] for f in quad)
            return hl.select(y % 2 == 0, hl.select(x % 2 == 0, a, b), hl.select(x % 2 == 0, p, q))

        reds = mosaic(
            "red",
            red(),
            green_r() + tint(red, at_red, (0, 0), (1, 0)),
            green_b() + tint(red, at_red, (0, 0), (0, 1)),
            at_blue() + tint(red, at_red, (0, 0), (1, 0), (0, 1), (1, 1)),
        )
        blues = mosaic(
            "blue",
            at_red() + tint(blue, at_blue, (0, 0), (-1, 0), (0, -1), (-1, -1)),
            green_r() + tint(blue, at_blue, (0, 0), (0, -1)),
            green_b() + tint(blue, at_blue, (0, 0), (-1, 0)),
            blue(),
        )
        colour[x, y, c] = hl.mux(c, [reds, mosaic("green", at_red(), green_r(), green_b(), at_blue()), blues])

        r, g, b = (hl.i32(colour[x, y, n]) * hl.i32(self.matrix[n, c]) for n in range(3))
        corrected[x, y, c] = hl.i16_sat((r + g + b) >> 8)
        knee = hl.i32(hl.clamp(self.shoulder, 0.0625, 4.0) * 1024.0)
        curve[x] = hl.u8_sat(x * (WHITE + knee) // (x + knee) * 255 // WHITE)
        self.dst[x, y, c] = curve[hl.clamp(corrected[x, y, c], 0, WHITE)]

        self.dst.bound(c, 0, 3)
        self.dst.output_buffer().dim(0).set_min(0).dim(1).set_min(0)

        self.raw.set_estimates([(0, W + 2 * MARGIN), (0, H + 2 * MARGIN)])
        self.matrix.set_estimates([(0, 3), (0, 3)])
        self.shoulder.set_estimate(0.5)
        self.dst.set_estimates([(0, W), (0, H), (0, 3)])

        if not self.using_autoscheduler():
            # Bands slide down two rows at a time, so each pixel's place in the mosaic is a constant.
            lanes = self.natural_vector_size(hl.Int(16))
            band, pair, run, xi, yi = hl.vars("band pair run xi yi")
            whole = hl.TailStrategy.RoundUp
            self.dst.tile(x, y, run, pair, xi, yi, 2 * lanes, 2, whole).split(pair, band, pair, 16)
            self.dst.reorder(xi, c, yi, run, pair, band).vectorize(xi).unroll(c).parallel(band)
            colour.compute_at(self.dst, run).unroll(x, 2).vectorize(x).unroll(y).unroll(c)
            site.store_at(self.dst, band).compute_at(self.dst, pair).fold_storage(y, 4)
            site.reorder(c, x, y).vectorize(x, lanes).unroll(c)
            for f in (green_at_red, green_at_blue):
                f.store_at(self.dst, band).compute_at(self.dst, pair).fold_storage(y, 2).vectorize(x, lanes)
            clean.compute_at(site, x).vectorize(x).unroll(y)
            curve.compute_root()


def example(rng, scale=1):
    import numpy as np

    w, h = max(256, int(W * scale) // 128 * 128), max(32, int(H * scale) // 2 * 2)
    raw = rng.integers(0, WHITE + 1, (h + 2 * MARGIN, w + 2 * MARGIN), dtype=np.uint16)
    matrix = np.array([[400, -110, -34], [-60, 370, -54], [-10, -130, 396]], np.int16)
    return [raw, matrix, 0.5], [np.empty((3, h, w), np.uint8)]


if __name__ == "__main__":
    hl.main()
