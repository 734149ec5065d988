"""Observers see each operation's result and may change it. Checks use them to learn what a result is sensitive to."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.types import BF16, F16, F32, F64, Type
from farm.compiler.reference.boxes import Box, BoxData
from farm.compiler.reference.conversions import Values, cast, round_to, scalar
from farm.compiler.reference.operations import apply

# The most by which Noise moves a result, as a share of it. Hardware and farm's own maths stay well within these.
_ERRORS = {F64: 2.0**-40, F32: 2.0**-19, F16: 2.0**-9, BF16: 2.0**-7}
_MATHS_FACTOR, _FAST_MATHS_ERROR, _ESTIMATE_ERROR = 4, 2.0**-14, 2.0**-11
_LEAST_NORMAL_F16, _LEAST_NORMAL_F32 = 2.0**-14, 2.0**-126
_EXACT_BELOW = {F64: 2.0**48, F32: 2.0**24, F16: 2.0**11, BF16: 2.0**8}
_WIDEST_EXPONENT = 96
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_OVERFLOWING = {Op.ADD: np.add, Op.SUB: np.subtract, Op.MUL: np.multiply}
_ORDERING = (Op.MIN, Op.MAX, Op.LT, Op.LE, Op.GT, Op.GE)


class Observer:
    """This one changes nothing."""

    sums_exactly = False  # if so, float sums are kept in float64 and rounded once

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        return value

    def term(self, type_: Type, value: Values, count: int) -> Values:
        """Gives the value that a sum of `count` terms takes for one of them."""
        return value

    def accumulating(self, e: Expr, values: Values, count: int) -> None:
        """Sees some of the `count` terms of an update that is done all at once, or with 0 the values before it.

        `result` never sees that operation.
        """

    def finished(self, func: str, values: BoxData, box: Box) -> None:
        """Sees a Func once it is right on `box`, and again whenever more of it is needed."""


class Noise(Observer):
    """Rounds floats differently, as code that fuses and reorders operations does.

    `strength` scales the errors. With the same seed, its negative makes each error the other way.
    With a `group`, only one operation in every GROUPS is disturbed.
    """

    GROUPS = 13
    sums_exactly = True

    def __init__(self, seed: int, strength: float, group: int | None = None) -> None:
        self._random, self._strength, self._group = np.random.default_rng(seed), strength, group
        self._order: dict[Expr, int] = {}

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        op, type_ = e.op, e.type
        if self._group not in (None, self._order.setdefault(e, len(self._order)) % self.GROUPS):
            return value
        if op in (Op.MOD, Op.MOD_TO_ZERO, Op.DIV_TO_ZERO) and type_.is_float:
            return apply(e, [self.term(type_, operands[0], 1), operands[1]])
        if op is Op.LERP and not type_.is_float and e.args[2].type.is_float:
            weight = self._moved(e.args[2].type, operands[2], np.abs(operands[2]))
            return apply(e, [operands[0], operands[1], np.clip(weight, 0, 1)])
        if not type_.is_float:
            return value
        if op is Op.DIV:
            return self._moved(type_, value, np.abs(value))
        if op is Op.MATH and e.name.startswith("fast_"):
            # The error of an approximation does not shrink near its zeros.
            size = np.maximum(np.abs(value), 1 if e.name in ("fast_log", "fast_sin", "fast_cos") else 0)
            error = _ESTIMATE_ERROR if e.name.startswith("fast_inverse") else _FAST_MATHS_ERROR
            return self._moved(type_, value, size, max(1, error / _ERRORS[type_]))
        if op is Op.MATH and e.name not in _ROUNDINGS:
            return self._moved(type_, value, np.abs(value), _MATHS_FACTOR)
        if op not in (Op.ADD, Op.SUB, Op.MUL, Op.LERP):
            return value
        # A sum that is reordered rounds at the size of its terms, however much they cancel.
        size = np.abs(value) if op is Op.MUL else np.maximum(np.abs(operands[0]), np.abs(operands[1]))
        if (is_exact := _is_whole(type_, value) & (2 * np.abs(value) >= size)).any():
            for operand in operands:
                is_exact = is_exact & _is_whole(type_, operand * 256 if op is Op.MUL else operand)
            size = size * ~is_exact
        return self._moved(type_, value, size)

    def term(self, type_: Type, value: Values, count: int) -> Values:
        # Each term is rounded at the size of the total so far.
        return self._moved(type_, value, np.abs(value) * ~_is_whole(type_, value), max(1, math.sqrt(count) / 4))

    def _moved(self, type_: Type, value: Values, size: Values, factor: float = 1) -> Values:
        if type_ is F16:
            size = np.maximum(size, _LEAST_NORMAL_F16 * (size != 0))
        error = self._random.random(np.shape(value), np.float32) - np.float32(0.5)
        moved = value + size * (error * np.float32(2 * self._strength * factor * _ERRORS[type_]))
        if self._strength < 0 and type_ in (F32, BF16):  # some code flushes denormals
            moved = moved * (np.abs(moved) >= _LEAST_NORMAL_F32)
        return round_to(np.where(np.isfinite(moved), moved, value), type_)


def _is_whole(type_: Type, value: Values) -> Values:
    """Arithmetic on whole numbers that fit the type is exact in any order."""
    return (np.rint(value) == value) & (np.abs(value) <= _EXACT_BELOW[type_])


class UndefinedResults(Observer):
    """Collects the operations that met operands outside their domains."""

    def __init__(self) -> None:
        self.found: dict[Expr, str] = {}

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        if e not in self.found and not np.all((domain := _domain(e, operands, value))[0]):
            self.found[e] = domain[1]
        return value


class ArbitraryResults(Observer):
    """Gives these operations other results wherever they are undefined: the extremes, zero, and then random ones."""

    def __init__(self, operations: Collection[Expr], trial: int) -> None:
        self._operations, self._trial, self._random = operations, trial, np.random.default_rng(trial)

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        if e not in self._operations:
            return value
        is_defined, type_ = _domain(e, operands, value)[0], e.type
        if self._trial < 3:
            other = scalar((type_.max, type_.min, 0)[self._trial], type_)
        else:
            other = cast(np.sinh(self._random.uniform(-0.7, 0.7, np.shape(is_defined)) * type_.bits), F64, type_)
        return np.where(is_defined, value, np.clip(other, *operands[1:]) if e.op is Op.PROMISE_CLAMPED else other)


class Activity(Observer):
    """Measures how much the operations that read data have to do."""

    def __init__(self) -> None:
        self._counts: dict[Expr, tuple[int, int]] = {}

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        if e.reads:
            active, total = self._counts.get(e, (0, 0))
            signal = value == operands[0] if e.op in (Op.MIN, Op.MAX) else value
            self._counts[e] = active + int(np.count_nonzero(signal)), total + signal.size
        return value

    def shares(self) -> dict[Expr, float]:
        """Gives the share of points at which each choice went its rarer way, or each number was not zero."""
        return {
            e: (min(active, total - active) if e.type.is_bool or e.op in (Op.MIN, Op.MAX) else active) / max(total, 1)
            for e, (active, total) in self._counts.items()
        }


def _domain(e: Expr, operands: Sequence[Values], value: Values) -> tuple[Values, str]:
    """Says where an operation is defined, and what is wrong elsewhere."""
    type_ = e.type
    if e.op is Op.PROMISE_CLAMPED:
        is_kept = (operands[1] <= operands[0]) & (operands[0] <= operands[2])
        return is_kept, "a value lies outside the range that unsafe_promise_clamped promises"
    if e.op is Op.CAST and e.args[0].type.is_float and type_.is_integer and not type_.is_bool:
        return _fits(np.trunc(operands[0]), type_), f"a float is cast to {type_}, which cannot hold it"
    if e.op in _OVERFLOWING and type_.is_signed and type_.bits >= 32:
        return _fits(_OVERFLOWING[e.op](*operands, dtype=np.float64), type_), f"{type_} arithmetic overflows"
    if e.op in (Op.SHL, Op.SHR):
        return np.abs(operands[1].astype(np.float64)) < type_.bits, f"a {type_} is shifted by its whole width"
    if e.op is Op.MATH and e.name.startswith("fast_") and "inverse" not in e.name:
        low, high = (1e-30, 1e30) if e.name in ("fast_log", "fast_pow") else (-80, 80)
        return (low <= operands[0]) & (operands[0] <= high), f"{e.name} is given a value outside its domain"
    if e.op is Op.MATH and e.name == "atan2":
        return (operands[0] != 0) | (operands[1] > 0), "atan2 is given a zero, whose sign is not fixed"
    if e.op is Op.DIV and type_ is F32:  # Hexagon's emulator divides wrongly near the ends of the range
        a, b, quotient = (np.isfinite(v) & (np.abs(np.frexp(v)[1]) < _WIDEST_EXPONENT) for v in (*operands, value))
        return a & b & quotient, "a division is by zero, or near the ends of float32's range"
    if e.op in (Op.MATH, Op.DIV, *_OVERFLOWING) and type_.is_float:
        if not (is_defined := np.isfinite(value)).all():
            is_defined = is_defined | ~(np.isfinite(operands[0]) & np.isfinite(operands[-1]))  # it was passed on
        return is_defined, f"{e.name or 'float arithmetic'} has no finite result"
    if e.op in (*_ORDERING, Op.SATURATING_CAST) and e.args[0].type.is_float:
        return ~(np.isnan(operands[0]) | np.isnan(operands[-1])), "a NaN is compared with a number"
    return True, ""


def _fits(values: Values, type_: Type) -> Values:
    wide = np.asarray(values, np.float64)
    return (wide >= float(type_.min)) & (wide < float(type_.max + 1))
