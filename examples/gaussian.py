"""Blur a grey 8-bit image with a binomial kernel, in 16-bit fixed point."""

from math import comb

import halide as hl


@hl.generator()
class gaussian:
    taps = hl.GeneratorParam(5)  # 3 or 5: with more, the sums would not fit in 16 bits

    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        if self.taps not in (3, 5):
            raise ValueError(f"taps must be 3 or 5, not {self.taps}")
        x, y = hl.vars("x y")
        order, radius = self.taps - 1, self.taps // 2

        def weighted(sample):
            terms = [sample(n - radius) * comb(order, n) for n in range(self.taps)]
            return sum(terms[1:], terms[0])

        edge = hl.BoundaryConditions.repeat_edge(self.src)
        columns = hl.Func("columns")
        columns[x, y] = weighted(lambda d: hl.u16(edge[x, y + d]))
        half = 1 << (2 * order - 1)
        self.dst[x, y] = hl.u8((weighted(lambda d: columns[x + d, y]) + half) >> (2 * order))

        self.src.set_estimates([(0, 1920), (0, 1080)])
        self.dst.set_estimates([(0, 1920), (0, 1080)])

        # Each thread takes a band of rows, and keeps one row of column sums at a time.
        lanes = self.natural_vector_size(hl.UInt(8))
        band, row = hl.vars("band row")
        self.dst.split(y, band, row, 16).parallel(band).vectorize(x, lanes)
        columns.compute_at(self.dst, row).vectorize(x, lanes)


if __name__ == "__main__":
    hl.main()
