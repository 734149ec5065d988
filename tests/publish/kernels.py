import halide as hl

x, y, c = hl.vars("x y c")


@hl.generator()
class blend:
    '''Mixes "a" into b\\n, as \\N{in} """ C:\\ does.

    A second paragraph, with an é.
    '''

    type = hl.GeneratorParam(hl.Float(32))
    power = hl.GeneratorParam(1)

    def configure(self):
        self.add_input("a", hl.InputBuffer(self.type, 2))
        self.add_input("b", hl.InputBuffer(self.type, 2))
        self.add_input("gain", hl.InputScalar(self.type))
        self.add_output("dst", hl.OutputBuffer(self.type, 2))

    def generate(self):
        first = self.a[x, y]
        self.dst[x, y] = (first if self.power == 1 else first * first) * self.b[x, y] * self.gain
        self.dst.parallel(y)
        for buffer in (self.a, self.b, self.dst):
            buffer.set_estimates([(0, 64), (0, 64)])


@hl.generator()
class halve:
    """Its output's shape must be asked for."""

    src = hl.InputBuffer(hl.Float(64), 1)
    dst = hl.OutputBuffer(hl.Float(64), 1)

    def generate(self):
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        self.dst[x] = edge[2 * x] * edge[2 * x + 1]
        self.dst.parallel(x)
        self.src.set_estimates([(0, 64)])
        self.dst.set_estimates([(0, 32)])


@hl.generator()
class several:
    """Three kinds of output, an integer input, an input with no dimensions, and mins that are not 0."""

    src = hl.InputBuffer(hl.Float(64), 1)
    index = hl.InputBuffer(hl.Int(32), 1)
    weight = hl.InputBuffer(hl.Float(64), 0)
    count = hl.InputScalar(hl.Int(32))
    picked = hl.OutputBuffer(hl.Float(64), 1)
    signs = hl.OutputBuffer(hl.Int(32), 1)
    head = hl.OutputBuffer(hl.Float(64), 1)

    def generate(self):
        edge = hl.BoundaryConditions.repeat_edge(self.src)
        self.src.dim(0).set_min(-2)
        self.picked[x] = edge[self.index[x]] * self.weight[()]
        self.signs[x] = hl.i32(self.index[x] > 0)
        self.head[x] = edge[x] * edge[x]
        self.head.output_buffer().dim(0).set_bounds(-1, self.count)
        self.picked.parallel(x)
        self.src.set_estimates([(-2, 16)])
        self.count.set_estimate(4)
        self.head.set_estimates([(-1, 4)])
        for buffer in (self.index, self.picked, self.signs):
            buffer.set_estimates([(0, 16)])


@hl.generator()
class mark:
    """Leaves most of its output alone."""

    src = hl.InputBuffer(hl.BFloat(16), 1)
    seed = hl.InputScalar(hl.UInt(64))
    dst = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        self.dst[x] = hl.select(self.src[x] > 0, hl.f32(self.seed >> 60) + hl.f32(self.src[x]), hl.undef(hl.Float(32)))
        self.dst.parallel(x)


@hl.generator()
class negate:
    """Interleaved, so that its output is not dense in NumPy's order."""

    src = hl.InputBuffer(hl.Float(32), 3)
    dst = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        self.dst[x, y, c] = -self.src[x, y, c]
        for buffer in (self.src, self.dst.output_buffer()):
            buffer.dim(0).set_stride(3)
            buffer.dim(2).set_stride(1)
        self.dst.parallel(y)
