"""The cycles that a stage's own loops take, with all of its data in the nearest cache."""

from __future__ import annotations

import math

from farm.compiler.autoschedule.affine import Affine, extent, volume
from farm.compiler.autoschedule.nests import Nest, is_resampled
from farm.compiler.autoschedule.summaries import MOST_OPERATIONS, LoadInfo, StageSummary
from farm.compiler.autoschedule.tree import Tree
from farm.compiler.autoschedule.weights import Weights
from farm.compiler.lower.vector.lookups import window_for
from farm.compiler.lower.vector.matrices import MATRIX_OPERANDS

LINE = 64
_LONGEST_STRIDE, _SMALL_TABLE_BYTES, _ZIPPED_BYTES = 4, 256, 16
_LONG_WALK, _WIDE_ROW = 32, 1024  # steps and bytes
_PAIRED = 0.6  # of a gather, where each lane loads its neighbour too
_MOST_STREAMS = 12
_DOT_OPERAND = 0.5  # of the arithmetic, for each operand
_ROOMY_BODY = 400  # operations; more spill from the registers and the decoded-instruction cache
# Shares of the time, for each unrolled copy and each operation in them, so that code grows only where that gains.
_COPY, _COPIED_OPERATION = 0.002, 0.0001


def cycles(tree: Tree, nest: Nest, plain: StageSummary, w: Weights) -> float:
    graph, stage = tree.graph, nest.stage
    if plain.size > MOST_OPERATIONS:
        return math.inf
    summary = graph.summaries.of(stage.func, stage.index, tree.inlined, nest.copies) if nest.copies else plain
    block = _Block(tree, nest, summary, _fused_channels(tree, nest, plain), w)
    steps, runs = nest.count(stage.serial) / max(stage.turns, 1), nest.blocks(nest.run)
    if nest.is_running:
        steps = w.running_steps + (nest.running_terms / nest.blocks(nest.row) if nest.blocks(nest.row) > 1 else 0)
    rows = nest.count([nest.row, *nest.inside, *nest.outside]) * nest.tiles(nest.run)
    runs_in_row = runs / nest.tiles(nest.run)
    is_inner = bool(stage.serial) and not (nest.rdom_outside and runs > 1)
    each, hoisted = block.work(frozenset(stage.serial if is_inner else (nest.run,)))
    store = block.store()
    if not is_inner:
        each += store + w.loop
        is_ragged = nest.run in nest.guarded and extent(nest.scope[nest.run]) % nest.block[nest.run]
        borders = block.borders() + (each if is_ragged else 0)
        return rows * steps * (runs_in_row * each + hoisted + w.row + borders)
    if block.accumulates:
        spilled = block.accumulators() + nest.block.get(nest.run, 1) // nest.lanes + 1 - graph.machine.registers
        each += max(spilled + block.matrix_operands(), 0) * w.spill
        is_float = any(type_.is_float for type_ in graph.functions[stage.func].types)
        each = max(each + w.loop, w.latency if is_float else 1) if nest.steps else each
        each *= 1 if tree.nodes[stage.func].in_registers else w.in_memory
        hoisted += store + (w.summing_lanes if nest.vector in stage.serial else 0) + (w.row / 2 if nest.steps else 0)
    else:
        if stage.is_scan and nest.vector in stage.serial:
            each += w.scan_step * block.accumulators() * math.log2(nest.lanes)
        each = max(each + store + w.loop, w.memory_latency if nest.vector else 0)
    borders = 0 if tree.nodes[stage.func].in_registers else steps * min(2, runs_in_row) * each * nest.is_clamped
    return rows * (runs_in_row * (steps * each + hoisted) + borders)


