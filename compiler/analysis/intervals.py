"""Symbolic bounds: the least and greatest value of an expression while some variables range over intervals."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from farm.compiler.analysis.solve import slack
from farm.compiler.ir import arith
from farm.compiler.ir.expr import FALSE, STRICT, TRUE, ZERO, Expr, Op, const, i32, make
from farm.compiler.ir.linear import is_index, split
from farm.compiler.ir.ranges import TRANSPARENT, Range, product_range, typed_range, value_range
from farm.compiler.ir.types import I32, I64, Type
from farm.compiler.ir.walk import fold, nodes


class Interval(NamedTuple):
    """Both ends are included. None is no limit."""

    low: Expr | None
    high: Expr | None


class Span(NamedTuple):
    """An interval of coordinates with both of its ends."""

    low: Expr
    high: Expr

    @property
    def extent(self) -> Expr:
        return arith.add(arith.sub(self.high, self.low), 1)


Box = tuple[Span, ...]
ANYTHING = Interval(None, None)
_RISING = frozenset(("floor", "ceil", "round", "trunc", "sqrt", "exp", "log"))
_LEFT_SHIFTS = frozenset((Op.SHL, Op.ROUNDING_SHIFT_LEFT))
_MAY_LOSE_BITS = _LEFT_SHIFTS | {Op.CAST, Op.SHR, Op.ROUNDING_SHIFT_RIGHT}
# An index shifted left by no more than this is a product, which may not overflow.
_SHORT_SHIFT = 16
_COORDINATES, _FARTHEST = (Op.VAR, Op.BUFFER_MIN, Op.BUFFER_EXTENT), 1 << 20
# The height of a condition that is worth bounding. Selects within conditions would multiply the work.
_PLAIN_CONDITION = 4


def span_of(low: Expr, extent: Expr) -> Span:
    return Span(low, arith.add(low, arith.sub(extent, 1)))


def union(a: Box | None, b: Box) -> Box:
    if a is None or a == b:
        return b
    return tuple([Span(arith.minimum(p.low, q.low), arith.maximum(p.high, q.high)) for p, q in zip(a, b, strict=True)])


def _lifted(operation: Callable[[Expr, Expr], Expr], a: Expr | None, b: Expr | None) -> Expr | None:
    return None if a is None or b is None else operation(a, b)


def _tighter(operation: Callable[[Expr, Expr], Expr], a: Expr | None, b: Expr | None) -> Expr | None:
    return b if a is None else a if b is None else operation(a, b)


def _hull(points: Sequence[Expr]) -> Interval:
    return Interval(reduce(arith.minimum, points), reduce(arith.maximum, points))


def _numbers(a: Interval, type_: Type) -> Range:
    """Constants around the interval."""

    def limit(end: Expr | None, side: int) -> float:
        if end is None:
            return (type_.min, type_.max)[side]
        return end.number if end.op is Op.CONST else typed_range(end)[side]

    return limit(a.low, 0), limit(a.high, 1)


def _may_wrap(type_: Type, exact: Range) -> bool:
    return type_.is_integer and type_ not in (I32, I64) and not type_.min <= exact[0] <= exact[1] <= type_.max


class Bounder:
    """Bounds under one scope. Memory holds anything of its type, so no bound reads it.

    A cast to int32 or int64, a long shift, or arithmetic on data's limits may lose bits. Where nothing, such as a
    clamp, would then limit the result, a `trusting` Bounder takes it not to happen, as Halide does. Coordinates need
    that.
    """

    def __init__(self, scope: Mapping[str, Span], trusting: bool = False) -> None:
        self._scope = scope
        self._names = frozenset(scope)
        self._memo: dict[Expr, Interval] = {}
        self._restated: dict[Expr, Expr] = {}
        self._trusting = trusting
        self._assumed: dict[Expr, Expr] = {}  # for each node, the condition on which its bounds hold

    def __call__(self, e: Expr) -> Interval:
        if self._is_point(e):
            return Interval(e, e)
        hoped = fold(e, self._combine, self._memo, self._operands)
        if not self._assumed:
            return hoped
        below = nodes((e, *self._restated.values()))
        holds = arith.all_of(self._assumed[node] for node in below if node in self._assumed)
        if holds is TRUE:
            return hoped
        sure = Bounder(self._scope)(e)
        return Interval(*[_tighter(partial(arith.select, holds), x, y) for x, y in zip(hoped, sure, strict=True)])

    def _is_point(self, e: Expr) -> bool:
        return not e.reads and self._names.isdisjoint(e.free)

    def _operands(self, e: Expr) -> Sequence[Expr]:
        if self._is_point(e) or e.op in (Op.CALL, Op.LOAD, Op.EXTERN, Op.ANSWER):
            return ()
        if e.op is Op.SUM and (other := _with_fewer_terms(e, self._names)):
            self._restated[e] = other
            return (other,)
        return e.args

    def _combine(self, e: Expr, args: list[Interval]) -> Interval:
        if self._is_point(e):
            return Interval(e, e)
        if e.op is Op.VAR:
            return Interval(*self._scope[e.name])
        if e.op is Op.ANSWER:
            return self._answered(e)
        if e in self._restated:
            return args[0]
        points = [arg.low for arg in args if arg.low is not None and arg.low is arg.high]
        if args and len(points) == len(args) and e.op not in TRANSPARENT:
            exact = arith.rebuild(e, points)
            return Interval(exact, exact)
        if e.op is Op.SELECT and not e.value and is_index(e) and args[0].low is not args[0].high:
            return _decided(self._certainly(e.args[0]), self._certainly(arith.invert(e.args[0])), args[1], args[2])
        low, high = _bounds(e, args) if args and not _overflows(e, args) else ANYTHING
        premise = _keeps_its_bits if e.op in _MAY_LOSE_BITS else _ends_fit
        if (low or high) and (holds := premise(e, args)) is not TRUE:
            if self._trusting:
                self._assumed[e] = holds
            else:
                low, high = ANYTHING
        if e.type.is_integer:
            # Limits near the ends of a type of 32 bits or more say nothing, and arithmetic on them would overflow.
            least, most = value_range(e)
            far = math.inf if e.type.bits < 32 else e.type.max * 3 // 4
            if low is None and abs(least) < far:
                low = const(e.type, least)
            if high is None and abs(most) < far:
                high = const(e.type, most)
        return Interval(low, high)

    def _answered(self, e: Expr) -> Interval:
        """An extern stage needs no more for any part of a box than for the whole."""
        operands = []
        for arg in e.args:
            if arg.op is Op.SHAPE:
                ends = [self(end)[at % 2] for at, end in enumerate(arg.args)]
                if None in ends:
                    return ANYTHING
                arg = arith.rebuild(arg, [end for end in ends if end])
            operands.append(arg)
        return Interval(*[make(e.op, I32, tuple(operands), e.name, end) for end in (e.value & ~1, e.value | 1)])

    def _certainly(self, condition: Expr) -> Expr:
        """A condition under which this one holds throughout the scope."""
        parts = []
        for part in arith.conjuncts(condition):
            if self._is_point(part):
                parts.append(part)
            elif self._tests_for_overflow(part):
                most, least = Bounder(self._scope)(part.args[0]).high, Bounder(self._scope)(part.args[1]).low
                parts.append(arith.rebuild(part, (most, least)) if most and least else FALSE)
            elif part.height > _PLAIN_CONDITION:
                return FALSE
            elif (room := slack(part)) is not None and (least := Bounder(self._scope)(room).low) is not None:
                parts.append(arith.ge(least, 0))
            else:
                return FALSE
        return arith.all_of(parts)

    def _tests_for_overflow(self, e: Expr) -> bool:
        """As the premises of an earlier bound do. Left undecided, they would give every region its worst case."""
        if e.op not in (Op.LT, Op.LE) or e.reads or e.args[0].type not in (I32, I64):
            return False
        is_far = any(arg.op is Op.CONST and abs(arg.value) >= int(I32.max) >> _SHORT_SHIFT for arg in e.args)
        return is_far and all(node.op is not Op.SELECT or self._is_point(node) for node in nodes((e,)))


def _decided(always: Expr, never: Expr, a: Interval, b: Interval) -> Interval:
    """Of a select whose condition varies, though perhaps not within this scope."""
    ends = zip(a, b, _chosen(ANYTHING, a, b), strict=True)
    return Interval(
        *[x and y and mixed and arith.select(always, x, arith.select(never, y, mixed)) for x, y, mixed in ends]
    )


def _with_fewer_terms(e: Expr, names: frozenset[str]) -> Expr | None:
    """The same sum, if it can be put so that terms which move together cancel: x - x / 4 * 4 is x % 4."""
    varying = [(atom, c) for atom, c in zip(e.args, e.ints, strict=True) if not names.isdisjoint(atom.free)]
    for atom, c in varying:
        if atom.op not in (Op.DIV, Op.MOD, Op.MIN, Op.MAX):
            continue
        if all(other is atom or names.isdisjoint(other.free & atom.free) for other, _ in varying):
            continue
        rest, (a, b) = arith.sub(e, arith.mul(atom, c)), atom.args
        if atom.op in (Op.MIN, Op.MAX):
            cases = [arith.add(rest, arith.mul(arg, c)) for arg in atom.args]
            if any(
                _count_varying(case, names) < len(varying) - 1 + _count_varying(arg, names)
                for case, arg in zip(cases, atom.args, strict=True)
            ):
                return (arith.minimum if (atom.op is Op.MIN) == (c > 0) else arith.maximum)(cases[0], cases[1])
        elif b.op is Op.CONST and b.value > 0 and (atom.op is Op.MOD or c % b.value == 0):
            if atom.op is Op.MOD:
                rest, other = arith.add(rest, arith.mul(a, c)), arith.mul(arith.div(a, b), -c * b.value)
            else:
                rest, other = arith.add(rest, arith.mul(a, c // b.value)), arith.mul(arith.mod(a, b), -c // b.value)
            if names.isdisjoint(rest.free & atom.free):
                return arith.add(rest, other)
    return None


def _count_varying(e: Expr, names: frozenset[str]) -> int:
    return sum(not names.isdisjoint(atom.free) for atom in split(e)[0])


def _keeps_its_bits(e: Expr, args: list[Interval]) -> Expr:
    """The condition for it, where `_bounds` has assumed it."""
    a, source = args[0], e.args[0].type
    if e.type not in (I32, I64) or not source.is_integer:
        return TRUE
    least, most = _numbers(a, source)
    if e.op is Op.CAST:
        if e.type.min <= least and most <= e.type.max:
            return TRUE
        if a.low is None or a.high is None:
            return FALSE
        if _is_magnitude(e):
            return TRUE
        return arith.both(arith.ge(a.low, max(e.type.min, source.min)), arith.le(a.high, min(e.type.max, source.max)))
    amount = args[1].low
    if _is_scaled_data(e, a) and a.low and a.high:
        room = int(I32.max) >> e.args[1].value
        fits = -room - 1 <= least and most <= room
        return TRUE if fits else arith.both(arith.ge(a.low, -room - 1), arith.le(a.high, room))
    if amount is None or amount is not args[1].high or not is_index(e):
        return TRUE
    if e.op not in _LEFT_SHIFTS:
        return arith.ge(amount, -_SHORT_SHIFT) if amount.type.is_signed else TRUE
    reach = max(-least, most) * 2 ** min(_numbers(args[1], amount.type)[1], 32)
    return TRUE if reach <= I32.max else arith.le(amount, _SHORT_SHIFT)


def _overflows(e: Expr, args: list[Interval]) -> bool:
    """Whether arithmetic on data, which may be junk, certainly can overflow."""
    return _may_overflow(e, args) and all(end is not None and end.op is Op.CONST for arg in args for end in arg)


def _ends_fit(e: Expr, args: list[Interval]) -> Expr:
    """The condition for it. Data may stay well within limits whose own sum or product would overflow."""
    if e.type not in (I32, I64) or not _may_overflow(e, args) or not _may_overflow(e, [*map(_in_an_image, args)]):
        return TRUE
    a, b = args
    if e.type is I64:
        ends, most = [end for end in (*a, *b) if end], (1 << (31 if e.op is Op.MUL else 62)) - 1
    else:
        pairs = product(a, b) if e.op is Op.MUL else zip(a, b[::-1] if e.op is Op.SUB else b, strict=True)
        ends, most = [_strict(e.op, arith.cast(I64, x), arith.cast(I64, y)) for x, y in pairs if x and y], int(I32.max)
    return arith.all_of(arith.both(arith.ge(end, -most - 1), arith.le(end, most)) for end in ends)


def _in_an_image(a: Interval) -> Interval:
    """With each coordinate taken to be far from the ends of int32, as in any arithmetic on coordinates alone."""
    coordinates = [e for e in nodes(end for end in a if end) if e.op in _COORDINATES and e.type is I32]
    wide = [e for e in coordinates if max(map(abs, value_range(e))) > _FARTHEST]
    near = (-_FARTHEST, _FARTHEST)
    swap = arith.replacing({e: make(Op.VAR, I32, name=f"<{at}>", ints=near) for at, e in enumerate(wide)})
    return Interval(*[end and swap(end) for end in a])


def _may_overflow(e: Expr, args: list[Interval]) -> bool:
    if not e.reads or e.op not in (Op.ADD, Op.SUB, Op.MUL) or not e.type.is_integer:
        return False
    p, q = (_numbers(arg, e.type) for arg in args)
    q = (-q[1], -q[0]) if e.op is Op.SUB else q
    low, high = product_range(p, q) if e.op is Op.MUL else (p[0] + q[0], p[1] + q[1])
    return low < e.type.min or high > e.type.max


def _bounds(e: Expr, args: list[Interval]) -> Interval:
    a, b = args[0], args[-1]
    match e.op:
        case Op.SUM:
            return _sum(e, args)
        case Op.ADD | Op.SUB:
            return _added(e, a, b)
        case Op.MUL:
            return _product(e.type, a, b)
        case Op.DIV:
            return _quotient(e.type, a, b)
        case Op.MOD:
            return _remainder(e.type, b)
        case Op.MIN:
            return Interval(_lifted(arith.minimum, a.low, b.low), _tighter(arith.minimum, a.high, b.high))
        case Op.MAX:
            return Interval(_tighter(arith.maximum, a.low, b.low), _lifted(arith.maximum, a.high, b.high))
        case Op.SELECT:
            return _chosen(*args)
        case Op.AT_MOST:
            return Interval(a.low, _tighter(arith.minimum, a.high, b.high))
        case Op.AT_LEAST:
            return Interval(_tighter(arith.maximum, a.low, b.low), a.high)
        case Op.PROMISE_CLAMPED:
            return Interval(_tighter(arith.maximum, a.low, args[1].low), _tighter(arith.minimum, a.high, b.high))
        case Op.CAST | Op.SATURATING_CAST:
            return _converted(e, a)
        case Op.ABS if a.low is not None and a.high is not None:
            nearest, *ends = (
                arith.rebuild(e, (x,)) for x in (arith.maximum(arith.minimum(a.high, 0), a.low), a.low, a.high)
            )
            return Interval(nearest, arith.maximum(ends[0], ends[1]))
        case Op.ABS | Op.ABSD if e.type.is_float:
            return Interval(const(e.type, 0), None)
        case Op.ABSD if a.low is not None and a.high is not None and b.low is not None and b.high is not None:
            farthest = arith.maximum(arith.rebuild(e, (a.low, b.high)), arith.rebuild(e, (a.high, b.low)))
            return Interval(const(e.type, 0), farthest)
        case Op.HALVING_ADD | Op.ROUNDING_HALVING_ADD | Op.SATURATING_ADD:
            return Interval(*[x and y and arith.rebuild(e, (x, y)) for x, y in zip(a, b, strict=True)])
        case Op.SATURATING_SUB | Op.HALVING_SUB if e.type.is_signed or e.op is Op.SATURATING_SUB:
            return Interval(*[x and y and arith.rebuild(e, (x, y)) for x, y in zip(a, b[::-1], strict=True)])
        case Op.MUL_SHIFT_RIGHT | Op.ROUNDING_MUL_SHIFT_RIGHT if b.low is not None and b.low is b.high:
            corners = [arith.rebuild(e, (x, y, b.low)) for x in a for y in args[1] if x and y]
            return _hull(corners) if len(corners) == 4 else ANYTHING
        case Op.SHL | Op.SHR | Op.ROUNDING_SHIFT_LEFT | Op.ROUNDING_SHIFT_RIGHT:
            return _shifted(e, a, b)
        case Op.AND | Op.OR | Op.XOR if not e.type.is_bool:
            return _masked(e, a, b)
        case Op.NOT if not e.type.is_bool:
            return Interval(*[end and arith.sub(const(e.type, -1), end) for end in (a.high, a.low)])
        case Op.MATH if e.name in _RISING:
            if e.name in ("sqrt", "log") and a.low is not None:
                a = Interval(arith.maximum(a.low, 0), a.high)
            return Interval(*[end and arith.rebuild(e, (end,)) for end in a])
        case Op.LERP if not e.type.is_float:
            return _chosen(ANYTHING, a, args[1])
    return a if e.op in TRANSPARENT else ANYTHING


def _sum(e: Expr, args: list[Interval]) -> Interval:
    def end(side: int) -> Expr | None:
        ends = [arg[side if coefficient > 0 else 1 - side] for arg, coefficient in zip(args, e.ints, strict=True)]
        known = [end for end in ends if end is not None]
        return arith.rebuild(e, known) if len(known) == len(ends) else None

    return Interval(end(0), end(1))


def _added(e: Expr, a: Interval, b: Interval) -> Interval:
    p, q = _numbers(a, e.type), _numbers(b, e.type)
    if e.op is Op.SUB:
        b, q = Interval(b.high, b.low), (-q[1], -q[0])
    if _may_wrap(e.type, (p[0] + q[0], p[1] + q[1])):
        return ANYTHING
    return Interval(*[_lifted(lambda x, y: _strict(e.op, x, y), x, y) for x, y in zip(a, b, strict=True)])


def _strict(op: Op, a: Expr, b: Expr) -> Expr:
    operation = {Op.ADD: arith.add, Op.SUB: arith.sub, Op.MUL: arith.mul, Op.DIV: arith.div}[op]
    return operation(a, b, STRICT if a.type.is_float else 0)


def _scaled(op: Op, type_: Type, a: Interval, by: Expr) -> Interval:
    ends = [end and _strict(op, end, by) for end in a]
    least, most = _numbers(Interval(by, by), type_)
    if least >= 0:
        return Interval(*ends)
    if most <= 0:
        return Interval(*ends[::-1])
    if ends[0] is None or ends[1] is None:
        return ANYTHING
    if type_ is not I32 or by.free:
        return _hull((ends[0], ends[1]))
    # A predicate may leave the interval empty, with its ends crossed. A hull would take in all between them.
    rises = arith.ge(by, 0)
    return Interval(arith.select(rises, ends[0], ends[1]), arith.select(rises, ends[1], ends[0]))


def _corners(op: Op, a: Interval, b: Interval) -> Interval:
    points = [_strict(op, x, y) for x in a for y in b if x is not None and y is not None]
    return _hull(points) if len(points) == 4 else ANYTHING


def _product(type_: Type, a: Interval, b: Interval) -> Interval:
    if _may_wrap(type_, product_range(_numbers(a, type_), _numbers(b, type_))):
        return ANYTHING
    for varying, fixed in ((a, b), (b, a)):
        if fixed.low is not None and fixed.low is fixed.high:
            return _scaled(Op.MUL, type_, varying, fixed.low)
    return _corners(Op.MUL, a, b)


def _quotient(type_: Type, a: Interval, b: Interval) -> Interval:
    least, most = _numbers(b, type_)
    if least <= -1 <= most and _may_wrap(type_, (0, -_numbers(a, type_)[0])):
        return ANYTHING
    if b.low is not None and b.low is b.high:
        return _scaled(Op.DIV, type_, a, b.low)
    if (least > 0 or most < 0) and None not in b:
        return _corners(Op.DIV, a, b)
    if type_.is_float or a.low is None or a.high is None:
        return ANYTHING
    zero = const(type_, 0)
    if least >= 0:
        return _hull((a.low, a.high, zero))
    return _hull((a.low, a.high, arith.neg(a.low), arith.neg(a.high))) if type_ in (I32, I64) else ANYTHING


def _remainder(type_: Type, b: Interval) -> Interval:
    if b.low is None or b.high is None:
        return ANYTHING
    if type_.is_float:
        return _hull((b.low, b.high, const(type_, 0)))
    if _numbers(b, type_)[0] >= 0:
        return Interval(const(type_, 0), arith.sub(arith.maximum(b.high, 1), 1))
    if type_ is I32:
        return Interval(ZERO, arith.sub(arith.maximum(arith.maximum(b.high, arith.neg(b.low)), i32(1)), 1))
    return ANYTHING


def _chosen(condition: Interval, a: Interval, b: Interval) -> Interval:
    if (fixed := condition.low) is not None and fixed is condition.high:
        return Interval(*[_lifted(lambda x, y: arith.select(fixed, x, y), x, y) for x, y in zip(a, b, strict=True)])
    return Interval(_lifted(arith.minimum, a.low, b.low), _lifted(arith.maximum, a.high, b.high))


def _is_magnitude(cast: Expr) -> bool:
    """Of a signed number, cast back. If that does not fit, it has overflowed as its negation would."""
    (operand,) = cast.args
    return cast.type in (I32, I64) and operand.op in (Op.ABS, Op.ABSD) and operand.args[0].type is cast.type


def _converted(e: Expr, a: Interval) -> Interval:
    source, target = e.args[0].type, e.type
    if e.op is Op.CAST and target.is_integer:
        least, most = _numbers(a, source)
        fits = target.min - 1 < least and most < target.max + 1
        trusted = (
            target in (I32, I64)
            and None not in a
            and all(end is None or end.op is not Op.CONST or target.min <= end.number <= target.max for end in a)
        )
        if not fits and not trusted:
            return Interval(const(target, 0), None) if _is_magnitude(e) else ANYTHING
    return Interval(*[end and arith.rebuild(e, (end,)) for end in a])


def _masked(e: Expr, a: Interval, b: Interval) -> Interval:
    limits = [side.high for side in (a, b) if side.high is not None and _numbers(side, e.type)[0] >= 0]
    if e.op is Op.AND and limits:
        return Interval(const(e.type, 0), reduce(arith.minimum, limits))
    if e.type is not I32:
        return ANYTHING
    # Changing only low bits moves a value by at most their sum.
    for value, mask in ((a, b), (b, a)):
        least, most = _numbers(mask, I32)
        reach = -least - 1 if e.op is Op.AND and most < 0 else most if e.op is not Op.AND and least >= 0 else math.inf
        if reach < 1 << 24:
            low = value.low and arith.sub(value.low, 0 if e.op is Op.OR else reach)
            return Interval(low, value.high and arith.add(value.high, 0 if e.op is Op.AND else reach))
    ends = [end for end in (*a, *b) if end is not None]
    if len(ends) < 4 or any(1 << 30 <= abs(limit) < math.inf for end in ends for limit in value_range(end)):
        return ANYTHING
    # No bit above the operands' highest can differ from the sign.
    reach_of = arith.mul(reduce(arith.maximum, [*ends, *map(arith.neg, ends)]), 2)
    negative = arith.lt(arith.minimum(ends[0], ends[2]), 0)
    return Interval(arith.select(negative, arith.neg(reach_of), 0), reach_of)


def _is_scaled_data(e: Expr, a: Interval) -> bool:
    """Whether it is a short shift of data whose limits are known only at run time, so that they may well fit."""
    amount = e.args[1]
    is_short = e.op is Op.SHL and e.type is I32 and amount.op is Op.CONST and 0 <= amount.value <= _SHORT_SHIFT
    return is_short and not is_index(e) and all(a) and any(end and end.op is not Op.CONST for end in a)


def _shifted(e: Expr, a: Interval, b: Interval) -> Interval:
    least, most = _numbers(b, e.args[1].type)
    if is_index(e) and b.low is not None and b.low is b.high:
        return Interval(*[end and arith.rebuild(e, (end, b.low)) for end in a])
    if least < 0 or b.low is None or b.high is None or a.low is None or a.high is None:
        return ANYTHING
    if e.op not in (Op.SHL, Op.SHR) and least != most:
        return ANYTHING
    if most >= e.type.bits:
        return _hull((a.low, a.high, const(e.type, 0))) if e.op is Op.SHR else ANYTHING
    if e.op in _LEFT_SHIFTS:
        low, high = product_range(_numbers(a, e.type), (1, 1 << int(most)))
        if (low < e.type.min or high > e.type.max) and not _is_scaled_data(e, a):
            return ANYTHING
    return _hull([arith.rebuild(e, (x, y)) for x in (a.low, a.high) for y in (b.low, b.high)])
