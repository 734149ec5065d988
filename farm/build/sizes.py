"""Chooses the sizes to check at: awkward, large enough for each loop's interior and borders, and no larger.

The outputs' extents come from the schedule's tiles. Bounds queries on the built code then say what else must grow,
and how much of each input is needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from farm.build.layout import Layout, Region, Shape, region_of
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Output
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.schedule import Rename, Schedule, Split
from farm.compiler.ir.walk import nodes

# Evaluations of definitions, roughly. An emulator does this many in a second or two.
WORK_LIMIT = 12_000_000
MAX_POINTS = 1 << 27
_ROUNDS = 6
_WIDEST_TILE = 256  # past this, one tile and a tail are enough
_ROOMY = 1 << 12  # an input extent that no small output reaches the end of
_CHANNELS = 3


class Refused(Exception):
    """No call can be made at the sizes tried."""


@dataclass(frozen=True)
class Scale:
    tiles: int  # whole tiles along a split dimension
    plain: int  # the least extent of an image's dimension
    reduction: int  # and of an input's dimension that a reduction walks
    start: int = 0  # the outputs' mins
    multiple: int = 1


_AWKWARD = (Scale(3, 37, 19), Scale(2, 21, 7), Scale(1, 9, 3))
# For generators that refuse awkward sizes: whole blocks, a margin for stencils on fixed inputs, tiny.
_TAME = (Scale(1, 9, 3, multiple=64), Scale(1, 9, 3, start=8), Scale(0, 8, 3), Scale(0, 4, 3, start=2), Scale(0, 1, 1))


def definition_roots(algorithm: Algorithm) -> Iterator[Expr]:
    for function in algorithm.functions:
        for stage in function.stages:
            yield from (*stage.args, *stage.values, stage.predicate)
            yield from (bound for rvar in stage.rvars for bound in (rvar.min, rvar.extent))


def _measured_dimensions(roots: Iterator[Expr] | Sequence[Expr]) -> set[tuple[str, int]]:
    return {(e.name, e.value) for e in nodes(roots) if e.op in (Op.BUFFER_MIN, Op.BUFFER_EXTENT)}


def _hull(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    start = min(a[0], b[0])
    return start, max(sum(a), sum(b)) - start


class Sizer:
    """`query` answers a bounds query for each buffer, or raises Refused. `samples` holds samples' extents."""

    def __init__(
        self,
        algorithm: Algorithm,
        schedule: Schedule,
        layout: Layout,
        query: Callable[[Mapping[str, Shape]], Mapping[str, Region]],
        samples: Mapping[str, tuple[int, ...]],
    ) -> None:
        self.algorithm = algorithm
        self.schedule = schedule
        self.layout = layout
        self.query = query
        self.samples = samples
        self.inputs = [param for param in algorithm.inputs if isinstance(param, BufferParam)]
        self.tiles = self._tiles()
        constraints = [e for buffer in layout.buffers for dim in buffer.dims for e in (dim.min, dim.extent) if e]
        conditions = [requirement.condition for requirement in algorithm.requirements]
        # The results depend on these inputs' own sizes, so the caller chooses them and a query cannot.
        self.measured = _measured_dimensions([*definition_roots(algorithm), *constraints, *conditions])
        self.reduced: dict[tuple[str, int], int] = {}
        for rvar in (rvar for f in algorithm.functions for stage in f.stages for rvar in stage.rvars):
            for dimension in _measured_dimensions([rvar.extent]):
                self.reduced[dimension] = max(self.reduced.get(dimension, 1), self.tiles.get(rvar.name, 1))

    def _tiles(self) -> dict[str, int]:
        """For each Var or RVar name, the most points that a split of it covers in one step, in any Func."""
        chains = [stage.directives for func in self.schedule.funcs.values() for stage in func.stages]
        chains += [getattr(derived, "directives", ()) for derived in self.schedule.derived]
        tiles: dict[str, int] = {}
        for directives in chains:
            origins: dict[str, tuple[str, int]] = {}
            for directive in directives:
                if isinstance(directive, Rename):
                    origins[directive.new] = origins.get(directive.old, (directive.old, 1))
                elif isinstance(directive, Split) and directive.factor.op is Op.CONST:
                    origin, step = origins[directive.inner] = origins.get(directive.old, (directive.old, 1))
                    origins[directive.outer] = origin, step * directive.factor.value
                    tiles[origin] = max(tiles.get(origin, 1), step * directive.factor.value)
        return tiles

    def candidates(self) -> Iterator[Callable[[], dict[str, Shape]]]:
        """Ways to size a call, best first. Each may raise Refused."""
        yield self._largest_affordable
        for scale in _TAME[:2]:
            yield lambda scale=scale: self.solve(self._outputs(scale), scale)  # type: ignore[misc]
        yield self._as_estimated
        for scale in _TAME[2:]:
            yield lambda scale=scale: self.solve(self._outputs(scale), scale)  # type: ignore[misc]

    def _largest_affordable(self) -> dict[str, Shape]:
        for scale in _AWKWARD:
            outputs = self._outputs(scale)
            if self.work(self.layout.settle({**self._inputs(outputs, scale), **outputs})) <= WORK_LIMIT:
                break
        return self.solve(outputs, scale)

    def _as_estimated(self) -> dict[str, Shape]:
        expected = {buffer.name: [extent for _, extent in self._expected(buffer)] for buffer in self.layout.buffers}
        return self.at({name: [e for e in extents if e] for name, extents in expected.items() if all(extents)})

    def at(self, extents: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
        """With some buffers' extents given. An output that has none follows a buffer of its rank that has."""
        scale = _AWKWARD[-1]
        outputs = self._outputs(scale)
        for output in self.algorithm.outputs:
            first = output.buffers[0].name
            own = [extents[buffer.name] for buffer in output.buffers if buffer.name in extents]
            if alike := own or [given for given in extents.values() if len(given) == len(outputs[first])]:
                region = tuple((start, extent) for (start, _), extent in zip(outputs[first], alike[0], strict=True))
                outputs.update({buffer.name: region for buffer in output.buffers})
        given = {b.name: tuple((0, extent) for extent in extents[b.name]) for b in self.inputs if b.name in extents}
        return self.solve(outputs, scale, given)

    def work(self, shapes: Mapping[str, Shape]) -> int:
        """Of the shapes last settled. A stage is taken to span as many of the output's dimensions as it has Vars."""
        outputs = [[axis.extent for axis in shapes[buffer.name]] for buffer in self.algorithm.output_buffers]
        extents = sorted(max(outputs, key=math.prod), reverse=True)
        return sum(
            math.prod(extents[: sum(arg.op is Op.VAR and arg.name in function.args for arg in stage.args)])
            * math.prod(max(1, self.layout.value(rvar.extent)) for rvar in stage.rvars if not rvar.extent.reads)
            for function in self.algorithm.functions
            for stage in function.stages
        )

    def _expected(self, buffer: BufferParam) -> list[tuple[int, int | None]]:
        """Each dimension's usual min, and its usual extent if anything tells it."""
        if buffer.name in self.samples:
            return [(0, extent) for extent in self.samples[buffer.name]]
        expected = [(dim.min_estimate or 0, dim.extent_estimate) for dim in buffer.dims]
        for output in self.algorithm.outputs:
            if buffer in output.buffers:
                function = self.algorithm.by_name[output.func]
                for var, start, extent in function.estimates:
                    expected[function.args.index(var)] = self.layout.value(start), self.layout.value(extent)
        return expected

    def _cap(self, buffer: BufferParam, index: int, extent: int) -> int:
        """No more than is usual, nor than fits below a constant stride."""
        usual = self._expected(buffer)[index][1]
        strides = [abs(dim.stride.value) if dim.stride and dim.stride.op is Op.CONST else 0 for dim in buffer.dims]
        room = [stride // strides[index] for stride in strides if stride > strides[index] > 0]
        return max(1, min(extent, usual or extent, *room))

    def _extent(self, tile: int, least: int, scale: Scale) -> int:
        tiles = min(scale.tiles, 1) if tile > _WIDEST_TILE else scale.tiles
        extent = max(least, tiles * tile + min(5, tile - 1) if tiles else 0)
        return -(-extent // scale.multiple) * scale.multiple

    def _output(self, output: Output, scale: Scale) -> Region:
        buffer, function = output.buffers[0], self.algorithm.by_name[output.func]
        bounds = {bound.var: bound for bound in self.schedule.of(output.func).bounds if bound.extent is not None}
        like = next((sample for sample in self.samples.values() if len(sample) == len(buffer.dims)), None)
        region: list[tuple[int, int]] = []
        for index, var in enumerate(function.args):
            is_channel = sum(extent > 4 for _, extent in region) >= 2 and var not in self.tiles
            extent = _CHANNELS if is_channel else self._extent(self.tiles.get(var, 1), scale.plain, scale)
            if like and like[index] <= 4:
                extent = like[index]
            start = self._expected(buffer)[index][0] + (0 if extent <= 4 else scale.start)
            extent = self._cap(buffer, index, extent)
            for source in (bounds.get(var), buffer.dims[index]):
                if source is not None and source.extent is not None and source.extent.op is Op.CONST:
                    extent = source.extent.value
                if source is not None and source.min is not None and source.min.op is Op.CONST:
                    start = source.min.value
            region.append((start, extent))
        return tuple(region)

    def _outputs(self, scale: Scale) -> dict[str, Region]:
        return {b.name: self._output(output, scale) for output in self.algorithm.outputs for b in output.buffers}

    def _inputs(self, outputs: Mapping[str, Region], scale: Scale) -> dict[str, Region]:
        """A first guess: the size of the largest output, except along reductions."""
        like = max(outputs.values(), key=lambda region: math.prod(extent for _, extent in region))

        def extent(buffer: BufferParam, index: int) -> int:
            if (buffer.name, index) in self.reduced:
                return self._extent(self.reduced[buffer.name, index], scale.reduction if index < 2 else 3, scale)
            return sum(like[index]) if index < len(like) else self._extent(1, scale.plain if index < 2 else 3, scale)

        return {
            buffer.name: tuple(
                (start, self._cap(buffer, index, extent(buffer, index)))
                for index, (start, _) in enumerate(self._expected(buffer))
            )
            for buffer in self.inputs
        }

    def _follow_resampling(self, regions: dict[str, Region], free: set[tuple[str, int]]) -> dict[str, Region]:
        """Behind a boundary condition any size will do, but the one that runs most code ends where the reads do."""
        roomy = {
            name: tuple((start, max(_ROOMY, 8 * n) if (name, i) in free else n) for i, (start, n) in enumerate(region))
            for name, region in regions.items()
        }
        try:
            reads = self.query(self.layout.settle(roomy))
        except Refused:
            return regions
        followed = dict(regions)
        for buffer in self.inputs:
            sides = list(regions[buffer.name])
            for index, (start, guess) in enumerate(sides):
                reached = sum(reads[buffer.name][index]) - start
                if (buffer.name, index) in free and reached < roomy[buffer.name][index][1]:
                    is_stencil = guess <= reached <= guess + 16
                    sides[index] = start, guess if is_stencil else self._cap(buffer, index, reached - 1)
            followed[buffer.name] = tuple(sides)
        return followed

    def solve(
        self, outputs: Mapping[str, Region], scale: Scale, given: Mapping[str, Region] | None = None
    ) -> dict[str, Shape]:
        """Shapes that a bounds query leaves as they are. Inputs end where the reads do, against the guard pages."""
        given = given or {}
        regions = {**self._inputs(outputs, scale), **given, **outputs}
        free = {side for side in self.measured - set(self.reduced) if side[0] not in (*outputs, *given)}
        if free:
            regions = self._follow_resampling(regions, free)
        shapes = self.layout.settle(regions)
        for attempt in range(_ROUNDS):
            needed = self.query(shapes)
            for name, shape in shapes.items():
                sides = []
                for index, (has, needs) in enumerate(zip(region_of(shape), needed[name], strict=True)):
                    if name in outputs:
                        # A tail that shifts inwards asks for a lower min, but is as happy with a higher max.
                        sides.append((has[0], needs[1]) if attempt == 0 and needs[1] > has[1] else needs)
                    elif needs[1] <= 0:
                        sides.append(has)
                    else:
                        sides.append(_hull(has, needs) if (name, index) in self.measured or name in given else needs)
                regions[name] = tuple(sides)
            before, shapes = shapes, self.layout.settle(regions)
            for name, shape in shapes.items():
                if math.prod(axis.extent for axis in shape) > MAX_POINTS or any(axis.extent < 1 for axis in shape):
                    raise Refused(f"{name} would be {' x '.join(str(axis.extent) for axis in shape)}")
            if shapes == before:
                break
        for name, shape in shapes.items():
            short = any(
                n[1] > 0 and _hull(has, n) != has for has, n in zip(region_of(shape), needed[name], strict=True)
            )
            if short or shape != before[name]:
                raise Refused(f"{name} never covers the region that is needed of it")
        return shapes
