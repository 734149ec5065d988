"""Estimates how often each Func is computed in one call, and how much of it is needed. Nothing is run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from farm.compiler.analysis.loop_order import pure_vars
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.schedule import ROOT, FuncSchedule, LoopKind, Schedule
from farm.compiler.ir.stmt import For, If, Produce, Provide, Stmt
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.nest.bounds_inference import BoundsInference
from farm.compiler.lower.prepare import prepare
from farm.execute.arguments.calls import CallSpec, Valuation

_MOST_CALLS = 5000  # that are followed through inlined Funcs, for each stage


@dataclass(frozen=True)
class _StoreCount:
    """One store of the loop nest, and how many times it runs."""

    func: str
    runs: float
    is_first: bool  # in its production, so that it is the pure definition
    kinds: frozenset[LoopKind]  # of the loops around it


class WorkEstimate:
    """Takes the `nest` as it was first built. Each loop is taken to do throughout what its middle iteration does."""

    def __init__(self, program: Lowering, nest: Stmt, call: CallSpec) -> None:
        self.program, self._value = program, Valuation(program.algorithm, call)
        self._stores = list(self._count_stores(nest))
        self.total_stores = self.stores_outside(()).total()
        self._extents = self._needed()

    def _number(self, e: Expr, **counters: np.int64) -> int:
        """Evaluates an extent. One that depends on data counts as 1."""
        value = self._value.within(counters).number(e)
        return 1 if value is None else max(int(value), 0)

    def _count_stores(self, nest: Stmt) -> Iterator[_StoreCount]:
        unstarted: set[str] = set()
        pending: list[tuple[Stmt, dict[str, np.int64], float, frozenset[LoopKind]]] = [(nest, {}, 1.0, frozenset())]
        while pending:
            stmt, counters, runs, kinds = pending.pop()
            inner = stmt.children()
            if isinstance(stmt, For):
                extent = self._number(stmt.stop, **counters)
                counters, runs = counters | {stmt.counter.name: np.int64(extent // 2)}, runs * extent
                kinds |= {stmt.kind}
            elif isinstance(stmt, If) and not stmt.condition.free:
                inner = (stmt.otherwise if self._value.number(stmt.condition) is False else stmt.then,)
            elif isinstance(stmt, Produce):
                unstarted.add(stmt.func)
            elif isinstance(stmt, Provide):
                yield _StoreCount(stmt.func, runs, stmt.func in unstarted, kinds)
                unstarted.discard(stmt.func)
            pending += [(each, counters, runs, kinds) for each in reversed(inner)]

    def _needed(self) -> dict[str, dict[str, int]]:
        """Gives each Func's extent along each Var, if every Func were computed once."""
        algorithm, schedule = self.program.algorithm, self.program.schedule
        at_root = Schedule({name: FuncSchedule(ROOT, bounds=schedule.of(name).bounds) for name in algorithm.by_name})
        plain = prepare(algorithm, at_root, self.program.machine, self.program.options)
        wanted = {name: plain.box_of(buffers[0]) for name, buffers in plain.outputs.items()}
        regions = BoundsInference(plain).propagate(wanted, lambda name: True, plain.functions, {})
        return {
            name: {var: self._number(span.extent) for var, span in zip(plain.functions[name].args, box, strict=True)}
            for name, box in ((name, region.stages[0]) for name, region in regions.items())
        }

    def stores_outside(self, kinds: Collection[LoopKind]) -> Counter[str]:
        """Counts each Func's stores that lie in no loop of those kinds."""
        counts = Counter[str]()
        for store in self._stores:
            counts[store.func] += int(store.runs) if store.kinds.isdisjoint(kinds) else 0
        return counts

    def repetitions(self) -> dict[str, float]:
        """Says how many times each point of a Func is computed."""
        points = {name: max(1, math.prod(extents.values())) for name, extents in self._extents.items()}
        computed: Counter[str] = Counter()
        for store in self._stores:
            first = self.program.functions[store.func].stages[0]
            if store.is_first and all(value.op is not Op.UNDEF for value in first.values):
                computed[store.func] += int(store.runs)
        for name in self.program.functions.keys() & points.keys():
            function, again = self.program.algorithm.by_name[name], max(1.0, computed[name] / points[name])
            for stage in function.stages:
                extents = {var: self._extents[name][var] for var in pure_vars(function, stage)}
                extents |= {r.name: self._number(self.program.normalise(r.extent)) for r in stage.rvars}
                # A call that does not use a loop's Var is taken to be hoisted out of that loop.
                for call in self._inlined_calls(stage):
                    computed[call.name] += int(again * math.prod(extents.get(var, 1) for var in call.free))
        return {name: computed[name] / count for name, count in points.items()}

    def _inlined_calls(self, stage: Definition) -> set[Expr]:
        by_name, found = self.program.algorithm.by_name, set[Expr]()
        inlined = by_name.keys() - self.program.functions.keys()

        def calls(roots: Iterable[Expr]) -> list[Expr]:
            return [e for e in nodes(roots) if e.op is Op.CALL and e.name in inlined]

        pending = calls(map(self.program.normalise, (*stage.args, *stage.values, stage.predicate)))
        while pending and len(found) < _MOST_CALLS:
            if (call := pending.pop()) not in found:
                found.add(call)
                callee = by_name[call.name]
                at_call = arith.Substitution(dict(zip(callee.args, call.args, strict=True)))
                pending += map(at_call, calls([self.program.normalise(callee.stages[0].values[call.value])]))
        # The elements of a Tuple are computed together.
        return set({(call.name, call.args): call for call in found}.values())
