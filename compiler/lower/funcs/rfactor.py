"""Splits an associative update into slices and a merge.

    f[x] += g[x, r.x, r.y]    ->    slices[x, u] = 0
                                    slices[x, u] += g[x, r.x, u]
                                    f[x] += slices[x, r.y]

The splits and fuses that the update's RVars had by then become part of the definitions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from farm.compiler.analysis.associativity import Criterion, Reduction, Selection, find_reduction
from farm.compiler.analysis.loop_order import LoopOrder, stage_name
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir import schedule as s
from farm.compiler.ir.algorithm import Definition, Function, ReductionVar
from farm.compiler.ir.expr import ONE, TRUE, ZERO, Expr, Op, const, make, var
from farm.compiler.ir.schedule import Directive, LoopKind
from farm.compiler.ir.types import BOOL, I32, I64, Type
from farm.compiler.ir.walk import nodes, substituted, transformer

Step = s.Split | s.Fuse | s.Rename
Limiter = Callable[[Expr, Expr], Expr]


@dataclass(frozen=True)
class Factored:
    slices: Function
    merge: Definition
    winner_funcs: tuple[Function, ...]  # they call `slices`, and `merge` calls them
    # What is left of the update's directives, for each of its two halves.
    slice_directives: tuple[Directive, ...]
    merge_directives: tuple[Directive, ...]


_ON_CONSTANTS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MAX)


def _apply(op: Op, a: Expr, b: Expr) -> Expr:
    """Only constants are folded, so that the front end's nodes pass through untouched."""
    if a.op is b.op is Op.CONST and op in _ON_CONSTANTS and (op is not Op.DIV or b.value > 0):
        return arith.rebuild(make(op, a.type, (a, b)), (a, b))
    return a if op is Op.ADD and b is ZERO else make(op, a.type, (a, b))


def _test(op: Op, a: Expr, b: Expr) -> Expr:
    return make(op, BOOL, (a, b))


def _all(terms: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: _test(Op.AND, a, b), [term for term in terms if term is not TRUE] or [TRUE])


def _fixed_terms(predicate: Expr) -> list[Expr]:
    """Gives the parts of a conjunction that depend on parameters alone."""
    joints = list(nodes([predicate], lambda e: e.op is Op.AND))
    terms = [arg for joint in joints for arg in joint.args if arg.op is not Op.AND] if joints else [predicate]
    return [term for term in terms if not term.free and not term.reads]


def _select(condition: Expr, yes: Expr, no: Expr) -> Expr:
    return yes if condition is TRUE else make(Op.SELECT, yes.type, (condition, yes, no))


def _promised(offset: Expr, extent: Expr) -> Expr:
    return make(Op.PROMISE_CLAMPED, I32, (offset, ZERO, _apply(Op.SUB, extent, ONE)))


def _clamped(offset: Expr, extent: Expr) -> Expr:
    return _promised(make(Op.MAX, I32, (make(Op.MIN, I32, (offset, _apply(Op.SUB, extent, ONE))), ZERO)), extent)


