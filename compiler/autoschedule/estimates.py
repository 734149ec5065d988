"""A number for every size and parameter of a pipeline: its estimate, else a sample's, else a default."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from farm.compiler.ir.algorithm import Algorithm, BufferParam, Output, ScalarParam
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.schedule import Schedule

EstimatedRegion = tuple[tuple[int, int], ...]  # (min, extent) of each dimension

_IMAGE, _LENGTH, _CHANNELS = (1920, 1080), 1 << 20, 3
_USUAL_INTEGER = 4  # an integer parameter is most often a radius or a factor


class Estimates:
    """`sizes` gives the extents of any buffers, and `scalars` the values of any parameters, that samples tell."""

    def __init__(
        self,
        algorithm: Algorithm,
        schedule: Schedule,
        sizes: Mapping[str, Sequence[int]],
        scalars: Mapping[str, float],
    ) -> None:
        self.warnings: list[str] = []
        self.buffers: dict[str, EstimatedRegion] = {}
        self.scalars = {p.name: _scalar(p, scalars) for p in algorithm.inputs if isinstance(p, ScalarParam)}
        self._algorithm, self._schedule, self._sizes = algorithm, schedule, sizes
        self._inputs = algorithm.input_buffers.values()
        for output in algorithm.outputs:
            self.buffers |= dict.fromkeys((buffer.name for buffer in output.buffers), self._output(output))
        outputs = list(self.buffers.values())
        for buffer in self._inputs:
            like = next((region for region in outputs if len(region) == len(buffer.dims)), ())
            usual = [extent for _, extent in like] or _defaults(len(buffer.dims))
            stated = zip(buffer.dims, self.stated(buffer), usual, strict=True)
            self.buffers[buffer.name] = tuple((dim.min_estimate or 0, own or other) for dim, own, other in stated)

    def stated(self, buffer: BufferParam) -> list[int | None]:
        sample: Sequence[int | None] = self._sizes.get(buffer.name) or [None] * len(buffer.dims)
        pairs = zip(buffer.dims, sample, strict=True)
        return [_constant(dim.extent) or dim.extent_estimate or extent for dim, extent in pairs]

    def _output(self, output: Output) -> EstimatedRegion:
        function, buffer = self._algorithm.by_name[output.func], output.buffers[0]
        bounds = {bound.var: _constant(bound.extent) for bound in self._schedule.of(output.func).bounds}
        own = [bounds.get(var) or extent for var, extent in zip(function.args, self.stated(buffer), strict=True)]
        alike = [self.stated(each) for each in self._inputs if len(each.dims) == len(own)]
        lead = max(alike, key=lambda extents: sum(filter(None, extents)), default=[None] * len(own))
        choices = zip(buffer.dims, own, lead, _defaults(len(own)), strict=True)
        region = tuple((dim.min_estimate or 0, first or second or last) for dim, first, second, last in choices)
        if not all(own):
            place = f"{function.where}: " if function.where else ""
            self.warnings.append(
                f"{place}{output.func} has no estimates, so it is scheduled for "
                f"{'x'.join(str(extent) for _, extent in region)}. "
                f"Add its usual size: {output.func}.set_estimates({list(region)})"
            )
        return region


def _constant(e: Expr | None) -> int | None:
    return e.value if e is not None and e.op is Op.CONST else None


def _defaults(rank: int) -> list[int]:
    return [_LENGTH] if rank == 1 else [*_IMAGE, *[_CHANNELS] * rank][:rank]


def _scalar(param: ScalarParam, samples: Mapping[str, float]) -> float:
    for value in (param.estimate, samples.get(param.name), param.default):
        if value is not None and math.isfinite(value):
            return float(value)
    return _USUAL_INTEGER if param.type.is_integer else 1.0
