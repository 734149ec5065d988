"""Mark the pixels that changed between two frames, and count them in each row."""

import halide as hl


@hl.generator()
class motion:
    before = hl.InputBuffer(hl.UInt(8), 2)
    after = hl.InputBuffer(hl.UInt(8), 2)
    threshold = hl.InputScalar(hl.UInt(8))
    mask = hl.OutputBuffer(hl.UInt(8), 2)
    counts = hl.OutputBuffer(hl.UInt(32), 1)

    def generate(self):
        x, y = hl.vars("x y")
        moved = hl.Func("moved")
        moved[x, y] = hl.absd(self.before[x, y], self.after[x, y]) > self.threshold
        self.mask[x, y] = hl.select(moved[x, y], hl.u8(255), hl.u8(0))

        along = hl.RDom([(self.before.dim(0).min(), self.before.width())], "along")
        self.counts[y] = hl.u32(0)
        self.counts[y] += hl.u32(moved[along.x, y])

        for frame in (self.before, self.after, self.mask):
            frame.set_estimates([(0, 1280), (0, 720)])
        self.counts.set_estimates([(0, 720)])
        self.threshold.set_estimate(24)

        self.mask.vectorize(x, self.natural_vector_size(hl.UInt(8))).parallel(y, 16)

        # A sum may be taken in any order, so each lane keeps its own and they are added at the end of the row.
        lanes = self.natural_vector_size(hl.UInt(32))
        step, offset, lane = hl.RVar("step"), hl.RVar("offset"), hl.Var("lane")
        partial = self.counts.update().split(along.x, step, offset, lanes).rfactor(offset, lane)
        partial.compute_at(self.counts, y).vectorize(lane)
        partial.update().reorder(lane, step).vectorize(lane)
        self.counts.update().parallel(y)


if __name__ == "__main__":
    hl.main()