class _Domain:
    """An update's RVars after some steps. `limit` is applied to each offset that a guard keeps in range."""

    def __init__(self, rvars: Sequence[ReductionVar], steps: Sequence[Step], limit: Limiter) -> None:
        self.rvars = list(rvars)  # innermost first, in the order that the update was written
        self.originals = {rvar.name: var(rvar.name) for rvar in rvars}
        self.guards: list[Expr] = []
        self.keeps_order = True
        self._limit = limit
        for step in steps:
            match step:
                case s.Split():
                    self._split(step)
                case s.Fuse():
                    self._fuse(step)
                case s.Rename(old, new):
                    self.rvars[self._place(old)] = replace(self.rvars[self._place(old)], name=new)
                    self._express({old: var(new)})

    def _place(self, name: str) -> int:
        return [rvar.name for rvar in self.rvars].index(name)

    def _express(self, values: Mapping[str, Expr]) -> None:
        self.originals = {name: substituted(e, values) for name, e in self.originals.items()}
        self.guards = [substituted(guard, values) for guard in self.guards]

    def _split(self, split: s.Split) -> None:
        at, factor = self._place(split.old), split.factor
        old = self.rvars[at]
        count = _apply(Op.DIV, _apply(Op.ADD, old.extent, _apply(Op.SUB, factor, ONE)), factor)
        self.rvars[at : at + 1] = [ReductionVar(split.inner, ZERO, factor), ReductionVar(split.outer, ZERO, count)]
        offset = _apply(Op.ADD, _apply(Op.MUL, var(split.outer), factor), var(split.inner))
        exact = factor is ONE or _apply(Op.MUL, count, factor) is old.extent
        self._express({old.name: _apply(Op.ADD, offset if exact else self._limit(offset, old.extent), old.min)})
        if not exact:
            self.guards.append(make(Op.LIKELY, BOOL, (_test(Op.LT, offset, old.extent),)))

    def _fuse(self, fuse: s.Fuse) -> None:
        inner_at, outer_at = self._place(fuse.inner), self._place(fuse.outer)
        inner, outer = self.rvars[inner_at], self.rvars[outer_at]
        self.keeps_order &= outer_at == inner_at + 1
        extent = _apply(Op.MUL, _apply(Op.MAX, inner.extent, ZERO), _apply(Op.MAX, outer.extent, ZERO))
        self.rvars[inner_at] = ReductionVar(fuse.fused, ZERO, extent)
        del self.rvars[outer_at]
        across, down = (_apply(op, var(fuse.fused), inner.extent) for op in (Op.MOD, Op.DIV))
        offsets = (inner, across), (outer, down)
        self._express({old.name: _apply(Op.ADD, _promised(offset, old.extent), old.min) for old, offset in offsets})

    def preserve(self, rvar: ReductionVar, name: str, guarded: bool) -> None:
        """Puts the Var `name` in the place of `rvar`."""
        value = var(name)
        if guarded:
            offset = _apply(Op.SUB, value, rvar.min)
            value = _apply(Op.ADD, self._limit(offset, rvar.extent), rvar.min)
        self._express({rvar.name: value})
        if guarded:
            inside = _all([_test(Op.GE, offset, ZERO), _test(Op.LT, offset, rvar.extent)])
            self.guards.append(make(Op.LIKELY, BOOL, (inside,)))


def _sort_steps(function: Function, record: s.RFactor) -> tuple[list[Step], list[Step]]:
    """Gives the steps on Vars, and those on RVars."""
    order = LoopOrder(function, record.stage)
    steps: tuple[list[Step], list[Step]] = ([], [])
    for directive in record.directives:
        before = {loop.name: bool(loop.rvars) for loop in order.loops}
        order.apply(directive)
        if isinstance(directive, s.Fuse) and before[directive.inner] != before[directive.outer]:
            raise HalideError(
                f"Cannot rfactor {order.title}: {directive.fused} fuses a Var with an RVar.", record.where
            )
        if isinstance(directive, s.Split | s.Fuse | s.Rename):
            steps[before[directive.inner if isinstance(directive, s.Fuse) else directive.old]].append(directive)
    return steps


def _check_preserved(function: Function, record: s.RFactor, order: LoopOrder) -> None:
    rvars = [loop.name for loop in order.loops if loop.rvars]
    prefix = f"Cannot rfactor {order.title}"
    if not rvars:
        raise HalideError(f"{prefix}: it has no RDom.", record.where)
    taken = {*function.args, *order.names()}
    for rvar, name in record.preserved:
        if rvar not in rvars:
            raise HalideError(f"{prefix} over {rvar}. The RVars left to choose are: {', '.join(rvars)}.", record.where)
        if name in taken:
            raise HalideError(f"{prefix} with {name}, which is already in use there. Use a new Var.", record.where)
        rvars.remove(rvar)
        taken.add(name)


def _remaining_directives(
    function: Function, index: int, record: s.RFactor, steps: Sequence[Step], order: LoopOrder, names: Mapping[str, str]
) -> tuple[Directive, ...]:
    """Directives that give this stage the order and kinds of the loops that it has from `order`, under `names`."""
    where = record.where
    directives: list[Directive] = [each for each in record.directives if isinstance(each, s.AllowRaces | s.Atomic)]
    directives += steps
    fresh = LoopOrder(function, index, directives).names()
    loops = [replace(loop, name=names.get(loop.name, loop.name)) for loop in order.loops[:-1]]
    loops = [loop for loop in loops if loop.name in fresh]
    wanted = [loop.name for loop in loops]
    wanted += [name for name in fresh[:-1] if name not in wanted]
    if wanted != fresh[:-1]:
        directives.append(s.Reorder(tuple(wanted), where=where))
    for loop in loops:
        if loop.kind is not LoopKind.Serial:
            directives.append(s.SetKind(loop.name, loop.kind, where=loop.where))
        if loop.partition is not s.PartitionPolicy.Auto:
            directives.append(s.SetPartition(loop.name, loop.partition, where=where))
    directives += [replace(loop.offload, loop=loop.name) for loop in (*loops, order.loops[-1]) if loop.offload]
    return tuple(directives)


