"""Interleaved uint8 RGB to interleaved full-range YCbCr, in 8-bit fixed point. In numpy terms both are (h, w, 3)."""

import halide as hl

W, H = 4096, 3072


@hl.generator(name="rgb_to_ycbcr")
class rgb_to_ycbcr:
    src = hl.InputBuffer(hl.UInt(8), 3)
    dst = hl.OutputBuffer(hl.UInt(8), 3)

    def generate(self):
        c, x, y = hl.vars("c x y")
        r, g, b = (self.src[n, x, y] for n in range(3))
        luma = hl.u8((hl.u16(r) * 77 + hl.u16(g) * 150 + hl.u16(b) * 29 + 128) >> 8)

        def chroma(kr, kg, kb):
            return hl.u8_sat(((hl.i16(r) * kr + hl.i16(g) * kg + hl.i16(b) * kb + 127) >> 8) + 128)

        self.dst[c, x, y] = hl.mux(c, [luma, chroma(-43, -85, 128), chroma(128, -107, -21)])

        for buffer in (self.src, self.dst.output_buffer()):
            buffer.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
            buffer.set_estimates([(0, 3), (0, W), (0, H)])

        if not self.using_autoscheduler():
            self.dst.bound(c, 0, 3).unroll(c).vectorize(x, self.natural_vector_size(hl.UInt(8))).parallel(y, 16)


def example(rng, scale=1):
    import numpy as np

    w, h = max(128, int(W * scale)), max(16, int(H * scale))
    return [rng.integers(0, 256, (h, w, 3), dtype=np.uint8)], [np.empty((h, w, 3), np.uint8)]


if __name__ == "__main__":
    hl.main()
