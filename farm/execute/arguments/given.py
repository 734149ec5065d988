"""One call on the user's own inputs, which are taken whole and as they are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam, ScalarParam
from farm.compiler.reference.evaluator import Inputs
from farm.execute.arguments.calls import CallSpec, Extents, extents_of, region_of, spelled
from farm.execute.arguments.inputs import InputData, arguments_of, filled
from farm.execute.arguments.problem_size import ProblemSizer, by_buffer
from farm.execute.arguments.samples import Samples
from farm.execute.arguments.solver import Refused, SizeSolver
from farm.plugins.contracts import BufferRegion, CallArguments

_SMALL_SIDE, _SMALL_LENGTH = 160, 1 << 14


@dataclass(frozen=True)
class GivenCall:
    algorithm: Algorithm
    call: CallSpec
    samples: Samples
    picked: tuple[str, ...] = ()  # the outputs that have an extent which nothing settles

    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """An input with no sample gets seeded values. A sample starts where its buffer does, whatever its mins."""
        at_zero = {
            name: tuple(axis._replace(min=0) for axis in shape) if name in self.samples.arrays else shape
            for name, shape in self.call.shapes.items()
        }
        contents = InputData(frozenset(self.samples.arrays))
        arrays = filled(self.algorithm, replace(self.call, shapes=at_zero), self.samples, contents)
        for buffer in self.algorithm.output_buffers:
            arrays[buffer.name][...] = 0  # which shows through `undef`
        return arrays

    @property
    def arguments(self) -> CallArguments:
        return arguments_of(self.algorithm, self.call, self.arrays)

    @property
    def inputs(self) -> Inputs:
        """As the reference takes them."""
        buffers = [param.name for param in self.algorithm.inputs if isinstance(param, BufferParam)]
        mins = {name: [axis.min for axis in self.call.shapes[name]] for name in buffers}
        return {**self.call.scalars, **{name: (self.arrays[name], mins[name]) for name in buffers}}

    @property
    def regions(self) -> list[BufferRegion]:
        return [region_of(self.call.shapes[output.buffers[0].name]) for output in self.algorithm.outputs]

    @property
    def made_up(self) -> list[str]:
        """The inputs whose values farm chose."""
        unstated = (param for param in self.algorithm.inputs if param.name not in self.samples.given)
        return [param.name for param in unstated if isinstance(param, BufferParam) or stated_value(param) is None]


def stated_value(param: ScalarParam) -> float | None:
    """Gives what the generator says of a scalar. A default of zero is what it has if it says nothing."""
    return param.default or None if param.estimate is None else param.estimate


def sample_call(
    solver: SizeSolver,
    samples: Samples,
    asked: Mapping[str, Extents] | None = None,
    shapes: Iterable[tuple[str, Extents]] = (),
) -> GivenCall:
    """Sizes the outputs as `asked`, or else from the samples, or where those say nothing by the manifest's `shapes`.

    Raises HalideError, with the size that is needed.
    """
    sizes, wanted = samples.extents(), by_buffer(solver, asked or {})
    sizer = ProblemSizer(solver, samples.scalars, sizes, {**sizes, **wanted} if wanted else {})
    picked = tuple(dict.fromkeys(dim[0] for dim in solver.proportions.outputs if dim in sizer.picked))
    if not asked and (stated := {name: extents for name, extents in shapes if name in picked or not sizes}):
        return sample_call(solver, samples, stated)
    try:
        call = sizer.solve(samples.given).call
    except Refused as refusal:
        given = [f"{name} at {spelled(extents)}" for name, extents in sizes.items()]
        given += [f"{name} = {samples.scalars[name]:g}" for name in samples.given if name in samples.scalars]
        raise HalideError(f"the pipeline refuses {', '.join(given) or 'its usual sizes'}: {refusal}.") from None
    for name, extents in (*sizes.items(), *wanted.items()):
        if (needed := extents_of(call.shapes[name]))[: len(extents)] != extents:
            fix = "Those are its extents, width first, and so the reverse of a NumPy shape."
            raise HalideError(f"{name} is {spelled(extents)}, but the pipeline needs {spelled(needed)}. {fix}")
    return GivenCall(solver.algorithm, call, samples, picked)


def small_call(solver: SizeSolver, samples: Samples) -> GivenCall:
    """For a pipeline that has no sample of a buffer: a size that any emulator soon runs."""
    hint, known = solver.usual(samples.scalars), solver.proportions
    for at, dim in enumerate(known.groups()):
        most = _SMALL_LENGTH if len(known.buffers[dim[0]].dims) == 1 else _SMALL_SIDE
        # No two are alike, so that exchanged axes show.
        hint = solver.resized(hint, {dim: most - 16 * (at % 4)}) if hint.extents[dim] > most else hint
    try:
        return GivenCall(solver.algorithm, solver.solve(hint, kept=samples.given).call, samples)
    except Refused:
        return sample_call(solver, samples)
