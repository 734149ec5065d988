"""For each pass, a function of the same name that defines a small program on which the pass acts."""

from farm import hl
from farm.compiler.options import Options
from farm.hl.frozen.freeze import freeze
from farm.plugins.discovery import backend_for

x, xi, y = hl.vars("x xi y")
GUARD = hl.TailStrategy.GuardWithIf


class Example:
    """`out` has one dimension of fixed size, and `src` is twice as long, which keeps the goldens short."""

    def __init__(self, size=32, type_=None):
        self.size, self.src, self.p = size, hl.ImageParam(type_ or hl.Int(32), 1, "src"), hl.Param(hl.Int(32), "p")
        self.src.dim(0).set_bounds(0, 2 * size)
        self.f, self.out = hl.Func("f"), hl.Func("out")

    def region(self):
        return [(0, self.size)]

    def done(self):
        self.out.output_buffer().dim(0).set_bounds(0, self.size)
        return self


def two_stages():
    a = Example()
    a.f[x] = a.src[x] * 2
    a.out[x] = a.f[x] + a.f[x + 1]
    return a.done()


def at_root():
    a = two_stages()
    a.f.compute_root()
    return a


def total(terms):
    a, r = Example(), hl.RDom([(0, terms)], "r")
    a.out[x] = 0
    a.out[x] += a.src[x + r.x]
    return a.done(), r


def apply_derived():
    a = two_stages()
    a.f.in_(a.out).compute_root()
    return a


def normalise_definitions():
    a = Example()
    a.out[x] = hl.select(hl.likely(x > 3), a.src[x + 1 - 1], a.src.width())
    return a.done()


inline_functions = two_stages


def resolve_undef():
    a = Example()
    a.out[x] = 7
    a.out[x] = hl.select(a.src[x] < 0, hl.undef(hl.Int(32)), a.src[x])
    return a.done()


def bound_indirect_accesses():
    a = Example()
    a.f[x] = hl.clamp(a.src[x], 0, 9)
    a.out[x] = a.src[a.f[x]]
    a.f.compute_root()
    return a.done()


def trace_accesses():
    a = at_root()
    a.f.trace_loads()
    return a


def build_nest():
    a = two_stages()
    a.out.split(x, x, xi, 8)
    a.f.compute_at(a.out, x)
    return a


flatten_storage = build_nest


def trace_pipeline():
    a = two_stages()
    a.out.trace_realizations()
    return a


def skip_unused_stages():
    a = Example()
    a.f[x] = a.src[x] * 2
    a.out[x] = hl.select(a.p > 0, a.f[x], 0)
    a.f.compute_root()
    return a.done()


def specialise_branches():
    a = Example()
    a.out[x] = a.src[x]
    a.src.dim(0).set_stride(hl.Expr())
    a.out.specialize(a.src.dim(0).stride() == 1)
    return a.done()


def make_kernels():
    a = two_stages()
    a.out.gpu_tile(x, xi, 8)
    a.f.compute_at(a.out, x).gpu_threads(x)
    return a


def make_routines():
    a = two_stages()
    a.out.hexagon()
    a.f.compute_root().hexagon()
    return a


def choose_vector_loops():
    a = two_stages()
    a.out.split(x, x, xi, 16).split(xi, y, xi, 8).vectorize(xi).vectorize(y)
    return a


def drop_needless_atomics():
    a, r = total(4)
    a.out.update().atomic().split(x, x, xi, 8).vectorize(xi).vectorize(r.x)
    return a


def keep_partial_results():
    a, r = total(32)
    a.out.update().atomic().split(r.x, r.x, lane := hl.RVar("lane"), 8).vectorize(lane)
    return a


def partition_loops():
    a = Example()
    a.out[x] = a.src[hl.clamp(x - 1, 0, 29)]
    return a.done()


def unswitch_loops():
    a = Example()
    a.out[x] = hl.select(a.p > 0, a.src[x] * 3, a.src[x + 1] - 5)
    return a.done()


def jam_reductions():
    a = Example(8)
    r = hl.RDom([(0, hl.clamp(a.p, 0, 8))], "r")
    a.out[x] = 0
    a.out[x] += a.src[x + r] * r
    return a.done()


class Rows(Example):
    """`out` has two dimensions."""

    def __init__(self, width, height, type_=None):
        super().__init__(24, type_)
        self.width, self.height = width, height

    def region(self):
        return [(0, self.width), (0, self.height)]

    def done(self):
        self.out.output_buffer().dim(0).set_bounds(0, self.width).dim(1).set_bounds(0, self.height).set_stride(
            self.width
        )
        return self


def keep_running_sums():
    a, r = Rows(2, 16), hl.RDom([(0, 9)], "r")
    a.out[x, y] = 0
    a.out[x, y] += a.src[y + r] * x
    return a.done()


