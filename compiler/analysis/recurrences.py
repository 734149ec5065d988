"""Recognises updates whose work can be carried from one point to the next."""

from __future__ import annotations

from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition
from farm.compiler.ir.expr import EFFECTS, ONE, REDUCIBLE, TRUE, Expr, Op, var
from farm.compiler.ir.walk import nodes


def summed_term(func: str, args: tuple[Expr, ...], values: tuple[Expr, ...]) -> Expr | None:
    """Gives the `e` of `f[args] += e` on integers, where taking `e` away again is exact."""
    value = values[0]
    if len(values) > 1 or value.op is not Op.ADD or not value.type.is_integer or value.type.is_bool:
        return None
    for held, term in (value.args, value.args[::-1]):
        if held.op is Op.CALL and (held.name, held.args) == (func, args) and term.reads.isdisjoint((func, EFFECTS)):
            return term
    return None


def slides_with(term: Expr, position: str, offset: str) -> bool:
    """Tells whether it sees the two variables only through their sum."""
    shift, own = var("<shift>"), {e.name: e for e in nodes((term,)) if e.op is Op.VAR and e.name in (position, offset)}
    plain = arith.Substitution({name: var(name) for name in own})(term)
    moved = arith.Substitution({position: arith.add(var(position), shift), offset: arith.sub(var(offset), shift)})
    return len(own) == 2 and moved(plain) is plain


def scanned_rvar(func: str, stage: Definition) -> str | None:
    """Gives the `r` of `f[r, y] = f[r - 1, y] op e` on integers, where `e` reads at most `f[r, y]` of the Func."""
    value, first = stage.values[0], stage.rvars[0].name if stage.rvars else ""
    is_exact = value.type.is_integer and not value.type.is_bool and value.op in REDUCIBLE
    if len(stage.values) > 1 or not is_exact or stage.predicate is not TRUE or EFFECTS in value.reads or not stage.args:
        return None
    along, *others = stage.args
    if first not in along.free or any(first in e.free for e in (arith.sub(along, var(first)), *others)):
        return None
    for before, term in (value.args, value.args[::-1]):
        own = (e for e in nodes((term,), lambda e: func in e.reads) if e.op is Op.CALL and e.name == func)
        is_before = before.op is Op.CALL and before.name == func and list(before.args[1:]) == others
        if is_before and arith.sub(along, before.args[0]) is ONE and all(e.args == stage.args for e in own):
            return None if any(e.reads for e in stage.args) else first
    return None
