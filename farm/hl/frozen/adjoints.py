"""Differentiates the user's Funcs as a frozen Algorithm, and turns the results back into Funcs on demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from farm.compiler.analysis.intervals import span_of
from farm.compiler.autodiff.backward import Backward
from farm.compiler.autodiff.finishing import finished
from farm.compiler.autodiff.forward import Forward
from farm.compiler.autodiff.program import call
from farm.compiler.autodiff.totals import Total
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import BufferParam, Function
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import const, var
from farm.compiler.ir.types import Type
from farm.compiler.limits import deep_recursion
from farm.hl.frozen.freeze import freeze_definitions
from farm.hl.frozen.thaw import Thawer
from farm.hl.functions.state import FuncState
from farm.hl.location import mistake


class Adjoints:
    @deep_recursion()
    def __init__(self, output: FuncState, seed: FuncState, bounds: Sequence[tuple[Node, Node]]) -> None:
        frozen = freeze_definitions([output, seed], tuple(bounds))
        algorithm, self._names = frozen.algorithm, frozen.names
        self._forward = forward = Forward(algorithm, [p.name for p in algorithm.inputs if p.type.is_float], True)
        function, given = forward.functions[self._names[output]], forward.functions[self._names[seed]]
        seeds = {at: call(given, map(var, function.args), at) for at in range(len(function.types))}
        box = tuple(span_of(*map(forward.normalise, ends)) for ends in frozen.extras)
        backward = Backward(forward, function.name, seeds, box)

        self._results: dict[tuple[str, int], str] = {}  # by the name and stage of what each is the adjoint of
        upstream = forward.program.needed_for([function.name])
        for each in upstream:
            for stage in range(max(len(each.stages), 1)):
                self._define(each.name, stage, each.args, each.types, backward.stages.get((each.name, stage), {}))
        read = {name for each in upstream for name in each.callees()}
        for param in algorithm.inputs:
            if not isinstance(param, BufferParam) or param.name in read:
                args = forward.vars_of(param.name, len(param.dims) if isinstance(param, BufferParam) else 0)
                tally = backward.of_input(param.name)
                self._define(param.name, 0, args, [param.type], {0: tally.total()} if tally else {})
        boxes = {name: forward.box_of(name) for name in algorithm.input_buffers}
        self._thaw = Thawer(finished(forward.needed_for(self._results.values()), boxes), frozen)

    def _define(
        self, name: str, stage: int, args: Sequence[str], types: Sequence[Type], totals: Mapping[int, Total]
    ) -> None:
        """The Func that holds the sum is the one that a user would want to schedule, so it is given if it can be."""
        function: Function | None = totals[0].function if len(types) == 1 and totals else None
        if (
            not function
            or (function.types, function.args) != (tuple(types), tuple(args))
            or function.name in self._forward.functions
        ):
            values = [
                arith.cast(type_, call(totals[at].function, map(var, args))) if at in totals else const(type_, 0)
                for at, type_ in enumerate(types)
            ]
            function = self._forward.program.define(f"d_{name}", args, values, None)
        self._results[name, stage] = function.name

    def of(self, source: Any, stage: int) -> FuncState | None:
        """Gives the adjoint of an input, or of a Func after that stage. Gives None if the output does not read it."""
        if (name := self._names.get(source)) is None:
            return None
        if name in self._forward.inliner.bypassed:
            raise mistake(
                f"{name} has no adjoint of its own, since data may choose too many of its points. "
                "Clamp the coordinates that it is read at, or ask for the adjoint of what it reads."
            )
        if (name, 0) not in self._results:
            return None
        if (name, stage) not in self._results:
            raise mistake(f"{name} has no update {stage - 1}. They count from 0, and -1 is the pure definition.")
        result = self._thaw(self._results[name, stage])
        if not any(type_.is_float for type_ in result.types):
            raise mistake(f"{name} has no derivative: it holds {result.types[0]}. Make it a float.")
        return result