def _wins(criterion: Criterion, candidate: Expr | None, held: Sequence[Expr], tie: Expr | None = None) -> Expr:
    """Tells whether `candidate` beats the key among `held`. `tie`, if given, decides between equals."""
    if criterion.key is None or candidate is None:
        return TRUE if tie is None else tie
    strictly, or_equal = (Op.LT, Op.LE) if criterion.winner is Op.MIN else (Op.GT, Op.GE)
    key = held[criterion.key]
    if tie is None:
        return _test(or_equal if criterion.takes_ties else strictly, candidate, key)
    return _test(Op.OR, _test(strictly, candidate, key), _all([_test(Op.EQ, candidate, key), tie]))


def _by_position(criterion: Criterion, position: Expr, held: Expr) -> Expr:
    return _test(Op.GT if criterion.takes_ties else Op.LT, position, held)


def _position(rvars: Sequence[ReductionVar]) -> Expr:
    """Tells how many points come before this one, in the order that the update was written."""
    total = const(I64, 0)
    for rvar in reversed(rvars):
        offset, extent = (make(Op.CAST, I64, (e,)) for e in (_apply(Op.SUB, var(rvar.name), rvar.min), rvar.extent))
        total = _apply(Op.ADD, _apply(Op.MUL, total, extent), offset)
    return total


class _Factoriser:
    """Writes the values of the slices and the merge.

    A choice may need to know whether a slice had a winner and, if points were `reordered`, where it came in the
    original order, since that settles ties. The slices then get one more Tuple element: that position, or -1.
    """

    def __init__(
        self,
        function: Function,
        record: s.RFactor,
        reduction: Reduction,
        reordered: bool,
        origins: Mapping[str, object],
    ) -> None:
        self._function, self._record, self._reduction = function, record, reduction
        self._reordered, self._origins = reordered, origins
        self.initial = [const(type_, 0) for type_ in function.types]
        for group in reduction.groups:
            for element, identity in zip(group.elements, group.identities, strict=True):
                self.initial[element] = identity
        self._tracked: list[tuple[Selection, int | None]] = []
        for selection in reduction.selections:
            needs_position = reordered or selection.criterion.takes_ties
            self._tracked.append((selection, len(self.initial) if needs_position else None))
            self.initial += [const(I64 if reordered else I32, -1)] * needs_position
        self.types = tuple(value.type for value in self.initial)
        self.winner_funcs: list[Function] = []

    def _calls(self, name: str, types: Sequence[Type], args: tuple[Expr, ...]) -> list[Expr]:
        return [make(Op.CALL, type_, args, name, at, origin=self._origins.get(name)) for at, type_ in enumerate(types)]

    def slice_values(self, args: tuple[Expr, ...], originals: Mapping[str, Expr]) -> tuple[Expr, ...]:
        stage = self._function.stages[self._record.stage]
        held = self._calls(self._record.name, self.types, args)

        @transformer
        def moved(node: Expr) -> Expr:
            if node.op is Op.CALL and node.name == self._function.name:
                return held[node.value]
            return originals.get(node.name, node) if node.op is Op.VAR else node

        values = [moved(value) for value in stage.values]
        for selection, slot in self._tracked:
            if slot is None:
                continue
            criterion = selection.criterion
            position = moved(_position(stage.rvars)) if self._reordered else ZERO
            tie = _by_position(criterion, position, held[slot]) if self._reordered else None
            candidate = criterion.candidate and moved(criterion.candidate)
            takes = _all([*(moved(guard) for guard in criterion.guards), _wins(criterion, candidate, held, tie)])
            for element, offer in selection.offers.items():
                values[element] = _select(takes, moved(offer), held[element])
            values.append(_select(takes, position, held[slot]))
        return tuple(values)

    def merge(self, rvars: tuple[ReductionVar, ...]) -> Definition:
        function, record = self._function, self._record
        args = tuple(map(var, function.args))
        held = self._calls(function.name, function.types, args)
        partial = self._calls(record.name, self.types, (*args, *(var(rvar) for rvar, _ in record.preserved)))
        values = list(held)
        for group in self._reduction.groups:
            merged = group.merge([held[at] for at in group.elements], [partial[at] for at in group.elements])
            for element, value in zip(group.elements, merged, strict=True):
                values[element] = value
        for selection, slot in self._tracked:
            criterion, eligible = selection.criterion, TRUE
            if slot is not None:
                eligible = _test(Op.GE, partial[slot], const(self.types[slot], 0))
                if self._reordered:
                    best = self._best_position(criterion, slot, partial, eligible, rvars)
                    eligible = _all([eligible, _test(Op.EQ, partial[slot], best)])
            takes = _all([eligible, _wins(criterion, None if criterion.key is None else partial[criterion.key], held)])
            for element in selection.offers:
                values[element] = _select(takes, partial[element], held[element])
            if self._reordered and criterion.key is not None and not criterion.takes_ties:
                # Otherwise a tied slice that is merged earlier would keep the winner out.
                values[criterion.key] = _select(takes, partial[criterion.key], held[criterion.key])
        return Definition(args, tuple(values), rvars, where=function.stages[record.stage].where)

    def _best_position(
        self, criterion: Criterion, slot: int, partial: list[Expr], has_winner: Expr, rvars: tuple[ReductionVar, ...]
    ) -> Expr:
        """Adds a Func that finds where the winner among all slices came, and calls it."""
        name, where = f"{self._record.name}.winner{len(self.winner_funcs)}", self._record.where
        args = tuple(map(var, self._function.args))
        kept = [slot] if criterion.key is None else [slot, criterion.key]
        types = tuple(self.types[at] for at in kept)
        best = self._calls(name, types, args)
        candidate = None if criterion.key is None else partial[criterion.key]
        tie = _by_position(criterion, partial[slot], best[0])
        takes = _all([has_winner, _wins(replace(criterion, key=1), candidate, best, tie)])
        start = Definition(args, tuple(self.initial[at] for at in kept), where=where)
        values = tuple(_select(takes, partial[at], old) for at, old in zip(kept, best, strict=True))
        search = Definition(args, values, rvars, where=where)
        self.winner_funcs.append(Function(name, self._function.args, types, (start, search), where=where))
        return best[0]


