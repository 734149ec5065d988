"""How a coordinate moves with the loops, in plain numbers at the estimated sizes.

    clamp(x / 2 + 1, 0, w - 1)   ->   0.5 * x + [1, 1], kept within [0, 1919]

Only costs come from these, so a wrong one may lose speed and nothing else.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from farm.compiler.autoschedule.estimates import Estimates
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.constants import ROUNDINGS
from farm.compiler.ir.expr import LIKELY_FALSE, LIKELY_TRUE, Expr, Op
from farm.compiler.ir.ranges import typed_range
from farm.compiler.ir.walk import fold

FAR = float(1 << 30)  # no limit

IntRange = tuple[int, int]  # both ends are included
IntBox = tuple[IntRange, ...]
VarRanges = Mapping[str, IntRange]

_LONGEST_PERIOD = 2
_FIELDS = (Op.BUFFER_MIN, Op.BUFFER_EXTENT)


class Affine(NamedTuple):
    """`sum(slope * variable) + [low, high]`, kept within `[floor, ceiling]`."""

    slopes: tuple[tuple[str, float], ...]
    low: float
    high: float
    floor: float = -FAR
    ceiling: float = FAR
    irregular: frozenset[str] = frozenset()  # variables that move it by steps which the compiler cannot foresee

    @property
    def constant(self) -> float | None:
        return self.low if not self.slopes and self.low == self.high else None

    def slope(self, var: str) -> float:
        return next((slope for name, slope in self.slopes if name == var), 0)

    def over(self, scope: VarRanges) -> IntRange:
        low, high = self.low, self.high
        for name, slope in self.slopes:
            first, last = scope[name] if slope > 0 else scope[name][::-1]
            low, high = low + slope * first, high + slope * last
        low, high = min(max(low, self.floor), self.ceiling), min(max(high, self.floor), self.ceiling)
        return math.floor(low), math.floor(high)


def extent(span: IntRange) -> int:
    return max(span[1] - span[0] + 1, 1)


def volume(box: Iterable[IntRange]) -> int:
    return math.prod(map(extent, box))


def hull(a: IntBox | None, b: IntBox) -> IntBox:
    return b if a is None or a == b else tuple([(min(p[0], q[0]), max(p[1], q[1])) for p, q in zip(a, b, strict=True)])


def joined(a: Affine, b: Affine) -> Affine:
    """Gives a coordinate that covers two others, which have the same slopes."""
    ends = min(a.low, b.low), max(a.high, b.high), min(a.floor, b.floor), max(a.ceiling, b.ceiling)
    return Affine(a.slopes, *ends, a.irregular | b.irregular)


def _near(value: float) -> float:
    return min(max(value, -FAR), FAR) if value == value else 0.0


def _between(low: float, high: float, irregular: frozenset[str] = frozenset()) -> Affine:
    return Affine((), _near(low), _near(high), _near(low), _near(high), irregular)


def _scaled(a: Affine, by: float) -> Affine:
    if by == 0:
        return _between(0, 0)
    low, high = sorted((_near(a.low * by), _near(a.high * by)))
    floor, ceiling = sorted(_near(end * (by if abs(end) < FAR else math.copysign(1, by))) for end in a[3:5])
    slopes = tuple([(name, _near(slope * by)) for name, slope in a.slopes])
    return Affine(slopes, low, high, floor, ceiling, a.irregular)


def _added(a: Affine, b: Affine) -> Affine:
    slopes = dict(a.slopes)
    for name, slope in b.slopes:
        slopes[name] = slopes.get(name, 0) + slope
    floor = -FAR if min(a.floor, b.floor) <= -FAR else _near(a.floor + b.floor)
    ceiling = FAR if max(a.ceiling, b.ceiling) >= FAR else _near(a.ceiling + b.ceiling)
    terms = tuple(sorted(pair for pair in slopes.items() if pair[1]))
    return Affine(terms, _near(a.low + b.low), _near(a.high + b.high), floor, ceiling, a.irregular | b.irregular)


def _least(a: Affine, b: Affine) -> Affine:
    a, b = (a, b) if a.slopes else (b, a)
    low, high = (min(a.low, b.low), min(a.high, b.high)) if a.slopes == b.slopes else (a.low, a.high)
    return Affine(a.slopes, low, high, min(a.floor, b.floor), min(a.ceiling, b.ceiling), a.irregular | b.irregular)


def _either(a: Affine, b: Affine, irregular: frozenset[str]) -> Affine:
    a, b = (a, b) if a.slopes else (b, a)
    if a.slopes != b.slopes:
        b = b._replace(low=a.low, high=a.high)
    return joined(a, b)._replace(irregular=irregular)


class AffineAnalysis:
    """`functions` are in normal form, with producers first."""

    def __init__(self, estimates: Estimates, functions: Sequence[Function]) -> None:
        self._estimates = estimates
        self._memo: dict[Expr, Affine] = {}
        self._functions = {function.name: function for function in functions}

    def __call__(self, e: Expr) -> Affine:
        return self._memo.get(e) or fold(e, self._combine, self._memo, self._operands)

    def _operands(self, e: Expr) -> Sequence[Expr]:
        if e.op is not Op.CALL:
            return e.args
        function = self._functions.get(e.name)
        return (function.stages[0].values[e.value],) if function and len(function.stages) == 1 else ()

    def _leaf(self, e: Expr) -> Affine | None:
        if e.op is Op.VAR:
            return Affine(((e.name, 1.0),), 0, 0)
        if e.op is Op.CONST:
            value = e.number
        elif e.op is Op.PARAM:
            value = self._estimates.scalars.get(e.name, 1)
        elif e.op in _FIELDS and e.name in self._estimates.buffers:
            value = self._estimates.buffers[e.name][e.value][_FIELDS.index(e.op)]
        else:
            return None
        return _between(value, value)

    def _combine(self, e: Expr, args: list[Affine]) -> Affine:
        coord = self._leaf(e) or (_operation(e, args) if args else None)
        if coord is None:
            least, most = (-FAR, FAR) if e.type.is_float else typed_range(e)
            return _between(least, most, e.free)
        if e.type.is_integer and not coord.slopes:
            low, high = math.floor(coord.floor), math.floor(coord.ceiling)
            fits = e.type.min <= low and high <= e.type.max
            return _between(low, high, coord.irregular) if fits else _between(e.type.min, e.type.max, coord.irregular)
        return coord


def _operation(e: Expr, args: list[Affine]) -> Affine | None:
    a, b = args[0], args[-1]
    match e.op:
        case Op.CALL:
            return _between(a.floor, a.ceiling, e.free)
        case Op.SUM:
            total = _between(e.value, e.value)
            for term, coefficient in zip(args, e.ints, strict=True):
                total = _added(total, term if coefficient == 1 else _scaled(term, coefficient))
            return total
        case Op.ADD | Op.SUB:
            return _added(a, b if e.op is Op.ADD else _scaled(b, -1))
        case Op.MUL if b.constant is not None:
            return _scaled(a, b.low)
        case Op.MUL if a.constant is not None:
            return _scaled(b, a.low)
        case Op.MUL:
            corners = [p * q for p in (a.floor, a.ceiling) for q in (b.floor, b.ceiling)]
            return _between(min(corners), max(corners), e.free)
        case Op.DIV | Op.DIV_TO_ZERO if b.constant:
            return _scaled(a, 1 / b.low)
        case Op.SHL | Op.SHR if b.constant is not None and abs(b.low) < 64:
            return _scaled(a, 2.0 ** (b.low if e.op is Op.SHL else -b.low))
        case Op.MOD if b.constant and b.low > 0:
            moving = e.free if b.low > _LONGEST_PERIOD or not a.slopes else a.irregular  # a short period has shuffles
            return _between(0, b.low - 1, moving) if a.constant is None else _between(a.low % b.low, a.low % b.low)
        case Op.MIN:
            return _least(a, b)
        case Op.MAX:
            return _scaled(_least(_scaled(a, -1), _scaled(b, -1)), -1)
        case Op.PROMISE_CLAMPED:
            return a._replace(floor=max(a.floor, args[1].floor), ceiling=min(a.ceiling, b.ceiling))
        case Op.SELECT if e.value in (LIKELY_TRUE, LIKELY_FALSE):
            return args[1] if e.value == LIKELY_TRUE else b
        case Op.SELECT | Op.LERP:
            return _either(args[1], b if e.op is Op.SELECT else a, e.free)
        case Op.CAST | Op.SATURATING_CAST if not e.type.is_bool:
            return a._replace(irregular=e.free) if e.type.is_float else a
        case Op.MATH if e.name in ROUNDINGS:
            return a if a.constant is None else _between(ROUNDINGS[e.name](a.low), ROUNDINGS[e.name](a.low))
    return None
