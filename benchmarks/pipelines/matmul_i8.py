"""Quantised matrix product: int8 operands, int32 sums, rescaled to int8. In numpy terms dst is a @ b, scaled."""

import halide as hl

N = 1024


@hl.generator(name="matmul_i8")
class matmul_i8:
    a = hl.InputBuffer(hl.Int(8), 2)  # its width is even
    b = hl.InputBuffer(hl.Int(8), 2)
    multiplier = hl.InputScalar(hl.Int(32))  # Q31
    dst = hl.OutputBuffer(hl.Int(8), 2)

    def generate(self):
        col, row, half, pair = hl.vars("col row half pair")
        lhs, rhs, dot = hl.funcs("lhs rhs dot")
        # The sum runs over pairs, which is the shape of most processors' multiply-add instructions.
        k = hl.RDom([(0, 2), (0, self.a.width() // 2)], "k")
        lhs[col, row] = hl.i16(self.a[col, row])
        rhs[half, col, pair] = hl.i16(self.b[col, 2 * pair + half])
        dot[col, row] = 0
        dot[col, row] += hl.i32(lhs[2 * k.y + k.x, row]) * hl.i32(rhs[k.x, col, k.y])
        self.dst[col, row] = hl.i8_sat(hl.rounding_mul_shift_right(dot[col, row], self.multiplier, 31))

        self.multiplier.set_estimate(1 << 19)
        for buffer in (self.a, self.b, self.dst):
            buffer.set_estimates([(0, N), (0, N)])

        if not self.using_autoscheduler():
            lanes = self.natural_vector_size(hl.Int(32))
            panel, block, ci, ri = hl.vars("panel block ci ri")
            self.dst.tile(col, row, panel, block, ci, ri, 2 * lanes, 4).reorder(ci, ri, block, panel)
            self.dst.vectorize(ci).unroll(ri).parallel(panel)
            dot.compute_at(self.dst, block).vectorize(col, lanes).unroll(col).unroll(row)
            step = dot.update().reorder(k.x, col, row, k.y).atomic().vectorize(k.x)
            step.vectorize(col, lanes).unroll(col).unroll(row)
            lhs.compute_root().vectorize(col, 2 * lanes).parallel(row, 64)
            rhs.compute_at(self.dst, panel).unroll(half).vectorize(col)


def example(rng, scale=1):
    import numpy as np

    n = max(128, int(N * scale) // 2 * 2)
    a, b = (rng.integers(-128, 128, (n, n), dtype=np.int8) for _ in range(2))
    return [a, b, 1 << 19], [np.empty((n, n), np.int8)]


if __name__ == "__main__":
    hl.main()
