"""Turns an argmin into one for each lane of a vector, and two plain reductions across the lanes.

    f[y] = argmax(g[r, y])   ->   lanes[u, y] = the best of g[u], g[u + 16], ..., and the round that it came in
                                  best[y] = maximum(lanes[u, y].value)
                                  place[y] = minimum(16 * round + u, of the lanes that hold best[y])

Ties and NaNs go as they did. Each candidate is computed once, so no comparison depends on two roundings of it.
"""

from __future__ import annotations

from functools import reduce

from farm.compiler.analysis.associativity import Selection, find_reduction
from farm.compiler.ir.algorithm import Function, ReductionVar
from farm.compiler.ir.constants import identity_of
from farm.compiler.ir.expr import TRUE, ZERO, Expr, Op, const, i32, make, var
from farm.compiler.ir.schedule import SplitSelection
from farm.compiler.ir.types import BOOL, I32, I64
from farm.compiler.ir.walk import substituted
from farm.compiler.lower.funcs.rewrites.update import Update, call, plus


def _test(op: Op, a: Expr, b: Expr) -> Expr:
    return make(op, BOOL, (a, b))


def _apply(op: Op, a: Expr, b: Expr) -> Expr:
    return make(op, a.type, (a, b))


def _select(condition: Expr, yes: Expr, no: Expr) -> Expr:
    return make(Op.SELECT, yes.type, (condition, yes, no))


def _selection_of(update: Update) -> Selection:
    update.require_pure_point()
    found = find_reduction(update.function, update.index)
    if update.index != 1 or update.stage.predicate is not TRUE or found is None or len(found.selections) != 1:
        update.refuse("it must be a first update that keeps what its least or greatest point offers, with no where")
    (selection,) = found.selections
    if [group.elements for group in found.groups] != [(selection.criterion.key,)]:
        update.refuse("it reduces more than the value that it compares")
    # The winner's offers are computed afterwards, and an empty domain has no point at which they could read.
    is_never_empty = all((update.constant(rvar.extent) or 0) > 0 for rvar in update.stage.rvars)
    if not is_never_empty and any(offer.reads for offer in selection.offers.values()):
        update.refuse("it keeps what it reads, and its RDom may be empty")
    return selection


def split_selection(update: Update, record: SplitSelection) -> Function:
    selection, function, count = _selection_of(update), update.function, record.lanes
    criterion, (rvar, *others) = selection.criterion, update.stage.rvars
    assert criterion.key is not None and criterion.candidate is not None
    if rvar != update.rvar(record.rvar) or count < 2:
        update.refuse("it takes the first RVar, and two lanes or more")
    lane, rounds = update.fresh_var("lane"), _apply(Op.DIV, plus(rvar.extent, count - 1), i32(count))

    def point(own: Expr, turn: Expr) -> Expr:
        """Lanes past the end repeat the last point."""
        offset, length = plus(own, turn, count), update.constant(rvar.extent)
        is_whole = length is not None and length % count == 0
        return plus(rvar.min, offset if is_whole else _apply(Op.MIN, offset, plus(rvar.extent, -1)))

    turn, pitch = var(rvar.name), rounds
    for each in others:
        turn = plus(turn, _apply(Op.MUL, plus(var(each.name), each.min, -1), pitch))
        pitch = _apply(Op.MUL, pitch, each.extent)
    lanes = update.add("lanes", (lane, *function.args), function.stages[0].values[criterion.key], i32(-1))
    key, when = (call(lanes, element=element) for element in (0, 1))
    beats = ((Op.GT, Op.GE), (Op.LT, Op.LE))[criterion.winner is Op.MIN][criterion.takes_ties]
    whole = ZERO if others else _apply(Op.DIV, _apply(Op.MAX, rvar.extent, ZERO), i32(count))
    # Whole rounds need no clamp. Where rows follow one another, their points must stay in order.
    for start, stop, here in (
        (ZERO, whole, plus(rvar.min, plus(var(lane), var(rvar.name), count))),
        (whole, rounds, point(var(lane), var(rvar.name))),
    ):
        if update.constant(length := plus(stop, start, -1)) != 0:
            candidate, *guards = (substituted(e, {rvar.name: here}) for e in (criterion.candidate, *criterion.guards))
            takes = reduce(lambda a, b: _test(Op.AND, a, b), guards, _test(beats, candidate, key))
            steps = [ReductionVar(rvar.name, start, length), *others]
            update.extend(steps, _select(takes, candidate, key), _select(takes, turn, when))

    across, own = [ReductionVar(rvar.name, ZERO, i32(count))], {lane: var(rvar.name)}
    key, when = (call(lanes, own, at) for at in (0, 1))
    best = update.add("best", function.args, identity_of(criterion.winner, key.type))
    update.extend(across, _apply(criterion.winner, call(best), key))

    wide, tie = I64 if others else I32, Op.MAX if criterion.takes_ties else Op.MIN
    nowhere = const(wide, -1 if criterion.takes_ties else wide.max)
    number = _apply(Op.MUL, make(Op.CAST, wide, (when,)), const(wide, count))
    number = _apply(Op.ADD, number, make(Op.CAST, wide, (var(rvar.name),)))
    has_won = _test(Op.AND, _test(Op.GE, when, ZERO), _test(Op.EQ, key, call(best)))
    first = update.add("place", function.args, nowhere)
    update.extend(across, _apply(tie, call(first), _select(has_won, number, nowhere)))

    winner, turn = (make(Op.CAST, I32, (_apply(op, call(first), const(wide, count)),)) for op in (Op.MOD, Op.DIV))
    winner = _apply(Op.MAX, _apply(Op.MIN, winner, i32(count - 1)), ZERO)  # for bounds inference
    offsets = []
    for extent in (rounds, *(each.extent for each in others)):
        offsets.append(
            _apply(Op.MAX, _apply(Op.MIN, _apply(Op.MOD, turn, extent) if others else turn, plus(extent, -1)), ZERO)
        )
        turn = _apply(Op.DIV, turn, extent)
    there = {each.name: plus(each.min, offset) for each, offset in zip(others, offsets[1:], strict=True)}
    there[rvar.name] = point(winner, offsets[0])
    offers = {element: substituted(offer, there) for element, offer in selection.offers.items()}
    offers[criterion.key] = call(lanes, {lane: winner})  # not `best`, whose zero may have the other sign
    exists = _test(Op.NE, call(first), nowhere)
    values = [_select(exists, offers[at], call(function, element=at)) for at in range(len(function.types))]
    return update.replaced_by((), *values)
