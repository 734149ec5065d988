"""Turns a Plan's wishes into places that exist: each computed Func, with those that are computed inside it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.compiler.autoschedule.affine import extent, volume
from farm.compiler.autoschedule.graph import Graph, StageDomain
from farm.compiler.autoschedule.plan import Channels, ComputeAt, FuncPlan, Lanes, Plan
from farm.compiler.autoschedule.summaries import StageSummary
from farm.compiler.ir.schedule import StorageDim

MOST_CHANNELS, MOST_UNROLLED_CHANNELS = 16, 4


class StageLoop(NamedTuple):
    stage: StageDomain
    place: ComputeAt


@dataclass(eq=False)
class FuncNode:
    name: str
    choice: FuncPlan
    path: tuple[StageLoop, ...]  # the loops around it, outermost first
    summaries: Mapping[StageDomain, StageSummary]
    children: list[FuncNode] = field(default_factory=list)  # consumers first

    @property
    def is_reduction(self) -> bool:
        return any(stage.serial for stage in self.summaries)

    @property
    def in_registers(self) -> bool:
        return bool(self.path) and self.path[-1].place is ComputeAt.BLOCK


class Tree:
    def __init__(self, graph: Graph, plan: Plan) -> None:
        self.graph, self.plan = graph, plan
        self._known_strides: dict[str, dict[int, int]] = {}
        self.inlined = frozenset(n for n in graph.inlinable if n not in plan or plan[n].place is ComputeAt.INLINE)
        self.nodes: dict[str, FuncNode] = {}  # consumers first
        self.shared: dict[str, tuple[StageLoop, ...]] = dict.fromkeys(graph.at_root, ())  # loops around all its uses
        for name, function in reversed(graph.functions.items()):
            if name in self.inlined or name not in self.shared:
                continue
            choice = plan.get(name, FuncPlan())
            path = () if graph.schedule.of(name).bounds else _path(self.shared[name], choice.place)
            summaries = {stage: graph.summaries.of(name, stage.index, self.inlined) for stage in graph.stages[name]}
            node = self.nodes[name] = FuncNode(name, choice, path, summaries)
            if path:
                self.nodes[path[-1].stage.func].children.append(node)
            for stage, summary in summaries.items():
                inside = (*path, *self._frames(node, stage)) if name in plan else ()
                for callee in summary.reads:
                    if callee != name:
                        self._use(callee, inside)
            for callee in graph.callees[name] if function.extern else ():
                self._use(callee, ())

    def _use(self, callee: str, path: tuple[StageLoop, ...]) -> None:
        known = self.shared.setdefault(callee, path)
        if known != path[: len(known)]:
            pairs = enumerate(zip(known, path, strict=False))
            self.shared[callee] = known[: next((at for at, (a, b) in pairs if a != b), len(path))]

    def _frames(self, node: FuncNode, stage: StageDomain) -> list[StageLoop]:
        choice, places = node.choice, []
        if not node.path:
            places = [ComputeAt.TILE, ComputeAt.ROW] if has_rows(choice, stage) else [ComputeAt.TILE]
        places += [ComputeAt.BLOCK] if choice.vector in stage.loops else []
        if stage.serial[bool(stage.turns) :] and choice.lanes is not Lanes.TERMS:
            places.insert(int(not node.path) if choice.rdom_outside else len(places), ComputeAt.STEP)
        return [StageLoop(stage, place) for place in places]

    def pitch(self, name: str) -> int:
        """Estimates how many bytes one row of a Func's storage takes."""
        graph, node = self.graph, self.nodes.get(name)
        box, vector = graph.regions[name], node.choice.vector if node else 0
        length = extent(box[vector]) if box else 1
        if node and node.path:
            root = self.nodes[node.path[0].stage.func].choice
            length = 1 if node.in_registers else min(length, root.tile_width or length)
        return length * graph.element_bytes[name]

    def stored_bytes(self, name: str) -> int:
        """Estimates how much of it exists at once, where that may be more than a cache holds."""
        graph, node = self.graph, self.nodes.get(name)
        size = volume(graph.regions[name]) * graph.element_bytes[name]
        if node and node.path:
            root = self.nodes[node.path[0].stage.func]
            box, choice = graph.regions[root.name], root.choice
            for dim, tile in ((choice.vector, choice.tile_width), (choice.row, choice.tile_height)):
                size = size * tile // extent(box[dim]) if tile and dim < len(box) and tile < extent(box[dim]) else size
            return size if len(node.path) == 1 else 0
        return size

    def strides(self, name: str) -> dict[int, int]:
        return self._known_strides.get(name) or self._known_strides.setdefault(name, self._strides(name))

    def _strides(self, name: str) -> dict[int, int]:
        """Gives the strides, in elements, of the dimensions along which neighbours lie close together."""
        graph = self.graph
        if buffer := graph.buffers.get(name) or graph.outputs.get(name):
            strides = {dim: own.stride and graph.affine(own.stride).constant for dim, own in enumerate(buffer.dims)}
            return {dim: int(stride) for dim, stride in strides.items() if stride} or {0: 1}
        choice = self.plan.get(name, FuncPlan())
        if is_interleaved(graph, name, choice):
            return {0: 1, 1: extent(graph.regions[name][0])}
        return {choice.vector: 1}


def has_rows(choice: FuncPlan, stage: StageDomain) -> bool:
    return choice.row in stage.loops and choice.row != choice.vector


def is_interleaved(graph: Graph, name: str, choice: FuncPlan) -> bool:
    """Tells whether its storage keeps a short first dimension inside the vectorised one."""
    is_unrolled = choice.channels is Channels.UNROLLED and choice.vector == 1 and choice.row != 0
    return is_unrolled and extent(graph.regions[name][0]) <= MOST_UNROLLED_CHANNELS


def vector_innermost(graph: Graph, node: FuncNode) -> tuple[StorageDim, ...]:
    """Orders the storage with the vectorised dimension innermost. It is empty if the default does that."""
    args, vector = graph.functions[node.name].args, node.choice.vector
    return tuple(map(StorageDim, sorted(args, key=lambda var: var != args[vector]))) if vector else ()


def _path(shared: tuple[StageLoop, ...], wish: ComputeAt) -> tuple[StageLoop, ...]:
    for place in range(min(wish, ComputeAt.BLOCK), ComputeAt.ROOT, -1):
        for depth in reversed(range(len(shared))):
            if shared[depth].place == place and (place != ComputeAt.STEP or wish is ComputeAt.STEP):
                return shared[: depth + 1]
    return ()
