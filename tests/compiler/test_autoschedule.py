"""The autoscheduler's schedules are right at every size, and have the shapes that make such pipelines fast."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.compilers import FARM, pipeline_names
from farm import hl
from farm.compiler.autoschedule import search
from farm.compiler.autoschedule.space import Space
from farm.compiler.ir.schedule import INLINE, ROOT, Atomic, LoopKind, RFactor, SetKind, Wrapper
from farm.compiler.options import Options
from farm.compiler.schedule_data import algorithm_digest, from_data, to_data
from farm.hl.frozen.freeze import freeze
from farm.hl.generators.loading import instantiate
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target

AVX2 = parse_target("x86-64-linux-avx2")
x, y = hl.Var("x"), hl.Var("y")


def space_for(func, spec=AVX2, **changes):
    frozen = freeze([func], None, hl.Target.from_spec(spec))
    return Space(frozen.algorithm, frozen.schedule, replace(backend_for(spec).machine(spec), **changes), Options())


def graph_of(func):
    return [*space_for(func).forms()][-1].graph


def scheduled(func, **changes):
    return space_for(func, **changes).best()[1]


def kinds(stage):
    return {each.kind for each in stage.directives if isinstance(each, SetKind)}


def apply(func, name="Mullapudi2016", **params):
    return hl.Pipeline(func).apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams(name, params))


def chain(count, padded=False):
    """Means of five, down and across by turns. Unless `padded`, it reads past the output on one side."""
    src = hl.ImageParam(hl.Int(32), 2, "src")
    funcs = [hl.BoundaryConditions.repeat_edge(src) if padded else src]
    for at in range(count):
        f, dx, dy = hl.Func(f"s{at}"), at % 2, 1 - at % 2
        f[x, y] = sum(funcs[-1][x + k * dx, y + k * dy] for k in range(5)) // 5
        funcs.append(f)
    funcs[-1].set_estimates([(0, 2000), (0, 1500)])
    return src, funcs[1:]


def product(is_output):
    a, b = (hl.ImageParam(hl.Float(32), 2, name) for name in "ab")
    k, dot, out = hl.RDom([(0, a.width())], "k"), hl.Func("dot"), hl.Func("out")
    dot[x, y] = hl.f32(0)
    dot[x, y] += a[k.x, y] * b[x, k.x]
    out[x, y] = dot[x, y]
    for each in (a, b, dot if is_output else out):
        each.set_estimates([(0, 1024), (0, 1024)])
    return a, b, dot if is_output else out


def total(type_):
    src, f = hl.ImageParam(type_, 2, "src"), hl.Func("total")
    r = hl.RDom([(0, src.width()), (0, src.height())], "r")
    f[()] = hl.cast(type_, 0)
    f[()] += src[r.x, r.y]
    src.set_estimates([(0, 4000), (0, 3000)])
    return src, f


SIZES = ((1, 1), (3, 70), (67, 2), (131, 77))


def test_stencils_take_every_size_and_read_no_more_than_they_need():
    src, funcs = chain(4)
    apply(funcs[-1])
    for width, height in SIZES:
        wanted = pixels = np.random.default_rng(0).integers(0, 999, (height + 8, width + 8), np.int32)
        for at in range(4):
            wanted = np.lib.stride_tricks.sliding_window_view(wanted, 5, at % 2).sum(-1) // 5
        src.set(hl.Buffer(pixels))
        np.testing.assert_array_equal(np.asarray(funcs[-1].realize([width, height])), wanted)


@pytest.mark.parametrize("is_output", (False, True))
def test_register_tiles_take_every_size(is_output):
    a, b, out = product(is_output)
    apply(out, "Adams2019", parallelism=2, beam_size=32)
    rng = np.random.default_rng(0)
    for width, height in SIZES:
        left, right = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((height, 5), (5, width)))
        a.set(hl.Buffer(left))
        b.set(hl.Buffer(right))
        np.testing.assert_array_equal(np.asarray(out.realize([width, height])), left @ right)


def test_a_long_sum_is_shared_among_cores_and_lanes():
    src, f = total(hl.Int(32))
    schedule = scheduled(f)
    (slices,) = (each for each in schedule.derived if isinstance(each, RFactor))
    update = schedule.of(slices.name).stage(1)
    assert Atomic() in update.directives and {LoopKind.Vectorized, LoopKind.Parallel} <= kinds(update)
    apply(f)
    for width, height in (*SIZES, (5, 4001)):
        src.set(hl.Buffer(pixels := np.random.default_rng(0).integers(0, 99, (height, width), np.int32)))
        assert f.realize([])[()] == pixels.sum()


def test_strict_floats_are_summed_in_order():
    space = space_for(total(hl.Float(32))[1])
    strict = Space(space.algorithm, space.given, space.machine, Options(strict_float=True)).best()[1]
    assert space.best()[1].derived and not strict.derived
    assert not kinds(strict.of("total").stage(1))


def test_a_product_gets_a_register_tile_and_a_packed_operand():
    schedule = scheduled(product(False)[2])
    assert schedule.of("dot").compute.func == "out"
    assert kinds(schedule.of("dot").stage(1)) == {LoopKind.Vectorized, LoopKind.Unrolled}
    assert [each.wrapped for each in schedule.derived if isinstance(each, Wrapper)] == ["b"]


def test_stencils_are_fused_and_slide():
    _, funcs = chain(8, padded=True)
    schedule = scheduled(funcs[-1])
    inner = [schedule.of(f"s{at}") for at in range(7)]
    assert any(own.store for own in inner) and sum(own.compute == ROOT for own in inner) <= 1
    assert {LoopKind.Vectorized, LoopKind.Parallel} <= kinds(schedule.of("s7").stage(0))


def test_one_core_gets_no_threads():
    assert LoopKind.Parallel not in kinds(scheduled(chain(2)[1][-1], cores=1).of("s1").stage(0))


def test_what_was_scheduled_by_hand_is_kept():
    _, (first, second, third, fourth, fifth) = chain(5)
    third.compute_root().unroll(x, 2)
    first.compute_at(third, y)
    fourth.compute_root()
    space = space_for(fifth)
    schedule = space.best()[1]
    assert [schedule.of(name) for name in ("s0", "s2")] == [space.given.of(name) for name in ("s0", "s2")]
    assert schedule.of("s1").compute == INLINE, f"{second} lies between them"
    assert schedule.of("s3").compute == ROOT and LoopKind.Vectorized in kinds(schedule.of("s3").stage(0))


def test_a_func_with_no_bounds_stays_inline():
    src, table, out = hl.ImageParam(hl.Int(32), 2, "src"), hl.Func("table"), hl.Func("out")
    table[x] = hl.exp(hl.sin(hl.f32(x)))
    out[x, y] = table[src[x, y]] + table[src[x, y] + 1]
    out.set_estimates([(0, 999), (0, 999)])
    schedule = scheduled(out)
    assert schedule.of("table").compute == INLINE and LoopKind.Vectorized in kinds(schedule.of("out").stage(0))


def test_thirty_stages_take_a_bounded_search_that_repeats():
    spaces = [space_for(chain(30, padded=True)[1][-1]) for _ in range(2)]
    assert spaces[0].best() == spaces[1].best()
    assert sum(form.model.work + form.graph.summaries.work for form in spaces[0].forms()) < 1.2 * search.ALLOWANCE


def test_missing_estimates_give_the_line_to_add(capsys):
    f = hl.Func("plain")
    f[x, y] = x + y
    results = apply(f)
    assert "test_autoschedule.py" in (said := capsys.readouterr().err)
    assert ".set_estimates([(0, 1920), (0, 1080)])" in said
    assert ".vectorize(" in results.schedule_source


@pytest.mark.parametrize("params", ({"parallelism": 0}, {"parallelism": "many"}, {"paralelism": 2}))
def test_a_bad_parameter_is_named(params):
    with pytest.raises(hl.HalideError, match=rf"test_autoschedule.py:\d+: .*{next(iter(params))}"):
        apply(chain(1)[1][0], **params)


@pytest.mark.parametrize("name", pipeline_names())
def test_a_schedule_survives_as_data(name):
    frozen = instantiate(getattr(FARM.load(name), name), AVX2, {})
    assert from_data(json.loads(json.dumps(to_data(frozen.schedule)))) == frozen.schedule


@pytest.mark.parametrize("text", ("Split('x', 'x', 'xi')", "Split('x', 'x', 3, 8)", "__import__('os')", "Fuse(", 7))
def test_data_that_is_no_directive_is_refused(text):
    with pytest.raises(ValueError, match="not part of a schedule"):
        from_data({"funcs": {"f": {"stages": [{"directives": [text]}]}}})


def test_the_digest_follows_the_algorithm_and_not_its_estimates():
    def digest(count, width):
        out = chain(count)[1][-1].set_estimates([(0, width), (0, 9)])
        return algorithm_digest(freeze([out], None, hl.get_host_target()).algorithm)

    assert digest(2, 10) == digest(2, 20) != digest(3, 10)


@pytest.mark.parametrize("estimate", [(0, -1), (0, 0), (-7, -(2**31)), (2**31 - 1, 2**31 - 1), (-(2**31), 1)])
@pytest.mark.parametrize("of_output", [False, True])
@pytest.mark.parametrize("scale", [float("nan"), float("inf"), -1e30])
def test_an_estimate_that_cannot_be_true_changes_no_result(estimate, of_output, scale):
    src, step = hl.ImageParam(hl.Int(32), 1, "src"), hl.Param(hl.Float(32), "step", 1.0)
    r, sums, out = hl.RDom([(0, src.width())]), hl.Func("sums"), hl.Func("out")
    sums[x] = hl.sum(src[r.x] * x)
    out[x] = sums[x] + sums[hl.i32(hl.f32(x) * step)]
    out.set_estimates([estimate if of_output else (0, 99)])
    src.set_estimates([(0, 99) if of_output else estimate])
    step.set_estimate(scale)
    apply(out)
    src.set(hl.Buffer(np.arange(5, dtype=np.int32)))
    assert list(out.realize([3])) == [0, 20, 40]


def costly(value):
    """Worth computing once, and not at each use."""
    for _ in range(12):
        value = value * value // 7 % 1009
    return value


def sheared(src, f):
    f[x, y] = costly(src[x - y, 0])
    return sum(f[x + k, x + k] + f[x + k + 1, x + k] for k in range(6))


def rotated(src, f):
    f[x, y] = costly(src[x + y, y])
    return sum(f[x + k, y - k] for k in range(6))


def every_other(src, f):
    f[x, y] = costly(src[x // 2, y + x % 2])
    return sum(f[2 * x + 2 * k, y] for k in range(6))


def through_an_index(src, f):
    f[x, y] = hl.clamp(x + costly(y) % 2, 0, 999)
    return sum(src[f[x + k, y + k], y] for k in range(6))


def through_a_free_index(src, f):
    f[x, y] = x + costly(y) % 2
    return sum(src[f[x + k, y + k], y] for k in range(6))


def under_a_where(src, f):
    f[x, y] = costly(src[x - y, 0])
    r = hl.RDom([(0, 9)])
    r.where(x >= r.x)
    return hl.sum(f[x, r.x] * y)


def by_way_of_a_sum(src, f):
    shear, r = hl.Func("shear"), hl.RDom([(0, 3)])
    shear[x, y] = hl.sum(src[x - y + r.x, 0])
    f[x, y] = costly(shear[x, y])
    return f[x, x] + f[x + 1, x + 1] * y


@pytest.mark.parametrize(
    "use", [sheared, rotated, every_other, through_an_index, through_a_free_index, under_a_where, by_way_of_a_sum]
)
def test_no_schedule_asks_more_of_an_input_than_none_does(use):
    src, f, out = hl.ImageParam(hl.Int(32), 2, "src"), hl.Func("f"), hl.Func("out")
    out[x, y] = use(src, f)
    out.set_estimates([(0, 999), (0, 999)]).infer_input_bounds([37, 21])
    pixels = np.asarray(src.get())
    pixels[...] = np.random.default_rng(0).integers(0, 999, pixels.shape)
    wanted = np.array(out.realize([37, 21]))
    assert "f" not in graph_of(out).free
    apply(out)
    np.testing.assert_array_equal(out.realize([37, 21]), wanted)


@pytest.mark.parametrize("kind", ["flat", "mosaic", "mirrored", "resized", "clamped index"])
def test_a_func_whose_box_asks_no_more_may_be_computed(kind):
    src, f, out, scale = hl.ImageParam(hl.Int(32), 2, "src"), hl.Func("f"), hl.Func("out"), hl.Param(hl.Float(32))
    mirrored = hl.BoundaryConditions.mirror_image(hl.lambda_func(x, y, src[x, y] + 1), [(0, 99), (0, 99)])
    f[x, y] = {
        "flat": src[x + y * src.width(), 0],
        "mosaic": src[x // 2, y + x % 2],
        "mirrored": mirrored[x + y, y],
        "resized": src[hl.i32(hl.floor(x * scale)), y],
        "clamped index": hl.clamp(x * y, src.left(), src.right()),
    }[kind]
    values = [f[x + i, y + j] for i in range(3) for j in range(3)]
    out[x, y] = sum(src[value, y] if kind == "clamped index" else value for value in values)
    assert "f" in graph_of(out.set_estimates([(0, 999), (0, 999)])).free


def test_a_long_chain_behind_a_sheared_func_is_not_inlined_whole():
    src = hl.ImageParam(hl.Int(32), 2, "src")
    f = hl.lambda_func(x, y, src[x + y * src.width(), 0])
    for _ in range(24):
        f = hl.lambda_func(x, y, f[x - 1, y] + f[x + 1, y] + f[x, y - 1] + f[x, y + 1])
    assert not graph_of(f.set_estimates([(0, 999), (0, 999)])).kept
