"""Random expressions, and their values by the reference semantics, for the property tests.

PROPERTY_ROUNDS=50 makes each test fifty times as long.
"""

import os
import random

import numpy as np
import pytest

from farm.compiler.ir import arith
from farm.compiler.ir.expr import Op, const, make, var
from farm.compiler.ir.types import BOOL, F32, I8, I16, I32, I64, U8, U16, U32, U64
from farm.compiler.ir.walk import fold, nodes
from farm.compiler.reference.conversions import dtype_of, scalar, wrap
from farm.compiler.reference.operations import apply

POINTS = 300
INTEGERS = (I8, U8, I16, U16, I32, U32, I64, U64)
COMPARISONS = (Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE)
INDEX_OPS = (Op.ADD, Op.ADD, Op.SUB, Op.SUB, Op.MUL, Op.DIV, Op.DIV, Op.MOD, Op.MIN, Op.MIN, Op.MAX, Op.MAX, Op.SELECT)
INTEGER_OPS = (
    *(*INDEX_OPS, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SHL, Op.SHR, Op.ABS, Op.ABSD, Op.POPCOUNT, Op.LEADING_ZEROS),
    *(Op.CAST, Op.CAST, Op.CAST, Op.SATURATING_CAST, Op.REINTERPRET, Op.LIKELY, Op.DIV_TO_ZERO, Op.MOD_TO_ZERO),
    *(Op.SATURATING_ADD, Op.SATURATING_SUB, Op.HALVING_ADD, Op.HALVING_SUB, Op.ROUNDING_HALVING_ADD, Op.LERP),
    *(Op.ROUNDING_SHIFT_RIGHT, Op.ROUNDING_SHIFT_LEFT, Op.MUL_SHIFT_RIGHT, Op.ROUNDING_MUL_SHIFT_RIGHT),
)
FLOAT_OPS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.SELECT, Op.ABS, Op.CAST, Op.CAST, Op.MATH)
SHIFTS = (Op.SHL, Op.SHR, Op.ROUNDING_SHIFT_RIGHT, Op.ROUNDING_SHIFT_LEFT)


