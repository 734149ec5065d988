"""Works out the size that a pipeline is really used at, from what the user has said, for measurements and checks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import Schedule
from farm.execute.arguments.calls import CallSpec, Dim, Extents, extents_of, spelled
from farm.execute.arguments.layout import lay_out
from farm.execute.arguments.proportions import SMALL, Proportions
from farm.execute.arguments.samples import Samples
from farm.execute.arguments.solver import Refused, SizeHint, SizeSolver, Solution, TooLarge
from farm.plugins.contracts import BufferRegion
from farm.project import suggest

OUTPUTS = ""  # among asked sizes, the key of one that names no buffer

_MOST_PICKED_WORK = 1_000_000_000  # evaluations of definitions: a second or so with no schedule
_MOST_HALVINGS = 7


@dataclass(frozen=True)
class ProblemSize:
    call: CallSpec
    source: str  # of the outputs' extents: asked, shapes, samples, estimates or picked
    notes: tuple[str, ...]
    work: int


def choose_size(
    solver: SizeSolver, samples: Samples, asked: Mapping[str, Extents], shapes: Mapping[str, Extents]
) -> ProblemSize:
    """Takes extents by buffer from `asked`, or else `shapes`. Raises HalideError, with the fix, if none will do."""
    problem = ProblemSizer(solver, samples.scalars, samples.extents(), by_buffer(solver, asked or shapes))
    try:
        call = problem.solve(samples.given).call
    except Refused as refusal:
        outputs = [buffer.name for buffer in solver.algorithm.output_buffers]
        tried = ", ".join(f"{name} at {spelled(problem.hinted(name))}" for name in outputs)
        raise HalideError(f"the pipeline refuses {tried}: {refusal}. Give it another size.") from None
    source = "asked" if asked else "shapes" if shapes else problem.source
    return ProblemSize(call, source, tuple(problem.notes(call)), solver.work(call))


def usual_call(algorithm: Algorithm, schedule: Schedule, scalars: Mapping[str, float]) -> CallSpec:
    """Gives each buffer its estimated or picked size, whether or not the library would accept that."""
    known = Proportions(algorithm, schedule, scalars)
    sides = {dim: (known.starts[dim], max(1, round(extent))) for dim, extent in known.usual.items()}
    return lay_out(algorithm, CallSpec({}, scalars), sides, {})


def call_over(
    solver: SizeSolver, regions: Mapping[str, BufferRegion], fixed: Collection[str], whole: CallSpec
) -> CallSpec:
    """Gives a call for a part of a pipeline, with the scalars of the `whole`. Raises Refused if there is none.

    Its buffers are at least as large as those regions, and the ones named in `fixed` start where theirs do.
    """
    usual = solver.usual(whole.scalars)
    sides = {dim: regions[dim[0]][dim[1]] for dim in solver.proportions.dims if dim[0] in regions}
    extents = {**usual.extents, **{dim: extent for dim, (_, extent) in sides.items()}}
    mins = {dim: start for dim, (start, _) in sides.items() if dim[0] in fixed}
    return solver.solve(replace(usual, extents=extents, least=frozenset(sides), mins=mins), kept=usual.scalars).call


def by_buffer(solver: SizeSolver, asked: Mapping[str, Extents]) -> dict[str, Extents]:
    ranks = {name: len(buffer.dims) for name, buffer in solver.proportions.buffers.items()}
    outputs = [buffer.name for buffer in solver.algorithm.output_buffers]
    buffers = {name: [name] for name in ranks}
    for output in solver.algorithm.outputs:
        names = [buffer.name for buffer in output.buffers]
        buffers |= dict.fromkeys([output.func, *names], names)
    result = {}
    for key, extents in sorted(asked.items()):
        if key == OUTPUTS:
            key = next((name for name in outputs if ranks[name] >= len(extents)), outputs[0])
            extents = _past_channels(solver, key, extents)
        if key not in buffers:
            raise HalideError(f"there is no buffer `{key}` to size. {suggest(key, ranks, 'buffers')}")
        for name in buffers[key]:
            if len(extents) > ranks[name] or (name not in outputs and len(extents) < ranks[name]):
                raise HalideError(f"the size {spelled(extents)} does not suit {name}, of {ranks[name]} dimensions.")
            result[name] = tuple(extents)
    return result


def _past_channels(solver: SizeSolver, name: str, extents: Extents) -> Extents:
    """Puts the usual number of channels before a width and a height, if the output has its channels first."""
    known = solver.proportions
    has_more = 0 < len(extents) < len(known.buffers[name].dims)
    return (round(known.usual[name, 0]), *extents) if has_more and known.usual[name, 0] <= 4 < extents[0] else extents


class ProblemSizer:
    """Sizes every buffer from the extents in `samples` and `asked`, or else from the estimates."""

    def __init__(
        self,
        solver: SizeSolver,
        scalars: Mapping[str, float],
        samples: Mapping[str, Extents],
        asked: Mapping[str, Extents],
    ) -> None:
        self._solver, self._samples, self._asked = solver, samples, asked
        known, hint = solver.proportions, solver.usual(scalars)
        sampled, named = _by_dim(samples), _by_dim(asked)
        from_samples, from_asked = known.scaled(sampled), known.scaled(named)
        # A sample with alpha gives no fourth channel to an output that is estimated to have three.
        from_samples = {
            dim: extent
            for dim, extent in from_samples.items()
            if dim in sampled or known.estimates.get(dim, SMALL + 1) > SMALL
        }
        from_asked = {
            dim: extent for dim, extent in from_asked.items() if dim in named or sampled.get(dim, SMALL + 1) > SMALL
        }
        stated = from_samples | from_asked
        self.picked = known.picked - stated.keys()
        is_led = any(extent > SMALL for extent in sampled.values()) and any(
            dim in from_samples for dim in known.outputs
        )
        self.source = "samples" if is_led else "picked" if self.picked & set(known.outputs) else "estimates"

        inputs = [dim for dim in known.dims if dim not in known.outputs]
        sizes_outputs = any(dim in named for dim in known.outputs)
        whole = [dim for dim in inputs if dim in named or (dim in sampled and dim not in from_asked)]
        self.hint = replace(
            hint,
            extents={**hint.extents, **stated},
            exact=frozenset(() if sizes_outputs else whole),
            least=frozenset([*whole, *(dim for dim in inputs if dim in known.estimates and dim not in stated)]),
            mins=dict.fromkeys(whole, 0),
        )

    def hinted(self, name: str) -> Extents:
        return tuple(self.hint.extents[name, at] for at in range(len(self._solver.proportions.buffers[name].dims)))

    def solve(self, given: list[str]) -> Solution:
        """Finds the nearest accepted call. The scalars in `given` never change, and the rest only if it must."""
        found = self._solve(self.hint, given)
        for _ in range(_MOST_HALVINGS):
            large = [dim for dim in self._solver.proportions.groups() if dim in self.picked]
            halves = {dim: self.hint.extents[dim] // 2 for dim in large if self.hint.extents[dim] > SMALL}
            if not halves or self._solver.work(found.call) <= _MOST_PICKED_WORK:
                break
            self.hint = self._solver.resized(self.hint, halves)
            found = self._solve(self.hint, given)
        return found

    def _solve(self, hint: SizeHint, given: list[str]) -> Solution:
        loose = replace(hint, exact=frozenset(), mins={})
        attempts: list[tuple[SizeHint, list[str]]] = [(hint, [*hint.scalars, *(name for name, _ in hint.exact)])]
        attempts += [(loose, list(hint.scalars)), (loose, [name for name in given if name in hint.scalars])]
        for attempt in attempts[:-1]:
            try:
                return self._solver.solve(attempt[0], kept=attempt[1])
            except TooLarge:
                raise
            except Refused:
                continue
        return self._solver.solve(attempts[-1][0], kept=attempts[-1][1])

    def notes(self, call: CallSpec) -> list[str]:
        """Tells the user what farm chose or changed. Raises HalideError for a sample that does not suit the call."""
        known, notes = self._solver.proportions, []
        outputs = {name for name, _ in known.outputs}
        picked = {name for name, at in self.picked if name in outputs or (name, at) in known.groups()}
        for name, shape in call.shapes.items():
            got = extents_of(shape)
            is_estimated = self.source == "estimates" and name in outputs and not self._asked
            asked = self._asked.get(name) or (self.hinted(name) if is_estimated else ())
            if name in picked:
                notes.append(f"Nothing says how large {name} is, so farm picked {spelled(got)}.")
            elif asked != got[: len(asked)]:
                notes.append(f"{name} cannot be {spelled(asked)}. The nearest size that it takes is {spelled(got)}.")
            if (sample := self._samples.get(name, got)) == got:
                continue
            sides = [
                (has, needs, (name, at) in known.fixed) for at, (has, needs) in enumerate(zip(sample, got, strict=True))
            ]
            is_short = any(has < needs and (not self._asked or has <= SMALL) for has, needs, _ in sides)
            if is_short or any(has != needs and is_fixed for has, needs, is_fixed in sides):
                raise HalideError(f"the sample for {name} is {spelled(sample)}, but the pipeline needs {spelled(got)}.")
            notes.append(f"The sample for {name} is {spelled(sample)}. It was repeated or cropped to {spelled(got)}.")
        for name, value in call.scalars.items():
            if value != (usual := self.hint.scalars[name]):
                notes.append(f"{name} cannot be {usual:g}, so it is {value:g}.")
        return notes


def _by_dim(extents: Mapping[str, Extents]) -> dict[Dim, int]:
    return {(name, at): extent for name, own in extents.items() for at, extent in enumerate(own)}
