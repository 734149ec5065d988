"""Each operation against values worked out by hand, and against Halide itself."""

import itertools
import math

import halide as hl
import numpy as np
import pytest

from farm.compiler.ir.expr import Op, make
from farm.compiler.ir.types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64
from farm.compiler.reference.conversions import dtype_of, scalar
from farm.compiler.reference.operations import apply

INTEGERS = (I8, U8, I16, U16, I32, U32, I64, U64)
POINTS = 600


def applied(op, result, *operands, name=""):
    """Operands are (type, values) pairs."""
    leaves = tuple(make(Op.PARAM, type_, name=f"p{n}") for n, (type_, _) in enumerate(operands))
    with np.errstate(all="ignore"):
        values = apply(make(op, result, leaves, name), [values for _, values in operands])
    assert values.dtype == dtype_of(result)
    return values


@pytest.mark.parametrize(
    ("op", "result", "operands", "expected"),
    [
        (Op.DIV, I32, [(I32, -7), (I32, -2)], 4),
        (Op.DIV, I8, [(I8, -128), (I8, -1)], -128),
        (Op.DIV, I64, [(I64, 5), (I64, 0)], 0),
        (Op.MOD, I32, [(I32, -7), (I32, -2)], 1),
        (Op.MOD, I8, [(I8, -1), (I8, -128)], 127),
        (Op.MOD, F32, [(F32, 7.5), (F32, -2)], -0.5),
        (Op.DIV_TO_ZERO, I32, [(I32, -7), (I32, 2)], -3),
        (Op.MOD_TO_ZERO, I32, [(I32, -7), (I32, 2)], -1),
        (Op.ADD, BOOL, [(BOOL, 1), (BOOL, 1)], False),
        (Op.ABS, U8, [(I8, -128)], 128),
        (Op.ABSD, U64, [(I64, -(2**63)), (I64, 2**63 - 1)], 2**64 - 1),
        (Op.SHR, I32, [(I32, -7), (I32, -1)], -14),
        (Op.SHL, U8, [(U8, 8), (I8, -1)], 4),
        (Op.ROUNDING_SHIFT_RIGHT, U64, [(U64, 2**64 - 1), (U64, 1)], 2**63),
        (Op.SATURATING_ADD, U64, [(U64, 2**63), (U64, 2**63)], 2**64 - 1),
        (Op.HALVING_SUB, U8, [(U8, 0), (U8, 1)], 255),
        (Op.MUL_SHIFT_RIGHT, U64, [(U64, 2**63), (U64, 6), (U64, 64)], 3),
        (Op.ROUNDING_MUL_SHIFT_RIGHT, I16, [(I16, -32768), (I16, -32768), (U16, 15)], 32767),
        (Op.LEADING_ZEROS, I16, [(I16, 0)], 16),
        (Op.TRAILING_ZEROS, U64, [(U64, 2**63)], 63),
        (Op.LERP, U8, [(U8, 0), (U8, 255), (F32, 0.5)], 127),
        (Op.CAST, BOOL, [(I32, 2)], False),
        (Op.CAST, U16, [(I8, -1)], 65535),
        (Op.CAST, U64, [(F64, 2.0**63)], 2**63),
        (Op.CAST, F16, [(F64, 1 + 2**-11 + 2**-40)], 1 + 2**-10),
        (Op.CAST, BF16, [(F64, 1 + 2**-8 + 2**-40)], 1 + 2**-7),
        (Op.CAST, BF16, [(F32, 1 + 2**-8)], 1),
        (Op.CAST, BF16, [(I64, 2**62 + 2**54 + 1)], 2**62 + 2**55),
        (Op.CAST, BF16, [(I64, -(2**62) - 2**54 - 1)], -(2**62) - 2**55),
        (Op.CAST, F32, [(U64, 2**62 + 2**38 + 1)], 2**62 + 2**39),
        (Op.ADD, BF16, [(BF16, 256), (BF16, 1)], 256),
        (Op.SATURATING_CAST, I64, [(F32, 2.0**63)], 2**63 - 1),
        (Op.SATURATING_CAST, U8, [(F32, -1.9)], 0),
        (Op.REINTERPRET, U16, [(BF16, 1)], 0x3F80),
    ],
)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_known_values(op, result, operands, expected, shape):
    given = [(type_, np.full(shape, scalar(value, type_))[()]) for type_, value in operands]
    assert np.ravel(applied(op, result, *given)).tolist() == [expected] * math.prod(shape)


def sample(rng, type_, low=None, high=None):
    """Random values; with no limits, half of them are small or at the ends of the type."""
    dtype = dtype_of(type_)
    if type_.is_float:
        return rng.uniform(-300 if low is None else low, 300 if high is None else high, POINTS).astype(dtype)
    if low is not None:
        return rng.integers(low, high, POINTS, endpoint=True).astype(dtype)
    edges = np.array([type_.wrap(base + d) for base in (0, type_.max) for d in range(-3, 4)], dtype)
    anything = rng.integers(type_.min, type_.max, POINTS, dtype, endpoint=True)
    return np.where(rng.random(POINTS) < 0.5, rng.choice(edges, POINTS), anything)


def halide_type(type_):
    return hl.Bool() if type_.is_bool else {"f": hl.Float, "i": hl.Int, "u": hl.UInt}[dtype_of(type_).kind](type_.bits)


def halide_buffer(values):
    # Halide knows 64-bit integers only as `long long`.
    return hl.Buffer(values.view({"l": "q", "L": "Q"}.get(values.dtype.char, values.dtype)))


