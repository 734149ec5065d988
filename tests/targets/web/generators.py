import halide as hl

x, y, c = hl.vars("x y c")


@hl.generator()
class mixed:
    src = hl.InputBuffer(hl.Int(16), 1)
    gain = hl.InputScalar(hl.Int(8))
    base = hl.InputScalar(hl.Int(64))
    loud = hl.InputScalar(hl.Bool())
    dst = hl.OutputBuffer(hl.Int(64), 1)

    def generate(self):
        value = hl.print_when(self.loud & (x == 0), self.src[x], self.gain)
        self.dst[x] = self.base + hl.i64(value) * self.gain


@hl.generator()
class packed:
    channels = hl.InputBuffer(hl.UInt(8), 3)
    words = hl.InputBuffer(hl.UInt(32), 2)
    reversed = hl.OutputBuffer(hl.UInt(8), 3)
    inverted = hl.OutputBuffer(hl.UInt(32), 2)

    def generate(self):
        self.reversed[c, x, y] = self.channels[3 - c, x, y]
        self.inverted[x, y] = ~self.words[x, y]
        for buffer in (self.channels, self.reversed.output_buffer()):
            buffer.dim(0).set_bounds(0, 4)
        self.inverted.parallel(y)


@hl.generator()
class tiled:
    """Each task keeps a buffer on its thread's stack, and a call lasts long enough for a worker to get a core."""

    dst = hl.OutputBuffer(hl.Int(32), 1)

    def generate(self):
        ramp, tile, r = hl.Func("ramp"), hl.Var("tile"), hl.RDom([(0, 100)])
        ramp[x] = x
        self.dst[x] = hl.sum(ramp[x + r.x])
        self.dst.split(x, tile, x, 256).parallel(tile)
        ramp.compute_at(self.dst, tile)
