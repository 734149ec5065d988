"""`propagate_adjoints`, against derivatives worked out by hand."""

import numpy as np
import pytest

from farm import hl
from farm.compiler.autodiff.fitting import Fitting
from farm.compiler.autodiff.gradient import gradient_of
from farm.compiler.ir.expr import i32, var
from farm.compiler.ir.schedule import ROOT, FuncSchedule, Schedule, Split, StageSchedule, Tail
from farm.compiler.options import Options
from farm.compiler.reference import evaluate
from farm.execute.arguments.small_sizes import SCALES, SmallSizes
from farm.execute.arguments.solver import SizeSolver, lowered_for_sizes
from farm.hl.frozen.freeze import FrozenPipeline, freeze
from farm.hl.jit.function import JitFunction
from farm.plugins.discovery import backend_for

x, y = hl.vars("x y")
HOST = hl.get_host_target()


def buffer(*values):
    return hl.Buffer(np.array(values, np.float32))


def values(func, *size):
    return np.array(func.realize(list(size))).tolist()


def gradient(define, rank=1, type_=None):
    src, out = hl.ImageParam(type_ or hl.Float(32), rank, "src"), hl.Func("out")
    define(src, out)
    frozen = freeze([out], [src], HOST)
    fitting = Fitting(frozen.algorithm, backend_for(HOST.spec).machine(HOST.spec))
    return fitting(gradient_of(frozen.algorithm))


def evaluated(algorithm, src, adjoint):
    arrays = [(np.array(each, np.float32), [0]) for each in (src, adjoint)]
    inputs = {param.name: array for param, array in zip(algorithm.inputs, arrays, strict=True)}
    return evaluate(algorithm, inputs, [[(0, len(src))]])[0].tolist()


def test_each_stage_each_buffer_and_each_param_has_an_adjoint():
    src, gain, r = buffer(1, 2, 3), hl.Param(hl.Float(32), "gain", 2), hl.RDom([(1, 2)])
    scan, loss, apart = hl.Func("scan"), hl.Func("loss"), hl.lambda_func(x, 1.0)
    scan[x] = src[x]
    scan[r] = scan[r - 1] * scan[r] * gain
    loss[()] = scan[2] + scan[0]  # gain ** 2 * src[0] * src[1] * src[2] + src[0]
    d = hl.propagate_adjoints(loss)
    assert values(d[scan, 0], 4) == [1, 0, 1, 0]
    assert values(d[scan], 4) == values(d[src], 4) == [25, 12, 8, 0]
    assert values(d[gain]) == 24
    assert not d[apart].defined()
    with pytest.raises(hl.HalideError, match="scan has no update 1"):
        d[scan, 1]


def test_what_a_select_hides_cannot_spoil_the_gradient():
    src, root, safe, squares = buffer(-1, 4, np.nan), hl.Func(), hl.Func(), hl.Func()
    root[x], squares[x] = hl.sqrt(src[x]), src[x] * src[x]
    safe[x] = hl.select(src[x] > 0, root[x], 0.0) + hl.select(hl.is_nan(src[x]), 0.0, squares[x])
    assert values(hl.propagate_adjoints(safe, buffer(1, 1, 1))[src], 3) == [-2, 8.25, 0]


def test_a_product_with_a_zero_and_a_maximum_with_a_tie():
    src, r, both = buffer(3, 0, 3), hl.RDom([(0, 3)]), hl.Func()
    both[()] = hl.product(src[r]) + hl.maximum(src[r])
    assert values(hl.propagate_adjoints(both)[src], 3) == [1, 9, 0]


