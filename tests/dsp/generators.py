"""Three stages, of which `on_dsp` names those that are offloaded: a, b, and the output c."""

from farm import hl

x, y, row = hl.vars("x y row")


def has_hvx(generator):
    return generator.target().has_feature(hl.TargetFeature.HVX)


@hl.generator(name="dsp_chain")
class Chain:
    on_dsp = hl.GeneratorParam("abc")
    src = hl.InputBuffer(hl.UInt(8), 2)
    gain = hl.InputScalar(hl.UInt(8))
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        a, b = hl.Func("a"), hl.Func("b")
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        a[x, y] = hl.u16(edge[x, y]) + edge[x + 1, y]
        b[x, y] = a[x, y] + a[x, y + 1] * self.gain
        self.dst[x, y] = hl.u8(b[x, y] ^ (b[x, y] >> 8))
        self.dst.set_estimates([(0, 300), (0, 20)])
        for letter, func in zip("abc", (a, b, self.dst), strict=True):
            is_offloaded = letter in self.on_dsp and has_hvx(self)
            func.compute_root().vectorize(x, 128 if is_offloaded else 16, hl.TailStrategy.GuardWithIf).parallel(y, 4)
            if is_offloaded:
                func.hexagon()


@hl.generator(name="dsp_picky")
class Picky:
    src = hl.InputBuffer(hl.UInt(8), 2)
    most = hl.InputScalar(hl.UInt(8))
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        value = self.src[x, y]
        self.dst[x, y] = hl.require(value <= self.most, value + 1, "too bright:", value)
        self.dst.hexagon().parallel(y)
