"""Chooses the sizes to measure at: the outputs' from whatever the user has said, and the inputs' by bounds queries."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from farm.build.layout import Region, Shape, region_of
from farm.build.queries import Queries
from farm.build.sizes import Refused, Scale, Sizer
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Output
from farm.compiler.ir.expr import Op
from farm.compiler.ir.walk import nodes
from farm.measure.fitting import fit_inside
from farm.project import suggest

Extents = tuple[int, ...]
OUTPUTS = ""  # among asked sizes, the key of one that names no buffer

_PICKED_IMAGE, _PICKED_LENGTH, _PICKED_CHANNELS, _PICKED_TAPS = (1920, 1080), 1 << 20, 3, 5
_MOST_PICKED_WORK = 1_000_000_000  # evaluations of definitions: a second or so with no schedule
_SMALL = 16  # no more channels or taps than this
SCALE = Scale(tiles=0, plain=_PICKED_IMAGE[1], reduction=_PICKED_TAPS)


@dataclass(frozen=True)
class Sizes:
    shapes: Mapping[str, Shape]
    source: str  # of the outputs' extents: asked, shapes, samples, estimates or picked
    notes: tuple[str, ...]
    work: int


def spelled(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents)) or "a scalar"


def extents_of(region: Region | Shape) -> Extents:
    return tuple(side[1] for side in region)


def choose_sizes(queries: Queries, asked: Mapping[str, Extents], samples: Mapping[str, Extents]) -> Sizes:
    """Both give extents by buffer, width first. Raises HalideError, saying what to change, if no call can be made."""
    chooser = _Chooser(queries, asked, samples)
    try:
        return chooser.choose()
    except Refused as refusal:
        tried = ", ".join(f"{name} at {spelled(extents_of(region))}" for name, region in chooser.outputs.items())
        raise HalideError(f"the pipeline refuses {tried}: {str(refusal).rstrip('.')}. Give it another size.") from None


def _without_large_estimates(algorithm: Algorithm) -> Algorithm:
    """A Sizer never makes an input larger than its estimate."""

    def stripped(buffer: BufferParam) -> BufferParam:
        dims = (replace(d, extent_estimate=None) if (d.extent_estimate or 0) > _SMALL else d for d in buffer.dims)
        return replace(buffer, dims=tuple(dims))

    return replace(algorithm, inputs=tuple(stripped(p) if isinstance(p, BufferParam) else p for p in algorithm.inputs))


def _filter_dimensions(algorithm: Algorithm) -> set[tuple[str, int]]:
    """Those that a reduction over a window walks at every point of an image."""
    found: set[tuple[str, int]] = set()
    for function in algorithm.functions:
        for stage in function.stages:
            walked = {(e.name, e.value) for e in nodes(rvar.extent for rvar in stage.rvars) if e.op is Op.BUFFER_EXTENT}
            if len(walked) > 1 and sum(arg.op is Op.VAR and arg.name in function.args for arg in stage.args) > 1:
                found |= walked
    return found


class _Chooser:
    def __init__(self, queries: Queries, asked: Mapping[str, Extents], samples: Mapping[str, Extents]) -> None:
        self.queries, self.algorithm, self.layout = queries, queries.algorithm, queries.layout
        self.sizer = Sizer(_without_large_estimates(self.algorithm), queries.schedule, self.layout, queries.query, {})
        self.inputs = {p.name: p for p in self.algorithm.inputs if isinstance(p, BufferParam)}
        self.asked = self._by_buffer(asked or dict(queries.library.options.shapes))
        self.samples = samples
        self.known = {**samples, **{name: own for name, own in self.asked.items() if name in self.inputs}}
        self.lead = max(filter(self._is_picture, self.known), key=lambda n: math.prod(self.known[n]), default=None)
        self.follows_inputs = self.lead is not None and self.asked.keys() <= self.inputs.keys()
        if self.asked.keys() - self.inputs.keys() or self.lead in self.asked:
            self.source = "asked" if asked else "shapes"
        else:
            self.source = "samples" if self.lead else "estimates"
        self.filters = _filter_dimensions(self.algorithm)
        self.halvings = 0
        self.picked: set[str] = set()  # the buffers with an extent that nothing told
        self.outputs: dict[str, Region] = {}

    def _by_buffer(self, asked: Mapping[str, Extents]) -> dict[str, Extents]:
        ranks = {buffer.name: len(buffer.dims) for buffer in self.layout.buffers}
        buffers = {name: [name] for name in self.inputs}
        for output in self.algorithm.outputs:
            names = [buffer.name for buffer in output.buffers]
            buffers |= dict.fromkeys([output.func, *names], names)
        outputs = [buffer.name for buffer in self.algorithm.output_buffers]
        buffers[OUTPUTS] = [name for name in outputs if ranks[name] >= len(asked.get(OUTPUTS, ()))] or outputs
        result = {}
        for key, extents in sorted(asked.items()):
            if key not in buffers:
                raise HalideError(f"there is no buffer `{key}` to size. {suggest(key, ranks, 'buffers')}")
            for name in buffers[key]:
                if len(extents) > ranks[name] or (name in self.inputs and len(extents) < ranks[name]):
                    raise HalideError(f"the size {spelled(extents)} does not suit {name}, of {ranks[name]} dimensions.")
                result[name] = tuple(extents)
        return result

    def _is_picture(self, name: str) -> bool:
        """Whether an input's size suggests the outputs', as that of a table or a filter does not."""
        extents, rank = self.known[name], max(len(buffer.dims) for buffer in self.algorithm.output_buffers)
        is_reduced = all((name, index) in self.sizer.reduced for index in range(min(len(extents), 2)))
        return len(extents) >= min(rank, 2) and max(extents, default=0) > _SMALL and not is_reduced

    def choose(self) -> Sizes:
        while True:
            self.outputs = {b.name: self._output(output) for output in self.algorithm.outputs for b in output.buffers}
            given = self._given()
            guesses = {name: ((0, 1),) * len(buffer.dims) for name, buffer in self.inputs.items()}
            work = self.sizer.work(self.layout.settle(guesses | given | self.outputs))
            if work <= _MOST_PICKED_WORK or not self.picked & self.outputs.keys() or self.halvings > 6:
                break
            self.halvings += 1
        if self.lead and self.follows_inputs:
            self.outputs = fit_inside(self.queries, self.lead, guesses | given, self.outputs, self.sizer.measured)
        wanted = dict(self.outputs)
        shapes = self._nearest(given)
        source = "picked" if self.source == "estimates" and self.picked & wanted.keys() else self.source
        self.layout.settle({name: region_of(shape) for name, shape in shapes.items()})
        return Sizes(shapes, source, tuple(self._notes(shapes, wanted)), self.sizer.work(shapes))

    def _output(self, output: Output) -> Region:
        buffer, function = output.buffers[0], self.algorithm.by_name[output.func]
        bounds = {bound.var: bound for bound in self.queries.schedule.of(output.func).bounds if bound.extent}
        asked = self.asked.get(buffer.name, ())
        lead = self.known[self.lead] if self.lead and self.follows_inputs else ()
        picks = [side >> self.halvings for side in (_PICKED_IMAGE if len(buffer.dims) > 1 else (_PICKED_LENGTH,))]
        region = []
        for index, (var, dim) in enumerate(zip(function.args, buffer.dims, strict=True)):
            start, extent = dim.min_estimate or 0, dim.extent_estimate
            if index < len(asked):
                extent = asked[index]
            elif self.lead and index < len(lead) and (extent is None or extent > _SMALL):
                usual = self.inputs[self.lead].dims[index].extent_estimate
                extent = max(1, round(extent * lead[index] / usual)) if extent and usual else lead[index]
            for fixed in (bounds.get(var), dim):
                if fixed and fixed.extent and fixed.extent.op in (Op.CONST, Op.PARAM):
                    extent = self.layout.value(fixed.extent)
                if fixed and fixed.min and fixed.min.op in (Op.CONST, Op.PARAM):
                    start = self.layout.value(fixed.min)
            if extent is None:
                self.picked.add(buffer.name)
                extent = picks.pop(0) if picks else _PICKED_CHANNELS
            elif extent > _SMALL:
                picks = picks[1:]
            region.append((start, extent))
        return tuple(region)

    def _given(self) -> dict[str, Region]:
        """The inputs whose size is not simply what the outputs need."""
        like = max(map(extents_of, self.outputs.values()), key=math.prod)
        is_usual = self.source == "estimates" and not self.picked & self.outputs.keys()
        given = {}
        for name, buffer in self.inputs.items():
            stated = [self._stated(buffer, index, like, is_usual) for index in range(len(buffer.dims))]
            if any(extent and (extent > _SMALL or (name, i) in self.sizer.measured) for i, extent in enumerate(stated)):
                follows = [
                    like[i] if i < len(like) and (name, i) in self.sizer.measured else 1 for i in range(len(stated))
                ]
                starts = [0 if name in self.known else dim.min_estimate or 0 for dim in buffer.dims]
                given[name] = tuple(zip(starts, [a or b for a, b in zip(stated, follows, strict=True)], strict=True))
        return given

    def _stated(self, buffer: BufferParam, index: int, like: Extents, is_usual: bool) -> int | None:
        name, extent = buffer.name, buffer.dims[index].extent_estimate
        if name in self.known:
            extent, is_usual = self.known[name][index], name in self.asked or self.follows_inputs or is_usual
        if (name, index) not in self.sizer.reduced:
            return extent if is_usual or (extent or 0) <= _SMALL else None
        if extent is None and buffer.dims[index].extent is None:
            self.picked.add(name)
            if index > 1 or (name, index) in self.filters:
                return _PICKED_TAPS if index < 2 else _PICKED_CHANNELS
            is_alike = len(like) == len(buffer.dims) and like[index] > _SMALL
            return like[index] if is_alike else (_PICKED_IMAGE if len(buffer.dims) > 1 else (_PICKED_LENGTH,))[index]
        return extent

    def _nearest(self, given: Mapping[str, Region]) -> dict[str, Shape]:
        """A query only ever grows an output. Where sizes come in steps, the step below may be nearer."""
        shapes = self.sizer.solve(self.outputs, SCALE, given)

        def with_extent(name: str, index: int, extent: int) -> dict[str, Shape]:
            outputs = {key: list(region_of(shapes[key])) for key in self.outputs}
            for key in (key for key in outputs if self.outputs[key] == self.outputs[name]):
                outputs[key][index] = outputs[key][index][0], extent
            return self.sizer.solve({key: tuple(region) for key, region in outputs.items()}, SCALE, given)

        for name, region in self.outputs.items():
            for index, (_, wanted) in enumerate(region):
                if (above := shapes[name][index].extent) <= wanted:
                    continue
                try:
                    below = 2 * above - with_extent(name, index, above + 1)[name][index].extent
                    if 0 < below < wanted and (self.follows_inputs or wanted - below < above - wanted):
                        smaller = with_extent(name, index, below)
                        shapes = smaller if smaller[name][index].extent == below else shapes
                except Refused:
                    continue
        return shapes

    def _notes(self, shapes: Mapping[str, Shape], wanted: Mapping[str, Region]) -> list[str]:
        notes = []
        for name, shape in shapes.items():
            got = extents_of(shape)
            asked = self.asked.get(name) or (
                extents_of(wanted[name]) if self.source == "estimates" and name in wanted else ()
            )
            if name in self.picked:
                notes.append(f"Nothing says how large {name} is, so farm picked {spelled(got)}.")
            elif asked != got[: len(asked)]:
                notes.append(f"{name} cannot be {spelled(asked)}. The nearest size that it takes is {spelled(got)}.")
            if name not in self.samples or (sample := self.samples[name]) == got:
                continue
            fixed = [dim.extent is not None and dim.extent.op is Op.CONST for dim in self.inputs[name].dims]
            sides = list(zip(sample, got, fixed, strict=True))
            is_short = any(has < needs and (not self.asked or has <= _SMALL) for has, needs, _ in sides)
            if is_short or any(has != needs and is_fixed for has, needs, is_fixed in sides):
                raise HalideError(f"the sample for {name} is {spelled(sample)}, but the pipeline needs {spelled(got)}.")
            notes.append(f"The sample for {name} is {spelled(sample)}. It was repeated or cropped to {spelled(got)}.")
        return notes
