"""The loops that a FuncPlan gives one stage over a region of known size."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from farm.compiler.autoschedule.affine import FAR, Affine, IntRange, VarRanges, extent
from farm.compiler.autoschedule.graph import Graph, StageDomain
from farm.compiler.autoschedule.overruns import may_overrun
from farm.compiler.autoschedule.plan import Channels, ComputeAt, Lanes
from farm.compiler.autoschedule.summaries import StageSummary, Unrolling
from farm.compiler.autoschedule.tree import MOST_CHANNELS, MOST_UNROLLED_CHANNELS, FuncNode, has_rows
from farm.compiler.lower.loops.running_sums import FEWEST_RUNNING_ROWS, SHORTEST_RUNNING
from farm.compiler.lower.vector.lookups import REACH_POINTS

_MOST_BLOCK_COPIES = 48
_MOST_UNROLLED_WORK = 1000  # operations
_SHORT_RVAR, _SHORT_RDOM = 4, 25
_FARTHEST_REACH = 4096


@dataclass
class Nest:
    stage: StageDomain
    scope: VarRanges
    run: str = ""  # the variable of the BLOCK loop
    row: str = ""  # and of the ROW loop
    vector: str = ""  # `run`, or an RVar, or none
    lanes: int = 1
    phases: int = 1
    block: dict[str, int] = field(default_factory=dict)  # points in one block, along each variable that has several
    tile: dict[str, int] = field(default_factory=dict)  # likewise, in blocks
    short: tuple[str, ...] = ()  # RVars that are unrolled
    steps: tuple[str, ...] = ()  # the other serial RVars
    inside: list[str] = field(default_factory=list)  # between `run` and `row`
    outside: list[str] = field(default_factory=list)  # around the tiles
    rdom_outside: bool = False
    copies: tuple[Unrolling, ...] = ()
    guarded: frozenset[str] = frozenset()  # the variables of `block` whose last block has a guard
    shifted: frozenset[str] = frozenset()  # of an output: those whose last block overlaps, in calls that have room
    has_boundary: bool = False  # it clamps some coordinate
    is_clamped: bool = False  # along `run`, so that the blocks at each end take a slower path
    running_terms: int = 0
    is_running: bool = False  # its sum is carried from row to row
    table_reach: int | None = None  # as in `tabulate`, if it has tables

    def blocks(self, var: str) -> int:
        return -(-extent(self.scope[var]) // self.block.get(var, 1)) if var else 1

    @property
    def outer_steps(self) -> tuple[str, ...]:
        """The STEP loop and those around it. A scatter's is its second, so that vectors can prepare a row for it."""
        return self.steps[1:] if self.stage.is_scatter and self.steps[1:] else self.steps

    def tiles(self, var: str) -> int:
        return -(-self.blocks(var) // self.tile[var]) if var in self.tile else 1

    def count(self, variables: tuple[str, ...] | list[str]) -> int:
        return math.prod(map(self.blocks, variables))

    def border_share(self, inner: Nest) -> float:
        """Gives the share of its blocks in which a nest within them meets a clamp or a guard."""
        share = 2 * inner.is_clamped / self.blocks(self.run)
        for var in self.guarded if inner.guarded else ():
            is_met = inner.run in inner.guarded if var == self.run else bool(inner.guarded - {inner.run})
            share += is_met * (extent(self.scope[var]) % self.block[var] > 0) / self.blocks(var)
        return min(share, 1)

    def levels(self) -> list[tuple[ComputeAt, VarRanges, float]]:
        """Lists, outermost first, what one iteration of each loop covers and how many there are in all."""
        tiles = self.tiles(self.run) * self.tiles(self.row)
        tile = {var: size * self.block.get(var, 1) for var, size in self.tile.items()}
        levels: list[tuple[ComputeAt, dict[str, int], float]] = [
            (ComputeAt.TILE, dict.fromkeys(self.outside, 1) | tile, self.count(self.outside) * tiles)
        ]
        if self.row:
            levels += [(ComputeAt.ROW, {self.row: 1}, self.blocks(self.row) / self.tiles(self.row))]
        if self.run:
            runs = self.blocks(self.run) / self.tiles(self.run)
            levels += [(ComputeAt.BLOCK, dict.fromkeys((self.run, *self.inside), 1), runs * self.count(self.inside))]
        if self.steps:
            step = ComputeAt.STEP, dict.fromkeys(self.outer_steps, 1), self.count(self.outer_steps)
            levels.insert(1 if self.rdom_outside else len(levels), step)
        result: list[tuple[ComputeAt, VarRanges, float]] = []
        scope, total = self.scope, 1.0
        for place, sizes, count in levels:
            covered = {var: _middle(scope[var], max(size, self.block.get(var, 1))) for var, size in sizes.items()}
            scope, total = {**scope, **covered}, total * count
            result.append((place, scope, total))
        return result


def _middle(span: IntRange, size: int) -> IntRange:
    """Takes one block from the middle of a range, since at the edges clamps would hide how much is read."""
    if size >= extent(span):
        return span
    start = span[0] + extent(span) // size // 2 * size
    return start, start + size - 1


def natural_lanes(graph: Graph, stage: StageDomain, summary: StageSummary, var: str) -> int:
    """Fills a register with the narrowest type loaded or stored, unless the widest would then need many."""
    stored = [type_.bytes for type_ in graph.functions[stage.func].types]
    loaded = [load.bytes for load in summary.loads if var in load.free and not any(c.irregular for c in load.coords)]
    widest = max(stored + [kind.bytes for kind in summary.cycles if var in kind.free])
    narrowest = min(stored if stage.serial and var not in stage.serial else stored + loaded)
    return max(graph.machine.vector_bytes // max(narrowest, min(widest, 4) // graph.machine.widest_vectors), 1)


def nest_of(graph: Graph, node: FuncNode, stage: StageDomain, scope: VarRanges, follows_rows: bool) -> Nest:
    """`follows_rows` says that the loop around it takes one row at a time, and computes it afresh for each."""
    choice, summary = node.choice, node.summaries[stage]
    nest = Nest(stage, scope, stage.loops.get(choice.vector, ""), steps=stage.serial)
    nest.row = stage.loops[choice.row] if has_rows(choice, stage) else ""
    nest.rdom_outside = choice.rdom_outside and not (choice.lanes is Lanes.TERMS and may_vectorise_terms(graph, stage))
    in_registers = node.in_registers
    _vectorise(graph, node, nest, in_registers)
    most = min(_MOST_BLOCK_COPIES, _MOST_UNROLLED_WORK // max(summary.size, 1))
    room = most * nest.lanes // nest.block.get(nest.run, 1)
    for var in () if nest.vector in stage.serial else stage.loops.values():
        length = extent(scope[var])
        is_channel = var != nest.row and length <= MOST_UNROLLED_CHANNELS and choice.channels is Channels.UNROLLED
        times = length if is_channel or in_registers else min(choice.height, length) if var == nest.row else 1
        if var != nest.run and 1 < times <= room:
            nest.block[var], room = times, room // times
            if times == length and length <= MOST_UNROLLED_CHANNELS and scope[var] == _whole(graph, stage, var):
                nest.copies += (Unrolling(var, times, scope[var][0]),)
            elif times == summary.periods.get(var) or (var == nest.row and not stage.serial and not in_registers):
                nest.copies += (Unrolling(var, times, None),)
    for var in stage.loops.values():
        if var not in (nest.run, nest.row):
            is_inside = choice.channels is not Channels.OUTSIDE and extent(scope[var]) <= MOST_CHANNELS
            (nest.inside if is_inside and (nest.run or nest.row) else nest.outside).append(var)
    for var, size in () if node.path else ((nest.run, choice.tile_width), (nest.row, choice.tile_height)):
        if var and size:
            nest.tile[var] = max(size // nest.block.get(var, 1), 1)
    if stage.turns:
        nest.short, nest.steps = stage.serial[:1], stage.serial[1:]
        nest.copies += (Unrolling(stage.serial[0], stage.turns, scope[stage.serial[0]][0]),)
    elif not nest.rdom_outside and not any(child.path[-1] == (stage, ComputeAt.STEP) for child in node.children):
        _unroll_rvars(nest, summary, room)
    if (
        nest.row in stage.running
        and nest.steps
        and not node.children
        and nest.run == nest.vector
        and not nest.rdom_outside
    ):
        is_stepped = follows_rows if extent(scope[nest.row]) == 1 else nest.blocks(nest.row) >= FEWEST_RUNNING_ROWS
        nest.is_running = is_stepped and nest.row not in nest.block and nest.count(nest.steps) >= SHORTEST_RUNNING
    if nest.is_running:  # each row reads only the two ends of its window
        nest.running_terms, start = nest.count(nest.steps), scope[nest.steps[0]][0]
        nest.scope = {**scope, nest.steps[0]: (start, start + 1)}
    _choose_tails(graph, node, nest)
    return nest


def _choose_tails(graph: Graph, node: FuncNode, nest: Nest) -> None:
    """A guard would stand inside the loop of a sum, and would rule out tables and the shuffles of a transpose."""
    stage, reach = nest.stage, _table_reach(nest, node.summaries[nest.stage])
    clamped = [c for load in node.summaries[stage].loads for c in load.coords if c.slopes and _is_clamped(c)]
    nest.has_boundary, nest.is_clamped = bool(clamped), any(coord.slope(nest.run) for coord in clamped)
    nest.guarded = frozenset(var for var in nest.block if not may_overrun(graph, node, stage, var))
    blocks = [child for child in node.children if child.path[-1] == (stage, ComputeAt.BLOCK)]
    is_tall = nest.block.get(nest.row, 1) > 1
    if node.name in graph.outputs and len(node.summaries) == 1 and (blocks or is_tall or reach is not None):
        nest.shifted = frozenset(var for var, size in nest.block.items() if size <= extent(nest.scope[var]))
        nest.guarded -= nest.shifted
    if node.in_registers or nest.run not in nest.guarded:
        nest.table_reach = reach


def _is_clamped(coord: Affine) -> bool:
    return coord.floor > -FAR or coord.ceiling < FAR


def _table_reach(nest: Nest, summary: StageSummary) -> int | None:
    """Gives None unless it reads at uneven steps, or has float arithmetic that is the same in every row."""
    if not nest.run or nest.vector != nest.run or nest.steps or not nest.row or nest.phases > 1:
        return None
    steps = [
        abs(coord.slope(nest.run))
        for load in summary.loads
        for coord in load.coords
        if is_resampled(coord, nest) and not load.is_indirect
    ]
    own = (kind for kind in summary.cycles if nest.run in kind.free and nest.row not in kind.free)
    if steps or any(kind.is_float and not kind.reads for kind in own):
        return min(math.ceil(REACH_POINTS * max(steps, default=0)), _FARTHEST_REACH)
    return None


def is_resampled(coord: Affine, nest: Nest) -> bool:
    """Tells whether it follows the lanes unevenly, and alike in every row. Halves and quarters have shuffles."""
    slope = abs(coord.slope(nest.run))
    is_uneven = nest.run in coord.irregular or (slope % 1 > 0 and slope not in (0.5, 0.25))
    return is_uneven and not coord.slope(nest.row) and nest.row not in coord.irregular


def _whole(graph: Graph, stage: StageDomain, var: str) -> IntRange:
    return stage.scope(graph.regions[stage.func])[var]


def _vectorise(graph: Graph, node: FuncNode, nest: Nest, in_registers: bool) -> None:
    choice, stage, summary = node.choice, nest.stage, node.summaries[nest.stage]
    is_scatter = any(nest.run in coord.irregular for coord in stage.written)
    if choice.lanes is Lanes.TERMS and may_vectorise_terms(graph, stage):
        var = stage.serial[0]
    elif nest.run and choice.lanes is not Lanes.NONE and not is_scatter:
        var = nest.run
    else:
        return
    length = extent(nest.scope[var])
    if choice.lanes is Lanes.PHASES and var in summary.periods:
        nest.phases = summary.periods[var]
        nest.copies = (Unrolling(var, nest.phases, None),)
    nest.lanes = min(natural_lanes(graph, stage, summary, var), 1 << (-(-length // nest.phases) - 1).bit_length())
    vectors = -(-length // (nest.lanes * nest.phases))
    width = min(vectors, 8 if in_registers and var == nest.run else choice.width)
    if var != nest.run:
        nest.lanes, width = nest.lanes * (1 << width.bit_length() - 1), 1  # one long vector keeps several sums going
    nest.vector = var if nest.lanes > 1 else ""
    if (size := nest.lanes * nest.phases * width) > 1:
        nest.block[var] = size


def may_vectorise_terms(graph: Graph, stage: StageDomain) -> bool:
    moving = {var for coord in stage.written for var in (*coord.irregular, *dict(coord.slopes))}
    is_simple = len(graph.functions[stage.func].types) == 1 and moving.isdisjoint(stage.rvars)
    return stage.is_scan or (bool(stage.serial) and is_simple and graph.may_reorder(stage))


def _unroll_rvars(nest: Nest, summary: StageSummary, room: int) -> None:
    """Unrolls a whole small window, or else a first RVar that picks among the few terms of a dot product."""
    serial, fixed = nest.stage.serial, nest.stage.fixed
    if not serial or nest.vector in serial:
        return
    points = nest.count(serial)
    if fixed.issuperset(serial) and points <= _SHORT_RDOM and points * summary.size <= 20 * room:
        nest.short, nest.steps = serial, ()
    elif serial[0] in fixed and nest.blocks(serial[0]) <= _SHORT_RVAR and summary.size <= 20:
        nest.short, nest.steps = serial[:1], serial[1:]
