"""Symbolic bounds: the least and greatest value of an expression while some variables range over intervals."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from farm.compiler.analysis.interval_rules import (
    ANYTHING,
    FARTHEST,
    SHORT_SHIFT,
    Interval,
    bounds_of,
    either_of,
    tighter,
)
from farm.compiler.analysis.monotonic import Trend, trend
from farm.compiler.analysis.overflow import (
    MAY_LOSE_BITS,
    ends_fit,
    fits_in_an_image,
    is_exact,
    keeps_its_bits,
    overflows,
    scales_a_coordinate_by_data,
)
from farm.compiler.analysis.solve import may_be_far, slack
from farm.compiler.ir import arith
from farm.compiler.ir.expr import FALSE, TRUE, ZERO, Expr, Op, const, i32, make
from farm.compiler.ir.linear import is_index, join, split
from farm.compiler.ir.prove import at_most, upper_limit
from farm.compiler.ir.ranges import TRANSPARENT, value_range
from farm.compiler.ir.stmt import For
from farm.compiler.ir.types import I32, I64
from farm.compiler.ir.walk import fold, nodes


class Bounds(NamedTuple):
    """An interval of coordinates with both of its ends."""

    low: Expr
    high: Expr

    @property
    def extent(self) -> Expr:
        return arith.add(arith.sub(self.high, self.low), 1)


Box = tuple[Bounds, ...]
# The height of a condition that is worth bounding. Selects within conditions would multiply the work.
_PLAIN_CONDITION = 4


def span_of(low: Expr, extent: Expr) -> Bounds:
    return Bounds(low, arith.add(low, arith.sub(extent, 1)))


def counter_bounds(loop: For) -> Bounds:
    return Bounds(loop.start, arith.sub(loop.stop, 1))


def box_if(condition: Expr, first: Box, second: Box) -> Box:
    choose = partial(arith.select, condition)
    return tuple(Bounds(choose(p.low, q.low), choose(p.high, q.high)) for p, q in zip(first, second, strict=True))


def union(a: Box | None, b: Box) -> Box:
    if a is None or a == b:
        return b
    pairs = zip(a, b, strict=True)
    return tuple([Bounds(arith.minimum(p.low, q.low), arith.maximum(p.high, q.high)) for p, q in pairs])


class Bounder:
    """Bounds under one scope. Memory holds anything of its type, so no bound reads it.

    A cast to int32 or int64, a long shift, or arithmetic on data's limits may lose bits. The bounds then choose, as
    the code runs, between those that assume otherwise and those that something else, such as a clamp, gives.

    Coordinates need a `trusting` Bounder. It assumes that no bits are lost where nothing else would limit the result,
    and where that could happen only far outside any image. `relied_on` has the conditions to check for that.
    """

    def __init__(self, scope: Mapping[str, Bounds], trusting: bool = False, wary: bool = False) -> None:
        """A `wary` Bounder gives no bounds that hold only on a condition."""
        self._scope = scope
        self._names = frozenset(scope)
        self._memo: dict[Expr, Interval] = {}
        self._restated: dict[Expr, Expr] = {}
        self._trusting, self._wary = trusting, wary
        self.relied_on: dict[Expr, None] = {}
        self._assumed: dict[Expr, Expr] = {}  # for each node, the condition on which its bounds hold

    def __call__(self, e: Expr) -> Interval:
        if self._is_point(e):
            return Interval(e, e)
        hoped = fold(e, self._combine, self._memo, self._operands)
        if not self._assumed:
            return hoped
        below = nodes((e, *self._restated.values()))
        premises = {node: self._assumed[node] for node in below if node in self._assumed}
        if (holds := arith.all_of(premises.values())) is TRUE:
            return hoped
        sure = Bounder(self._scope, wary=True)(e)
        if not self._trusting and e.type.is_integer:
            ends = zip(hoped, sure, (e.type.min, e.type.max), strict=True)
            sure = Interval(*[y or (x and const(e.type, widest)) for x, y, widest in ends])
        elif not self._trusting:
            return sure
        elif any(x and not y for x, y in zip(hoped, sure, strict=True)):
            unguarded = nodes((e, *self._restated.values()), lambda node: not self._has_a_fallback(node))
            self.relied_on.update({premises[node]: None for node in unguarded if node in premises and is_exact(node)})
        return Interval(*[tighter(partial(arith.select, holds), x, y) for x, y in zip(hoped, sure, strict=True)])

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
        is_plain = e.type in (I32, I64) and not e.reads
        if e.op is Op.SELECT and not e.value and is_plain and args[0].low is not args[0].high:
            return _decided(self._certainly(e.args[0]), self._certainly(arith.invert(e.args[0])), args[1], args[2])
        low, high = bounds_of(e, args) if args and not overflows(e, args) else ANYTHING
        premise = keeps_its_bits if e.op in MAY_LOSE_BITS else ends_fit
        if (low or high) and (holds := premise(e, args)) is not TRUE:
            is_near = premise is ends_fit and fits_in_an_image(e, args)
            is_usual = is_near or (e.op is Op.CAST and e.args[0].type.is_float)
            if self._trusting and is_near and not scales_a_coordinate_by_data(e, args):
                self.relied_on.update({holds: None} if is_exact(e) else {})
            elif self._trusting or (is_usual and not self._wary):
                self._assumed[e] = holds
            else:
                low, high = ANYTHING
        if e.op is Op.SUM:
            low, high = _sharpened(e, self._names, Interval(low, high))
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
        """Bounds the answer to a query. An extern stage needs no more for part of a box than for the whole."""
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
        """Gives a condition under which this one holds throughout the scope."""
        parts = []
        for part in arith.conjuncts(condition):
            if self._is_point(part):
                parts.append(part)
            elif self._tests_for_overflow(part) or self._has_a_far_side(part):
                most, least = Bounder(self._scope)(part.args[0]).high, Bounder(self._scope)(part.args[1]).low
                parts.append(arith.rebuild(part, (most, least)) if most and least else FALSE)
            elif part.height > _PLAIN_CONDITION:
                return FALSE
            elif (room := slack(part)) is not None and (least := Bounder(self._scope)(room).low) is not None:
                parts.append(arith.ge(least, 0))
            else:
                return FALSE
        return arith.all_of(parts)

    def _has_a_fallback(self, e: Expr) -> bool:
        """Tells whether it is an earlier bound that tests its own premises."""
        return e.op is Op.SELECT and any(map(self._tests_for_overflow, arith.conjuncts(e.args[0])))

    def _has_a_far_side(self, e: Expr) -> bool:
        """Tells whether it compares with a fixed index so large, perhaps, that their difference would overflow."""
        is_plain = e.op in (Op.LT, Op.LE) and e.height <= _PLAIN_CONDITION and all(map(is_index, e.args))
        return is_plain and any(map(self._is_point, e.args)) and may_be_far(e)

    def _tests_for_overflow(self, e: Expr) -> bool:
        """Tells whether it is a premise of an earlier bound. Left undecided, it gives every region its worst case."""
        if e.op not in (Op.LT, Op.LE) or e.reads or not e.args[0].type.is_integer:
            return False
        is_far = any(arg.op is Op.CONST and abs(arg.value) >= int(I32.max) >> SHORT_SHIFT for arg in e.args)
        return is_far and all(node.op is not Op.SELECT or self._is_point(node) for node in nodes((e,)))


def limits_anywhere(e: Expr) -> Interval:
    """Bounds an expression whose variables may each be anything, like an element of memory."""
    return Bounder({})(arith.Substitution({name: make(Op.CALL, I32, name=name) for name in e.free})(e))


def _decided(always: Expr, never: Expr, a: Interval, b: Interval) -> Interval:
    """Bounds a select whose condition varies, given the conditions on which it `always` or `never` holds."""
    ends = zip(a, b, either_of(ANYTHING, a, b), strict=True)
    return Interval(
        *[x and y and hull and arith.select(always, x, arith.select(never, y, hull)) for x, y, hull in ends]
    )


def _with_fewer_terms(e: Expr, names: frozenset[str]) -> Expr | None:
    """Gives the same sum, if it can be put so that terms which move together cancel: x - x / 4 * 4 is x % 4."""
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


def _sharpened(e: Expr, names: frozenset[str], plain: Interval) -> Interval:
    """Adds what the prover knows of a sum whose terms pull against each other, such as x - x / 2.

    The simplifier drops a clamp that the prover finds idle, so the bounds must keep within it on their own.
    """
    terms = [(atom, c) for atom, c in zip(e.args, e.ints, strict=True) if atom.op is not Op.MOD]
    shared = [name for name in e.free & names if sum(name in atom.free for atom, _ in terms) > 1]
    if all(trend(join(dict(terms), 0), name) is not Trend.UNKNOWN for name in shared):
        return plain
    low, high = plain
    fixed = join({atom: c for atom, c in split(e)[0].items() if not atom.free}, 0)
    for start in dict.fromkeys((ZERO, fixed, arith.Substitution(dict.fromkeys(e.free, ZERO))(e))):
        least, most = value_range(rise := arith.sub(e, start))
        if (limit := _least_limit(arith.neg(rise))) is not None and -limit > least:
            low = tighter(arith.maximum, low, arith.sub(start, limit))
        if (limit := _least_limit(rise)) is not None and limit < most:
            high = tighter(arith.minimum, high, arith.add(start, limit))
    return Interval(low, high)


def _least_limit(e: Expr) -> int | None:
    """Given a goal, the prover searches further than for its own limit."""
    limit, step = upper_limit(e), 1
    while limit is not None and step:
        is_proved = abs(limit - step) < FARTHEST and at_most(e, i32(limit - step))
        limit, step = (limit - step, 2 * step) if is_proved else (limit, step // 2)
    return limit


def _count_varying(e: Expr, names: frozenset[str]) -> int:
    return sum(not names.isdisjoint(atom.free) for atom in split(e)[0])
