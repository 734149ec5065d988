"""How an element number changes from one lane of a vector to the next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from farm.compiler.ir import arith
from farm.compiler.ir.expr import ZERO, Expr, Op, counter_var, i32, var
from farm.compiler.ir.linear import join, split
from farm.compiler.ir.stmt import Write
from farm.compiler.ir.walk import fold, nodes

_SPARSEST_PATTERN = 4  # elements for each lane


def lane_count(lane: Expr) -> int:
    return lane.ints[1] + 1


def at_lane(e: Expr, lane: Expr, number: int) -> Expr:
    return arith.substitute(e, lane.name, i32(number))


def lane_stride(index: Expr, lane: Expr) -> int | None:
    """Gives the step of the index from one lane to the next, if that is a constant."""

    def operands(e: Expr) -> tuple[Expr, ...]:
        return e.args if lane.name in e.free and e.op in (Op.SUM, Op.ADD, Op.SUB, Op.MUL) else ()

    def combine(e: Expr, args: list[int | None]) -> int | None:
        if lane.name not in e.free:
            return 0
        steps = [step for step in args if step is not None]
        if not args or len(steps) < len(args):
            return 1 if e.op is Op.VAR else None
        if e.op is Op.MUL:
            return steps[0] * e.args[1].value if e.args[1].op is Op.CONST else None
        weights = e.ints if e.op is Op.SUM else (1, 1 if e.op is Op.ADD else -1)
        return sum(step * weight for step, weight in zip(steps, weights, strict=True))

    return fold(index, combine, {}, operands)


@dataclass(frozen=True)
class Clamped:
    """Lane k is element `clamp(unclamped + k, first, last)`."""

    first: Expr
    last: Expr
    unclamped: Expr


def clamped_ramp(index: Expr, lane: Expr) -> Clamped | None:
    if index.reads:
        return None
    core, offset = index, ZERO
    while lane_stride(core, lane) != 1:
        if core.op is Op.SUM:
            varying = [(atom, c) for atom, c in split(core)[0].items() if lane.name in atom.free]
            if len(varying) != 1 or varying[0][1] != 1:
                return None
            core, offset = varying[0][0], arith.add(offset, arith.sub(core, varying[0][0]))
        elif core.op in (Op.MIN, Op.MAX) and len(moving := [a for a in core.args if lane.name in a.free]) == 1:
            core = moving[0]
        else:
            return None
    first, last = at_lane(index, lane, 0), at_lane(index, lane, lane_count(lane) - 1)
    return Clamped(first, last, arith.add(at_lane(core, lane, 0), offset))


def periodic_ramps(index: Expr, lane: Expr) -> tuple[list[Expr], int] | None:
    """Splits an index such as x / 2 into ramps whose lanes take turns. Gives their starts and common step."""
    lanes = lane_count(lane)
    varying = nodes((index,), lambda e: lane.name in e.free)
    divisions = [e for e in varying if e.op in (Op.DIV, Op.MOD) and e.type.is_integer]
    period = max((e.args[1].value for e in divisions if e.args[1].op is Op.CONST), default=0)
    if index.reads or not 2 <= period <= 8:
        return None
    turn = counter_var(lane.name + ".turn", lanes + 1)
    start = arith.mul(turn, period)
    ramps = [arith.substitute(index, lane.name, arith.add(start, at)) for at in range(min(period, lanes))]
    steps = {lane_stride(ramp, turn) for ramp in ramps}
    if len(steps) != 1 or (step := steps.pop()) is None or not 0 <= step <= 4:
        return None
    return [at_lane(ramp, turn, 0) for ramp in ramps], step


def lane_pattern(index: Expr, lane: Expr) -> list[int] | None:
    """Gives each lane's distance from the first, if those are constants and the lanes lie close together."""
    if index.reads:
        return None
    terms = {atom: factor for atom, factor in split(index)[0].items() if lane.name in atom.free}
    if any(atom.free != lane.free or atom.height > 6 for atom in terms):
        return None
    places = [at_lane(join(terms, 0), lane, number) for number in range(lane_count(lane))]
    if any(place.op is not Op.CONST for place in places):
        return None
    pattern = [place.value - places[0].value for place in places]
    return pattern if max(pattern) - min(pattern) < _SPARSEST_PATTERN * len(pattern) else None


def continues(exprs: Iterable[Expr], counter: Expr, lane: Expr) -> bool:
    """Tells whether the lanes past the last would be those of the next iteration."""
    any_lane, any_step = var("<lane>"), var("<step>")
    further = arith.Substitution({lane.name: arith.add(any_lane, lane_count(lane)), counter.name: any_step})
    later = arith.Substitution({lane.name: any_lane, counter.name: arith.add(any_step, 1)})
    return all(further(e) is later(e) for e in exprs)


def are_consecutive(loads: Sequence[Expr]) -> bool:
    first = loads[0]
    return all(
        e.op is Op.LOAD and e.name == first.name and arith.sub(e.args[0], first.args[0]) is i32(place)
        for place, e in enumerate(loads)
    )


def interleaving(writes: Sequence[Write], lane: Expr) -> list[Write] | None:
    """Gives the writes in order of address, if together they fill a run of consecutive elements."""
    first = writes[0]
    if any(write.buffer != first.buffer for write in writes) or lane_stride(first.index, lane) != len(writes):
        return None
    gaps = [arith.sub(write.index, first.index) for write in writes]
    if any(gap.op is not Op.CONST for gap in gaps):
        return None
    ordered = sorted(zip([gap.value for gap in gaps], range(len(writes)), strict=True))
    is_run = all(gap == ordered[0][0] + place for place, (gap, _) in enumerate(ordered))
    return [writes[at] for _, at in ordered] if is_run else None
