"""Shares work between neighbouring windows.

    f[x, y] += g[x + r.x, y + r.y], over 15 x 15   ->   three[x, y] = g[x, y] + g[x + 1, y] + g[x + 2, y]
                                                        row[x, y] = three[x, y] + ... + three[x + 12, y]
                                                        f[x, y] += row[x, y + r.y]

Every value is still made of its own window's terms alone, so no rounding error travels along a row. No block reaches
outside a window, so no input must grow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from farm.compiler.ir.algorithm import Function, ReductionVar
from farm.compiler.ir.constants import identity_of
from farm.compiler.ir.expr import ZERO, Expr, Op, const, i32, make, var
from farm.compiler.ir.linear import split
from farm.compiler.ir.ranges import Range, typed_range
from farm.compiler.ir.schedule import SplitWindow
from farm.compiler.ir.types import I16, I32, U8, U16, Type
from farm.compiler.ir.walk import nodes, substituted
from farm.compiler.lower.funcs.rewrites.update import Update, call, plus

IDEMPOTENT = (Op.MIN, Op.MAX, Op.AND, Op.OR)  # blocks may overlap
_MOST_PARTS = 256  # of one block


class Slide(NamedTuple):
    """A term sees `var` and an RVar only as `var_step * var + rvar_step * rvar`. One of the steps is 1."""

    var: str
    var_step: int
    rvar_step: int


def slide_of(update: Update, term: Expr, rvar: str) -> Slide | None:
    normal, shift = update.normalise(term), var("<shift>")
    for terms in (split(e)[0] for e in nodes((normal,), lambda e: rvar in e.free) if e.op is Op.SUM):
        for name in update.function.args:
            own, other = terms.get(var(name), 0), terms.get(var(rvar), 0)
            if own and other and (other % own == 0 or own % other == 0):
                found = Slide(name, 1, other // own) if other % own == 0 else Slide(name, own // other, 1)
                moved = {name: plus(var(name), shift, found.rvar_step), rvar: plus(var(rvar), shift, -found.var_step)}
                if update.normalise(substituted(term, moved)) is normal:
                    return found
    return None


def factors_along(op: Op, term: Expr, rvar: str) -> tuple[Expr, list[Expr]]:
    """Parts a sum's term into what depends on the RVar, and factors that can wait outside its sum."""
    factors, pending = [], [term]
    while pending:
        e = pending.pop()
        if op is Op.ADD and e.op is Op.MUL and rvar in e.free:
            pending += e.args[::-1]
        else:
            factors.append(e)
    inside, outside = [e for e in factors if rvar in e.free], [e for e in factors if rvar not in e.free]
    return (_combined(Op.MUL, inside), outside) if inside and outside else (term, [])


