"""Each transformation of everyday operations is applied where it should be, and is right on every target."""

import numpy as np
import pytest

from farm import hl
from farm.compiler.compile import compile_to_llvm
from farm.hl.frozen.freeze import freeze
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target

TARGETS = [
    "x86-64-linux-avx2",
    "arm-64-linux-arm_dot_prod",
    "wasm-32-wasmrt-wasm_simd128",
    "hexagon-32-noos-hvx-hvx_v66",
]
c, x, y, xi, yi = hl.vars("c x y xi yi")
GUARD = hl.TailStrategy.GuardWithIf


def window_in_blocks(grey, colour, n):
    r, out = hl.RDom([(-3, 7), (-5, 11)]), hl.Func()
    out[x, y] = hl.u16(5)
    out[x, y] += hl.u16(grey[x + r.x, y - r.y])
    for part in out.update().split_window([(r.y, [2, 4, 11]), (r.x, [3])]):
        part.compute_root()
    return out


def window_of_any_size(grey, colour, n):
    r, out = hl.RDom([(-2, 3 * n), (0, 5)]), hl.Func()
    out[x, y] = hl.u16(0)
    out[x, y] = hl.max(out[x, y], hl.u16(grey[x + r.x, 2 * y + r.y]))
    for part in out.update().split_window([(r.x, [2, 4]), (r.y, [5])]):
        part.compute_root()
    return out


def running_sum(grey, colour, n):
    r, out = hl.RDom([(-4, 3 * n)]), hl.Func()
    out[x, y] = hl.u16(1)
    out[x, y] += hl.u16(grey[x, y + r]) * 300
    out.update().split(y, y, yi, 8, GUARD).vectorize(x, 16, GUARD)
    return out


def resampled(grey, colour, n):
    """At n = 5 the windows serve, and at n = 20 they do not."""
    wide, out = hl.Func(), hl.Func()
    place = x * (n / 4.0)
    left = hl.i32(hl.floor(place))
    wide[x, y] = hl.u16(grey[x, y]) * 3
    out[x, y] = hl.u16(grey[left, y]) * hl.u16((place - left) * 4) + wide[left + 1, y]
    wide.compute_root()
    return out.vectorize(x, 16).tabulate(x, 20)


def scanned(grey, colour, n):
    r, s, out = hl.RDom([(1, 6 * n)]), hl.RDom([(1, 7)]), hl.Func()
    out[x, y] = hl.u16(grey[x, y])
    out[r, y] += out[r - 1, y]
    out[x, s] += out[x, s - 1]
    out.update(0).vectorize(r, 16)
    out.update(1).reorder(x, s)
    return out


def across_channels(grey, colour, n):
    both, out = hl.Func(), hl.Func()
    both[c, x, y] = hl.u16(colour[c, x - 1, y]) + colour[c, 2 * x + 2, y] * 2
    out[x, y] = both[0, x, y] + both[1, x, y] * 3 - both[2, x, y]
    both.compute_root().bound(c, 0, 3).split(x, x, xi, 16, GUARD).reorder(xi, c, x).vectorize(xi).unroll(c)
    return out


def transposed(grey, colour, n):
    out = hl.Func()
    out[x, y] = hl.u16(grey.unclamped[y, x % 32])
    return out.vectorize(x, 16).unroll(y, 8)


def searched_in_lanes(grey, colour, n):
    r, best, out = hl.RDom([(-1, 9 * n)]), hl.Func(), hl.Func()
    key = grey[r, y] % 7
    best[y] = (-9, hl.u8(3))
    best[y] = hl.select(key >= best[y][1], (r.x, key), best[y])
    out[x, y] = hl.u16(best[y][0] * 8 + best[y][1])
    lanes, *_ = best.compute_root().update().split_selection(r, 8)
    lanes.compute_root().update().vectorize(lanes.args()[0], 8)
    return out


def packed_products(grey, colour, n):
    r, member, total, out = hl.RDom([(2, 7 * n)]), hl.RVar("member"), hl.Func(), hl.Func()
    total[x, y] = 0
    total[x, y] += hl.i32(grey[r, y]) * hl.i32(grey[x, r])
    out[x, y] = hl.u16(total[x, y] >> 5)
    for factor in total.update().pack_products(r, member, 4, x):
        factor.compute_root()
    total.compute_root().update().unroll(member).vectorize(x, 16)
    return out


PROGRAMS = {
    window_in_blocks: None,
    window_of_any_size: None,
    running_sum: "keeps a running sum",
    resampled: "resamples by shuffles",
    scanned: "scans within vectors",
    across_channels: "across channels and pixels",
    transposed: None,
    searched_in_lanes: None,
    packed_products: None,
}


def frozen(programs, target):
    grey, colour, n = hl.ImageParam(hl.UInt(8), 2), hl.ImageParam(hl.UInt(8), 3), hl.Param(hl.Int(32), "n")
    colour.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    edges = [hl.BoundaryConditions.repeat_edge(each) for each in (grey, colour)]
    edges[0].unclamped = grey
    return freeze([program(*edges, n) for program in programs], [grey, colour, n], hl.Target(target))


def compiled(program):
    spec, pipeline = parse_target(TARGETS[0]), frozen([program], TARGETS[0])
    machine = backend_for(spec).machine(spec)
    return compile_to_llvm(pipeline.algorithm, pipeline.schedule, machine, options_for(spec, "f"))


@pytest.mark.parametrize("target", TARGETS)
def test_every_transformation_is_right(check, target):
    spec, pipeline = parse_target(target), frozen(PROGRAMS, target)
    library = build_library(pipeline.algorithm, pipeline.schedule, spec, options_for(spec, "transformed"))
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, shape, np.uint8) for shape in ((40, 150), (12, 90, 3))]
    for n, shape in ((0, (8, 16)), (5, (19, 77)), (20, (9, 121))):
        check(library, [*images, n], [np.empty(shape, np.uint16) for _ in PROGRAMS])


@pytest.mark.parametrize("program", [program for program, words in PROGRAMS.items() if words])
def test_a_transformation_is_applied_and_named(program):
    assert any(PROGRAMS[program] in line for line in compiled(program).lowered.ctx.applied)


def test_a_float_sum_is_never_carried_from_row_to_row():
    def of_floats(grey, colour, n):
        r, out = hl.RDom([(0, 30)]), hl.Func()
        out[x, y] = 0.0
        out[x, y] += hl.f32(grey[x, y + r]) / 7
        return out

    assert not compiled(of_floats).lowered.ctx.applied


def test_a_border_is_narrowed_to_the_points_that_need_it():
    def stencil(grey, colour, n):
        out = hl.Func()
        out[x, y] = hl.max(grey[x - 1, y], grey[x + 1, y])
        return out.vectorize(x, 32, GUARD)

    assert "farm_copy_short(" not in compiled(stencil).llvm


def test_a_narrowed_border_does_not_work_twice_on_an_input_that_is_the_output():
    own, other, out = hl.ImageParam(hl.UInt(8), 1), hl.ImageParam(hl.UInt(8), 1), hl.Func()
    out[x] = own[x] + hl.BoundaryConditions.mirror_image(other)[0] + hl.BoundaryConditions.repeat_edge(other)[2 * x - 3]
    call = out.vectorize(x, 16, GUARD).compile_to_callable([own, other])
    shared = np.zeros(100, np.uint8)
    call(shared, np.ones(200, np.uint8), shared)
    assert (shared == 2).all()
