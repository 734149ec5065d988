"""What a processor cannot do in an instruction becomes a call, which must link and give the right answer."""

import numpy as np
import pytest

from farm import hl
from farm.hl.freeze import freeze
from farm.plugins.library import build_library, options_for
from farm.plugins.target_names import parse_target

UNARY = "sqrt floor ceil round trunc exp log sin cos tan asin acos atan sinh cosh tanh asinh atanh"
TARGETS = ["x86-64-linux", "arm-64-linux", "arm-32-linux", "arm-32-android", "wasm32-wasi", "hexagon-32-noos-hvx"]
x, y = hl.vars("x y")


def maths(a, b):
    spread = [f(a * 9 - 4) for f in (hl.floor, hl.ceil, hl.round, hl.trunc)]
    binary = [hl.pow(a, b), hl.atan2(a, b), a % b, a / b, hl.min(a, b), hl.max(a, b), hl.acosh(a + 1)]
    through = [hl.cast(a.type(), hl.cast(t, a * 50)) for t in (hl.Int(64), hl.UInt(64), hl.UInt(32), hl.Float(16))]
    return [getattr(hl, name)(a) for name in UNARY.split()] + spread + binary + [value / 50 for value in through]


def divisions(a, b):
    types = (hl.Int(64), hl.UInt(64), hl.Int(32), hl.UInt(32), hl.UInt(8))
    pairs = [(hl.cast(t, a), hl.cast(t, b)) for t in types]
    return [hl.i64(value) for p, q in pairs for value in (p / q, p % q, p / 7)]


def library_of(target, parts):
    """Row y of each output is one of the values that its function makes from its input's two rows."""
    inputs, outputs = [], []
    for index, (type_, values, lanes) in enumerate(parts):
        inputs.append(source := hl.ImageParam(type_, 2, f"src{index}"))
        outputs.append(rows := hl.Func(f"dst{index}"))
        rows[x, y] = hl.mux(y, results := values(source[x, 0], source[x, 1]))
        rows.bound(y, 0, len(results)).bound(x, 0, 64).reorder(y, x).unroll(y).vectorize(x, lanes)
    spec, frozen = parse_target(target), freeze(outputs, inputs, hl.Target(target))
    return build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "calls"))


@pytest.mark.parametrize("target", TARGETS)
def test_maths_and_division_link_and_are_right(check, target):
    parts = [(hl.Float(32), maths, 4), (hl.Float(64), maths, 2), (hl.Int(64), divisions, 2)]
    rng = np.random.default_rng(0)
    reals, whole = rng.uniform(0.05, 0.95, (2, 64)), rng.integers(-(2**62), 2**62, (2, 64))
    whole[1] >>= np.arange(64)
    inputs = [reals.astype(np.float32), reals, whole]
    counts = [len(values(hl.cast(type_, x), hl.cast(type_, y))) for type_, values, _ in parts]
    check(library_of(target, parts), inputs, [np.empty((n, 64), a.dtype) for n, a in zip(counts, inputs, strict=True)])


@pytest.mark.parametrize("lanes", [16, 32, 64])
def test_half_an_hvx_register_is_loaded_without_passing_the_end(check, lanes):
    source, copy = hl.ImageParam(hl.UInt(512 // lanes), 1, "src"), hl.Func("dst")
    copy[x] = source[x] + hl.BoundaryConditions.repeat_edge(source)[x + 1]
    copy.vectorize(x, lanes)
    spec, frozen = parse_target(TARGETS[-1]), freeze([copy], [source], hl.Target(TARGETS[-1]))
    values = np.arange(3 * lanes + 5).astype(f"u{64 // lanes}")
    check(build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "half")), [values], [values * 0])
