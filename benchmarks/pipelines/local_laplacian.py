"""Local Laplacian filter of a grey uint16 image: boost detail by blending the pyramids of several remapped copies."""

import halide as hl

W, H = 1280, 960
DEPTH = 6  # of each pyramid
TONES = 8  # remapped copies, evenly spaced in brightness
STEPS = 256  # entries of the remapping table between two tones


def halve(f, name, *rest):
    x, y = hl.vars("x y")
    rows, small = hl.Func(name + "_rows"), hl.Func(name)

    def binomial(tap):
        return (tap(-1) + tap(2) + (tap(0) + tap(1)) * 3.0) * 0.125

    rows[x, y, *rest] = binomial(lambda d: f[x, 2 * y + d, *rest])
    small[x, y, *rest] = binomial(lambda d: rows[2 * x + d, y, *rest])
    return small


def doubled(f, x, y, *rest):
    def between(tap, at):
        return hl.lerp(tap((at + 1) // 2), tap((at - 1) // 2), hl.f32(at % 2) * 0.5 + 0.25)

    return between(lambda j: between(lambda i: f[i, j, *rest], x), y)


@hl.generator(name="local_laplacian")
class local_laplacian:
    src = hl.InputBuffer(hl.UInt(16), 2)
    detail = hl.InputScalar(hl.Float(32))
    dst = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, tone = hl.vars("x y tone")
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        grey, bump, remapped = hl.funcs("grey bump remapped")
        grey[x, y] = hl.f32(edge[x, y]) * (1 / 65536)
        distance = hl.f32(x) * (1 / STEPS)
        bump[x] = self.detail * distance * hl.exp(distance * distance * -0.5)
        last = (TONES - 1) * STEPS
        remapped[x, y, tone] = grey[x, y] + bump[hl.clamp(hl.i32(grey[x, y] * last), 0, last) - tone * STEPS]

        plain, toned = [grey], [remapped]
        for n in range(1, DEPTH):
            plain.append(halve(plain[-1], f"plain_{n}"))
            toned.append(halve(toned[-1], f"toned_{n}", tone))

        def band_at(n, which):
            band = toned[n][x, y, which]
            return band if n == DEPTH - 1 else band - doubled(toned[n + 1], x, y, which)

        merged = [hl.Func(f"merged_{n}") for n in range(DEPTH)]
        for n in reversed(range(DEPTH)):
            place = plain[n][x, y] * (TONES - 1)
            below = hl.clamp(hl.i32(place), 0, TONES - 2)
            band = hl.lerp(band_at(n, below), band_at(n, below + 1), place - hl.f32(below))
            merged[n][x, y] = band if n == DEPTH - 1 else band + doubled(merged[n + 1], x, y)
        self.dst[x, y] = hl.clamp(merged[0][x, y], 0.0, 1.0)

        self.src.set_estimates([(0, W), (0, H)])
        self.detail.set_estimate(0.125)
        self.dst.set_estimates([(0, W), (0, H)])

        if not self.using_autoscheduler():
            lanes = self.natural_vector_size(hl.Float(32))
            band, row = hl.vars("band row")
            self.dst.split(y, band, row, 64).parallel(band).vectorize(x, lanes)
            bump.compute_root().vectorize(x, lanes)
            grey.compute_root().parallel(y, 32).vectorize(x, lanes)
            for n in range(1, DEPTH):
                plain[n].compute_root().vectorize(x, lanes)
                toned[n].compute_root().reorder_storage(x, tone, y).reorder(x, tone, y).vectorize(x, lanes)
                if n < 4:
                    plain[n].parallel(y, 16)
                    toned[n].parallel(y, 8)
                    merged[n].store_at(self.dst, band).compute_at(self.dst, row).fold_storage(y, 4)
                else:
                    merged[n].compute_root()
                merged[n].vectorize(x, lanes)


def example(rng, scale=1):
    import numpy as np

    w, h = max(64, int(W * scale)), max(64, int(H * scale))
    slope = np.add.outer(np.linspace(0, 24000, h), np.linspace(0, 24000, w))
    return [(slope + rng.integers(0, 16000, (h, w))).astype(np.uint16), 0.125], [np.empty((h, w), np.float32)]


if __name__ == "__main__":
    hl.main()
