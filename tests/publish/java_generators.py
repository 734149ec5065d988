import halide as hl

x, y = hl.vars("x y")


@hl.generator()
class brighten:
    src = hl.InputBuffer(hl.UInt(8), 2)
    amount = hl.InputScalar(hl.UInt(8))
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        self.dst[x, y] = hl.saturating_add(self.src[x, y], self.amount)
        self.dst.vectorize(x, 16, hl.TailStrategy.GuardWithIf).parallel(y)


@hl.generator()
class scalars:
    """Some of its names are Java's and Kotlin's keywords."""

    boolean = hl.InputScalar(hl.Bool())
    byte = hl.InputScalar(hl.Int(8))
    byte_ = hl.InputScalar(hl.UInt(16))
    val = hl.InputScalar(hl.UInt(32))
    wide = hl.InputScalar(hl.UInt(64))
    half = hl.InputScalar(hl.Float(16))
    brain = hl.InputScalar(hl.BFloat(16))
    real = hl.InputScalar(hl.Float(64))
    dst = hl.OutputBuffer(hl.Float(64), 1)

    def generate(self):
        given = (self.boolean, self.byte, self.byte_, self.val, self.wide, self.half, self.brain, self.real)
        self.dst[x] = hl.mux(x, [hl.f64(each) for each in given])
        self.dst.parallel(x)


@hl.generator()
class split:
    """Its input must be aligned, with no padding."""

    src = hl.InputBuffer(hl.UInt(16), 2)
    low = hl.OutputBuffer(hl.UInt(8), 2)
    high = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        self.low[x, y] = hl.u8(self.src[x, y])
        self.high[x, y] = hl.u8(self.src[x, y] >> 8)
        self.src.dim(1).set_stride(self.src.width())
        self.src.set_host_alignment(64)
        self.low.parallel(y)


@hl.generator()
class picky:
    """It fails inside a parallel loop, in the last row."""

    tag = hl.InputScalar(hl.Int(32))
    dst = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        is_well = (self.tag == 0) | (y < self.dst.output_buffer().height() - 1)
        self.dst[x, y] = hl.require(is_well, hl.sin(hl.f32(x + y)), "\N{CAMERA} %s tag", self.tag, "!")
        self.dst.parallel(y)