def parts_of(length: int, sizes: Sequence[int], may_overlap: bool) -> Iterator[tuple[int, int]]:
    """Covers `range(length)` with blocks of these rising sizes, the first of which is 1. Gives (size, start)."""
    done = 0
    for size in reversed(sizes):
        for _ in range((length - done) // size):
            yield size, done
            done += size
        if may_overlap and 0 < done < length:
            yield size, length - size
            return


def split_window(update: Update, record: SplitWindow) -> Function:
    op, term = update.operator_and_term()
    left, role = list(update.stage.rvars), "along"
    values: Range | None = None  # of the term, where more is known than its types tell
    if len(set(record.rvars)) != len(record.blocks) or len(record.rvars) != len(record.blocks):
        update.refuse("each RVar must be named once, with its list of sizes")
    for name, sizes in zip(record.rvars, record.blocks, strict=True):
        left.remove(rvar := update.rvar(name))
        inner, outside = factors_along(op, term, name)
        place: dict[str, Expr] = {}
        for other in (each.name for each in left if each.name in inner.free):
            if (found := slide_of(update, inner, other)) is None:
                update.refuse(f"what it reads along {name} does not slide with a Var as {other} moves")
            own = var(found.var)
            inner = substituted(inner, {other: ZERO} if found.var_step == 1 else {found.var: ZERO, other: own})
            place[found.var] = plus(plus(ZERO, place.get(found.var, own), found.var_step), var(other), found.rvar_step)
        line = _Line(update, op, inner, rvar, role, None if outside else values)
        term = _combined(Op.MUL, [*outside, _as(term.type, call(line.reduced(sizes), place))])
        role, values = line.role, None if outside else line.values_of(line.length)
    if values and term.op is Op.CAST and values[1] < term.args[0].type.max:
        # It tells the narrowing of what follows how much room is left.
        term = _as(term.type, make(Op.MIN, term.args[0].type, (term.args[0], const(term.args[0].type, values[1]))))
    first = update.function.stages[0].values[0]
    starts_empty = not left and update.index == 1 and first is identity_of(op, first.type)
    return update.replaced_by(left, term if starts_empty else _combined(op, [call(update.function), term]))


def _combined(op: Op, parts: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: make(op, a.type, (a, b)), parts)


def _as(type_: Type, e: Expr) -> Expr:
    return e if e.type is type_ else make(Op.CAST, type_, (e,))


class _Line:
    """The window along one RVar. Integers are stored as narrow as their values allow."""

    def __init__(
        self, update: Update, op: Op, term: Expr, rvar: ReductionVar, earlier: str, values: Range | None
    ) -> None:
        self._update, self._op, self._term, self._rvar = update, op, term, rvar
        self._args, self._slide = update.vars_in((term,)), slide_of(update, term, rvar.name)
        reads = (e for e in nodes((term,)) if e.op is Op.CALL)
        moving = next(filter(None, (slide_of(update, e, rvar.name) for e in reads)), None)
        self.role = f"{earlier}_{moving.var if moving else 'terms'}"
        self._blocks: dict[int, Function] = {}
        self.length = update.constant(rvar.extent)
        is_narrowable = term.type.is_integer and not term.type.is_bool and op in (Op.ADD, Op.MIN, Op.MAX)
        self._values = (values or typed_range(update.normalise(term))) if is_narrowable else None

    def values_of(self, count: int | None) -> Range | None:
        """Gives the range of this many terms together, if they do not wrap."""
        if self._values is None or count is None or count < 1:
            return None
        low, high = (end * (count if self._op is Op.ADD else 1) for end in self._values)
        return (min(low, 0), max(high, 0)) if self._term.type.holds(low, high) else None

    def _type_for(self, count: int | None) -> Type:
        own, values = self._term.type, self.values_of(count)
        return next((each for each in (U8, U16, I16) if values and each.bits < own.bits and each.holds(*values)), own)

    def reduced(self, sizes: Sequence[int]) -> Function:
        update, op, name, length = self._update, self._op, self._rvar.name, self.length
        if any(a >= b for a, b in pairwise((1, *sizes))) or (sizes and length is not None and sizes[-1] > length):
            update.refuse(f"the sizes for {name} must rise from 2, and not pass its extent")
        for size in sizes:
            if size != length and (self._slide is None or self._slide.var_step != 1):
                update.refuse(f"neighbouring windows share no blocks along {name}")
            if size // max(self._blocks, default=1) > _MOST_PARTS:
                update.refuse(f"a block may have at most {_MOST_PARTS} parts")
            parts = [
                self._block(own, i32(start)) for own, start in parts_of(size, [1, *self._blocks], op in IDEMPOTENT)
            ]
            role = self.role if size == length else f"{self.role}_{size}"
            self._blocks[size] = update.add(role, self._args, _as(self._type_for(size), _combined(op, parts)))
        if length in self._blocks:
            return self._blocks[length]
        total = update.add(self.role, self._args, identity_of(op, type_ := self._type_for(length)))
        if not sizes:
            return update.extend([self._rvar], _combined(op, [call(total), _as(type_, self._term)]))
        whole = left = make(Op.MAX, I32, (self._rvar.extent, ZERO))
        for size in (*sizes[::-1], 1):
            count = make(Op.DIV, I32, (left, i32(size)))
            if update.constant(count) != 0:
                block = self._block(size, plus(plus(whole, left, -1), var(name), size))
                total = update.extend(
                    [ReductionVar(name, ZERO, count)], _combined(op, [call(total), _as(type_, block)])
                )
            left = make(Op.MOD, I32, (left, i32(size)))
        return total

    def _block(self, size: int, start: Expr) -> Expr:
        if size == 1 or self._slide is None:
            return substituted(self._term, {self._rvar.name: plus(self._rvar.min, start)})
        place = {self._slide.var: plus(var(self._slide.var), start, self._slide.rvar_step)}
        return _as(self._term.type, call(self._blocks[size], place))
