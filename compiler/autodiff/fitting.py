"""Gives a gradient what follows from the sizes of its pipeline: estimates, and how much each input must cover."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from farm.compiler.analysis.intervals import Box
from farm.compiler.autodiff.finishing import as_written
from farm.compiler.autodiff.gradient import in_terms_of, models_of, pairing
from farm.compiler.autoschedule.affine import FAR, extent
from farm.compiler.autoschedule.estimates import Estimates
from farm.compiler.autoschedule.graph import Graph
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Requirement
from farm.compiler.ir.expr import BUFFER_FIELDS, TRUE, Expr, Op, string
from farm.compiler.ir.schedule import ROOT, FuncSchedule, Schedule
from farm.compiler.ir.walk import nodes
from farm.compiler.limits import deep_recursion
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.nest.build import build_nest
from farm.compiler.lower.prepare import prepare
from farm.compiler.lower.storage.flatten import flatten_storage
from farm.compiler.machine import Machine
from farm.compiler.options import Options


class Fitting:
    """`sizes` and `scalars` are those of samples, which stand in for missing estimates."""

    @deep_recursion()
    def __init__(
        self,
        forward: Algorithm,
        machine: Machine,
        sizes: Mapping[str, Sequence[int]] | None = None,
        scalars: Mapping[str, float] | None = None,
    ) -> None:
        self.forward, self._estimates = forward, Estimates(forward, Schedule(), sizes or {}, scalars or {})
        self.warnings = self._estimates.warnings
        self._graph = graph = Graph(forward, Schedule(), self._estimates, machine, Options())
        # No schedule needs less of the inputs than one of these, which take no search.
        needed = graph.at_root & graph.functions.keys()
        self.plain_schedule = _at_root({*graph.free, *needed})
        try:
            self._lowered = _lowered(forward, self.plain_schedule, machine)
        except HalideError:
            self.plain_schedule = _at_root({*graph.free, *needed} - graph.inlinable)
            self._lowered = _lowered(forward, self.plain_schedule, machine)
        inputs = (param.name for param in forward.inputs if isinstance(param, BufferParam))
        self.needs: dict[str, Box] = {name: self._lowered.touched.get(name, ()) for name in inputs}

    @deep_recursion()
    def __call__(self, gradient: Algorithm) -> Algorithm:
        usual = self._estimates.buffers | {
            name: self._usual_region(b) for name, b in self.forward.input_buffers.items()
        }
        regions = {name: usual[model] for name, model in models_of(self.forward, gradient).items()}

        def estimated(buffer: BufferParam) -> BufferParam:
            sides = zip(buffer.dims, regions[buffer.name], strict=True)
            return replace(buffer, dims=tuple(replace(d, min_estimate=at, extent_estimate=n) for d, (at, n) in sides))

        return replace(
            gradient,
            inputs=tuple(estimated(p) if isinstance(p, BufferParam) else p for p in gradient.inputs),
            outputs=tuple(replace(each, buffers=tuple(map(estimated, each.buffers))) for each in gradient.outputs),
            requirements=(*gradient.requirements, *self._requirements(pairing(self.forward, gradient).adjoints)),
        )

    def _usual_region(self, buffer: BufferParam) -> tuple[tuple[int, int], ...]:
        """Where nothing is said of an input, and its own size decides nothing, it is what the pipeline reads."""
        sides = list(self._estimates.buffers[buffer.name])
        below = nodes(end for span in self._lowered.touched.get(buffer.name, ()) for end in span)
        measured = {e.value for e in below if e.op in BUFFER_FIELDS and e.name == buffer.name}
        for dim, span in enumerate(self._graph.regions.get(buffer.name, ())):
            is_open = dim not in measured and not self._estimates.stated(buffer)[dim]
            if is_open and extent(span) < FAR / 4:
                sides[dim] = span[0], extent(span)
        return tuple(sides)

    def _requirements(self, adjoints: dict[str, str]) -> Iterator[Requirement]:
        """The gradient's own reads are clamped, so they would not refuse an input that the pipeline does."""
        ctx, moved, written = self._lowered, in_terms_of(adjoints), as_written()
        are_empty = [arith.invert(_has_points(ctx.box_of(output.buffers[0]))) for output in self.forward.outputs]
        for buffer in (param for param in self.forward.inputs if isinstance(param, BufferParam)):
            touched = ctx.touched.get(buffer.name, ())
            is_used = arith.both(_has_points(touched), arith.invert(arith.all_of(are_empty)))
            for dim, (span, own) in enumerate(zip(touched, ctx.box_of(buffer), strict=False)):
                covers = arith.both(arith.le(own.low, span.low), arith.le(span.high, own.high))
                condition = arith.either(covers, arith.invert(is_used))
                if condition is not TRUE and all(e.op is not Op.ANSWER for e in nodes((condition,))):
                    parts = (f"for adjoints of this size, {buffer.name} must reach from ", span.low, " to ", span.high)
                    message = [string(p) if isinstance(p, str) else moved(written(p)) for p in parts]
                    yield Requirement(moved(written(condition)), (*message, string(f" in dimension {dim}")))


def _has_points(box: Box) -> Expr:
    return arith.all_of(arith.le(*span) for span in box)


def _at_root(names: set[str]) -> Schedule:
    return Schedule({name: FuncSchedule(compute=ROOT) for name in sorted(names)})


def _lowered(algorithm: Algorithm, schedule: Schedule, machine: Machine) -> Lowering:
    ctx = prepare(algorithm, schedule, machine, Options())
    flatten_storage(build_nest(ctx), ctx)
    return ctx
