"""Which way an expression moves as one variable grows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import Flag
from functools import reduce

from farm.compiler.ir.constants import ROUNDINGS
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.linear import is_index
from farm.compiler.ir.ranges import TRANSPARENT, value_range
from farm.compiler.ir.types import F32, F64, I32
from farm.compiler.ir.walk import fold


class Trend(Flag):
    """The ways that it may move. A condition rises from false to true."""

    FLAT = 0
    RISES = 1
    FALLS = 2
    UNKNOWN = 3


_REVERSED = {Trend.RISES: Trend.FALLS, Trend.FALLS: Trend.RISES}


def _reverse(way: Trend) -> Trend:
    return _REVERSED.get(way, way)


def _joined(ways: Iterable[Trend]) -> Trend:
    return reduce(Trend.__or__, ways, Trend.FLAT)


def _times(way: Trend, factor: Expr) -> Trend:
    low, high = value_range(factor)
    return way if low >= 0 else _reverse(way) if high <= 0 else Trend.UNKNOWN


def _through_floats(e: Expr, args: list[Trend]) -> Trend:
    """Rounding keeps order. Only one operand may move, so that holds however the operations are fused."""
    if (e.op is Op.CAST and {e.type, e.args[0].type} <= {I32, F32, F64}) or (e.op is Op.MATH and e.name in ROUNDINGS):
        return args[0]
    if e.op in (Op.ADD, Op.SUB, Op.MIN, Op.MAX) and not all(args):
        return args[0] | (_reverse(args[1]) if e.op is Op.SUB else args[1])
    for way, factor in ((args[0], e.args[-1]), *([(args[1], e.args[0])] if e.op is Op.MUL else [])):
        if e.op in (Op.MUL, Op.DIV) and factor.op is Op.CONST and 0 < abs(factor.number) < math.inf:
            return way if factor.number > 0 else _reverse(way)
    return Trend.UNKNOWN


def trend(root: Expr, name: str, memo: dict[Expr, Trend] | None = None, is_coordinate: bool = False) -> Trend:
    """`memo` may serve several calls with the same variable. A coordinate's floats are trusted to fit an int32."""

    def combine(e: Expr, args: list[Trend]) -> Trend:
        if e.reads:
            return Trend.UNKNOWN
        if name not in e.free:
            return Trend.FLAT
        if e.op is Op.VAR:
            return Trend.RISES
        if e.type.is_bool:
            if e.op in (Op.LT, Op.LE) and is_index(e.args[0]):
                return _reverse(args[0]) | args[1]
            if e.op is Op.NOT:
                return _reverse(args[0])
            return _joined(args) if e.op in (Op.AND, Op.OR) else Trend.UNKNOWN
        if is_coordinate and any(each.type in (F32, F64) for each in (e, *e.args)):
            return _through_floats(e, args)
        if not is_index(e):
            return Trend.UNKNOWN
        match e.op:
            case Op.SUM:
                return _joined(way if c > 0 else _reverse(way) for way, c in zip(args, e.ints, strict=True))
            case Op.MIN | Op.MAX:
                return _joined(args)
            case Op.SELECT if not args[0]:
                return _joined(args)
            case Op.MUL | Op.DIV if not args[1]:
                return _times(args[0], e.args[1])
            case Op.MUL if not args[0]:
                return _times(args[1], e.args[0])
        return args[0] if e.op in TRANSPARENT else Trend.UNKNOWN

    return fold(root, combine, {} if memo is None else memo, lambda e: e.args if name in e.free and not e.reads else ())
