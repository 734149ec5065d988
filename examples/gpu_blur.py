"""A 3x3 box blur of a 14-bit image, with four ways to run it on a GPU. `src` is two wider and taller than `dst`."""

import halide as hl

WIDTH, HEIGHT = 8192, 8192
ROWS = 8  # that one thread slides down


@hl.generator()
class gpu_blur:
    method = hl.GeneratorParam("vectors")  # inline, cached, sliding or vectors
    src = hl.InputBuffer(hl.UInt(16), 2)
    dst = hl.OutputBuffer(hl.UInt(16), 2)

    def generate(self):
        x, y, tx, ty, row, lane = hl.vars("x y tx ty row lane")
        src, dst, across = self.src, self.dst, hl.Func("across")
        across[x, y] = (src[x, y] + src[x + 1, y] + src[x + 2, y]) // 3
        dst[x, y] = (across[x, y] + across[x, y + 1] + across[x, y + 2]) // 3

        src.set_estimates([(0, WIDTH + 2), (0, HEIGHT + 2)])
        dst.set_estimates([(0, WIDTH), (0, HEIGHT)])

        guard = hl.TailStrategy.GuardWithIf
        if self.method not in ("inline", "cached", "sliding", "vectors"):
            raise ValueError(f"method must be inline, cached, sliding or vectors, not {self.method}")
        if self.using_autoscheduler():
            return
        if not self.target().has_gpu_feature():
            dst.vectorize(x, self.natural_vector_size(hl.UInt(16))).parallel(y, 16)
        elif self.method == "inline":
            # Each thread reads its nine pixels.
            dst.gpu_tile(x, y, tx, ty, 32, 8, guard)
        elif self.method == "cached":
            # A block's threads work out its rows of the first pass together, in shared memory.
            dst.gpu_tile(x, y, tx, ty, 32, 6, guard)
            across.compute_at(dst, x).gpu_threads(x, y)
        else:
            # Each thread keeps the last three rows of the first pass in registers.
            lanes = 2 if self.method == "vectors" else 1
            dst.tile(x, y, lane, row, lanes, ROWS, guard).vectorize(lane).unroll(row)
            dst.gpu_tile(x, y, tx, ty, 64, 2, guard)
            across.store_at(dst, tx).compute_at(dst, row).vectorize(x, lanes, guard).unroll(y)


if __name__ == "__main__":
    hl.main()
