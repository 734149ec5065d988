"""Lays a sum's factors out as dot-product instructions take them.

    f[x, y] += i32(a[k, y]) * i32(b[x, k])   ->   left[i, g, y] = a[4 * g + i, y]
                                                  right[i, x, g] = b[x, 4 * g + i]
                                                  f[x, y] += i32(left[i, k, y]) * i32(right[i, x, k])

A group of four holds bytes, and a group of two holds int16. A last group that is not whole is filled with zeros.
"""

from __future__ import annotations

from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function, ReductionVar
from farm.compiler.ir.expr import ZERO, Expr, Op, const, i32, make, var
from farm.compiler.ir.ranges import exact_range
from farm.compiler.ir.schedule import PackProducts
from farm.compiler.ir.types import BOOL, I8, I16, I32, U8, Type
from farm.compiler.ir.walk import substituted
from farm.compiler.lower.funcs.rewrites.update import Update, call, plus

_TYPES = {4: (U8, I8), 2: (I16,)}


def narrow_factors(update: Update, group: int) -> list[tuple[Expr, Type]] | None:
    """Gives the two factors of the sum's term, each with the type that holds it in such a group."""
    op, term = update.operator_and_term()
    if op is not Op.ADD or not term.type.is_integer or term.type.bits != 32:
        return None
    product = arith.unwidened(update.normalise(term))
    if product.op is not Op.MUL or not (product.type.bits == 32 or product.type.holds(*exact_range(product))):
        return None
    factors = [(e, [t for t in _TYPES.get(group, ()) if arith.fits(e, t)]) for e in map(arith.unwidened, product.args)]
    return [(e, types[0]) for e, types in factors] if all(types for _, types in factors) else None


def pack_products(update: Update, record: PackProducts) -> Function:
    rvar, group, function = update.rvar(record.rvar), record.group, update.function
    if (factors := narrow_factors(update, group)) is None:
        update.refuse("it must be a 32-bit sum of products, of bytes in groups of 4 or of int16 in groups of 2")
    if update.fresh_var(record.inner) != record.inner:
        update.refuse(f"it already has a loop {record.inner}")
    if record.across not in function.args:
        update.refuse(f"{record.across} is not one of its Vars")
    member, number = update.fresh_var("member"), update.fresh_var("group")
    others = {each.name: update.fresh_var(f"term{at}") for at, each in enumerate(update.stage.rvars) if each != rvar}
    offset, length = plus(var(member), var(number), group), update.constant(rvar.extent)
    is_whole = length is not None and length % group == 0
    inside = offset if is_whole else make(Op.MIN, I32, (offset, plus(rvar.extent, -1)))
    as_vars = {rvar.name: plus(rvar.min, inside)} | {old: var(new) for old, new in others.items()}
    as_rvars = {member: var(record.inner), number: var(rvar.name)} | {new: var(old) for old, new in others.items()}
    calls = []
    for role, (factor, type_) in zip(("left", "right"), factors, strict=True):
        value = make(Op.CAST, type_, (substituted(factor, as_vars),))
        if not is_whole:
            is_inside = make(Op.LIKELY, BOOL, (make(Op.LT, BOOL, (offset, rvar.extent)),))
            value = make(Op.SELECT, type_, (is_inside, value, const(type_, 0)))
        own = update.vars_in((value,))
        rest = [name for name in (*others.values(), *own) if name in value.free and name != record.across]
        args = (member, *[record.across] * (record.across in own), number, *rest)
        calls.append(make(Op.CAST, function.types[0], (call(update.add(role, args, value), as_rvars),)))
    groups = ReductionVar(rvar.name, ZERO, make(Op.DIV, I32, (plus(rvar.extent, group - 1), i32(group))))
    rvars = [ReductionVar(record.inner, ZERO, i32(group)), groups, *(r for r in update.stage.rvars if r != rvar)]
    product = make(Op.MUL, function.types[0], tuple(calls))
    return update.replaced_by(rvars, make(Op.ADD, product.type, (call(function), product)))
