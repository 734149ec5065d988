"""Whether a schedule reorders, or runs at once, updates whose order matters."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from farm.compiler.analysis.associativity import is_commutative
from farm.compiler.analysis.intervals import Bounder, span_of
from farm.compiler.analysis.loop_order import LoopOrder, pure_vars
from farm.compiler.analysis.recurrences import scanned_rvar
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import TRUE, Expr, Op
from farm.compiler.ir.linear import difference, is_index, split
from farm.compiler.ir.schedule import Fuse, LoopKind, Rename, Split
from farm.compiler.ir.walk import nodes


def _told_apart(arg: Expr, stage: Definition) -> set[str]:
    """Gives the RVars whose value can be read back from this coordinate."""
    if arg.reads:
        return set()
    extents = {rvar.name: rvar.extent for rvar in stage.rvars}
    moving = [(abs(c), atom) for atom, c in split(arg)[0].items() if not atom.free.isdisjoint(extents)]
    digits = sorted(moving, key=lambda digit: digit[0])
    reach: float = 0
    for coefficient, atom in digits:
        if atom.op is not Op.VAR or coefficient <= reach:
            return set()
        extent = extents[atom.name]
        reach += coefficient * (extent.value - 1) if extent.op is Op.CONST else float("inf")
    return {atom.name for _, atom in digits}


def _differ_in_remainder(a: Expr, b: Expr, rvars: Collection[str]) -> bool:
    """Tells whether two coordinates never meet at any two points of the RDom, as 2r and 2r + 1 do not."""
    if not is_index(a) or not is_index(b):
        return False
    moving = [c for e in (a, b) for atom, c in split(e)[0].items() if not atom.free.isdisjoint(rvars)]
    terms, constant = difference(a, b)
    step = math.gcd(*moving, *terms.values())
    return step > 1 and constant % step != 0


def _bare(args: Iterable[Expr]) -> tuple[Expr, ...]:
    return tuple(map(arith.Rewrite(lambda e: e.args[0] if e.op is Op.PROMISE_CLAMPED else e), args))


def independent_rvars(function: Function, stage: Definition) -> set[str]:
    """Gives the RVars for which no iteration touches what an iteration with another value writes."""
    scope = {rvar.name: span_of(rvar.min, rvar.extent) for rvar in stage.rvars}
    bound = Bounder(scope)

    def apart(a: Expr, b: Expr) -> bool:
        if not (a.free | b.free).isdisjoint(pure_vars(function, stage)):
            return False
        p, q = bound(a), bound(b)
        return any(x and y and arith.lt(x, y) is TRUE for x, y in ((p.high, q.low), (q.high, p.low)))

    calls = nodes(stage.exprs(), lambda e: function.name in e.reads)
    reads = [e.args for e in calls if e.op is Op.CALL and e.name == function.name]
    stored, found = _bare(stage.args), set(scope)
    for args in (stored, *(_bare(args) for args in reads if not any(map(apart, args, stage.args)))):
        pairs = list(zip(args, stored, strict=True))
        if not any(_differ_in_remainder(a, b, scope) for a, b in pairs):
            found &= {name for a, b in pairs if a is b for name in _told_apart(a, stage)}
    return found | {rvar.name for rvar in stage.rvars if rvar.extent.op is Op.CONST and rvar.extent.value <= 1}


def _stores_agree(function: Function, stage: Definition, ordered: set[str]) -> bool:
    """Tells whether all the iterations that store to one place store the same, whichever comes last."""
    if any(function.name in e.reads for e in stage.exprs()) or any(e.op is Op.EXTERN for e in nodes(stage.exprs())):
        return False
    rest = nodes(stage.values, lambda e: e not in stage.args)
    return not any(e.op is Op.VAR and e.name in ordered for e in rest)


def _keeps_order(order: LoopOrder, stage: Definition, ordered: set[str]) -> bool:
    # Each loop gets the places of its digits in the number that counts the updates.
    digits: dict[str, list[tuple[int, ...]]] = {
        rvar.name: [(place,)] for place, rvar in enumerate(stage.rvars) if rvar.name in ordered
    }
    for step in order.steps:
        match step:
            case Split(old, outer, inner):
                if places := digits.pop(old, None):
                    first, *rest = places
                    digits[inner], digits[outer] = [(*first, 0)], [(*first, 1), *rest]
            case Fuse(inner, outer, fused):
                digits[fused] = digits.pop(inner, []) + digits.pop(outer, [])
            case Rename(old, new):
                digits[new] = digits.pop(old, [])
    sequence = [digit for loop in order.loops for digit in digits.get(loop.name, [])]
    return sequence == sorted(sequence)


def vectorises_scan(function: Function, stage: Definition, order: LoopOrder) -> bool:
    """Tells whether the innermost loop is a vector along a scan, and all else about the RVars is as written."""
    first, *others = order.loops
    if first.kind is not LoopKind.Vectorized or first.rvars != {scanned_rvar(function.name, stage)} or order.atomic:
        return False
    is_alone = not any(each.kind is LoopKind.Vectorized or (each.rvars and each.kind.is_concurrent) for each in others)
    return is_alone and not order.allows_races and _keeps_order(order, stage, {rvar.name for rvar in stage.rvars})


def check_order(written: Function, function: Function, index: int, order: LoopOrder) -> bool:
    """Refuses a schedule that would change the result. Says whether the updates must be atomic.

    `written` is the Func before inlining, and `function` the same in normal form.
    """
    stage = function.stages[index]
    if not stage.rvars:
        return False
    concurrent = [loop for loop in order.loops if loop.rvars and loop.kind.is_concurrent]
    everything = {rvar.name for rvar in stage.rvars}
    if not concurrent and _keeps_order(order, stage, everything):
        return False
    ordered = everything - independent_rvars(function, stage)
    racing = [loop for loop in concurrent if loop.rvars & ordered]
    if order.allows_races or (order.atomic and order.atomic.override_associativity_test):
        return bool(order.atomic and racing)
    if vectorises_scan(function, stage, order):
        return False
    if racing and not order.atomic:
        loop = racing[0]
        raise HalideError(
            f"In {order.title}, {loop.name} cannot be {loop.kind.word}: its iterations may touch the same "
            f"points of {function.name}, a race condition. Use rfactor or atomic(), or schedule a pure Var instead.",
            loop.where or stage.where,
        )
    reordered = racing or not _keeps_order(order, stage, ordered)
    if reordered and not is_commutative(written, index) and not _stores_agree(function, stage, ordered):
        raise HalideError(
            f"The schedule of {order.title} changes the order of its RVars, but the update is not known to be "
            f"associative and commutative. Keep them serial and in the order {', '.join(r.name for r in stage.rvars)}.",
            stage.where,
        )
    return bool(racing)
