"""Recognises boundary conditions in coordinates: maps that leave an interval alone and send the rest into it.

The adjoint of one is gathered as if there were no boundary, and what falls outside is then added where it belongs.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from farm.compiler.analysis.intervals import Bounds, limits_anywhere
from farm.compiler.analysis.solve import VarLimits, slack, solve_non_negative
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr, Op, var
from farm.compiler.ir.linear import is_index, split
from farm.compiler.ir.prove import THOROUGH, at_most
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.funcs.selects import Selects

HOLE = var("<hole>")
_LONGEST_PATTERN = 16  # a remainder by no more than this picks from a pattern, and is no boundary


class Fold(NamedTuple):
    """`outer(inward(e))` is the coordinate. Both are written in HOLE, and None is no limit."""

    outer: Expr
    inward: Expr
    low: Expr | None
    high: Expr | None

    def holds(self, span: Bounds) -> bool:
        return (not self.low or at_most(self.low, span.low)) and (not self.high or at_most(span.high, self.high))

    def outside(self, span: Bounds, step: Expr) -> tuple[Expr, Expr]:
        """Gives point number `step` of those in the span that the fold moves, and how many there are."""
        stop = arith.add(span.high, 1)
        below = arith.maximum(arith.sub(arith.minimum(self.low or span.low, stop), span.low), 0)
        start = arith.maximum(arith.add(self.high or span.high, 1), span.low)
        point = arith.select(arith.lt(step, below), span.low, arith.sub(start, below))
        count = arith.add(below, arith.maximum(arith.sub(stop, start), 0))
        return arith.clamp(arith.add(point, step), *span), count


def fold_in(coordinate: Expr) -> tuple[Fold, Expr] | None:
    """Finds the outermost boundary condition, and the index that it is applied to."""
    if not all(is_index(e) or e.type.is_bool for e in nodes((coordinate,), lambda e: e.free or e.reads)):
        return None
    e = coordinate
    while e.free:
        for core in _cores(e):
            if core is not e and (fold := _fold(arith.replacing({e: HOLE})(coordinate), e, core)):
                return fold, _without_periods(fold.inward, core)
        if e.op not in (Op.SUM, Op.DIV) or len(moving := [arg for arg in e.args if arg.free]) != 1:
            break
        e = moving[0]
    return None


def _is_wrap(e: Expr) -> bool:
    is_long = e.op is Op.MOD and (e.args[1].op is not Op.CONST or e.args[1].value > _LONGEST_PATTERN)
    return is_long and not e.args[1].free


def _cores(e: Expr) -> Iterator[Expr]:
    """Gives what the index might equal in the interior."""
    moving = [arg for arg in e.args[-2:] if arg.free]
    if e.op is Op.SELECT or _is_wrap(e) or (e.op in (Op.MIN, Op.MAX) and len(moving) == 1):
        for arg in sorted(moving, key=lambda arg: arg.height):
            yield from _cores(arg)
    else:
        yield e


def _without_periods(inward: Expr, core: Expr) -> Expr:
    """`(x + n - 1) % n` is `(x - 1) % n`, which unlike it is mostly inside."""
    if inward.op is not Op.MOD or inward.args[0] is not HOLE:
        return core
    return arith.sub(core, arith.mul(inward.args[1], split(core)[0].get(inward.args[1], 0)))


def _fold(outer: Expr, e: Expr, core: Expr) -> Fold | None:
    inward = arith.replacing({core: HOLE})(e)
    for atom, way in split(core)[0].items():
        if inward.free != HOLE.free and atom.op is Op.VAR and abs(way) == 1:
            inward = arith.substitute(e, atom.name, arith.add(arith.mul(arith.sub(HOLE, core), way), atom))
    if inward.free != HOLE.free or (limits := _interior(inward)) is None or limits.given:
        return None
    low = reduce(arith.maximum, limits.lows) if limits.lows else None
    high = reduce(arith.minimum, limits.highs) if limits.highs else None
    least, most = limits_anywhere(Selects()(inward))
    # Where the ends cross, everything goes to one of them, which is then the whole interior.
    choices = [(low, high)]
    if low and high:
        choices = [(low, arith.maximum(low, high)), (arith.minimum(low, high), high)]
    for first, last in choices:
        stays_above = not first or (least and at_most(first, least, THOROUGH))
        if stays_above and (not last or (most and at_most(most, last, THOROUGH))):
            return Fold(outer, inward, first, last)
    return None


def _interior(e: Expr) -> VarLimits | None:
    """Gives limits on HOLE within which the index equals it."""
    if e is HOLE:
        return VarLimits()
    for kept, conditions in _ways_through(e):
        limits = _interior(kept)
        for condition in conditions:
            room = slack(condition)
            own = solve_non_negative(room, HOLE.name) if room else None
            limits = limits & own if limits and own else None
        if limits:
            return limits
    return None


def _ways_through(e: Expr) -> Iterator[tuple[Expr, list[Expr]]]:
    """Gives each operand that the index may equal, with the conditions for that where the operand is HOLE."""
    if e.op is Op.SELECT:
        yield e.args[1], arith.conjuncts(e.args[0])
        yield e.args[2], arith.conjuncts(arith.invert(e.args[0]))
    elif _is_wrap(e):
        yield e.args[0], [arith.ge(HOLE, 0), arith.lt(HOLE, e.args[1])]
    elif e.op in (Op.MIN, Op.MAX):
        for kept, limit in (e.args, e.args[::-1]):
            if not limit.free:
                yield kept, [(arith.le if e.op is Op.MIN else arith.ge)(HOLE, limit)]