def test_a_rational_scale_reads_no_more_of_the_adjoint_than_there_is():
    src, table, out = buffer(1, 2), hl.Func(), hl.Func()
    table[x, y] = (src[x], src[x] * y)
    out[y] = table[y % 2, (3 * y) // 2][1]
    # The rows that are read are 0, 1, 3, 4 and 6.
    assert values(hl.propagate_adjoints(out, buffer(1, 2, 3, 4, 5))[src], 2) == [3 * 3 + 5 * 6, 2 * 1 + 4 * 4]


def test_a_scan_may_start_as_undef():
    def define(src, out):
        scan, r = hl.Func("scan"), hl.RDom([(1, 2)])
        scan[x] = hl.undef(hl.Float(32))
        scan[0] = src[0]
        scan[r] = scan[r - 1] * src[r]
        out[x] = scan[x]

    assert evaluated(gradient(define), [2, 3, 5], [0, 0, 1]) == [15, 10, 6]


def test_an_input_that_is_too_small_for_the_pipeline_is_refused():
    algorithm = gradient(lambda src, out: out.__setitem__(x, src[x] * src[x + 1]))
    with pytest.raises(hl.HalideError, match="src must reach from 0 to 3 in dimension 0"):
        evaluated(algorithm, [1, 2, 3], [1, 1, 1])


def test_an_empty_adjoint_gives_zeros_and_leaves_the_other_results_alone():
    a, b, first, second = hl.ImageParam(hl.Float(32), 1), hl.ImageParam(hl.Float(32), 1), hl.Func(), hl.Func()
    first[x], second[x] = a[x] * a[x + 1], a[x] * b[x]
    frozen = freeze([first, second], [a, b], HOST)
    algorithm = Fitting(frozen.algorithm, backend_for(HOST.spec).machine(HOST.spec))(gradient_of(frozen.algorithm))
    compiled = JitFunction(FrozenPipeline(algorithm, frozen.schedule, (None,) * 4), HOST.spec)

    def results(*inputs):
        made = [buffer(*[9] * len(each)) for each in inputs[:2] * 2]
        compiled.run_on([buffer(*each) for each in inputs], made)
        return [np.array(each).tolist() for each in made]

    assert results([1, 2, 4], [5], [1, 10], []) == [[2, 41, 20], [0], [0, 0, 0], [0]]
    assert results([1, 2, 4], [], [1, 10], []) == [[2, 41, 20], [], [0, 0, 0], []]
    assert results([1, 2, 4], [5], [], [3]) == [[0, 0, 0], [0], [15, 0, 0], [3]]
    assert results([1], [5], [], []) == [[0], [0], [0], [0]]
    with pytest.raises(hl.HalideError, match="must reach from 0 to 2"):
        results([1, 2], [5], [1, 10], [])


r = hl.RDom([(0, 5), (0, 5)])
GATHERS = {
    "stencil": lambda src: src[x - 1, y] * src[x + 1, y + 2],
    "transpose": lambda src: src[y, 3 - x],
    "strided window": lambda src: hl.sum(src[2 * x + r.x, 3 * y - r.y]),
    "pooling": lambda src: hl.maximum(src[5 * x + r.x, 5 * y + r.y]),
    "upsampling": lambda src: src[x // 2 - 1 + 2 * (x % 2), (y + 1) // 8],
    "shuffle": lambda src: src[x // 2, 2 * y + x % 2],
    "clamps": lambda src: src[hl.clamp(x + 1, 0, src.width() - 1), hl.max(y // 2, 0)],
    "periodic": lambda src: src[(x + src.width() - 1) % src.width(), y],
    **{
        name: lambda src, name=name: getattr(hl.BoundaryConditions, name)(src)[x - 1, 2 * y]
        for name in ("repeat_edge", "repeat_image", "mirror_image", "mirror_interior")
    },
}


@pytest.mark.parametrize("name", GATHERS)
def test_regular_reads_become_gathers(name):
    """Only what lies beyond a boundary is scattered, one dimension at a time."""
    for function in gradient(lambda src, out: out.__setitem__((x, y), GATHERS[name](src)), 2).functions:
        for stage in function.stages:
            scattered = sum(e is not var(arg) for e, arg in zip(stage.args, function.args, strict=True))
            assert scattered == 0 or (scattered, [rvar.name for rvar in stage.rvars]) == (1, ["beyond"])


def extern_stage(src, out):
    stage = hl.Func("stage")
    stage.define_extern("smooth", [hl.lambda_func(x, src[x] * 2)], hl.Float(32), 1)
    out[x] = stage[x]


def in_place(src, out):
    out[x] = hl.undef(hl.Float(32))
    out[x] *= src[x]


def bits(src, out):
    out[x] = src[x] + hl.reinterpret(hl.Float(32), hl.reinterpret(hl.Int(32), src[x]) >> 1)


def quantised(src, out):
    out[x] = hl.floor(src[x]) + hl.u8(src[x])


def integers(src, out):
    out[x] = hl.u8(src[x])


@pytest.mark.parametrize(
    ("define", "line", "words"),
    [
        (extern_stage, 2, "stage cannot be differentiated: the C function smooth"),
        (in_place, 1, "out cannot be differentiated: it starts as undef"),
        (bits, 1, "out cannot be differentiated: it reinterprets"),
        (quantised, 1, "out cannot be differentiated: no float input reaches it"),
        (integers, 1, "out cannot be differentiated: it holds uint8"),
    ],
)
def test_a_refusal_names_the_func_and_its_line(define, line, words):
    with pytest.raises(hl.HalideError, match=f"test_adjoints.py:{define.__code__.co_firstlineno + line}: {words}"):
        gradient(define)


def test_a_convolutions_gradient_is_checked_at_a_small_size():
    """Neither the three taps nor the tiles of the weights' channels may decide the size of the image."""
    src, weights, out = hl.ImageParam(hl.Float(32), 2), hl.ImageParam(hl.Float(32), 2), hl.Func()
    tap = hl.RDom([(0, 3)])
    out[x, y] = hl.sum(src[x + tap, y] * weights[y, tap])
    for each, sizes in ((src, (4002, 64)), (weights, (64, 3)), (out, (4000, 64))):
        each.set_estimates([(0, size) for size in sizes])
    machine, forward = backend_for(HOST.spec).machine(HOST.spec), freeze([out], [src, weights], HOST).algorithm
    algorithm = Fitting(forward, machine)(gradient_of(forward))
    of_src, of_weights = (output.func for output in algorithm.outputs)
    channel, taps = algorithm.by_name[of_weights].args
    splits = (Split(name, f"{name}o", f"{name}i", i32(n), Tail.GuardWithIf) for name, n in ((channel, 64), (taps, 3)))
    schedule = Schedule({of_weights: FuncSchedule(ROOT, stages=(StageSchedule(tuple(splits)),))})
    solver = SizeSolver(algorithm, schedule, lowered_for_sizes(algorithm, schedule, machine, Options()), {})
    extents = SmallSizes(solver, {}).awkward(SCALES[0]).extents
    assert (extents[of_src, 0], extents[of_weights, 1]) == (SCALES[0].plain, 3)
