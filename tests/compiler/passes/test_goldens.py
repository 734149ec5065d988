"""What each pass does to a small program. `pytest tests/compiler/passes --update-goldens` rewrites the files."""

from pathlib import Path

import numpy as np
import pytest

from farm import hl
from farm.compiler.ir.expr import TRUE
from farm.compiler.ir.printer import format_stmt
from farm.compiler.lower.funcs.derive import apply_derived
from farm.compiler.lower.loops import outline
from farm.compiler.lower.nest.build import build_nest
from farm.compiler.lower.passes import PASSES, lower
from farm.compiler.lower.prepare import REWRITES, prepare
from farm.compiler.reference import evaluate, storage_dtype
from fuzz.subjects import unavailable
from tests.compiler.passes import programs

GOLDENS = Path(__file__).with_name("goldens")
STEPS = {step.__name__: step for step in (apply_derived, *REWRITES, build_nest, *PASSES)}


@pytest.fixture(autouse=True)
def two_funcs_are_a_long_pipeline(request, monkeypatch):
    if "outline_stages" in request.node.name:
        monkeypatch.setattr(outline, "_LONG_PIPELINE", 1)


def definitions(functions):
    lines = []
    for function in functions:
        for stage in function.stages:
            args, values = (", ".join(map(repr, exprs)) for exprs in (stage.args, stage.values))
            where = "" if stage.predicate is TRUE else f", where {stage.predicate}"
            lines.append(f"{function.name}({args}) = {values}{where}\n")
    return "".join(lines)


def before_and_after(name):
    pipeline = programs.frozen(name)
    texts = {"as written": definitions(pipeline[0].functions)}
    prepare(*pipeline, lambda step, ctx: texts.setdefault(step, definitions(ctx.functions.values())))
    lower(*pipeline, lambda step, nest: texts.setdefault(step, format_stmt(nest)))
    at = list(texts).index(name)
    return list(texts.values())[at - 1 : at + 1]


@pytest.mark.parametrize("name", STEPS)
def test_a_pass_does_what_its_golden_shows(name, request):
    before, after = before_and_after(name)
    assert before != after, "the pass does not act on its program"
    path, text = GOLDENS / f"{name}.txt", f"# before\n{before}\n# after\n{after}"
    if request.config.getoption("--update-goldens"):
        path.write_text(text)
    assert text == path.read_text()


def test_there_is_a_golden_for_each_pass_and_no_other():
    assert sorted(path.stem for path in GOLDENS.iterdir()) == sorted(STEPS)


@pytest.mark.parametrize("name", STEPS)
def test_a_pass_has_a_picture_and_says_what_it_expects_and_leaves(name):
    assert {"->", "expects", "leaves"} <= set(STEPS[name].__doc__.split())


@pytest.mark.parametrize("name", [name for name in STEPS if name not in programs.ON_DSP])  # tests/dsp runs such
def test_the_program_of_a_golden_matches_the_reference(name, need):
    target = "host-opencl" if name in programs.ON_GPU else "host"
    need(not unavailable(target), target)
    a, (algorithm, *_) = getattr(programs, name)(), programs.frozen(name)
    src, _ = algorithm.inputs
    data = np.random.default_rng(0).integers(-100, 100, 2 * a.size).astype(storage_dtype(src.type))
    call = a.out.compile_to_callable([a.src, a.p], hl.Target(target))
    for p in (0, 1):
        inputs = dict(zip((each.name for each in algorithm.inputs), ((data, [0]), p), strict=True))
        (expected,) = evaluate(algorithm, inputs, [a.region()])
        found = hl.Buffer(np.full_like(expected, 99))
        call(hl.Buffer(data), p, found)
        found.copy_to_host()
        np.testing.assert_array_equal(np.asarray(found), expected)
