"""One stage of a Func as a sequence of steps, and the form in which each way of reversing one gives its result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from farm.compiler.analysis.intervals import Box, span_of, union
from farm.compiler.analysis.loop_order import pure_vars
from farm.compiler.autodiff.forward import Forward, is_read_of
from farm.compiler.autodiff.inversion import Flow
from farm.compiler.autodiff.program import adjoint_type, call, flattened
from farm.compiler.autodiff.rules import Adjoint, Hazard, pull_back
from farm.compiler.autodiff.totals import Total
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import Expr, const, var
from farm.compiler.ir.walk import nodes


@dataclass(frozen=True)
class Share:
    """What each step adds to the adjoint of something that it reads."""

    read: Expr
    adjoint: Adjoint
    vanishing: frozenset[str]  # as in a Flow


@dataclass(frozen=True)
class Reversal:
    shares: Sequence[Share]  # a read of the stage's own Func is one of what it held before the stage
    passed: Mapping[int, Flow | Total] = field(default_factory=dict)  # what else reaches that, by element


class Steps:
    """`totals` has the adjoints of the elements after the stage. A step that `where` skips stores what was there."""

    def __init__(self, forward: Forward, function: Function, index: int, totals: Mapping[int, Total]) -> None:
        self.forward, self.function, self.index, self.totals = forward, function, index, totals
        stage = function.stages[index]
        self.place, self.where = stage.args, stage.where
        self.own = [call(function, stage.args, at) for at in range(len(function.types))]
        self.values = [arith.select(stage.predicate, new, old) for new, old in zip(stage.values, self.own, strict=True)]
        boxes = [total.box for total in totals.values()]
        self.box: Box = boxes[0]
        self.hazards = Hazard.NONE
        for total in totals.values():
            self.box, self.hazards = union(self.box, total.box), self.hazards | total.hazards
        pure = pure_vars(function, stage)
        self.pure = {arg: span for arg, span in zip(function.args, self.box, strict=True) if arg in pure}
        self.rvars = {rvar.name: span_of(rvar.min, rvar.extent) for rvar in stage.rvars}
        self.domain = self.pure | self.rvars
        self.own_reads = [e for e in nodes((*self.place, *self.values)) if is_read_of(function.name, e)]

    @property
    def number(self) -> Expr:
        """How many steps come before this one."""
        return flattened(map(var, self.rvars), self.rvars.values())[0]

    def reads_itself(self, *roots: Expr) -> bool:
        return any(self.function.name in e.reads for e in roots)

    def adjoint_at(self, element: int, place: Iterable[Expr]) -> Expr:
        if total := self.totals.get(element):
            return call(total.function, place)
        return const(adjoint_type(self.function.types[element]), 0)

    def pulled_back(self, seeds: Mapping[int, Expr], values: Sequence[Expr] | None = None) -> dict[Expr, Adjoint]:
        """`seeds` has the adjoint of each element that a step stores."""
        stored = values or self.values
        return pull_back(self.forward, [(stored[at], Adjoint(seed, 1.0, self.hazards)) for at, seed in seeds.items()])

    def share(self, read: Expr, adjoint: Adjoint, seeds: Iterable[Expr]) -> Share:
        """`seeds` are zero wherever a pure Var is outside the box."""
        stops = set(seeds)
        below = nodes((adjoint.core,), lambda e: e.free and e not in stops)
        return Share(read, adjoint, frozenset(self.pure) - {e.name for e in below if not e.args})

    def flow_on(self, box: Box, value: Expr, vanishing: Iterable[str]) -> Flow:
        """Gives the flow of a value to the point of the Func that it is computed at."""
        args = self.function.args
        return Flow(dict(zip(args, box, strict=True)), tuple(map(var, args)), value, frozenset(vanishing))
