"""Finds a Plan of low cost: places each Func in turn, consumers first, and then improves one decision at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import permutations

from farm.compiler.autoschedule.affine import extent, volume
from farm.compiler.autoschedule.cost import Model
from farm.compiler.autoschedule.graph import Graph
from farm.compiler.autoschedule.nests import may_vectorise_terms
from farm.compiler.autoschedule.plan import Channels, ComputeAt, FuncPlan, Lanes, Plan
from farm.compiler.autoschedule.summaries import StageSummary
from farm.compiler.autoschedule.tree import MOST_CHANNELS, MOST_UNROLLED_CHANNELS, FuncNode, Tree

Change = dict[str, FuncPlan]

# The search is limited by the work that it has done and not by a clock, so that its result is always the same.
ALLOWANCE = 250_000
_GAIN = 0.998  # a change must gain this much of the whole, so that ties go to the plainer choice
_PANEL = 64  # points across a tile as narrow as one block
_TRIVIAL = 1.0  # cycles
_BLOCKS = ((1, 1), (2, 1), (4, 1), (1, 4), (1, 6), (1, 8), (2, 4), (2, 6), (3, 4), (4, 4), (4, 6))  # width and height
_TILES = ((0, 32), (512, 128), (256, 32), (128, 16))  # to try at once, since the sizes on the way may gain nothing
_LONG_SUM = 16  # terms
_HOPELESS = 1.5  # a place that starts this much slower is not refined, unless it is a block's or a tile's


def first_plan(graph: Graph) -> dict[str, FuncPlan]:
    """Puts every Func at the root, except those that cost no more than loading them would."""
    plan: dict[str, FuncPlan] = {}
    walked: dict[str, int] = {}  # the dimension along which its first consumer's vectors run
    for name in graph.free:
        choice = plan[name] = _first_choice(graph, name, walked.get(name, 0))
        for stage in graph.stages[name]:
            along = stage.serial[bool(stage.turns)] if stage.is_scatter else stage.loops.get(choice.vector, "")
            for source, dims in graph.summaries.of(name, stage.index, frozenset()).reads.items():
                for dim, coords in enumerate(dims):
                    if any(coord.slope(along) for coord in coords):
                        walked.setdefault(source, dim)
    return plan


def _first_choice(graph: Graph, name: str, walked: int) -> FuncPlan:
    lengths, stages = [extent(span) for span in graph.regions[name]], graph.stages[name]

    def unsuitability(dim: int) -> tuple[bool, int, bool]:
        return lengths[dim] <= MOST_UNROLLED_CHANNELS, sum(dim not in stage.loops for stage in stages), dim != walked

    dims = sorted(range(len(lengths)), key=unsuitability)
    vector = dims[0] if dims else 0
    rows = sorted(dims[1:], key=lambda dim: lengths[dim] <= MOST_CHANNELS)
    summary = graph.summaries.of(name, 0, frozenset())
    is_trivial = name in graph.inlinable and len(summary.loads) <= 1 and sum(summary.cycles.values()) <= _TRIVIAL
    is_packed = vector == 1 and lengths[0] <= MOST_UNROLLED_CHANNELS
    choice = FuncPlan(ComputeAt.INLINE if is_trivial else ComputeAt.ROOT, vector)
    if rows:
        choice = choice._replace(row=rows[0], tile_height=_share(lengths[rows[0]], graph.cores, 1))
    elif dims:
        least = 1 if any(stage.serial for stage in stages) else 1024
        choice = choice._replace(tile_width=_share(lengths[vector], graph.cores, least))
    return choice._replace(channels=Channels.UNROLLED) if is_packed else choice


def _share(length: int, cores: int, least: int) -> int:
    return max(1 << max(length // (8 * cores), 1).bit_length() - 1, least) if cores > 1 else 0


def _resized(size: int, length: int, least: int) -> list[int]:
    now = size or 1 << (length - 1).bit_length()
    sizes = now * 2, now // 2, now // 8, length
    return [each if each < length else 0 for each in sizes if each >= min(least, length)]


def tilings(graph: Graph, node: FuncNode) -> Iterator[FuncPlan]:
    choice, box = node.choice, graph.regions[node.name]
    widths = _resized(choice.tile_width, extent(box[choice.vector]), 1 if node.is_reduction else 16) if box else []
    heights = _resized(choice.tile_height, extent(box[choice.row]), 1) if choice.row < len(box) else []
    for width in widths:
        yield choice._replace(tile_width=width)
    for height in heights:
        yield choice._replace(tile_height=height)
    if node.children and heights and not (choice.tile_width and choice.tile_height):
        yield from (choice._replace(tile_width=width, tile_height=height) for width, height in _TILES)
    if choice.tile_height and heights and len(widths) > 2:
        yield choice._replace(tile_width=widths[1], tile_height=heights[0])
        yield from (choice._replace(tile_width=width, tile_height=0) for width in (widths[2], _PANEL))


def shapes(graph: Graph, node: FuncNode, with_blocks: bool = True) -> Iterator[FuncPlan]:
    """Proposes other loops for one Func, apart from its tiles."""
    choice, lengths = node.choice, [extent(span) for span in graph.regions[node.name]]
    stages = graph.stages[node.name]
    periods = {var for summary in node.summaries.values() for var in summary.periods}
    others = [length for dim, length in enumerate(lengths) if dim not in (choice.vector, choice.row)]
    if any(1 < length <= MOST_CHANNELS for length in others):
        yield from (choice._replace(channels=channels) for channels in Channels)
    if periods:
        period = max(period for summary in node.summaries.values() for period in summary.periods.values())
        for lanes in (Lanes.POINTS, Lanes.PHASES):
            for height in (1, period):
                yield choice._replace(lanes=lanes, height=height)
                yield choice._replace(lanes=lanes, height=height, channels=Channels.UNROLLED)
    if any(stage.serial for stage in stages):
        yield choice._replace(rdom_outside=not choice.rdom_outside)
        yield choice._replace(lanes=Lanes.POINTS if choice.lanes is Lanes.NONE else Lanes.NONE)
        if any(may_vectorise_terms(graph, stage) for stage in stages):
            yield from (choice._replace(lanes=Lanes.TERMS, width=width) for width in (1, 4))
    holds_sums = node.is_reduction or any(child.in_registers and child.is_reduction for child in node.children)
    if holds_sums and not node.in_registers:
        blocks = (block for block in _BLOCKS if with_blocks or block[1] == 1)
        yield from (choice._replace(width=width, height=height) for width, height in blocks)
    if _is_transposing(graph, node):
        yield from (choice._replace(height=height) for height in (1, 2, 4, 8, 16))
    for dim, length in enumerate(lengths):
        if dim != choice.vector and length > MOST_UNROLLED_CHANNELS:
            yield from [_turned(choice, dim)] * (node.is_reduction or not node.path or _is_transposing(graph, node))
            yield choice._replace(row=dim)


def _is_transposing(graph: Graph, node: FuncNode) -> bool:
    """Tells whether its rows run along an earlier dimension of something that it reads than its vectors do."""
    for stage, summary in node.summaries.items():
        run, row = (stage.loops.get(dim, "") for dim in (node.choice.vector, node.choice.row))
        for load in summary.loads:
            across, down = ([dim for dim, coord in enumerate(load.coords) if coord.slope(var)] for var in (run, row))
            if across and down and down[0] < across[0]:
                return True
    return False


def _turned(choice: FuncPlan, dim: int) -> FuncPlan:
    if dim != choice.row:
        return choice._replace(vector=dim)
    width = choice.tile_height and max(choice.tile_height, 64)
    return choice._replace(vector=dim, row=choice.vector, tile_width=width, tile_height=choice.tile_width)


def placements(tree: Tree, name: str) -> Iterator[Change]:
    graph, choice = tree.graph, tree.plan[name]
    if name in graph.at_root:
        return
    if name in graph.inlinable:
        yield {name: choice._replace(place=ComputeAt.INLINE)}
    rooted = Tree(graph, {**tree.plan, name: choice._replace(place=ComputeAt.ROOT)}) if name in tree.inlined else tree
    shared = rooted.shared.get(name, ())
    for place in sorted({ComputeAt.ROOT, *(frame.place for frame in shared)}):
        yield {name: choice._replace(place=place)}


def turns(tree: Tree, name: str) -> Iterator[Change]:
    """Vectorises a reduction along another dimension, with a transposed copy of what it reads."""
    graph, choice = tree.graph, tree.plan[name]
    if name not in tree.nodes or not any(stage.serial for stage in graph.stages[name]):
        return
    if choice.row < len(graph.regions[name]):
        for callee in sorted(graph.callees[name] & tree.inlined & tree.plan.keys()):
            if choice.row < len(graph.regions[callee]):
                for place in (ComputeAt.TILE, ComputeAt.ROW):
                    turned = _turned(choice, choice.row)
                    copy = _turned(tree.plan[callee], choice.row)._replace(place=place)
                    yield {name: turned._replace(place=place), callee: copy}


def blockings(tree: Tree, name: str) -> Iterator[Change]:
    """Gives a contraction a block of registers along each pair of dimensions, with its vectors' operand packed."""
    graph = tree.graph
    hosts = [
        node
        for node in tree.nodes.values()
        if node.name != name and any(name in s.reads for s in node.summaries.values())
    ]
    if name not in tree.nodes or len(hosts) != 1 or hosts[0].name not in tree.plan or name in graph.at_root:
        return
    host, stage = hosts[0], max(graph.stages[name], key=lambda stage: volume(stage.rvars.values()))
    if host.is_reduction or len(host.summaries) > 1 or volume(stage.rvars.values()) < _LONG_SUM:
        return
    ((outer, summary),) = host.summaries.items()
    own_dims = {dim: _dim_along(summary, name, var) for dim, var in outer.loops.items()}
    lengths, operands = (
        [extent(span) for span in graph.regions[host.name]],
        graph.summaries.of(name, stage.index, frozenset()),
    )
    lanes = max(graph.machine.vector_bytes // graph.element_bytes[name], 1)
    for vector, row in permutations(
        [dim for dim, own in own_dims.items() if own in stage.loops and lengths[dim] > 4], 2
    ):
        if vector != host.choice.vector and _fills_vectors(lengths[host.choice.vector], lanes):
            continue
        run, down = (stage.loops[own_dims[dim] or 0] for dim in (vector, row))
        packed = [load.source for load in operands.loads if run in load.free and down not in load.free]
        if not packed or not any(down in load.free and run not in load.free for load in operands.loads):
            continue
        change = {name: FuncPlan(ComputeAt.BLOCK, own_dims[vector] or 0, own_dims[row] or 0)}
        for source in tree.plan.keys() & packed:
            dim = _dim_along(operands, source, run) or 0
            rows = [at for at, span in enumerate(graph.regions[source]) if at != dim and extent(span) > 4]
            change[source] = FuncPlan(ComputeAt.TILE, dim, min(rows, default=dim), channels=Channels.UNROLLED)
            change[source] = change[source]._replace(height=4 if dim > min(rows, default=dim) else 1)
        width = min(graph.machine.registers // 8, -(-lengths[vector] // lanes))
        choice = FuncPlan(ComputeAt.ROOT, vector, row, width=width, height=6, tile_width=width * lanes)
        change[host.name] = choice._replace(tile_height=_share(lengths[row], graph.cores, 96))
        for source in {load.source for load in operands.loads} & tree.nodes.keys() & tree.plan.keys() - {*change}:
            change[source] = tree.plan[source]._replace(place=ComputeAt.ROOT)
        yield change


def _fills_vectors(length: int, lanes: int) -> bool:
    return length >= 0.9 * -(-length // (2 * lanes)) * 2 * lanes


def _dim_along(summary: StageSummary, source: str, var: str) -> int | None:
    return next((dim for dim, coords in enumerate(summary.reads[source]) if any(c.slope(var) for c in coords)), None)


class Search:
    def __init__(self, model: Model, start: Plan | None = None) -> None:
        self.graph, self.model = model.graph, model
        self._earlier_work = model.work + self.graph.summaries.work
        self.plan: Plan = start or first_plan(self.graph)
        self.time = self.model.time(self.plan)
        self._limit, self._tries_blocks = 0, True

    @property
    def work(self) -> int:
        return self.model.work + self.graph.summaries.work - self._earlier_work

    @property
    def _has_room(self) -> bool:
        return self.work < self._limit

    def run(self, allowance: int = ALLOWANCE) -> Plan:
        # A tall block would stay for what it saves on producers that are not yet placed.
        free, self._tries_blocks = self.graph.free, False
        for done, name in enumerate(free):
            self._limit = allowance * (done + 1) * 2 // (3 * len(free))
            self._place(name)
        self._limit = allowance
        before, self._tries_blocks = None, True
        while before != self.time and self._has_room:
            before = self.time
            for name in free:
                if self._has_room and name in Tree(self.graph, self.plan).nodes:
                    self.plan, self.time = self._refined(self.plan, self.time, [name])
            for name in free:
                if self._has_room:
                    self._place(name)
        return self.plan

    def fitted_around(self, name: str, allowance: int) -> Plan:
        """Gives the plan with the loops of one Func, and those around it, changed to suit its place."""
        self._limit = self.work + allowance
        return self._fitted(self.plan, self.time, name)[0]

    def _fitted(self, plan: Plan, time: float, name: str) -> tuple[Plan, float]:
        if not (node := Tree(self.graph, plan).nodes.get(name)):
            return plan, time
        return self._refined(plan, time, [name, *dict.fromkeys(frame.stage.func for frame in reversed(node.path))])

    def _place(self, name: str) -> None:
        """Tries each place for a Func. One may pay only once its loops suit it, so each is refined first."""
        tree = Tree(self.graph, self.plan)
        changes = [*placements(tree, name), *turns(tree, name), *blockings(tree, name)] or [{}]
        plans: list[Plan] = [{**self.plan, **change} for change in changes]
        timed = sorted(((self.model.time(plan), at) for at, plan in enumerate(plans)))
        for time, at in timed:
            plan = plans[at]
            has_hope = time < _HOPELESS * self.time or plan[name].place in (
                ComputeAt.TILE,
                ComputeAt.BLOCK,
                ComputeAt.STEP,
            )
            if self._has_room and has_hope:
                plan, time = self._fitted(plan, time, name)
            if time < self.time * _GAIN or (time <= self.time and plan[name].place is ComputeAt.INLINE):
                self.plan, self.time = plan, time

    def _refined(self, plan: Plan, time: float, names: list[str]) -> tuple[Plan, float]:
        before = None
        while before != time and self._has_room:
            before = time
            for name in names:
                node = Tree(self.graph, plan).nodes[name]
                plan, time = self._best(plan, time, name, shapes(self.graph, node, self._tries_blocks))
                if not node.path:
                    node.choice = plan[name]
                    plan, time = self._best(plan, time, name, tilings(self.graph, node))
        return plan, time

    def _best(self, plan: Plan, time: float, name: str, choices: Iterable[FuncPlan]) -> tuple[Plan, float]:
        best = plan
        for choice in dict.fromkeys(choices) if self._has_room else ():
            if choice != plan[name] and (other := self.model.time({**plan, name: choice})) < time * _GAIN:
                best, time = {**plan, name: choice}, other
        return best, time
