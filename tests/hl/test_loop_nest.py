"""`print_loop_nest` against the wheel's."""

import re

import halide
import pytest

from farm import hl

SETUP = """
x, y, xo, xi, yo, yi, t, u = hl.vars("x y xo xi yo yi t u")
f, g, h = hl.funcs("f g h")
r, ro, ri = hl.RDom([(0, 5), (1, 3)], "r"), hl.RVar("ro"), hl.RVar("ri")
p, im = hl.Param(hl.Int(32), "p"), hl.ImageParam(hl.Int(32), 2, "im")
"""
STENCIL = "f[x, y] = x + y; g[x, y] = f[x, y] + f[x + 1, y + 1]; "
REDUCTION = "f[x, y] = x + y; g[x, y] = 0; g[x, y] += f[x + r.x, y + r.y]; "
DIAMOND = "f[x, y] = x; h[x, y] = f[x, y]; g[x, y] = h[x, y] + f[x, y]; "
SIBLINGS = "f[x, y] = x; h[x, y] = y; g[x, y] = h[x, y] + f[x, y]; f.compute_root(); h.compute_root(); "

PROGRAMS = [
    STENCIL + "g.tile(x, y, xo, yo, xi, yi, 4, 4).fuse(xo, yo, t).parallel(t)",
    STENCIL + "g.tile(x, y, xi, yi, 4, 4).fuse(xi, yi, t)",
    STENCIL + "g.vectorize(x, 4).unroll(y, 2)",
    STENCIL + "g.parallel(y, 4).split(x, x, xi, 4).split(xi, xi, t, 2).unroll(t)",
    STENCIL + "g.split(x, xo, xi, 4, hl.TailStrategy.GuardWithIf).split(y, yo, yi, p)",
    STENCIL + "g.rename(x, t).split(y, yo, yi, 1)",
    STENCIL + "f.compute_root().async_()",
    STENCIL + "f.compute_root().memoize().bound(x, -2, 100).align_bounds(y, 4)",
    STENCIL + "f.hoist_storage_root().compute_at(g, x)",
    STENCIL + "f.compute_at(g, hl.Var.outermost())",
    STENCIL + "g.tile(x, y, xo, yo, xi, yi, 4, 4); f.compute_at(g, xo)",
    STENCIL + "g.bound(x, 0, 8).bound(y, 2, 1)",
    STENCIL + "g.bound(x, 0, 8).split(x, xo, xi, 4); f.compute_root()",
    STENCIL + "g.specialize(p > 0).vectorize(x, 4); f.compute_at(g, y)",
    STENCIL + "g.specialize(p > 0).vectorize(x, 4); g.specialize_fail('no')",
    STENCIL + "f.compute_root().in_(g).compute_at(g, y)",
    REDUCTION + "f.compute_at(g, r.y)",
    REDUCTION + "f.compute_at(g, x)",
    REDUCTION + "g.update().split(r.x, ro, ri, 2).unroll(ri).reorder(x, ri, ro)",
    REDUCTION + "g.update().vectorize(x, 4).unroll(r.x, 2)",
    REDUCTION + "g.update().rfactor(r.y, u).compute_root()",
    REDUCTION + "g.update().rfactor(r.y, u)",
    DIAMOND + "f.compute_at(g, y).store_root(); h.compute_at(g, x).store_root()",
    DIAMOND + "f.compute_root(); h.compute_at(g, x).store_root()",
    DIAMOND + "g.split(y, yo, yi, 4); f.compute_at(g, yo); h.store_at(g, yo).compute_at(g, x)",
    SIBLINGS + "pass",
    SIBLINGS + "h.compute_with(f, y)",
    "g[x] = hl.sum(r.x + r.y + x)",
    "g[x, y] = im[x, y]; im.in_().compute_at(g, y)",
    "g[x, y] = hl.BoundaryConditions.repeat_edge(im).compute_root()[x, y]",
    "f[x, y] = x; h[x, y] = f[x, y]; g = hl.Pipeline([f, h])",
    "g[()] = 3",
    "g[x] = 0; g[3] = 1; g[r.x * r.y] += 1",
    "f[x] = x; g[x] = f[3] + f[7]; f.compute_root()",
    "f.define_extern('elsewhere', [], hl.Int(32), [x, y]); g[x, y] = f[x, y]; f.compute_root()",
]


@pytest.fixture
def loop_nest(capfd):
    def show(module, program):
        exec(f"{SETUP}{program}; g.print_loop_nest()", {"hl": module})
        return capfd.readouterr().err

    return show


def _without_counters(text):
    """Halide numbers its own variables too, and cuts a derived Func's name short once a name has been used twice."""
    return re.sub(r"(?<=[vr])\d+|_in_g|_intm|_global_wrapper", "", text)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_text_is_halides(loop_nest, program):
    ours = loop_nest(hl, program)
    assert "(...) = ...\n" in ours
    assert _without_counters(ours) == _without_counters(loop_nest(halide, program))


def test_a_sliding_producer_keeps_its_loop_for_the_first_rows(loop_nest):
    assert loop_nest(hl, STENCIL + "f.store_root().compute_at(g, y)").splitlines() == [
        "store f:",
        "  produce g:",
        "    for y:",
        "      produce f:",
        "        for y:",
        "          for x:",
        "            f(...) = ...",
        "      consume f:",
        "        for x:",
        "          g(...) = ...",
    ]


def test_an_illegal_schedule_is_refused(loop_nest):
    with pytest.raises(hl.HalideError, match="has no loop xi"):
        loop_nest(hl, STENCIL + "f.compute_at(g, xi)")