class Expressions:
    """Makes expressions as the language would, unsimplified, and evaluates any at a set of points."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.arrays = np.random.default_rng(self.rng.getrandbits(32))
        self.points = {name: self.arrays.integers(-20, 21, POINTS).astype(np.int32) for name in "xyz"}
        for type_ in INTEGERS:
            anything = self.arrays.integers(type_.min, type_.max, POINTS, dtype_of(type_), endpoint=True)
            edges = [type_.wrap(base + step) for base in (0, 0, 0, type_.max) for step in range(-3, 4)]
            near = self.arrays.choice(np.array(edges, dtype_of(type_)), POINTS)
            for kind in ("param", "buffer"):
                mixed = np.where(self.arrays.random(POINTS) < 0.6, near, anything)
                self.points[f"{kind}_{type_}"] = self.arrays.permutation(mixed)
        for kind in ("param", "buffer"):
            self.points[f"{kind}_{F32}"] = self.arrays.integers(-400, 400, POINTS).astype(np.float32) / 4

    def rounds(self, count):
        return range(count * int(os.environ.get("PROPERTY_ROUNDS", "1")))

    def constant(self, type_):
        rng = self.rng
        if type_.is_float:
            return const(type_, rng.randint(-12, 12) / 2)
        if rng.random() < 0.9:
            return const(type_, rng.choice((0, 1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 15, 16, -1, -1, -2, -3, -4)))
        return const(type_, rng.choice((type_.min, type_.max, 2 ** rng.randrange(type_.bits))))

    def index(self, depth):
        """An int32 of the kind that coordinates and bounds are."""
        rng = self.rng
        if depth <= 0 or rng.random() < 0.1:
            return const(I32, rng.randint(-6, 9)) if rng.random() < 0.25 else var(rng.choice("xxxyyz"))
        op, a = rng.choice(INDEX_OPS), self.index(depth - 1)
        if op in (Op.MUL, Op.DIV, Op.MOD) and rng.random() < 0.85:
            return make(op, I32, (a, const(I32, rng.choice((-4, -2, -1, 0, 2, 2, 2, 3, 4, 4, 6, 8)))))
        # Near-copies are what bounds are compared with, and what the prover must tell apart.
        b = self.shifted(a) if rng.random() < 0.3 else self.index(rng.randrange(depth))
        if op is Op.SELECT:
            return make(op, I32, (make(rng.choice(COMPARISONS), BOOL, (self.index(1), self.index(1))), a, b))
        return make(op, I32, (a, b))

    def shifted(self, e):
        moved = make(Op.ADD, I32, (var("x"), const(I32, self.rng.randint(-3, 3))))
        return fold(e, lambda n, args: moved if n is var("x") else make(n.op, n.type, tuple(args), n.name, n.value), {})

    def any(self, type_=None, depth=3):
        rng = self.rng
        type_ = type_ or rng.choice((*INTEGERS, I32, I32, BOOL, F32))

        def below(of=type_):
            return self.any(of, rng.randrange(depth) if depth > 0 else 0)

        if type_ is BOOL:
            if depth > 1 and rng.random() < 0.4:
                op = rng.choice((Op.AND, Op.OR, Op.XOR, Op.NOT))
                return make(op, BOOL, (below(),) if op is Op.NOT else (below(), below()))
            compared = rng.choice((*INTEGERS, I32, I32, I32, F32))
            return make(rng.choice(COMPARISONS), BOOL, (below(compared), below(compared)))
        if depth <= 0:
            roll = rng.random()
            if roll < 0.3:
                return self.constant(type_)
            if roll < 0.7:
                return var(rng.choice("xy")) if type_ is I32 else make(Op.CAST, type_, (var(rng.choice("xy")),))
            if roll < 0.85:
                return make(Op.PARAM, type_, name=f"param_{type_}")
            return make(Op.CALL, type_, name=f"buffer_{type_}")
        op = rng.choice(FLOAT_OPS if type_.is_float else INTEGER_OPS)
        if op in (Op.CAST, Op.SATURATING_CAST):
            return make(op, type_, (self.any(rng.choice((*INTEGERS, I32, BOOL, F32)), depth - 1),))
        if op is Op.REINTERPRET:
            return make(op, type_, (below(type_.unsigned() if type_.is_signed else type_.signed()),))
        if op in (Op.ABS, Op.ABSD) and type_.is_integer:
            operands = (below(type_.signed()),) if op is Op.ABS else (below(), below())
            return make(Op.CAST, type_, (make(op, type_.unsigned(), operands),))
        first = self.any(type_, depth - 1)
        if op is Op.MATH:
            return make(op, type_, (first,), rng.choice(("floor", "ceil", "round", "trunc")))
        if op in (Op.NOT, Op.ABS, Op.POPCOUNT, Op.LEADING_ZEROS, Op.LIKELY):
            return make(op, type_, (first,))
        if op is Op.SELECT:
            return make(op, type_, (below(BOOL), first, below()))
        if op in (Op.MUL_SHIFT_RIGHT, Op.ROUNDING_MUL_SHIFT_RIGHT):
            return make(op, type_, (first, below(), const(type_.unsigned(), rng.randrange(type_.bits))))
        if op is Op.LERP:
            return make(op, type_, (first, below(), below(U8))) if type_.bits < 64 else first
        return make(
            op, type_, (first, below(rng.choice((type_.signed(), type_.unsigned())) if op in SHIFTS else type_))
        )

    @staticmethod
    def simplified(e):
        return fold(e, arith.rebuild, {})

    def values(self, e, **moved):
        """The value at each point, and whether the language defines it there. `moved` replaces variables."""
        points = self.points | moved

        def combine(node, below):
            operands = [values for values, _ in below]
            defined = np.logical_and.reduce([np.ones(POINTS, bool), *(where for _, where in below)])
            if node.op is Op.CONST:
                return np.full(POINTS, scalar(node.number, node.type)), defined
            if node.op in (Op.VAR, Op.PARAM, Op.CALL):
                return points[node.name], defined
            if node.op is Op.SUM:
                exact = node.value + sum(c * v.astype(object) for c, v in zip(node.ints, operands, strict=True))
                return wrap(exact, I32), defined & _within(exact, I32)
            values = apply(node, operands)
            return values, defined & _is_defined(node, operands, values)

        with np.errstate(all="ignore"):
            return fold(e, combine, {})

    def casts_fit(self, e):
        """Where no conversion to int32 or int64 changes a value. Bounds inference assumes so, as Halide's does."""
        casts = [n for n in nodes((e,)) if n.op is Op.CAST and n.type in (I32, I64) and n.args[0].type.is_integer]
        return np.logical_and.reduce([_within(self.values(n.args[0])[0].astype(object), n.type) for n in casts])

    def require(self, holds, where, claim):
        """Fail with a counterexample. Returns whether there was any point to test."""
        if len(wrong := np.flatnonzero(where & ~holds)):
            at = {name: values[wrong[0]].item() for name, values in self.points.items() if name in claim}
            pytest.fail(f"{claim}\nis false at {at}", pytrace=False)
        return bool(where.any())


def _within(exact, type_):
    return (exact >= type_.min) & (exact <= type_.max)


def _is_defined(node, operands, values):
    op, type_ = node.op, node.type
    if type_.is_float:
        return np.isfinite(values)
    if op is Op.CAST and node.args[0].type.is_float:
        return _within(np.nan_to_num(np.trunc(operands[0])).astype(object), type_)
    if op in SHIFTS:
        return abs(operands[1].astype(object)) < type_.bits
    if op in (Op.DIV_TO_ZERO, Op.MOD_TO_ZERO):
        return (operands[1] != 0) & ~((operands[0] == type_.min) & (operands[1] == -1))
    if type_ in (I32, I64) and op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
        a, b = (operand.astype(object) for operand in operands)
        if op is Op.DIV:
            return (a != type_.min) | (b != -1)
        return _within(a + b if op is Op.ADD else a - b if op is Op.SUB else a * b, type_)
    return True


@pytest.fixture
def expressions(request):
    return Expressions(request.node.name)