def _fused_channels(tree: Tree, nest: Nest, summary: StageSummary) -> int:
    """Counts the channels that its vectors will run across, as `fuse_channels` decides."""
    channel = nest.stage.loops.get(0, "")
    count = nest.block.get(channel, 1)
    if (
        channel == nest.vector
        or tree.strides(nest.stage.func) != {0: 1, 1: count}
        or nest.stage.loops.get(1) != nest.vector
    ):
        return 1
    has_tables = nest.table_reach is not None
    if any(channel in kind.free and not kind.reads and not has_tables for kind in summary.cycles):
        return 1
    loads = [load for load in summary.loads if nest.vector in load.free and not load.is_indirect]
    if any(channel in load.free and len(tree.strides(load.source)) < 2 for load in loads):
        return 1
    is_dense = all(channel in load.free and all(c.slope(nest.vector) in (0, 1) for c in load.coords) for load in loads)
    if tree.graph.machine.realign and not is_dense:
        return 1
    works = [(kind.free, cost) for kind, cost in summary.cycles.items() if kind.reads or not has_tables]
    works += [(load.free, 0.25) for load in loads]
    balance = sum(cost if channel in free else -2 * cost for free, cost in works if nest.vector in free)
    return count if balance >= 0 else 1


class _Block:
    def __init__(self, tree: Tree, nest: Nest, summary: StageSummary, channels: int, weights: Weights) -> None:
        self.channels, self.weights = channels, weights
        self.tree, self.nest, self.summary, self.machine = tree, nest, summary, tree.graph.machine
        self.types = tree.graph.functions[nest.stage.func].types
        copied = {each.var: each.times for each in nest.copies}
        self.repeats = {
            var: size // copied.get(var, 1) // (nest.lanes if var == nest.vector else 1)
            for var, size in nest.block.items()
        }
        self.stores = math.prod(self.repeats.values()) * math.prod(copied.values())
        moving = {var for coord in nest.stage.written for var in (*coord.irregular, *dict(coord.slopes))}
        # Scattered lanes go back to memory at each step.
        near = tree.strides(nest.stage.func)
        is_dense = all(dim in near for dim, coord in enumerate(nest.stage.written) if coord.slope(nest.vector))
        self.accumulates = is_dense and moving.isdisjoint(nest.stage.serial)

    def registers(self, size: int) -> float:
        return max(self.nest.lanes * size / self.machine.vector_bytes, 1) if self.nest.vector else 1

    def accumulators(self) -> float:
        return self.stores * sum(self.registers(type_.bytes) for type_ in self.types)

    def work(self, moving: frozenset[str]) -> tuple[float, float]:
        """Gives what each iteration of the innermost serial loop costs, and what is hoisted out of it."""
        nest, operations, loads = self.nest, [0.0, 0.0], [0.0, 0.0]
        for kind, cost in self.summary.cycles.items():
            if (
                nest.table_reach is not None
                and nest.vector in kind.free
                and not kind.reads
                and nest.row not in kind.free
            ):
                cost = min(cost, self.weights.load / 2) * self.registers(kind.bytes) * self.channels
            elif nest.vector in kind.free:
                is_scalar = kind.is_float and not self.machine.float_vectors
                cost *= nest.lanes if is_scalar else self.registers(kind.bytes)
                cost *= self.weights.wide_op if nest.lanes * kind.bytes >= LINE == self.machine.vector_bytes else 1
            else:
                cost *= self.weights.scalar_op
            cost *= self.weights.float_op if kind.is_float else self.weights.integer_op
            operations[moving.isdisjoint(kind.free)] += cost * self._times(kind.free)
        for load in self.summary.loads:
            is_held = load.source == nest.stage.func and self.accumulates and nest.run not in moving
            cost = self._windows(load) or self._access(load.source, load.coords, load.bytes, is_load=True)
            cost += self._collisions(load)
            if feeds_dot_product := not is_held and self._feeds_dot_product(load):  # a group is one load
                cost = self.weights.load / nest.blocks(nest.short[0])
            loads[is_held or moving.isdisjoint(load.free)] += cost * self._times(load.free)
            if feeds_dot_product:
                operations[0] *= _DOT_OPERAND
        crowding = 1 + max(self.summary.size - _ROOMY_BODY, 0) / (4 * _ROOMY_BODY)
        crowding += _COPY * self.stores + _COPIED_OPERATION * math.prod(self.repeats.values()) * self.summary.size
        loads[0] += self.weights.stream * max(self._rows_read() - _MOST_STREAMS, 0)
        if not nest.vector:
            operations[0] = max(
                operations[0], self.weights.scalar_node * self.summary.size * math.prod(self.repeats.values())
            )
        each = max(operations[0], loads[0]) + self.weights.unhidden * min(operations[0], loads[0])
        return each * crowding, operations[1] + loads[1]

    def _rows_read(self) -> int:
        """Counts the rows of wide buffers that its vectors run along at once."""
        nest, tree = self.nest, self.tree
        moving = (load for load in self.summary.loads if nest.run in load.free and not load.is_indirect)
        wide = (
            [load for load in moving if tree.pitch(load.source) >= _WIDE_ROW]
            if len(self.summary.loads) > _MOST_STREAMS
            else []
        )
        written = nest.block.get(nest.row, 1) * (tree.pitch(nest.stage.func) >= _WIDE_ROW and not nest.steps)
        return written + len({(load.source, *(c[:3] for c in load.coords if not c.slope(nest.run))) for load in wide})

    def _windows(self, load: LoadInfo) -> float:
        """Prices a resampling load that is made of shuffles, or gives 0."""
        nest, strides = self.nest, self.tree.strides(load.source)
        moving = [
            dim for dim, coord in enumerate(load.coords) if coord.slope(nest.vector) or nest.vector in coord.irregular
        ]
        if not nest.table_reach or load.is_indirect or len(moving) != 1 or moving[0] not in strides:
            return 0
        shape = load.bytes, nest.lanes, nest.table_reach, strides[moving[0]], self.channels
        window = window_for(self.machine, *shape) if is_resampled(load.coords[moving[0]], nest) else None
        return self.weights.window * window.cost if window else 0

    def _neighbours(self, source: str, coords: tuple[Affine, ...], size: int) -> int:
        """Counts the neighbouring elements that one block reads for each lane, which are loaded at once."""
        strides, run = self.tree.strides(source), 1
        for var in (*self.nest.short, *self.nest.block):
            move = sum(
                strides.get(dim, math.inf) * abs(slope) for dim, c in enumerate(coords) if (slope := c.slope(var))
            )
            times = self.nest.block.get(var) or self.nest.blocks(var)
            copies = next((each.times for each in self.nest.copies if each.var == var and each.start is None), 1)
            is_even = not any(var in coord.irregular for coord in coords)
            if var != self.nest.vector and is_even and 0 < move / copies <= _LONGEST_STRIDE:
                run *= times * int(max(move / copies / run, 1))
        return min(1 << run.bit_length() - 1, max(_ZIPPED_BYTES // size, 1), self.nest.lanes)

    def _collisions(self, load: LoadInfo) -> float:
        """Prices a long walk down a wide buffer's columns, which uses few cache sets and a new page at each step."""
        nest = self.nest
        is_in_loop = nest.steps and not nest.rdom_outside and nest.vector in load.free
        if not is_in_loop or nest.blocks(nest.steps[0]) <= _LONG_WALK:
            return 0
        near = self.tree.strides(load.source)
        walks = any(coord.slope(nest.steps[0]) for dim, coord in enumerate(load.coords) if dim not in near)
        return (
            self.weights.collision * self.registers(load.bytes) * (walks and self.tree.pitch(load.source) >= _WIDE_ROW)
        )

    def _feeds_dot_product(self, load: LoadInfo) -> bool:
        """Tells whether the few terms of an unrolled RVar lie together, ready for a dot-product instruction."""
        nest = self.nest
        if not (nest.short and nest.steps and self.tree.nodes[nest.stage.func].in_registers):
            return False
        terms, strides = nest.blocks(nest.short[0]), self.tree.strides(load.source)
        rows = (row for row in self.machine.dot_products if row.result.bits == self.types[0].bits)
        fits = (row.group == terms and row.operands[1].bytes == load.bytes for row in rows)
        moves = [strides.get(dim, 0) * coord.slope(nest.short[0]) for dim, coord in enumerate(load.coords)]
        slopes = [(dim, slope) for dim, coord in enumerate(load.coords) if (slope := coord.slope(nest.vector))]
        is_dense = sum(strides.get(dim, math.inf) * slope for dim, slope in slopes) in (0, terms)
        return self.types[0].is_integer and any(fits) and sum(moves) == 1 and is_dense

    def matrix_operands(self) -> int:
        """Counts the further registers that its factors take, if it will be done by matrix instructions."""
        is_product = self.machine.multiplies_matrices and any(map(self._feeds_dot_product, self.summary.loads))
        return MATRIX_OPERANDS * is_product

    def _times(self, free: frozenset[str]) -> int:
        return math.prod([times for var, times in self.repeats.items() if var in free])

    def store(self) -> float:
        stage = self.nest.stage
        total = sum(self._access(stage.func, stage.written, t.bytes, is_load=False) for t in self.types)
        return self.stores * (total + self.weights.shuffle * (self.nest.phases > 1))

    def borders(self) -> float:
        """Prices the clamps along the row, each of which sends a vector at each end down a slower path."""
        run = self.nest.run
        return self.weights.clamp * sum(
            any(c.slope(run) and c.floor >= 0 for c in load.coords) for load in self.summary.loads
        )

    def _access(self, source: str, coords: tuple[Affine, ...], size: int, is_load: bool) -> float:
        nest, graph, w = self.nest, self.tree.graph, self.weights
        dense, scattered = (w.load, w.gather) if is_load else (w.store, w.scatter)
        strides, stride = self.tree.strides(source), 0.0
        for dim, coord in enumerate(coords):
            if nest.vector in coord.irregular:
                table = volume(graph.regions[source]) * size
                is_table = len(coords) == 1 and table <= _SMALL_TABLE_BYTES and self.machine.lookups
                spans = self.summary.reads.get(source, [[coord]])[min(strides, key=strides.__getitem__)]
                is_paired = is_load and len(coords) > 1 and any(each.high - each.low == 1 for each in spans)
                return nest.lanes * (w.table if is_table else scattered * (_PAIRED if is_paired else 1))
            if slope := coord.slope(nest.vector):
                stride += slope * strides.get(dim, math.inf if slope > 0 else -math.inf)
        is_far = any(coord.irregular and dim not in strides for dim, coord in enumerate(coords) if coord.floor >= 0)
        if stride == 0 and is_far and not nest.vector and source == nest.stage.func:
            return w.collision * (2 if self.tree.pitch(source) >= _WIDE_ROW else 1)
        if stride == 0:
            return w.scalar_load if is_load else dense
        if self.channels > 1 and abs(stride) < _LONGEST_STRIDE * self.channels:
            windows = math.ceil(abs(stride) / self.channels + 0.3)
            if stride != self.channels:
                return self.registers(size) * windows * (dense + w.shuffle)
            stride = 1
        if not abs(stride) <= _LONGEST_STRIDE:
            count = self._neighbours(source, coords, size) if is_load and not self.machine.realign else 1
            zips = math.log2(_ZIPPED_BYTES // size) * w.zip * self.registers(size) if count > 1 else 0
            return nest.lanes * (scattered if count * size < 8 else w.row_load) / count + zips
        if stride == 1 and nest.run == nest.vector and any(coord.low and coord.slope(nest.vector) for coord in coords):
            dense *= (
                1 + min(self.machine.vector_bytes / LINE, 1) * w.unaligned
            )  # some of them cross from one line to the next
        # Loads at a stride come in sets, one for each offset, which share what they fetch.
        return self.registers(size) * (dense + (w.shuffle * max(abs(stride), 1) if stride != 1 else 0))
