"""Products of bytes become ARM's matrix and mixed-sign instructions, and are right whatever the schedule."""

import re
from contextlib import closing

import numpy as np
import pytest

from farm import hl
from farm.compiler.autoschedule.space import Space
from farm.hl.frozen.freeze import freeze
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import backend_for
from farm.plugins.runners import qemu
from farm.plugins.runners.arguments import artifact
from farm.plugins.target_names import parse_target

WITHOUT, I8MM, WIDE = "arm-64-linux-armv84a", "arm-64-linux-armv86a", "arm-64-linux-armv86a-sve2-vector_bits_256"
TYPES = {"i": (hl.Int(8), np.int8), "u": (hl.UInt(8), np.uint8)}
x, y, xi, yi, member = hl.vars("x y xi yi member")


def product(signs, group=1, rows=4, lanes=8, copy=lambda e: e):
    """With a `group`, the right factor is packed so that this many of each column's terms lie together."""
    a, b = (hl.ImageParam(TYPES[sign][0], 2, name) for sign, name in zip(signs, "ab", strict=True))
    packed, total, dst = hl.funcs("packed total dst")
    k = hl.RDom([(0, group), (0, a.width() // group)], "k")
    packed[member, x, y] = copy(b[x, group * y + member])
    total[x, y] = x - y
    total[x, y] += hl.i32(a[group * k.y + k.x, y]) * hl.i32(packed[k.x, x, k.y])
    dst[x, y] = total[x, y]
    dst.tile(x, y, xi, yi, 2 * lanes, rows).vectorize(xi).unroll(yi)
    total.compute_at(dst, x).vectorize(x, lanes).unroll(x).unroll(y)
    total.update().reorder(k.x, x, y, k.y).unroll(k.x).vectorize(x, lanes).unroll(x).unroll(y)
    if group > 1:
        packed.compute_root().unroll(member).vectorize(x, lanes)
    return dst, [a, b]


def compiled(target, dst, inputs, is_automatic=False):
    spec, frozen = parse_target(target), freeze([dst], inputs, hl.Target(target))
    schedule, options = frozen.schedule, options_for(spec, "product")
    if is_automatic:
        _, schedule = Space(frozen.algorithm, schedule, backend_for(spec).machine(spec), options).best()
    return build_library(frozen.algorithm, schedule, spec, options)


def samples(signs, depth, width=37, height=11):
    rng, shapes = np.random.default_rng(0), ((height, depth), (depth, width))
    inputs = [rng.integers(0, 256, shape).astype(TYPES[sign][1]) for sign, shape in zip(signs, shapes, strict=True)]
    return inputs, [np.empty((height, width), np.int32)]


def mnemonics(library):
    return set(re.findall(r"\t(\w+mmla|\w+dot)\t", artifact(library, "assembly").decode()))


def executed(library, inputs, outputs):
    arguments = [BufferArgument(a, (0,) * a.ndim) if isinstance(a, np.ndarray) else a for a in inputs + outputs]
    with closing(qemu.runner.open_session(library)) as session:
        return session.count(arguments).executed


@pytest.mark.parametrize(
    ("target", "signs", "shape", "mnemonic"),
    [
        (I8MM, "ii", {"group": 4, "lanes": 4}, "smmla"),
        (I8MM, "uu", {"group": 1, "rows": 2}, "ummla"),
        (I8MM, "ui", {"group": 8, "rows": 5, "lanes": 4}, "usmmla"),
        (I8MM, "iu", {"group": 2, "rows": 3, "copy": hl.i16}, "usmmla"),
        (WIDE, "iu", {"group": 4}, "usmmla"),
        (WIDE, "ii", {"group": 8, "lanes": 12}, "smmla"),
    ],
)
def test_a_product_takes_the_matrix_instruction_at_any_depth(check, target, signs, shape, mnemonic):
    library = compiled(target, *product(signs, **shape))
    assert mnemonic in mnemonics(library)
    for steps in (1, 23):
        check(library, *samples(signs, steps * shape["group"]))


def test_a_factor_that_outgrows_a_byte_is_left_alone(check):
    library = compiled(I8MM, *product("ii", 2, copy=lambda e: hl.i16(e) + 1))
    assert not mnemonics(library)
    check(library, *samples("ii", 46))


def test_a_dot_product_of_mixed_signs(check):
    a, b = hl.ImageParam(hl.UInt(8), 2, "a"), hl.ImageParam(hl.Int(8), 1, "b")
    dst, k = hl.Func("dst"), hl.RDom([(0, 200)], "k")
    dst[x] = 0
    dst[x] += hl.i32(b[k.x]) * hl.i32(a[k.x, x])
    dst.update().atomic().vectorize(k.x, 16)
    library = compiled(I8MM, dst, [a, b])
    assert mnemonics(library) == {"usdot"}
    (left, right), _ = samples("ui", 200, width=1)
    check(library, [left, right.ravel()], [np.empty(len(left), np.int32)])


@pytest.mark.parametrize(("signs", "mnemonic"), [("ii", "smmla"), ("ui", "usmmla")])
def test_the_autoscheduler_reaches_them(check, signs, mnemonic):
    a, b = (hl.ImageParam(TYPES[sign][0], 2, name) for sign, name in zip(signs, "ab", strict=True))
    dst, k = hl.Func("dst"), hl.RDom([(0, a.width())], "k")
    dst[x, y] = hl.max(hl.sum(hl.i32(a[k.x, y]) * hl.i32(b[x, k.x])), 0)
    for buffer in (a, b, dst):
        buffer.set_estimates([(0, 256), (0, 256)])
    plain, library = (compiled(target, dst, [a, b], is_automatic=True) for target in (WITHOUT, I8MM))
    assert mnemonic in mnemonics(library)
    check(library, *samples(signs, 255, 100, 101))
    assert executed(library, *samples(signs, 256, 128, 128)) < 0.9 * executed(plain, *samples(signs, 256, 128, 128))


def test_a_product_scheduled_for_pairs_of_int16(check, build, load):
    source = load("matmul_i8")
    plain, library = (build(source["matmul_i8"], target, "matmul_i8") for target in (WITHOUT, I8MM))
    arguments = source["example"](np.random.default_rng(0), 0.13)
    assert "smmla" in mnemonics(library)
    check(library, *arguments)
    assert executed(library, *arguments) < 0.5 * executed(plain, *arguments)
