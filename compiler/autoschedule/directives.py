"""Writes a Plan out as a Schedule. No loop runs past an output, or past what an input is known to hold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from farm.compiler.autoschedule.cost import Model, Parallelism, Production
from farm.compiler.autoschedule.derived import fresh_name
from farm.compiler.autoschedule.nests import Nest
from farm.compiler.autoschedule.plan import ComputeAt, Plan
from farm.compiler.autoschedule.tree import FuncNode, StageLoop, is_interleaved, vector_innermost
from farm.compiler.ir import schedule as s
from farm.compiler.ir.expr import TRUE, Expr, Op, buffer_field, i32, make
from farm.compiler.ir.schedule import OUTERMOST, ROOT, Directive, LoopKind, Schedule
from farm.compiler.ir.types import BOOL

_LARGE_BLOCK = 8  # vectors


def schedule_of(model: Model, plan: Plan, optional: tuple[s.Wrapper, ...]) -> Schedule:
    """Writes the plan out, leaving out those of the `optional` wrappers that stay inlined."""
    writer = _ScheduleWriter(model)
    for root in model.roots(plan):
        if root.node.name in plan:
            writer.write(root, slides=False)
    given, funcs = model.graph.given, writer.funcs
    derived = tuple(record for record in given.derived if record not in optional or s.made_by(record)[0] in funcs)
    return Schedule({**given.funcs, **funcs}, derived)


class _ScheduleWriter:
    def __init__(self, model: Model) -> None:
        self.model, self.graph = model, model.graph
        self.funcs: dict[str, s.FuncSchedule] = {}
        self.levels: dict[StageLoop, s.Level] = {}

    def write(self, placed: Production, slides: bool) -> None:
        graph, node = self.graph, self.model.tree.nodes[placed.node.name]
        stages = []
        for nest, cost in zip(placed.nests, placed.costs, strict=True):
            parallelism = Parallelism(1, False, 0) if node.path else self.model.parallelism(nest, cost)
            level = StageLoop(nest.stage, ComputeAt.BLOCK)
            inner = [each for child, _ in placed.children if child.node.path[-1] == level for each in child.nests]
            stages.append(self._stage(node, nest, parallelism, inner))
        own = replace(graph.given.of(node.name), compute=self.levels[node.path[-1]] if node.path else ROOT)
        own = replace(own, store=self.levels[node.path[-2]] if slides else None, stages=tuple(stages))
        vector = node.choice.vector
        is_passed = any(node.name in other.extern_inputs for other in graph.functions.values())
        if vector and not (node.name in graph.outputs or is_passed or is_interleaved(graph, node.name, node.choice)):
            own = replace(own, storage=vector_innermost(graph, node))
        self.funcs[node.name] = own
        for child, child_slides in placed.children:
            self.write(child, child_slides)

    def _stage(self, node: FuncNode, nest: Nest, parallelism: Parallelism, inner: list[Nest]) -> s.StageSchedule:
        """`inner` are the nests within its blocks."""
        reaches = [
            each.table_reach for each in (nest, *inner) if each.table_reach is not None and not node.in_registers
        ]
        is_clamped = any(each.has_boundary for each in (nest, *inner))
        graph, stage = self.graph, nest.stage
        taken = {*graph.functions[node.name].args, *stage.rvars}
        unguarded = s.Tail.ShiftInwards if len(node.summaries) == 1 else s.Tail.RoundUp
        tails = {var: s.Tail.GuardWithIf if var in nest.guarded | nest.shifted else unguarded for var in nest.block}
        loops = _Loops(nest, parallelism, tails, set(taken))
        index = stage.index if len(node.summaries) > 1 else None
        for place, loop in loops.places.items():
            self.levels[StageLoop(stage, place)] = s.Level(node.name, loop, index)
        tables = [s.Tabulate(nest.run, max(reaches))] if reaches and nest.run not in nest.guarded else []
        if not nest.shifted:
            return s.StageSchedule((*loops.directives, *tables))
        whole = _Loops(nest, parallelism, tails | dict.fromkeys(nest.shifted, s.Tail.ShiftInwards), set(taken))
        # With nothing but the shift to lose, a second copy of a large block is not worth compiling.
        plain = [] if is_clamped else [s.SetPartition(var, s.PartitionPolicy.Never) for var in sorted(nest.shifted)]
        is_large = math.prod(nest.block.values()) >= _LARGE_BLOCK * nest.lanes
        has_room, fast = (
            self._has_room(node.name, nest),
            s.StageSchedule((*whole.directives, *tables, *plain * is_large)),
        )
        if graph.normalise(has_room) is TRUE:
            return fast
        rolled = [s.SetKind(loops.row_in_block, LoopKind.Serial)] if loops.row_in_block else []
        return s.StageSchedule((*loops.directives, *rolled), (s.Specialization(has_room, fast),))

    def _has_room(self, name: str, nest: Nest) -> Expr:
        buffer, condition = self.graph.outputs[name].name, TRUE
        for dim, var in nest.stage.loops.items():
            if var in nest.shifted:
                test = make(Op.GE, BOOL, (buffer_field(Op.BUFFER_EXTENT, buffer, dim), i32(nest.block[var])))
                condition = test if condition is TRUE else make(Op.AND, BOOL, (condition, test))
        return condition


class _Loops:
    """The directives of one stage, and the loop that stands for each ComputeAt."""

    def __init__(self, nest: Nest, parallelism: Parallelism, tails: Mapping[str, s.Tail], taken: set[str]) -> None:
        self.nest, self.taken, self.row_in_block = nest, taken, ""
        self.directives: list[Directive] = (
            [s.Atomic()] if nest.vector in nest.stage.serial and not nest.stage.is_scan else []
        )
        self.kinds = dict.fromkeys(nest.short, LoopKind.Unrolled)
        innermost = list(nest.short)
        for var in sorted(nest.block, key=lambda var: (var != nest.vector, var == nest.row)):
            innermost += self._block(var, tails[var])
        tiles = [self._tiles(var) for var in (nest.run, nest.row) if var in nest.tile]
        pure = [var for var in (nest.run, *nest.inside, nest.row) if var]
        outer = [*tiles, *nest.outside]
        order = [*innermost, *([*pure, *nest.steps] if nest.rdom_outside else [*nest.steps, *pure]), *outer]
        self.directives += [s.Reorder(tuple(order))] * (len(order) > 1)
        if parallelism.tasks > 1:
            serial = int(nest.run in nest.tile and not parallelism.across_runs)
            outer[serial:] = [self._fused(outer[serial:])]
            self.kinds[outer[-1]] = LoopKind.Parallel
        self.directives += [s.SetKind(loop, kind) for loop, kind in self.kinds.items()]
        self.places = {ComputeAt.ROW: nest.row, ComputeAt.BLOCK: nest.run}
        self.places[ComputeAt.TILE] = outer[0] if outer else OUTERMOST
        self.places[ComputeAt.STEP] = nest.outer_steps[0] if nest.steps else ""

    def _name(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def _block(self, var: str, tail: s.Tail) -> Iterator[str]:
        """Gives the loops within a block, innermost first. The variable's own name goes to the loop over blocks."""
        nest, inner = self.nest, self._name(f"{var}_in")
        self.directives.append(s.Split(var, var, inner, i32(nest.block[var]), tail))
        left = nest.block[var]
        parts = [("phase", nest.phases), ("lane", nest.lanes)] if var in (nest.vector, nest.run) else []
        for part, size in parts:
            if size > 1:
                left //= size
                name = self._name(f"{var}_{part}") if left > 1 else inner
                self.directives += [s.Split(inner, inner, name, i32(size), s.Tail.GuardWithIf)] * (left > 1)
                self.kinds[name] = LoopKind.Vectorized if part == "lane" else LoopKind.Unrolled
                yield name
        if left > 1:
            self.kinds[inner] = LoopKind.Unrolled
            self.row_in_block = inner if var == nest.row else self.row_in_block
            yield inner

    def _tiles(self, var: str) -> str:
        outer = self._name(f"{var}_tile")
        self.directives.append(s.Split(var, outer, var, i32(self.nest.tile[var]), s.Tail.GuardWithIf))
        return outer

    def _fused(self, loops: list[str]) -> str:
        inner, *others = loops
        for outer in others:
            self.directives.append(s.Fuse(inner, outer, inner := self._name("task")))
        return inner
