"""Finds which dimensions of a pipeline's buffers grow together, and how large each usually is.

    chroma[c, x, y] = src[2 * x + c, 2 * y]   links dimension 1 of chroma with dimension 0 of src, at twice its size

The links come from the coordinates at which each Func is read, so they hold through boundary conditions, transposes
and resampling. They only guide the choice of sizes: `solver` makes sure that a call is valid.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Algorithm, Definition, Function
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.walk import fold, nodes
from farm.execute.arguments.calls import BufferDim, CallSpec, Dim, Valuation
from farm.execute.arguments.layout import buffers_of, dims_of

SMALL = 16  # no more channels or taps than this
_IMAGE, _LENGTH, _CHANNELS, _TAPS = (1920, 1080), 1 << 20, 3, 5
_LARGEST_TABLE = 256
_ANY_EXTENT = 1024

Slopes = dict[Dim, float]  # how far a coordinate moves for each step along these dimensions


def function_roots(function: Function) -> Iterator[Expr]:
    for stage in function.stages:
        yield from (*stage.args, *stage.values, stage.predicate)
        yield from (bound for rvar in stage.rvars for bound in (rvar.min, rvar.extent))


def definition_roots(algorithm: Algorithm) -> Iterator[Expr]:
    return (root for function in algorithm.functions for root in function_roots(function))


class Proportions:
    def __init__(self, algorithm: Algorithm, schedule: Schedule, scalars: Mapping[str, float]) -> None:
        self._algorithm = algorithm
        self.buffers = {buffer.name: buffer for buffer in buffers_of(algorithm)}
        alike = {name: (BufferDim(0, _ANY_EXTENT, 1),) * len(buffer.dims) for name, buffer in self.buffers.items()}
        self._value = Valuation(algorithm, CallSpec(alike, scalars))
        self.outputs = [dim for buffer in algorithm.output_buffers for dim in dims_of(buffer)]
        self.dims = list(dict.fromkeys([*self.outputs, *(dim for b in self.buffers.values() for dim in dims_of(b))]))
        self.estimates = {
            dim: n for dim in self.dims if (n := self.buffers[dim[0]].dims[dim[1]].extent_estimate or 0) > 0
        }
        self.starts = {dim: self.buffers[dim[0]].dims[dim[1]].min_estimate or 0 for dim in self.dims}
        self.fixed: dict[Dim, int] = {}  # the extents that a constraint or a bound settles
        self._note_fixed(schedule)

        constraints = [e for b in self.buffers.values() for dim in b.dims for e in (dim.min, dim.extent) if e]
        read = nodes([*definition_roots(algorithm), *constraints, *(r.condition for r in algorithm.requirements)])
        fields = [e for e in read if e.op in (Op.BUFFER_MIN, Op.BUFFER_EXTENT) and e.name in self.buffers]
        # The results depend on these dimensions' own sizes, so the caller chooses them and a bounds query cannot.
        self.measured = {(e.name, e.value) for e in fields}
        self.anchored = self.measured - {(e.name, e.value) for e in fields if e.op is Op.BUFFER_MIN}
        self.loops: dict[Dim, list[str]] = defaultdict(list)  # the Vars and RVars that run along each
        self.walked: set[Dim] = set()  # by a reduction
        self._windows: set[Dim] = set()  # walked at every point of something larger
        self._interleaved: dict[Dim, int] = {}  # like `c` in `2 * x + c`, with the extent that this suggests
        self._links: dict[Dim, dict[Dim, float]] = {dim: {} for dim in self.dims}  # to a dimension so many times longer
        self._link_by_reads()
        self._link_by_constraints()
        self.picked: set[Dim] = set()  # those whose extent nothing tells
        self.usual = self._usual_extents()

    def linked(self, dim: Dim) -> list[Dim]:
        """Lists the dimensions that grow with this one, itself first."""
        return list(self._reached([dim]))

    def groups(self) -> list[Dim]:
        """Picks one dimension, an output's if possible, from each linked set whose size farm is free to choose."""
        found: list[Dim] = []
        seen = set(self.fixed)
        for dim in self.dims:
            if dim not in seen and (dim in self.outputs or dim in self.measured):
                found.append(dim)
                seen.update(self.linked(dim))
        return found

    def following(self, given: Mapping[Dim, int]) -> dict[Dim, int]:
        """Adds to these extents, in proportion, those of the dimensions that are linked with them."""
        return {
            dim: given[dim] if dim is source else max(1, round(self.usual[dim] * given[source] / self.usual[source]))
            for dim, source in self._reached(given).items()
        }

    def scaled(self, given: Mapping[Dim, int]) -> dict[Dim, int]:
        """Does as `following`, and also scales large dimensions that have no link, such as a product's inner one."""
        extents, named = self.following(given), {name for name, _ in given}
        leaders = [dim for dim in given if self.usual[dim] > SMALL]
        is_line = all(len(buffer.dims) < 2 for buffer in self._algorithm.output_buffers)
        for dim in self.groups():
            linked = self.linked(dim)
            is_small = self.usual[dim] <= SMALL or dim in self._windows
            if dim in extents or is_small or named & {name for name, _ in linked}:
                continue
            rank, usual = len(self.buffers[dim[0]].dims), self.usual[dim]
            peers = [each for each in leaders if min(rank, 2) == min(len(self.buffers[each[0]].dims), 2)]
            peers = [each for each in peers if rank > 1 or is_line]
            is_table = usual <= _LARGEST_TABLE and self.walked.isdisjoint(linked)
            ranked = sorted(peers, key=lambda each: (self.usual[each] != usual, each[1] != dim[1]))
            if ranked and (self.usual[ranked[0]] == usual or (ranked[0][1] == dim[1] and not is_table)):
                extents |= self.following({dim: max(1, round(usual * given[ranked[0]] / self.usual[ranked[0]]))})
        return extents

    def room(self, dim: Dim) -> int | None:
        """Gives the largest extent that fits below another dimension's constant stride, if there is one."""
        strides = [
            abs(d.stride.value) if d.stride and d.stride.op is Op.CONST else 0 for d in self.buffers[dim[0]].dims
        ]
        return min((stride // strides[dim[1]] for stride in strides if stride > strides[dim[1]] > 0), default=None)

    def _reached(self, sources: Collection[Dim]) -> dict[Dim, Dim]:
        """Maps each dimension that is linked with a source to the nearest source."""
        nearest, waiting = {dim: dim for dim in sources}, deque(sources)
        while waiting:
            dim = waiting.popleft()
            for other in self._links[dim]:
                if other not in nearest and other not in self.fixed:
                    nearest[other] = nearest[dim]
                    waiting.append(other)
        return nearest

    def _note_fixed(self, schedule: Schedule) -> None:
        stated = [
            (dim, d.min, d.extent) for b in self.buffers.values() for dim, d in zip(dims_of(b), b.dims, strict=True)
        ]
        for output in self._algorithm.outputs:
            args = self._algorithm.by_name[output.func].args
            for bound in schedule.of(output.func).bounds:
                stated += [((b.name, args.index(bound.var)), bound.min, bound.extent) for b in output.buffers]
        for dim, start, extent in stated:
            if start is not None and start.op is Op.CONST:
                self.starts[dim] = start.value
            if extent is not None and extent.op is Op.CONST:
                self.fixed[dim] = max(1, extent.value)

    def _link(self, dim: Dim, other: Dim, ratio: float) -> None:
        if dim != other and dim in self._links and other in self._links and 0 < ratio < math.inf:
            self._links[dim].setdefault(other, ratio)
            self._links[other].setdefault(dim, 1 / ratio)

    def _link_by_constraints(self) -> None:
        for name, buffer in self.buffers.items():
            for index, dim in enumerate(buffer.dims):
                for other, slope in self._extent_slopes(dim.extent).items() if dim.extent else ():
                    self._link(other, (name, index), slope)
        for each in self._algorithm.requirements:
            for e in (e for e in arith.conjuncts(each.condition) if e.op is Op.EQ):
                left, right = map(self._extent_slopes, e.args)
                for one, other in zip(left, right, strict=False):
                    self._link(one, other, left[one] / right[other])

    def _link_by_reads(self) -> None:
        moves: dict[tuple[str, int], Slopes] = defaultdict(dict)  # for each dimension of each Func and input
        for output in self._algorithm.outputs:
            for dims in zip(*map(dims_of, output.buffers), strict=True):
                moves[output.func, dims[0][1]][dims[0]] = 1
                for dim in dims:
                    self._link(dims[0], dim, 1)
                    self.loops[dim].append(self._algorithm.by_name[output.func].args[dim[1]])
        for function in reversed(self._algorithm.functions):
            for stage in reversed(function.stages):
                self._follow_reads(function, stage, moves)
        for dim in self.dims:
            slopes = moves[dim] if dim not in self.outputs else {}
            for source, slope in slopes.items():
                steepest = max(each for other, each in slopes.items() if other[0] == source[0])
                if self._is_tap_of(source, dim, slope):
                    continue
                if slope == steepest:
                    self._link(source, dim, slope)
                elif steepest / slope <= SMALL:
                    self._interleaved[source] = round(steepest / slope)

    def _is_tap_of(self, output: Dim, dim: Dim, slope: float) -> bool:
        """An output may be a window that slides over an input, as the gradient of a filter's weights is."""
        taps, extent = self.estimates.get(output, math.inf), self.estimates.get(dim, 0)
        return taps <= SMALL and extent > max(SMALL, 4 * taps * slope)

    def _follow_reads(self, function: Function, stage: Definition, moves: dict[tuple[str, int], Slopes]) -> None:
        variables = {name: dict(moves[function.name, index]) for index, name in enumerate(function.args)}
        for rvar in stage.rvars:
            variables[rvar.name] = self._extent_slopes(rvar.extent)
            self.walked.update(dim for dim in variables[rvar.name] if dim in self._links)
            for dim in variables[rvar.name]:
                self.loops[dim].append(rvar.name)
        for call in nodes((*stage.args, *stage.values, stage.predicate)):
            for index, coordinate in enumerate(call.args) if call.op is Op.CALL else ():
                steps = {e.name: slope for e, slope in self._slopes(coordinate, Op.VAR).items()}
                is_sliding = any(variables[name] for name in steps if name in function.args)
                for name, step in steps.items():
                    if is_sliding and name not in function.args:
                        self._windows.update(variables[name])
                        continue
                    found = moves[call.name, index]
                    found.update({dim: max(found.get(dim, 0), step * s) for dim, s in variables[name].items()})

    def _extent_slopes(self, e: Expr) -> Slopes:
        return {(field.name, field.value): slope for field, slope in self._slopes(e, Op.BUFFER_EXTENT).items()}

    def _slopes(self, root: Expr, leaf: Op) -> dict[Expr, float]:
        """Says how far `root` moves for each step of the leaves of that kind, where nothing clamps or mirrors it."""

        def constant(e: Expr) -> float:
            value = self._value.number(e)
            return float(value) if value is not None and math.isfinite(value) else 0

        def combine(e: Expr, below: list[dict[Expr, float]]) -> dict[Expr, float]:
            if e.op is leaf or not any(below):
                return {e: 1.0} if e.op is leaf else {}
            if e.op in (Op.ADD, Op.SUB):
                a, b = below
                return {v: a.get(v, 0) + b.get(v, 0) * (1 if e.op is Op.ADD else -1) for v in a | b}
            if e.op is Op.MUL:
                moving = 0 if below[0] else 1
                return {v: slope * constant(e.args[1 - moving]) for v, slope in below[moving].items()}
            if e.op in (Op.DIV, Op.DIV_TO_ZERO, Op.SHL, Op.SHR):
                factor, by = 0.0, constant(e.args[1])
                with suppress(ArithmeticError):
                    factor = 2**by if e.op is Op.SHL else 2**-by if e.op is Op.SHR else 1 / by
                return {v: slope * factor for v, slope in below[0].items()}
            is_periodic = e.op in (Op.MOD, Op.MOD_TO_ZERO, Op.AND) and e.args[1].op is Op.CONST
            if is_periodic or e.op is Op.CALL or e.type.is_bool:
                return {}
            steepest: dict[Expr, float] = {}
            for slopes in below:
                steepest |= {v: slope for v, slope in slopes.items() if abs(slope) > abs(steepest.get(v, 0))}
            return steepest

        return {v: abs(slope) for v, slope in fold(root, combine, {}).items() if slope}

    def _usual_extents(self) -> dict[Dim, float]:
        usual: dict[Dim, float] = {}

        def spread(known: Mapping[Dim, float]) -> list[Dim]:
            waiting = [dim for dim in known if dim not in usual]
            usual.update({dim: known[dim] for dim in waiting})
            for dim in waiting:
                for other, ratio in self._links[dim].items():
                    if other not in usual:
                        usual[other] = max(1, usual[dim] * ratio)
                        waiting.append(other)
            return waiting

        spread(self.estimates | self.fixed)
        spread({dim: room for dim in self.dims if (room := self.room(dim)) and room <= SMALL})
        spread({dim: n for dim, n in self._interleaved.items() if dim in self.outputs and not self._links[dim]})
        for dim in self.dims:
            if dim not in usual:
                guess = self._guess(dim, usual)
                self.picked.update(spread({dim: min(guess, self.room(dim) or guess)}))
        return usual

    def _guess(self, dim: Dim, usual: Mapping[Dim, float]) -> float:
        buffer = self.buffers[dim[0]]
        large = sum(usual.get(each, 0) > SMALL for each in dims_of(buffer)[: dim[1]])
        if dim in self._windows:
            return _TAPS if dim[1] < 2 else _CHANNELS
        alike = (self._algorithm.output_buffers[0].name, dim[1])
        if len(self.buffers[alike[0]].dims) == len(buffer.dims) > 1 and alike in usual:
            return usual[alike]
        return _LENGTH if len(buffer.dims) == 1 else _IMAGE[large] if large < 2 else _CHANNELS
