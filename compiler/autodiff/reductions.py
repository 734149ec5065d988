"""Reverses the updates whose steps do not depend on their order: sums, and those in which one step wins."""

from __future__ import annotations

from farm.compiler.autodiff.forward import renaming
from farm.compiler.autodiff.program import call
from farm.compiler.autodiff.steps import Reversal, Steps
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import FALSE, TRUE, Expr, Op, i32, var

_NOBODY = i32(-1)


def reversed_sum(steps: Steps) -> Reversal | None:
    """Each term of `f[p] += e` gets the adjoint of its place, and so does what was there before."""
    seeds = {at: steps.adjoint_at(at, steps.place) for at in steps.totals}
    adjoints = steps.pulled_back(seeds)
    for at, seed in seeds.items():
        if (kept := adjoints.pop(steps.own[at], None)) is None or kept.value is not seed:
            return None
    if steps.reads_itself(*steps.place, *adjoints, *(adjoint.core for adjoint in adjoints.values())):
        return None
    return Reversal([steps.share(read, adjoint, seeds.values()) for read, adjoint in adjoints.items()], steps.totals)


def reversed_contest(steps: Steps) -> Reversal | None:
    """In a maximum, an argmin or a scatter that overwrites, the last step to replace a value gets all its adjoint."""
    offers = {at: offer for at in steps.totals if (offer := _offer(steps, steps.values[at], steps.own[at]))}
    if len(offers) < len(steps.totals) or steps.reads_itself(*steps.place):
        return None
    winners, records = _winners(steps)
    seeds, passed, here = {}, {}, [var(arg) for arg in steps.function.args]
    for at in offers:
        has_won = arith.eq(call(winners, steps.place, records[at]), steps.number)
        seeds[at] = arith.select(has_won, steps.adjoint_at(at, steps.place), 0)
        kept = arith.select(arith.eq(call(winners, here, records[at]), _NOBODY), steps.adjoint_at(at, here), 0)
        passed[at] = steps.flow_on(steps.box, kept, steps.function.args)
    adjoints = steps.pulled_back(seeds, [offers[at][1] if at in offers else e for at, e in enumerate(steps.values)])
    return Reversal([steps.share(read, adjoint, seeds.values()) for read, adjoint in adjoints.items()], passed)


def _offer(steps: Steps, value: Expr, own: Expr) -> tuple[Expr, Expr] | None:
    """Puts a value as `select(condition, offer, own)`, where the offer does not read the Func."""
    if value is own or not steps.reads_itself(value):
        return (FALSE, arith.cast(own.type, i32(0))) if value is own else (TRUE, value)
    if value.op in (Op.MIN, Op.MAX) and own in value.args:
        offer = value.args[value.args[0] is own]
        is_better = arith.lt(offer, own) if value.op is Op.MIN else arith.lt(own, offer)
        return None if steps.reads_itself(offer) else (is_better, offer)
    if value.op is Op.SELECT and own in value.args[1:]:
        is_kept = value.args[1] is own
        if inner := _offer(steps, value.args[1 + is_kept], own):
            return arith.both(arith.invert(value.args[0]) if is_kept else value.args[0], inner[0]), inner[1]
    return None


def _winners(steps: Steps) -> tuple[Function, dict[int, int]]:
    """Gives a Func that repeats the stage and also notes who won, and for each element the one that has its note."""
    forward, function, key = steps.forward, steps.function, (steps.function.name, steps.index)
    offers = {at: _offer(steps, steps.values[at], steps.own[at]) for at in forward.active_elements(function)}
    conditions = list(dict.fromkeys(offer[0] for offer in offers.values() if offer))
    count = len(function.types)
    if key not in forward.winners:
        before = [forward.after(steps.index - 1, call(function, None, at)) for at in range(count)]
        initial = [*before, *[_NOBODY] * len(conditions)]
        winners = forward.program.define(f"{function.name}_winner", function.args, initial, steps.where)
        values = [arith.select(*o, steps.own[at]) if (o := offers.get(at)) else e for at, e in enumerate(steps.values)]
        for at, condition in enumerate(conditions):
            values.append(arith.select(condition, steps.number, call(winners, steps.place, count + at)))
        values = list(map(renaming(function.name, winners.name), values))
        forward.winners[key] = forward.program.update(winners, steps.place, values, function.stages[steps.index].rvars)
    return forward.winners[key], {at: count + conditions.index(offer[0]) for at, offer in offers.items() if offer}
