"""Bounds inference: which region of each Func is required, given what its consumers compute."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from farm.compiler.analysis.footprint import Accesses, accesses_in, box_around
from farm.compiler.analysis.intervals import Bounder, Box, Span, span_of, union
from farm.compiler.analysis.loop_order import pure_vars
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.schedule import Bound
from farm.compiler.lower.extern import query_extern
from farm.compiler.lower.plan import guarded
from farm.compiler.lower.program import Program


@dataclass(frozen=True)
class Region:
    required: Box  # by its consumers
    stages: tuple[Box, ...]  # computed by each stage, which includes what later stages read


class Regions:
    """Each stage's reads are summarised once, and serve at every loop level."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._summaries: dict[tuple[str, int], Accesses] = {}

    def reads(self, function: Function, index: int) -> Accesses:
        if (key := (function.name, index)) not in self._summaries:
            stage = function.stages[index]
            stage = guarded(stage, [rvar.name for rvar in stage.rvars] + pure_vars(function, stage))
            self._summaries[key] = accesses_in((*stage.args, *stage.values, stage.predicate))
        return self._summaries[key]

    def propagate(
        self,
        wanted: Mapping[str, Box],
        is_inside: Callable[[str], bool],
        here: Collection[str],
        narrowed: Mapping[str, Box],
    ) -> dict[str, Region]:
        """The regions of the Funcs within one loop, consumers first. Those in `here` are computed at its top."""
        program = self._program
        required = dict(wanted)
        queue = [(-program.position[name], name) for name in required]
        heapq.heapify(queue)
        result: dict[str, Region] = {}

        def need(callee: str, box: Box) -> None:
            if callee not in required:
                heapq.heappush(queue, (-program.position[callee], callee))
            required[callee] = union(required.get(callee), box)

        # What lies upstream of all the Funcs here is left to the level that computes it.
        first = min(program.position[name] for name in here)
        while queue and -queue[0][0] >= first:
            name = heapq.heappop(queue)[1]
            function = program.functions[name]
            box = narrowed[name] if name in narrowed else self._scheduled(function, required[name], name in here)
            stages = []
            if function.extern:
                for callee, asked in query_extern(program, function, box).items():
                    if callee == name:
                        stages.append(asked)
                    elif callee in program.functions:
                        need(callee, asked)
            for index, stage in reversed(list(enumerate(function.stages))):
                stages.insert(0, box)
                pure = pure_vars(function, stage)
                scope = {arg: span for arg, span in zip(function.args, box, strict=True) if arg in pure}
                scope |= {rvar.name: span_of(rvar.min, rvar.extent) for rvar in stage.rvars}
                bound = Bounder(scope, trusting=True)
                for callee, coordinates in self.reads(function, index).items():
                    if callee == name:
                        box = union(box, box_around(coordinates, bound, name, name, stage.where))
                    elif callee in program.functions and is_inside(callee):
                        need(callee, box_around(coordinates, bound, callee, name, stage.where))
            result[name] = Region(required[name], tuple(stages))
        return result

    def _scheduled(self, function: Function, box: Box, is_computed_here: bool) -> Box:
        spans = list(box)
        for bound in self._program.schedule.of(function.name).bounds:
            dim = function.args.index(bound.var)
            spans[dim] = self._bounded(spans[dim], bound, is_computed_here)
        return tuple(spans)

    def _bounded(self, span: Span, bound: Bound, is_computed_here: bool) -> Span:
        normalise = self._program.normalise
        low, high = span
        if bound.min is not None:
            low = normalise(bound.min)
        # An extent alone holds for each time that the Func is computed, not for all of them together.
        if bound.extent is not None and (is_computed_here or bound.min is not None):
            low, high = span_of(low, normalise(bound.extent))
        if bound.modulus is not None:
            modulus = normalise(bound.modulus)
            if bound.remainder is not None:
                low = arith.sub(low, arith.mod(arith.sub(low, normalise(bound.remainder)), modulus))
            if is_computed_here or bound.remainder is not None:
                low, high = span_of(low, arith.mul(arith.ceil_div(Span(low, high).extent, modulus), modulus))
        return Span(low, high)
