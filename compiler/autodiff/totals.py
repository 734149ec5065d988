"""Adds up all that flows into one adjoint, and writes the sum as Funcs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from farm.compiler.analysis.intervals import Bounds, Box, union
from farm.compiler.autodiff.finishing import confined
from farm.compiler.autodiff.folds import HOLE, Fold, fold_in
from farm.compiler.autodiff.forward import Forward
from farm.compiler.autodiff.inversion import Flow, Gather, inverted
from farm.compiler.autodiff.program import call, mostly, picked, pure_function, unused
from farm.compiler.autodiff.rules import Hazard
from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function, ReductionVar
from farm.compiler.ir.expr import TRUE, ZERO, Expr, Op, const, i32, var
from farm.compiler.ir.types import Type
from farm.compiler.ir.walk import nodes

_FEW_TERMS = 4  # are written out, so that their sum can be inlined

_RVars = tuple[ReductionVar, ...]


@dataclass(frozen=True)
class Total:
    """An adjoint. It can be read anywhere, and is zero outside its box."""

    function: Function
    box: Box
    hazards: Hazard


class Tally:
    """Collects the flows into one element of the Func or input `target`."""

    def __init__(self, forward: Forward, target: str, args: Sequence[str], type_: Type, where: Location | None) -> None:
        self._forward, self._target, self._args, self._type, self._where = forward, target, tuple(args), type_, where
        self._own = tuple(map(var, args))
        self._box: Box | None = None
        self._hazards = Hazard.NONE
        self._terms: dict[tuple[Expr, Expr], list[Expr]] = {}  # by their limits and their tests
        self._sums: dict[tuple[_RVars, Expr], list[Expr]] = {}
        self._scatters: dict[_RVars, dict[tuple[Expr, ...], list[Expr]]] = {}
        self._padded: dict[tuple[Fold | None, ...], Tally] = {}
        # An input's adjoint may have no room beyond the input.
        self._room = forward.box_of(target) if target in forward.algorithm.input_buffers else None

    def add(self, flow: Flow, hazards: Hazard = Hazard.NONE) -> None:
        reach = self._reach(flow.place, flow)
        self._box, self._hazards = union(self._box, reach), self._hazards | hazards & ~Hazard.CHOSEN
        folds, place = list[Fold | None](), list(flow.place)
        for dim, coordinate in enumerate(flow.place):
            fold, index = fold_in(coordinate) or (None, coordinate)
            is_idle = fold is not None and fold.holds(self._reach([index], flow)[0])
            place[dim] = arith.substitute(fold.outer, HOLE.name, index) if fold and is_idle else index
            folds.append(None if is_idle else fold)
        flow = replace(flow, place=tuple(place))
        if any(folds):
            if (key := tuple(folds)) not in self._padded:
                self._padded[key] = Tally(self._forward, f"{self._target}.padded", self._args, self._type, self._where)
            self._padded[key].add(flow)
        else:
            self._collect(inverted(flow, self._args), reach)

    def total(self, name: str = "") -> Total:
        """Without a `name`, the result may be a Func that already exists."""
        assert self._box is not None
        program = self._forward.program
        for folds, padded in self._padded.items():
            self._collect(inverted(padded._folded(folds), self._args), self._box)
        for (rvars, condition), values in self._sums.items():
            part = program.define(f"d_{self._target}_sum", self._args, [const(self._type, 0)], self._where)
            program.update(part, self._own, [self._added([call(part), *values])], rvars)
            self._terms.setdefault((condition, TRUE), []).append(call(part))
        parts = self._terms.items()
        value = self._added(mostly(limits, arith.select(test, self._added(own), 0)) for (limits, test), own in parts)
        same = program.functions.get(value.name) if value.op is Op.CALL and value.args == self._own else None
        if same and len(same.types) == 1 and not (name or self._scatters):
            return Total(same, self._box, self._hazards)
        function = pure_function(name or program.claim(f"d_{self._target}"), self._args, [value], self._where)
        program.add(function)
        for rvars, stores in self._scatters.items():
            for group in self._alike(stores):
                function = self._scattered(function, rvars, group)
        return Total(function, self._box, self._hazards)

    def _reach(self, place: Sequence[Expr], flow: Flow) -> Box:
        return self._forward.reach(self._target, place, flow.domain, self._where)

    def _added(self, terms: Iterable[Expr]) -> Expr:
        return reduce(arith.add, terms, const(self._type, 0))

    def _collect(self, gather: Gather, reach: Box) -> None:
        names, extents = {rvar.name for rvar in gather.rvars}, [rvar.extent for rvar in gather.rvars]
        if any(extent.op is Op.CONST and extent.value <= 0 for extent in extents):
            return
        is_few = math.prod(extent.value if extent.op is Op.CONST else math.inf for extent in extents) <= _FEW_TERMS
        value = arith.select(arith.all_of(gather.tests), gather.value, 0)
        if gather.tests or gather.place != self._own:  # it leaves gaps, where the input may hold anything
            self._hazards |= Hazard.MASKED
        if is_few and all(names.isdisjoint(e.free) for e in gather.place):
            test = arith.all_of([*gather.tests, *map(arith.eq, self._own, gather.place)])
            for steps in itertools.product(*(range(extent.value) for extent in extents)):
                at = arith.Substitution({r.name: arith.add(r.min, k) for r, k in zip(gather.rvars, steps, strict=True)})
                self._terms.setdefault((at(arith.all_of(gather.limits)), at(test)), []).append(at(gather.value))
        elif gather.place == self._own:
            steady = [limit for limit in gather.limits if names.isdisjoint(limit.free)]
            value = mostly(arith.all_of(limit for limit in gather.limits if limit not in steady), value)
            self._sums.setdefault((gather.rvars, arith.all_of(steady)), []).append(value)
        else:
            dims = zip(gather.place, self._own, self._room or reach, strict=True)
            place = tuple(e if e is own else confined(e, span) for e, own, span in dims)
            stores = self._scatters.setdefault(gather.rvars, {})
            stores.setdefault(place, []).append(mostly(arith.all_of(gather.limits), value))

    def _alike(self, stores: dict[tuple[Expr, ...], list[Expr]]) -> Iterable[dict[tuple[Expr, ...], Expr]]:
        """Groups the stores that have the same pure Vars, and so can share their loops."""
        groups: dict[tuple[bool, ...], dict[tuple[Expr, ...], Expr]] = {}
        for place, values in stores.items():
            pure = tuple(e is own for e, own in zip(place, self._own, strict=True))
            groups.setdefault(pure, {})[place] = self._added(values)
        return groups.values()

    def _scattered(self, function: Function, rvars: _RVars, stores: dict[tuple[Expr, ...], Expr]) -> Function:
        """One more RVar takes the stores in turn, such as the corners of an interpolation, which share much work."""
        turn, looked_up = var(unused("corner", self._args)), self._tabulated(stores, rvars)
        place = [picked(turn, [looked_up.get(e, e) for e in choices]) for choices in zip(*stores, strict=True)]
        turns = [ReductionVar(turn.name, ZERO, i32(len(stores)))] * (len(stores) > 1)
        value = arith.add(call(function, place), picked(turn, list(stores.values())))
        return self._forward.program.update(function, place, [value], (*turns, *rvars))

    def _tabulated(self, places: Iterable[tuple[Expr, ...]], rvars: _RVars) -> dict[Expr, Expr]:
        """Moves the coordinates that take float arithmetic to a Func, which unlike a scatter can use vectors."""
        coordinates = dict.fromkeys(e for place in places for e in place)
        costly = [e for e in coordinates if e.reads and any(each.type.is_float for each in nodes((e,)))]
        if not costly:
            return {}
        names = (*(rvar.name for rvar in rvars), *self._args)
        used = [name for name in names if any(name in e.free for e in costly)]
        table = self._forward.program.define(f"d_{self._target}_places", used, costly, self._where)
        return {e: call(table, None, at) for at, e in enumerate(costly)}

    def _folded(self, folds: Sequence[Fold | None]) -> Flow:
        """Adds what lies beyond each boundary to the points that it came from, and gives the flow of those."""
        program = self._forward.program
        total = self.total(program.claim(f"d_{self._target}"))
        function, domain = total.function, dict(zip(self._args, total.box, strict=True))
        place, step = list(self._own), var(unused("beyond", self._args))
        for dim, (fold, arg) in enumerate(zip(folds, self._args, strict=True)):
            if fold:
                point, count = fold.outside(domain[arg], step)
                source, home = list(self._own), list(self._own)
                source[dim], home[dim] = point, arith.substitute(fold.inward, HOLE.name, point)
                value = arith.add(call(function, home), call(function, source))
                function = program.update(function, home, [value], [ReductionVar(step.name, ZERO, count)])
                low, high = self._forward.reach(self._target, [fold.inward], {HOLE.name: domain[arg]}, self._where)[0]
                domain[arg] = Bounds(arith.maximum(low, fold.low or low), arith.minimum(high, fold.high or high))
                place[dim] = arith.substitute(fold.outer, HOLE.name, var(arg))
        unfolded = frozenset(arg for arg, fold in zip(self._args, folds, strict=True) if not fold)
        return Flow(domain, tuple(place), call(function), unfolded)