def _associative_form(function: Function, record: s.RFactor, reordered: bool) -> Reduction:
    prefix = f"Cannot rfactor {stage_name(function.name, record.stage)}"
    if (reduction := find_reduction(function, record.stage)) is None:
        raise HalideError(
            f"{prefix}: can't prove that its operator is associative. It may be a sum, product, min, max, bitwise "
            "operator, unsigned saturating sum, argmin, or complex or 2 x 2 matrix product, of the point it updates.",
            record.where,
        )
    if reordered and not all(group.commutative for group in reduction.groups):
        raise HalideError(
            f"{prefix}: its operator is not commutative, and this would change the order of its points. "
            "Preserve only the outermost RVars, and do not reorder them.",
            record.where,
        )
    return reduction


def factor(
    function: Function, record: s.RFactor, overruns: bool = False, origins: Mapping[str, object] | None = None
) -> Factored:
    """`overruns` says that the slices may be computed past the range of a preserved RVar.

    `origins` gives the front end's object for a Func's name, for the calls that are made here.
    """
    if not 0 < record.stage < len(function.stages):
        raise HalideError(f"Cannot rfactor {stage_name(function.name, record.stage)}: it is no update.", record.where)
    stage, order = function.stages[record.stage], LoopOrder(function, record.stage, record.directives)
    _check_preserved(function, record, order)
    on_vars, on_rvars = _sort_steps(function, record)
    preserved = dict(record.preserved)

    # A guard is not evaluated before the rest of the predicate, so what that reads needs a real clamp.
    bare, guarded, clamped = (_Domain(stage.rvars, on_rvars, limit) for limit in (lambda e, _: e, _promised, _clamped))
    by_name = {rvar.name: rvar for rvar in bare.rvars}
    nested = [by_name[loop.name] for loop in order.loops if loop.rvars]
    inner, outer = (tuple(rvar for rvar in nested if (rvar.name in preserved) == kept) for kept in (False, True))
    for domain in (bare, guarded, clamped):
        for rvar in outer:
            domain.preserve(rvar, preserved[rvar.name], overruns)
    reordered = not bare.keeps_order or [*inner, *outer] != bare.rvars

    builder = _Factoriser(function, record, _associative_form(function, record, reordered), reordered, origins or {})
    names = (*function.args, *preserved.values())
    everywhere = tuple(map(var, names))
    args = (*(substituted(arg, guarded.originals) for arg in stage.args), *everywhere[len(function.args) :])
    predicate = _all([*bare.guards, substituted(stage.predicate, clamped.originals)])
    start = Definition(everywhere, tuple(builder.initial), where=record.where)
    update = Definition(args, builder.slice_values(args, guarded.originals), inner, predicate, stage.where)
    slices = Function(record.name, names, builder.types, (start, update), where=record.where)
    merge = replace(builder.merge(outer), predicate=_all(_fixed_terms(stage.predicate)))
    merged = replace(function, stages=(*function.stages[: record.stage], merge))
    of_slices = _remaining_directives(slices, 1, record, on_vars, order, preserved)
    of_merge = _remaining_directives(merged, record.stage, record, on_vars, order, {})
    return Factored(slices, merge, tuple(builder.winner_funcs), of_slices, of_merge)
