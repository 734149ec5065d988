"""The shapes that a wheel gives to outputs, and its arrays' layouts. Nothing here is compiled."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import farm.targets.wasm
from farm import hl
from farm.compiler.reference import evaluate as reference
from farm.hl.frozen.freeze import freeze
from farm.plugins.formats.in_wheel.arrays import Arrays
from farm.plugins.formats.in_wheel.formulas import evaluate
from farm.plugins.wrappers.signature import signature
from fuzz.generate import generate

x, y, c = hl.vars("x y c")
BC = hl.BoundaryConditions
edge = BC.repeat_edge
ASKS, DISAGREE = "do not decide the shape", "cannot match both"


def func(args, value, *updates):
    """Each update is a function of the Func that gives its arguments and its value."""
    f = hl.Func()
    f[args] = value
    for update in updates:
        at, new = update(f)
        f[at] = new
    return f


def image(value, *updates):
    return func((x, y), value, *updates)


def line(value, *updates):
    return func((x,), value, *updates)


def colour(value, *updates):
    return func((x, y, c), value, *updates)


def arguments_and_values(define, inputs):
    """An input is a NumPy shape, an array or an integer. Every estimate is the same, and proves nothing."""
    values = [np.zeros(each, np.int32) if isinstance(each, tuple) else np.asarray(each, np.int32) for each in inputs]
    params = [hl.ImageParam(hl.Int(32), value.ndim) if value.ndim else hl.Param(hl.Int(32)) for value in values]
    funcs = made if isinstance(made := define(*params), list) else [made]
    for each in (*funcs, *(param for param in params if isinstance(param, hl.ImageParam))):
        each.set_estimates([(0, 64)] * each.dimensions())
    frozen = freeze(funcs, params, hl.Target("host"), embed=True)
    return json.loads(json.dumps(signature(frozen.algorithm, frozen.schedule))), values


def arrays_for(define, inputs, outputs=None):
    arguments, values = arguments_and_values(define, inputs)
    return Arrays(arguments, values + (outputs or [None] * (len(arguments) - len(values))))


def shapes(define, inputs, shape=None, outputs=None):
    return [each.shape for each in arrays_for(define, inputs, outputs).laid_out(shape)[len(inputs) :]]


def window(a, boundary=edge):
    r = hl.RDom([(-2, 5), (-2, 5)])
    return image(hl.sum(boundary(a)[x + r.x, y + r.y]))


def two_passes(a):
    across = image(edge(a)[x, y] + edge(a)[x + 1, y] + edge(a)[x + 2, y])
    return image(across[x, y - 1] + across[x, y + 1])


def kernel(a, k, boundary=edge):
    r = hl.RDom(k)
    return image(0, lambda f: ((x, y), f[x, y] + k[r.x, r.y] * boundary(a)[x + r.x - k.width() // 2, y + r.y]))


def radius(a, n):
    r = hl.RDom([(-n, 2 * n + 1)])
    return line(hl.sum(edge(a)[x + r.x]))


def shifted_copies(a):
    r, shifted = hl.RDom([(-3, 7)]), func((x, c), edge(a)[x + c])
    return line(hl.sum(shifted[x, r.x]))


def matmul(a, b):
    r = hl.RDom([(0, a.width())])
    return image(0, lambda f: ((x, y), f[x, y] + a[r.x, y] * b[x, r.x]))


def mixing(a, matrix):
    r = hl.RDom([(0, a.channels())])
    return colour(hl.sum(matrix[r.x, c] * a[x, y, r.x]))


def row_sums(a):
    r = hl.RDom([(0, a.width())])
    return line(hl.sum(a[r.x, x]))


def histogram(a):
    r = hl.RDom(a)
    return line(0, lambda f: ((hl.clamp(a[r.x], 0, 255),), f[hl.clamp(a[r.x], 0, 255)] + 1))


def both_ways(a):
    r, last = hl.RDom([(1, a.width() - 1)]), a.width() - 1
    forwards, backwards = (lambda f: ((r.x,), f[r.x - 1] + a[r.x])), (lambda f: ((last - r.x,), f[last - r.x + 1]))
    return line(hl.undef(hl.Int(32)), lambda f: ((0,), a[0]), forwards, backwards)


def appended(a, b):
    r = hl.RDom(b)
    return line(line(edge(a)[x], lambda f: ((a.width() + r.x,), b[r.x]))[x])


def down_and_up(a):
    small = line(edge(a)[2 * x - 1] + edge(a)[2 * x])
    return line(small[x // 2] + small[(x + 1) // 2])


def tied(a):
    f = line(a[2 * x])
    a.dim(0).set_extent(2 * f.output_buffer().width())
    return f


def stated(a, n):
    f = image(edge(a)[2 * x, y // n])
    f.output_buffer().dim(0).set_extent((a.width() + 1) // 2)
    return f.bound(y, 0, a.height() * n)


def aligned(a):
    f = line(a[x])
    f.output_buffer().dim(0).set_extent(f.output_buffer().width() // 4 * 4)
    return f


def chained(a):
    first, second = line(a[x]), line(edge(a)[2 * x])
    second.output_buffer().dim(0).set_extent(first.output_buffer().width() // 2)
    return [second, first]


def offset_mins(a):
    a.dim(0).set_min(-3)
    f = line(a[x])
    f.output_buffer().dim(0).set_min(a.dim(0).min())
    return f


BOUNDARIES = [edge, BC.mirror_image, BC.mirror_interior, BC.repeat_image, lambda a: BC.constant_exterior(a, 0)]
IMAGE, RGB, ROW = (5, 9), (3, 5, 9), (10,)
CASES = {
    "element-wise": (lambda a, b: image(a[x, y] + b[x, y]), [IMAGE, IMAGE], [IMAGE]),
    "a larger second input": (lambda a, b: image(a[x, y] + b[x, y]), [IMAGE, (5, 11)], DISAGREE),
    "a smaller one under a boundary": (lambda a, b: image(a[x, y] + edge(b)[x - 1, y]), [IMAGE, (4, 9)], DISAGREE),
    **{f"window {at}": (lambda a, b=each: window(a, b), [IMAGE], [IMAGE]) for at, each in enumerate(BOUNDARIES)},
    "two passes": (two_passes, [IMAGE], [IMAGE]),
    "a kernel as an input": (kernel, [IMAGE, (3, 3)], [IMAGE]),
    "a radius as a scalar": (radius, [ROW, 2], [ROW]),
    "a window through a pure Var": (shifted_copies, [ROW], [ROW]),
    "clamps by hand": (lambda a: line(a[hl.max(x - 1, 0)] + a[hl.min(x + 1, a.width() - 1)]), [ROW], [ROW]),
    "a wrap by hand": (lambda a: line(a[(x + 1) % a.width()]), [ROW], [ROW]),
    "constant bounds": (lambda a: line(BC.constant_exterior(a, 0, [(0, 10)])[x + 1]), [ROW], [ROW]),
    "a boundary on part of the input": (lambda a, n: line(edge(a, [(0, n)])[x + 1]), [ROW, 6], DISAGREE),
    "a boundary on a Func": (lambda a: line(edge(line(a[x] * 2), [(0, a.width())])[x - 1]), [ROW], [ROW]),
    "offsets that cancel": (lambda a: line(line(a[x + 1])[x - 1]), [ROW], [ROW]),
    "a stencil with no boundary": (lambda a: line(a[x] + a[x + 1]), [ROW], ASKS),
    "a kernel with no boundary": (lambda a, k: kernel(a, k, lambda a: a), [IMAGE, (3, 3)], ASKS),
    "a crop by a scalar": (lambda a, n: line(edge(a)[x + n]), [ROW, 2], ASKS),
    "a matrix product": (matmul, [(3, 5), (5, 7)], [(3, 7)]),
    "a transpose": (lambda a: image(a[y, x]), [IMAGE], [(9, 5)]),
    "a sum with the transpose": (lambda a: image(a[x, y] + a[y, x]), [IMAGE], DISAGREE),
    "a flip": (lambda a: image(a[a.width() - 1 - x, y]), [IMAGE], [IMAGE]),
    "a quarter turn": (lambda a: image(a[y, a.height() - 1 - x]), [IMAGE], [(9, 5)]),
    "reversed channels": (lambda a: colour(a[x, y, 2 - c]), [RGB], [RGB]),
    "three of four channels reversed": (lambda a: colour(a[x, y, 2 - c]), [(4, 5, 9)], DISAGREE),
    "halving": (lambda a: image(edge(a)[2 * x, y]), [IMAGE], ASKS),
    "doubling": (lambda a: image(edge(a)[x // 2, y]), [IMAGE], ASKS),
    "resampling in floats": (lambda a: line(edge(a)[hl.i32(x * 0.75)]), [ROW], ASKS),
    "a shear": (lambda a: image(edge(a)[x + y, y]), [IMAGE], ASKS),
    "tiling": (lambda a: line(a[x % a.width()]), [ROW], ASKS),
    "down and up again": (down_and_up, [ROW], [ROW]),
    "doubling beside a guide": (lambda a, b: line(edge(a)[x // 2] * b[x]), [(5,), ROW], [ROW]),
    "a warp": (lambda a, flow: line(edge(a)[x + flow[x]]), [(4,), ROW], [ROW]),
    "a table": (lambda table, a: image(table[hl.clamp(a[x, y], 0, 15)]), [(16,), IMAGE], [IMAGE]),
    "a pattern": (lambda a, b: image(edge(a)[x + 1, y] + b[x % 4, y % 4]), [IMAGE, (4, 4)], [IMAGE]),
    "an outer product": (lambda a, b: image(a[x] * b[y]), [(9,), (5,)], [IMAGE]),
    "a gain for each channel": (lambda a, gain: colour(a[x, y, c] * gain[c]), [RGB, (3,)], [RGB]),
    "an axis that nothing reads": (lambda a: colour(a[x, y]), [IMAGE], ASKS),
    "channel mixing": (mixing, [RGB, (2, 3)], [(2, 5, 9)]),
    "added alpha": (lambda a: colour(hl.select(c < 3, a[x, y, hl.min(c, 2)], 255)), [RGB], ASKS),
    "added alpha under a boundary": (lambda a: colour(hl.select(c == 3, 255, edge(a)[x, y, c])), [RGB], ASKS),
    "added alpha in an update": (lambda a: colour(edge(a)[x, y, c], lambda f: ((x, y, 3), 255)), [RGB], ASKS),
    "a channel after the last": (lambda a: colour(hl.select(c < a.channels(), edge(a)[x, y, c], 255)), [RGB], ASKS),
    "the same, turned round": (lambda a: colour(hl.select(a.channels() == c, 255, edge(a)[x, y, c])), [RGB], ASKS),
    "a marked last column": (lambda a: line(hl.select(x == a.width() - 1, 0, edge(a)[x])), [ROW], [ROW]),
    "replaced alpha": (lambda a: colour(hl.select(c == 3, 255, edge(a)[x, y, c])), [(4, 5, 9)], [(4, 5, 9)]),
    "side by side": (lambda a, b: line(hl.select(x < a.width(), edge(a)[x], edge(b)[x - a.width()])), [ROW] * 2, ASKS),
    "appended in an update": (appended, [ROW, ROW], DISAGREE),
    "row sums": (row_sums, [IMAGE], [(5,)]),
    "a histogram": (histogram, [ROW], ASKS),
    "a bounded histogram": (lambda a: histogram(a).bound(x, 0, 256), [ROW], [(256,)]),
    "scans": (both_ways, [ROW], [ROW]),
    "a constraint and a bound": (stated, [IMAGE, 3], [(15, 5)]),
    "a constraint on the input": (tied, [ROW], [(5,)]),
    "a constraint that only aligns": (aligned, [(12,)], [(12,)]),
    "a constraint on another output": (chained, [ROW], [(5,), ROW]),
    "mins that are not 0": (offset_mins, [ROW], [ROW]),
    "a Tuple": (lambda a: image((a[x, y], a[x, y] * 2)), [IMAGE], [IMAGE, IMAGE]),
    "several outputs": (lambda a: [image(a[y, x]), row_sums(a), func((), a[0, 0])], [IMAGE], [(9, 5), (5,), ()]),
}


@pytest.mark.parametrize("name", CASES)
def test_an_output_has_its_whole_shape_or_none(name):
    define, inputs, expected = CASES[name]
    if isinstance(expected, str):
        with pytest.raises(TypeError if expected is ASKS else ValueError, match=expected):
            shapes(define, inputs)
    else:
        assert shapes(define, inputs) == expected


def test_shape_is_for_the_outputs_that_need_it():
    def whole_and_half(a):
        return [line(a[x]), line(a[2 * x])]

    assert shapes(whole_and_half, [ROW], (5,)) == [ROW, (5,)]
    assert shapes(lambda a, b: line(a[x] + b[x]), [ROW, (12,)], (7,)) == [(7,)]
    assert shapes(lambda a: line((a[2 * x], a[x // 2])), [ROW], None, [None, np.zeros(4, np.int32)]) == [(4,), (4,)]
    with pytest.raises(TypeError, match="outputs differ in shape"):
        shapes(lambda a: [image(a[x, y]), image(a[y, x])], [IMAGE], (4, 4))


def with_strides(**strides):
    def define(a):
        f = colour(a[x, y, c])
        for buffer in (a, f.output_buffer()):
            for dim, stride in strides.items():
                buffer.dim("xyc".index(dim)).set_stride(stride(buffer) if callable(stride) else stride)
        return f

    return define


@pytest.mark.parametrize(
    ("strides", "shape", "expected"),
    [
        ({"x": 3, "c": 1}, RGB, [3, 27, 1]),
        ({"x": 4, "c": 1}, RGB, [4, 36, 1]),
        ({"x": lambda buffer: buffer.channels(), "c": 1}, (5, 2, 9), [5, 45, 1]),
        ({"y": lambda buffer: buffer.dim(1).stride() // 16 * 16}, RGB, [1, 16, 80]),
        ({"x": 3, "c": 1}, (4, 5, 9), None),
        ({"y": 8}, RGB, None),
        ({"c": 0}, RGB, None),
    ],
)
def test_a_layout_meets_its_constraints_and_never_overlaps(strides, shape, expected):
    given = np.arange(np.prod(shape)).reshape(shape)
    arrays = arrays_for(with_strides(**strides), [given])
    if expected is None:
        with pytest.raises(ValueError, match="would overlap"):
            arrays.laid_out(None)
    else:
        copy, made = arrays.laid_out(None)
        assert (copy == given).all() and arrays.strides(0) == arrays.strides(1) == expected
        assert [stride // 4 for stride in made.strides[::-1]] == expected


def test_outputs_may_interleave_and_may_not_overlap():
    def twice(a):
        return [image(a[x, y]), image(a[x, y] * 2)]

    memory = np.zeros((5, 2, 9), np.int32)
    assert shapes(twice, [IMAGE], None, [memory[:, 0], memory[::-1, 1]]) == [IMAGE, IMAGE]
    with pytest.raises(ValueError, match="share memory"):
        shapes(twice, [IMAGE], None, [memory[:, 0], memory[::-1, 0]])
    with pytest.raises(ValueError, match="overlap one another"):
        shapes(twice, [IMAGE], None, [np.lib.stride_tricks.as_strided(memory, IMAGE, (16, 4)), None])


def test_any_pipeline_of_the_fuzzers_has_a_signature():
    known = set()
    for number in range(40):
        exec(generate(7, number).script().replace("import halide as hl", ""), script := {"hl": hl})
        frozen = freeze(script["outputs"], script["inputs"], hl.Target("host"), embed=True)
        arguments = json.loads(json.dumps(signature(frozen.algorithm, frozen.schedule), allow_nan=False))
        known |= {dim["length"] is not None for each in arguments if each["output"] for dim in each["dims"]}
    assert known == {True, False}


def random_extent(rng, leaves, depth=4):
    if not depth:
        return rng.choice([*leaves, hl.Expr(rng.randint(-9, 9))])
    a, b = (random_extent(rng, leaves, depth - 1) for _ in range(2))
    rounding = rng.choice([hl.floor, hl.ceil, hl.round, hl.trunc])
    integers = [a + b, a - b, a * (b % 7), a // b, a % b, hl.min(a, b), hl.max(a, b), a >> 1, a & b, hl.i32(hl.u8(a))]
    others = [hl.select((a < b) | ~(a != 3), a, b), hl.i32(hl.abs(a)), hl.i32(rounding(hl.f32(a) * 0.25 - hl.f32(b)))]
    return rng.choice(integers + others)


def test_formulas_agree_with_the_reference_in_python_and_in_javascript(need):
    rng, formulas, expected = random.Random(0), [], []
    for _ in range(60):
        a, n = hl.ImageParam(hl.Int(32), 1), hl.Param(hl.Int(32))
        extent = random_extent(rng, [a.width(), n])
        stating, computing = line(0), func((), extent)
        stating.output_buffer().dim(0).set_extent(extent)
        (dim,) = signature(freeze([stating], [a, n], hl.Target("host")).algorithm)[2]["dims"]
        formulas += dim["length"]["sizes"]
        algorithm = freeze([computing], [a, n], hl.Target("host")).algorithm
        inputs = {algorithm.inputs[0].name: (np.zeros(37, np.int32), (0,)), algorithm.inputs[1].name: -6}
        expected.append(int(reference(algorithm, inputs, [()])[0]))
    assert [evaluate(formula, {("extent", 0, 0): 37, ("scalar", 1): -6}) for formula in formulas] == expected

    need(shutil.which("node"), "nodejs")
    script = Path(farm.targets.wasm.__file__).with_name("formulas.mjs").read_text()
    script += "const leaf = (field) => (field === 'scalar' ? -6 : 37);"
    script += f"console.log(JSON.stringify({json.dumps(formulas)}.map((each) => Number(evaluate(each, leaf)))));"
    assert json.loads(subprocess.check_output(["node", "-"], input=script, text=True)) == expected
