"""The time that a Plan is expected to take: arithmetic, plus the lines that miss each cache, over the cores."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.compiler.autoschedule import arithmetic
from farm.compiler.autoschedule.affine import IntBox, VarRanges, extent, hull, volume
from farm.compiler.autoschedule.graph import Graph, StageDomain
from farm.compiler.autoschedule.nests import Nest, nest_of
from farm.compiler.autoschedule.plan import ComputeAt, Plan
from farm.compiler.autoschedule.summaries import StageSummary
from farm.compiler.autoschedule.tree import FuncNode, Tree
from farm.compiler.autoschedule.weights import Weights

_USABLE = (0.7, 1.4)  # of a cache; the two results are averaged, since misses set in gradually
_LAUNCH, _TASK = 15_000.0, 150.0  # cycles to wake the threads, and to hand one a task
_TASKS_PER_CORE = 8
_GUARDED = 5.0


class CycleCounts(NamedTuple):
    """The cycles spent on arithmetic, and on misses in the first and the second cache."""

    arithmetic: float = 0.0
    first_misses: float = 0.0
    second_misses: float = 0.0


@dataclass
class Production:
    """One computation of a Func over one box, with the Funcs that are computed inside it."""

    node: FuncNode
    nests: list[Nest] = field(default_factory=list)
    children: list[tuple[Production, bool]] = field(default_factory=list)  # and whether each slides
    costs: list[CycleCounts] = field(default_factory=list)  # of each nest, with its children

    @property
    def cost(self) -> CycleCounts:
        return CycleCounts(*map(sum, zip(*self.costs, strict=True))) if len(self.costs) != 1 else self.costs[0]


class Parallelism(NamedTuple):
    """How a stage at the root is shared among the cores."""

    tasks: int  # 1: it is not
    across_runs: bool  # the tiles of one band are tasks too
    cycles: float


class Model:
    def __init__(self, graph: Graph, weights: Weights | None = None) -> None:
        w, slowness = weights or Weights(), graph.machine.scalar_work
        self.graph = graph
        self.weights = w._replace(row=w.row * slowness, clamp=w.clamp * slowness, production=w.production * slowness)
        self.work = 0
        self._placed: dict[Hashable, Production] = {}
        self._needs: dict[Hashable, dict[str, IntBox]] = {}
        self._numbers: dict[Hashable, int] = {}

    def time(self, plan: Plan) -> float:
        stages = (pair for root in self.roots(plan) for pair in zip(root.nests, root.costs, strict=True))
        return sum(self.parallelism(nest, cost).cycles for nest, cost in stages)

    def cycles(self, root: Production, slowness: float) -> float:
        """In those of a clock that is so many times as fast. Memory takes as long by either."""
        costs = (cost._replace(arithmetic=cost.arithmetic * slowness) for cost in root.costs)
        return sum(self.parallelism(nest, cost).cycles for nest, cost in zip(root.nests, costs, strict=True))

    def roots(self, plan: Plan) -> list[Production]:
        tree = self.tree = Tree(self.graph, plan)
        self.work += 6 * len(tree.nodes)
        # Equal numbers mean equal subtrees, so that a change to a plan costs only what it touches.
        self._keys: dict[str, int] = {}
        for node in reversed(tree.nodes.values()):
            layouts = [
                (
                    other.choice.vector,
                    other.choice.channels,
                    tree.stored_bytes(name) >> 20,
                    not other.path,
                    node.is_reduction and tree.pitch(name),
                )
                for summary in node.summaries.values()
                for name in summary.reads
                if (other := tree.nodes.get(name))
            ]
            children = [self._keys[child.name] for child in node.children]
            key = (node.choice, node.path[-1:], *node.summaries.values(), *layouts, *children)
            self._keys[node.name] = self._numbers.setdefault(key, len(self._numbers))
        return [self._place(node, self.graph.regions[node.name]) for node in tree.nodes.values() if not node.path]

    def parallelism(self, nest: Nest, cost: CycleCounts) -> Parallelism:
        misses, cores = cost.first_misses + cost.second_misses, self.graph.cores
        alone = max(cost.arithmetic, misses) + self.weights.exposed * min(cost.arithmetic, misses)
        bands = nest.count(nest.outside) * nest.tiles(nest.row)
        across_runs = bands < _TASKS_PER_CORE * cores and nest.tiles(nest.run) > 1
        tasks = bands * nest.tiles(nest.run) if across_runs else bands
        # At the end, the cores wait half a task for the last of them.
        shared = (alone + tasks * _TASK) * (1 / min(cores, tasks) + 0.5 / tasks) + _LAUNCH
        return Parallelism(tasks, across_runs, shared) if shared < alone else Parallelism(1, False, alone)

    def _place(self, node: FuncNode, box: IntBox, follows_rows: bool = False) -> Production:
        key = self._keys[node.name], box, follows_rows
        if key not in self._placed:
            placed = Production(node)
            for stage, scope in list(self.graph.stage_scopes(node.name, box, node.summaries))[::-1]:
                placed.nests.append(nest := nest_of(self.graph, node, stage, scope, follows_rows))
                placed.costs.append(self._cost(placed, nest, follows_rows))
                self.work += 50 + len(node.summaries[stage].loads)
            if _has_fused_rows(placed):
                placed.costs[1:] = [CycleCounts(cost.arithmetic) for cost in placed.costs[1:]]
            self._placed[key] = placed
        return self._placed[key]

    def _reads(self, summary: StageSummary, scope: VarRanges) -> dict[str, IntBox]:
        key = summary, *scope.values()
        if key not in self._needs:
            self._needs[key] = summary.needs(scope)
        return self._needs[key]

    def _spread(
        self, node: FuncNode, stage: StageDomain, scope: VarRanges, within: list[FuncNode]
    ) -> dict[str, IntBox]:
        """Gives what is touched while the stage covers `scope`, by it and by those Funcs."""
        boxes = dict(self._reads(node.summaries[stage], scope))
        boxes[node.name] = hull(boxes.get(node.name), tuple([coord.over(scope) for coord in stage.written]))
        for other in within:
            for own, inner in self.graph.stage_scopes(other.name, boxes[other.name], other.summaries):
                for name, box in self._reads(other.summaries[own], inner).items():
                    boxes[name] = hull(boxes.get(name), box)
        self.work += 4 * len(within) + 4
        return boxes

    def _descendants(self, node: FuncNode, stage: StageDomain) -> list[FuncNode]:
        depth = len(node.path)
        nodes = self.tree.nodes.values() if node.children else ()
        return [other for other in nodes if len(other.path) > depth and other.path[depth].stage is stage]

    def _cost(self, placed: Production, nest: Nest, follows_rows: bool) -> CycleCounts:
        node, stage = placed.node, nest.stage
        below, summary = self._descendants(node, stage), node.summaries[stage]
        readers = [summary, *(each for other in below if other.in_registers for each in other.summaries.values())]
        anchors = {other: [frame.place for frame in other.path if frame.stage is stage][-1] for other in below}
        own = arithmetic.cycles(self.tree, nest, summary, self.weights)
        levels = [_Level(ComputeAt.ROOT, 1, self._spread(node, stage, nest.scope, below), below)]
        for place, scope, count in nest.levels():
            outer = levels[-1]
            within = [other for other in outer.within if anchors[other] is not outer.place]
            level = _Level(place, count, self._spread(node, stage, scope, within), within)
            points = volume(scope.values())
            level.most = {name: points * loads for name, loads in summary.scattered.items()}
            for child in within:
                if child.path[-1] == (stage, place):
                    times, box, slides = self._production(child, level, outer)
                    is_stepped = nest.row not in nest.block and (
                        follows_rows or extent(nest.scope.get(nest.row, (0, 0))) > 1
                    )
                    inner = self._place(child, box, is_stepped and not slides and place is not ComputeAt.TILE)
                    placed.children.append((inner, slides))
                    level.sizes[child.name] = self._bytes(child.name, level.boxes[child.name])
                    level.productions.append((times, cost := inner.cost))
                    border = max(map(nest.border_share, inner.nests)) if child.in_registers else 0
                    own += times * self._overall(
                        cost.arithmetic * (1 + self.weights.border * border), child, slides, readers
                    )
            levels.append(level)
        stored: dict[str, float] = {}
        for level in reversed(levels):
            stored |= level.sizes
            inner_names = {other.name for other in level.within}
            outer_names = (name for name in level.boxes if name not in inner_names)
            level.held = sum(stored.values()) + sum(self._spanned(level, name, arithmetic.LINE) for name in outer_names)
        sizes = self.graph.machine.cache_bytes
        misses = (sum(self._misses(levels, cache, sizes[cache] * share) for share in _USABLE) for cache in (0, 1))
        return CycleCounts(own, *(total / len(_USABLE) for total in misses))

    def _overall(self, cycles: float, child: FuncNode, slides: bool, readers: list[StageSummary]) -> float:
        """Adds the work of starting a production to the cycles of its loops."""
        w = self.weights
        if not child.in_registers:
            return cycles + w.production + (0 if slides else w.allocation)
        # A block that is read at computed places has no constant size, so each of its unrolled copies is guarded.
        is_scattered = any(child.name in summary.scattered for summary in readers)
        return _GUARDED * cycles + w.production + w.allocation if is_scattered else cycles

    def _production(self, child: FuncNode, level: _Level, outer: _Level) -> tuple[float, IntBox, bool]:
        """Tells how often a Func is computed, over what, and whether it keeps what earlier rows computed."""
        box, whole = level.boxes[child.name], outer.boxes[child.name]
        moving = [dim for dim, span in enumerate(box) if extent(span) != extent(whole[dim])]
        rows = level.count / outer.count
        if (level.place, outer.place) == (ComputeAt.ROW, ComputeAt.TILE) and len(moving) == 1 and rows > 1:
            dim = moving[0]
            step = max(round((extent(whole[dim]) - extent(box[dim])) / (rows - 1)), 1)
            var = self.graph.functions[child.name].args[dim]
            is_pure = all(stage.loops.get(dim) == var for stage in child.summaries)
            readers = (each for node in self.tree.nodes.values() for each in node.summaries.values())
            if (
                is_pure
                and not any((child.name, dim) in each.unsteady for each in readers)
                and rows * extent(box[dim]) > 1.2 * extent(whole[dim])
            ):
                fresh = (*box[:dim], (box[dim][1] - step + 1, box[dim][1]), *box[dim + 1 :])
                return outer.count * extent(whole[dim]) / step, fresh, True
        return level.count, box, False

    def _bytes(self, name: str, box: IntBox) -> float:
        return volume(box) * self.graph.element_bytes[name]

    def _spanned(self, level: _Level, name: str, gap: float) -> float:
        """Counts the bytes touched, and `gap` for each run. Slanted or scattered reads touch little of their box."""
        size = self._bytes(name, box := level.boxes[name])
        if size > (most := level.most.get(name, math.inf) * self.graph.element_bytes[name]):
            return min(size, self.weights.scattered * most)
        return size * (1 + gap / self._run(name, box))

    def _run(self, name: str, box: IntBox) -> float:
        """Gives the bytes of the box that lie together. What is computed within a loop is stored with no gaps."""
        node, whole = self.tree.nodes.get(name), self.graph.regions[name]
        if node and node.path:
            return math.inf
        run, first = self.graph.element_bytes[name], min(self.tree.strides(name).items(), key=lambda pair: pair[1])[0]
        for dim in sorted(range(len(box)), key=lambda dim: dim != first):
            run *= extent(box[dim])
            if extent(box[dim]) < extent(whole[dim]):
                return run
        return math.inf

    def _fetches(self, level: _Level, cache: int, skipped: set[str]) -> Iterator[tuple[str, float]]:
        """Gives the cycles to bring in, once, each buffer that one iteration uses."""
        machine, w = self.graph.machine, self.weights
        for name in level.boxes:
            if name not in skipped:
                byte, restart = (w.second_byte, w.second_restart) if cache else (w.first_byte, w.first_restart)
                cycles = byte * self._spanned(level, name, restart)
                if cache and (share := min(self.tree.stored_bytes(name) / machine.cache_bytes[2], 1)):
                    cycles += w.memory * machine.memory_cycles * share * self._spanned(level, name, w.memory_restart)
                yield name, cycles

    def _misses(self, levels: list[_Level], cache: int, room: float) -> float:
        """Goes inwards to the first loop whose iterations fit. Each of those finds what the one before it left."""
        total = 0.0
        for level, inner in zip(levels, [*levels[1:], None], strict=True):
            if level.held <= room or inner is None:
                fetched = dict(self._fetches(level, cache, {other.name for other in level.within}))
                if level.held <= room and level.place is ComputeAt.TILE:
                    everywhere = [name for name in fetched if level.boxes[name] == levels[0].boxes[name]]
                    total += sum(map(fetched.pop, everywhere))
                own = level.count * sum(fetched.values())
                spilled = sum(times * cost[1 + cache] for times, cost in level.productions) if level.held > room else 0
                return total + max(own, spilled)
            total += sum(times * cost[1 + cache] for times, cost in level.productions)
            if inner.held <= room and inner.place is not ComputeAt.TILE:
                elsewhere = level.boxes.keys() - inner.boxes.keys() | {other.name for other in inner.within}
                return total + level.count * sum(cycles for _, cycles in self._fetches(level, cache, elsewhere))
        return total


def _has_fused_rows(placed: Production) -> bool:
    """Tells whether `fuse_stage_rows` will take each row through all its stages at once."""
    if placed.node.path or placed.children or not any(nest.stage.is_scan for nest in placed.nests):
        return False
    for nest in placed.nests:
        (down, _), *_ = nest.stage.written[-1].slopes or (("", 0),)
        is_outermost = down == nest.row or (nest.rdom_outside and nest.steps == (down,) and nest is placed.nests[-1])
        if not is_outermost or down in nest.block or nest.tile or nest.outside or len(nest.stage.written) < 2:
            return False
    return True


@dataclass
class _Level:
    """One iteration of a loop."""

    place: ComputeAt
    count: float
    boxes: Mapping[str, IntBox]
    within: list[FuncNode]
    sizes: dict[str, float] = field(default_factory=dict)  # in bytes, of the Funcs computed here
    productions: list[tuple[float, CycleCounts]] = field(default_factory=list)
    most: dict[str, float] = field(default_factory=dict)  # loads, of what it reads at computed places
    held: float = 0  # bytes that are in use