def compare_with_halide(checks):
    """Each check is (op, result type, Halide's function, operands[, name]). They share one compilation."""
    x, f = hl.Var("x"), hl.Func("f")
    buffers = {id(values): halide_buffer(values) for check in checks for _, values in check[3]}
    f[x] = tuple(check[2](*(buffers[id(values)][x] for _, values in check[3])) for check in checks)
    realized = f.realize([POINTS], hl.get_host_target().with_feature(hl.TargetFeature.StrictFloat))
    for (op, result, _, operands, *name), theirs in zip(checks, realized, strict=True):
        ours = applied(op, result, *operands, name="".join(name))
        title = f"{op.name} {name} of {[type_ for type_, _ in operands]} to {result}"
        if name or (op is Op.LERP and result.is_float):
            np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-4, atol=1e-4, err_msg=title, strict=True)
        else:
            np.testing.assert_array_equal(ours, np.asarray(theirs), title, strict=True)


@pytest.mark.parametrize("t", INTEGERS, ids=str)
def test_integer_operations_match_halide(t):
    rng = np.random.default_rng(t.id)
    a, b, unsigned = (t, sample(rng, t)), (t, sample(rng, t)), t.unsigned()
    divisor = (t, np.where(b[1] == -1, 0, b[1]) if t in (I32, I64) else b[1])
    nonzero = (t, np.where((b[1] == 0) | (b[1] == -1), 3, b[1]))
    checks = [
        (Op.DIV, t, lambda p, q: p // q, [a, divisor]),
        (Op.MOD, t, lambda p, q: p % q, [a, divisor]),
        (Op.DIV_TO_ZERO, t, hl.div_round_to_zero, [a, nonzero]),
        (Op.MOD_TO_ZERO, t, hl.mod_round_to_zero, [a, nonzero]),
        (Op.ABS, unsigned, hl.abs, [a]),
        (Op.ABSD, unsigned, hl.absd, [a, b]),
        (Op.POPCOUNT, t, hl.popcount, [a]),
        (Op.LEADING_ZEROS, t, hl.count_leading_zeros, [a]),
        (Op.TRAILING_ZEROS, t, hl.count_trailing_zeros, [a]),
    ]
    for op in (Op.SATURATING_ADD, Op.SATURATING_SUB, Op.HALVING_ADD, Op.HALVING_SUB, Op.ROUNDING_HALVING_ADD):
        checks.append((op, t, getattr(hl, op.name.lower()), [a, b]))
    amounts = (unsigned, sample(rng, unsigned, 0, t.bits - 1))
    for amount in (amounts, (t.signed(), sample(rng, t.signed(), 1 - t.bits, t.bits - 1))):
        checks += [
            (Op.SHL, t, lambda p, q: p << q, [a, amount]),
            (Op.SHR, t, lambda p, q: p >> q, [a, amount]),
            (Op.ROUNDING_SHIFT_LEFT, t, hl.rounding_shift_left, [a, amount]),
            (Op.ROUNDING_SHIFT_RIGHT, t, hl.rounding_shift_right, [a, amount]),
        ]
    if t.bits < 64:
        q = (unsigned, sample(rng, unsigned, 0, 2 * t.bits - 1))
        checks.append((Op.MUL_SHIFT_RIGHT, t, hl.mul_shift_right, [a, b, q]))
        checks.append((Op.ROUNDING_MUL_SHIFT_RIGHT, t, hl.rounding_mul_shift_right, [a, b, q]))
    compare_with_halide(checks)


def test_lerp_matches_halide():
    rng = np.random.default_rng(1)
    checks = []
    for t, w in itertools.product((U8, I8, U16, I16, U32, I32, F32, F64), (U8, U16, U32, F32)):
        weight = sample(rng, w, 0, 1) if w.is_float else sample(rng, w)
        if (t, w) != (F64, F32):
            checks.append((Op.LERP, t, hl.lerp, [(t, sample(rng, t)), (t, sample(rng, t)), (w, weight)]))
    compare_with_halide(checks)


@pytest.mark.parametrize("source", [*INTEGERS, F32, F64], ids=str)
def test_casts_match_halide(source):
    rng = np.random.default_rng(source.id)
    values = sample(rng, source)
    if source.is_float:
        values *= 10.0 ** rng.integers(-2, 20, POINTS)
    checks = []
    for t in (*INTEGERS, F32, F64):
        inside = sample(rng, source, t.min * 0.99, t.max * 0.99) if source.is_float and t.is_integer else values
        checks.append((Op.CAST, t, lambda v, t=t: hl.cast(halide_type(t), v), [(source, inside)]))
        checks.append((Op.SATURATING_CAST, t, lambda v, t=t: hl.saturating_cast(halide_type(t), v), [(source, values)]))
    compare_with_halide(checks)


def test_maths_matches_halide():
    rng = np.random.default_rng(2)
    a, b = (F32, sample(rng, F32, 0.1, 0.9)), (F32, sample(rng, F32, -3, 3))
    halves = (F32, sample(rng, I32, -20, 20).astype(np.float32) / 2)
    names = ("sqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "atanh")
    checks = [(Op.MATH, F32, getattr(hl, name), [a], name) for name in names]
    checks += [(Op.MATH, F32, getattr(hl, name), [halves], name) for name in ("floor", "ceil", "round", "trunc")]
    checks += [(Op.MATH, F32, getattr(hl, name), [a, b], name) for name in ("pow", "atan2")]
    checks += [(Op.MOD, F32, lambda p, q: p % q, [b, a]), (Op.ABSD, F32, hl.absd, [a, b])]
    compare_with_halide(checks)
