"""Interleaved 8-bit RGB, as a decoder leaves it, to grey with the BT.601 weights."""

import halide as hl

WEIGHTS = (77, 150, 29)  # in 256ths


@hl.generator()
class luma:
    rgb = hl.InputBuffer(hl.UInt(8), 3)
    grey = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        x, y = hl.vars("x y")
        red, green, blue = (hl.u16(self.rgb[x, y, c]) * weight for c, weight in enumerate(WEIGHTS))
        self.grey[x, y] = hl.u8((red + green + blue + 128) >> 8)

        # With the layout known, the compiler loads whole vectors and shuffles them apart.
        self.rgb.dim(0).set_stride(3)
        self.rgb.dim(2).set_stride(1).set_bounds(0, 3)

        self.rgb.set_estimates([(0, 1920), (0, 1080), (0, 3)])
        self.grey.set_estimates([(0, 1920), (0, 1080)])

        self.grey.vectorize(x, self.natural_vector_size(hl.UInt(8))).parallel(y, 16)


if __name__ == "__main__":
    hl.main()