def fuse_stage_rows():
    a, r = Rows(4, 8), hl.RDom([(1, 7)], "r")
    a.out[x, y] = a.src[x + y]
    a.out[x, r] += a.out[x, r - 1]
    a.out.update().reorder(x, r)
    return a.done()


def tabulate_loops():
    a = Rows(16, 8, hl.UInt(8))
    a.out[x, y] = a.src[hl.i32(x * 1.5) + y]
    a.out.vectorize(x, 8).tabulate(x, 24)
    return a.done()


def vectorise_scans():
    a, r = Example(17), hl.RDom([(1, 16)], "r")
    a.out[x] = a.src[x]
    a.out[r] += a.out[r - 1]
    a.out.update().vectorize(r, 8)
    return a.done()


def fuse_channels():
    a = Rows(3, 16)
    a.out[x, y] = a.src[x + 3 * y] * 2
    a.out.vectorize(y, 8).unroll(x)
    return a.done()


def branch_on_parity():
    a = Example()
    a.f[x] = a.src[x] * 2
    a.out[x] = a.f[(x + hl.clamp(a.p, 0, 9)) / 2]
    a.out.split(x, x, xi, 16).vectorize(xi)
    a.f.compute_at(a.out, x).vectorize(x, 8)
    return a.done()


def split_by_parity():
    a = Example()
    a.out[x] = a.src[x / 2] + a.src[x / 2 + 1]
    a.out.split(x, x, xi, 16).vectorize(xi)
    return a.done()


def widen_vectors():
    a = two_stages()
    a.out.split(x, x, xi, 4).vectorize(xi)
    return a


def unroll_loops():
    a = two_stages()
    a.out.split(x, x, xi, 2).unroll(xi)
    return a


def legalise_vectors():
    a = Example(30, hl.UInt(8))
    a.out[x] = a.src[x]
    a.out.split(x, x, xi, 16, GUARD).vectorize(xi).partition(x, hl.Partition.Never)
    return a.done()


def varying_loop():
    """The loop of `f` has another length in each lane."""
    a = Example()
    a.f[x] = a.src[x] * 2
    a.out[x] = a.f[0] + a.f[x]
    a.out.split(x, x, xi, 8).vectorize(xi)
    a.f.compute_at(a.out, xi)
    return a.done()


def merge_updates():
    a = Example()
    r = hl.RDom([(0, 3)], "r")
    a.f[x] = 0
    a.f[x] += a.src[x + r.x]
    a.out[x] = a.f[x] / 3
    return a.done()


def narrow_vectors():
    a = Example(type_=hl.UInt(8))
    a.out[x] = hl.u8((hl.i32(a.src[x]) + hl.i32(a.src[x + 1]) + 1) / 2)
    a.out.split(x, x, xi, 32).vectorize(xi)
    return a.done()


def stream_outputs():
    a = Example(3 << 20)
    a.out[x] = x + a.p
    a.out.split(x, x, xi, 16).vectorize(xi)
    return a.done()


def prefetch_next_rows():
    a = Example(256)
    a.f[x] = a.src[x]
    a.out[x] = a.f[x] * a.f[x + 8] + a.f[x + 16]
    a.out.split(x, x, xi, 64).vectorize(xi, 8)
    a.f.compute_at(a.out, x).vectorize(x, 8)
    return a.done()


def multiply_matrices():
    a, r = Example(256, hl.Int(8)), hl.RDom([(0, 32)], "r")
    a.f[x, y] = 0
    a.f[x, y] += hl.i32(a.src[32 * y + r.x]) * a.src[x + 4 * r.x]
    a.out[x] = a.f[x, 0] - a.f[x, 1]
    a.out.vectorize(x, 4)
    a.f.compute_at(a.out, x).vectorize(x).unroll(y).update().reorder(x, y, r.x).vectorize(x).unroll(y)
    return a.done()


def place_transfers():
    a = at_root()
    a.f.gpu_tile(x, xi, 11)
    return a


outline_stages = at_root

ON_GPU = ("make_kernels", "place_transfers")
ON_DSP = ("make_routines",)


def frozen(name):
    """Gives the program for a pass as the arguments of `lower`, always for the same processor."""
    processor = "arm-64-linux-armv86a" if name == "multiply_matrices" else "x86-64-linux-avx2"
    processor = "arm-64-linux-hvx" if name in ON_DSP else processor
    a, target = globals()[name](), hl.Target(processor + "-opencl" * (name in ON_GPU))
    made = freeze([a.out], [a.src, a.p], target)
    return made.algorithm, made.schedule, backend_for(target.spec).machine(target.spec), Options()
