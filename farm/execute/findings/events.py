"""Says where one operation does not give the arithmetical result, and finds the operations that ever do that."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from farm.compiler.ir.algorithm import FALLIBLE
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.types import F16, F64, Type
from farm.compiler.reference.conversions import Values
from farm.compiler.reference.observers import Observer

RING = {Op.ADD: np.add, Op.SUB: np.subtract, Op.MUL: np.multiply}  # whose low bits depend only on low bits
_LARGEST = {F16: 65504.0, F64: 1.7e308}
_LARGEST_F32 = 3.3e38


def is_number(type_: Type) -> bool:
    return type_.is_integer and not type_.is_bool


def is_undefined(e: Expr) -> bool:
    """Whether the language leaves the result open if it does not fit."""
    return e.op in RING and e.type.is_signed and e.type.bits >= 32


def is_narrowing(e: Expr) -> bool:
    return e.op is Op.CAST and is_number(e.type) and (e.args[0].type.is_float or e.type.bits < e.args[0].type.bits)


def half_turn(type_: Type) -> float:
    """A wrapped integer is twice this far from the true one, or further. So a float64 is exact enough to tell."""
    return 2.0 ** (type_.bits - 1)


def happened(e: Expr, operands: Sequence[Values], value: Values) -> Values:
    """Marks the points where a FALLIBLE operation wraps, loses bits, or makes a new NaN or infinity."""
    if e.type.is_float:
        if (is_finite := np.isfinite(value)).all():
            return np.False_
        is_new = ~is_finite
        for operand in operands:
            is_new = is_new & ~np.isnan(operand) & (np.isnan(value) | np.isfinite(operand))
        return is_new
    if not is_number(e.type) or (e.op is Op.CAST and e.type.holds(e.args[0].type.min, e.args[0].type.max)):
        return np.False_
    if e.op not in (*RING, Op.CAST, Op.SHL) or _surely_fits(e, operands):
        return np.False_
    if e.args[0].type.is_float:
        whole = np.trunc(operands[0].astype(np.float64))
        return np.isfinite(whole) & ((whole < float(e.type.min)) | (whole >= float(e.type.max + 1)))
    return np.abs(_unwrapped(e.op, operands) - value) >= half_turn(e.type)


def _unwrapped(op: Op, operands: Sequence[Values]) -> Values:
    wide = [np.asarray(operand, np.float64) for operand in operands]
    return wide[0] if op is Op.CAST else wide[0] * np.exp2(wide[1]) if op is Op.SHL else RING[op](*wide)


def _surely_fits(e: Expr, operands: Sequence[Values]) -> bool:
    """The extremes of the operands take far less time to find than each result in a wider type."""
    ends = [np.array([each.min(), each.max()]).reshape((2,) + (1,) * at) for at, each in enumerate(operands)]
    corners = _unwrapped(e.op, ends)
    return bool(float(e.type.min) <= corners.min() and corners.max() < float(e.type.max + 1))


class Suspects(Observer):
    """Collects the operations that had an event, and the sums and products that may have had one."""

    def __init__(self) -> None:
        self.found: set[Expr] = set()
        self._starts: dict[Expr, tuple[float, float]] = {}

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        if e.op in FALLIBLE and e not in self.found and happened(e, operands, value).any():
            self.found.add(e)
        return value

    def accumulating(self, e: Expr, values: Values, count: int) -> None:
        if e.op not in RING or e in self.found:
            return
        low, high = float(values.min()), float(values.max())
        if not count:
            self._starts[e] = low, high
            return
        low, high = (-high, -low) if e.op is Op.SUB else (low, high)
        least, most = self._starts[e][0] + count * min(low, 0), self._starts[e][1] + count * max(high, 0)
        largest = _LARGEST.get(e.type, _LARGEST_F32) if e.type.is_float else math.inf
        if e.op is Op.MUL or not (e.type.holds(least, most) and max(-least, most) < largest):
            self.found.add(e)
