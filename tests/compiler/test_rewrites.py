"""The autoscheduler finds the rewrites by a reduction's form, and they can be explained, stored and pasted."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from farm import hl, measure
from farm.compiler.autoschedule.rewrites import block_sizes
from farm.compiler.autoschedule.space import Space
from farm.compiler.ir import schedule as s
from farm.compiler.lower.funcs.rewrites.windows import parts_of
from farm.compiler.options import Options
from farm.compiler.schedule_data import from_data, to_data
from farm.compiler.schedule_text import schedule_source
from farm.hl.frozen.freeze import freeze
from farm.plugins.discovery import backend_for

TARGET = hl.Target("x86-64-linux-avx2")
x, y = hl.vars("x y")


def pipeline(define, type_=None):
    src, other, out = hl.ImageParam(type_ or hl.UInt(8), 2, "src"), hl.ImageParam(hl.Int(8), 2, "other"), hl.Func("out")
    define(out, src, other)
    for each in (src, other, out):
        each.set_estimates([(0, 800), (0, 600)][: each.dimensions()])
    return SimpleNamespace(src=src, other=other, out=out)


def box(out, src, other):
    r = hl.RDom([(0, 15), (0, 9)])
    out[x, y] = hl.sum(hl.f32(src[x + r.x, y + r.y]) * (r.y + 1))


def argmax(out, src, other):
    out[y] = hl.argmax(src[hl.RDom([(0, 790)]), y])[0]


def product(out, src, other):
    k = hl.RDom([(0, 599)])
    out[x, y] = 0
    out[x, y] += hl.i32(src[k, y]) * hl.i32(other[x, k])


def resize(out, src, other):
    out[x, y] = src[hl.i32(x * 0.75), y]


def scheduled(a, **options):
    bare = freeze([a.out], [a.src, a.other], TARGET)
    machine = replace(backend_for(TARGET.spec).machine(TARGET.spec), cores=1)
    return replace(bare, schedule=Space(bare.algorithm, bare.schedule, machine, Options(**options)).best()[1])


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (box, ["SplitWindow"]),
        (argmax, ["SplitSelection"]),
        (product, ["PackProducts", "CacheWrite"]),
        (resize, ["Tabulate"]),
    ],
)
def test_a_rewrite_is_chosen_stored_and_pasted(define, words):
    frozen, bare = scheduled(pipeline(define)), pipeline(define)
    stored = json.dumps(to_data(frozen.schedule))
    assert all(f"{word}(" in stored for word in words)
    assert from_data(json.loads(stored)) == frozen.schedule
    text = schedule_source(frozen.algorithm, frozen.schedule)
    exec(text, {"hl": hl, "self": bare})
    pasted = freeze([bare.out], [bare.src, bare.other], TARGET)
    assert pasted.algorithm == frozen.algorithm
    assert _shape(pasted.schedule) == _shape(frozen.schedule), text


def _shape(schedule):
    """Leaves out the names, which the language makes in its own way."""
    stages = [[[type(step) for step in stage.directives] for stage in own.stages] for own in schedule.funcs.values()]
    return [type(each) for each in schedule.derived], sorted(map(str, stages))


def test_strict_floats_keep_their_window():
    assert not any(
        isinstance(each, s.SplitWindow) for each in scheduled(pipeline(box), strict_float=True).schedule.derived
    )


def test_explain_names_the_rewrite():
    a = pipeline(box)
    hl.Pipeline(a.out).apply_autoscheduler(hl.get_host_target(), hl.AutoschedulerParams("farm"))
    assert any("reduces its window along" in line for line in measure.explain(a.out).transformations)


@pytest.mark.parametrize("may_overlap", (False, True))
def test_blocks_cover_a_window_of_any_length_with_few_terms(may_overlap):
    for length in range(2, 130):
        sizes = block_sizes(length, may_overlap)
        covered = [start + at for size, start in parts_of(length, (1, *sizes[:-1]), may_overlap) for at in range(size)]
        assert sorted(set(covered) if may_overlap else covered) == list(range(length))
        assert sum(len(list(parts_of(n, (1, *sizes[:at]), may_overlap))) for at, n in enumerate(sizes)) < 20


@pytest.mark.parametrize("verb", (hl.argmin, hl.argmax))
def test_a_search_in_lanes_keeps_the_first_of_ties_and_passes_over_nans(verb):
    src, r, out = hl.ImageParam(hl.Float(32), 2), hl.RDom([(0, 77)]), hl.Func()
    out[y] = verb(src[r, y])
    rows = np.random.default_rng(0).choice(np.array([0.0, -0.0, np.nan], np.float32), (40, 77))
    rows[0], rows[1, 70] = np.nan, 5
    src.set(hl.Buffer(rows))
    wanted = [np.array(each) for each in out.realize([40])]
    pipeline = hl.Pipeline(out)
    pipeline.get_func(0).compute_root().update().split_selection(r, 16)
    assert [np.array(each).tobytes() for each in pipeline.realize([40])] == [each.tobytes() for each in wanted]


@pytest.mark.parametrize(
    ("value", "steps", "reason"),
    [
        (lambda f, g, r: f + g[x + r.x, y + r.y] * g[r.x, r.y], [(0, [])], "does not slide"),
        (lambda f, g, r: f + g[x + r.x, y + r.y] * g[r.x, 0], [(0, [2])], "share no blocks"),
        (lambda f, g, r: f * 2 + g[x + r.x, y + r.y], [(0, [])], "no sum"),
        (lambda f, g, r: hl.strict_float(f + g[x + r.x, y + r.y]), [(0, [])], "strict_float"),
        (lambda f, g, r: f + g[x + r.x, y + r.y], [(0, [4, 3])], "must rise"),
        (lambda f, g, r: f + g[x + r.x, y + r.y], [(0, [2]), (0, [2])], "named once"),
    ],
)
def test_a_window_that_cannot_be_split_is_refused_at_its_line(value, steps, reason):
    f, r = hl.Func("f"), hl.RDom([(0, 6), (0, 6)])
    f[x, y] = 0.0
    f[x, y] = value(f[x, y], hl.ImageParam(hl.Float(32), 2), r)
    with pytest.raises(hl.HalideError, match=rf"test_rewrites.py:\d+: Cannot split_window .*{reason}"):
        f.update().split_window([(r[at], sizes) for at, sizes in steps])


def test_a_rewrite_must_come_before_the_loops_are_scheduled():
    a = pipeline(product)
    with pytest.raises(hl.HalideError, match="before scheduling the loops"):
        a.out.vectorize(x, 8).cache_write()
