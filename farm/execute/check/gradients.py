"""Chooses the calls at which a gradient is compared with finite differences, and reports what that found."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from farm.compiler.autodiff.fitting import Fitting
from farm.compiler.autodiff.gradient import models_of
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.machine import Machine
from farm.compiler.options import Options
from farm.compiler.reference import NotEvaluable
from farm.execute.arguments.calls import CallSpec
from farm.execute.arguments.inputs import OTHER_DISTRIBUTIONS, InputData, filled
from farm.execute.arguments.layout import lay_out
from farm.execute.arguments.samples import Samples
from farm.execute.arguments.small_sizes import SCALES, SmallSizes
from farm.execute.arguments.solver import Refused, SizeSolver, lowered_for_sizes
from farm.execute.check.differences import Differences, Verdict
from farm.execute.check.result import Check

_RELATIVE = 1e-5  # the gradient's constants are rounded to float32
_EFFORT = 1e9  # of each evaluation
_SMALL_WORK = 2_000_000  # evaluations of definitions


@dataclass(frozen=True)
class Findings:
    calls: tuple[CallSpec, ...] = ()  # that the pipeline accepts, so the library must too
    verdicts: tuple[Verdict, ...] = ()
    wrong: str | None = None
    lack: str | None = None  # why some result was never judged

    def added_to(self, check: Check) -> Check:
        if self.verdicts:
            errors, counts = zip(*((each.max_relative_error, each.directions) for each in self.verdicts), strict=True)
            check = replace(check, differences={"directions": sum(counts), "max_relative_error": max(errors)})
        if self.lack and check.status == "passed":
            return replace(check, status="skipped", reason=f"it was not compared with finite differences: {self.lack}")
        return check


def against_differences(fitting: Fitting, gradient: Algorithm, machine: Machine, samples: Samples) -> Findings:
    """Judges the gradient's algorithm in float64, where an error cannot hide in rounding. No library is run."""
    differences, calls, verdicts = Differences(fitting.forward, gradient, _EFFORT), list[CallSpec](), []
    sampled = [InputData(frozenset(samples.arrays))] * bool(samples.arrays)
    choices = [InputData(), *sampled, *(InputData(distribution=each) for each in OTHER_DISTRIBUTIONS[1:3])]
    undecided: list[str] | None = None
    lack = "no small size suits its pipeline"
    for call in _calls(fitting, gradient, machine, samples):
        for contents in choices:
            arrays = filled(gradient, call, samples, contents)
            try:
                verdict = differences.judge(call, arrays, differences.exact_results(call, arrays), _RELATIVE)
            except NotEvaluable as error:
                lack = error.message
                break
            except HalideError as error:
                lack = error.message
                continue
            if verdict.wrong:
                return Findings(wrong=f"{verdict.wrong}. The call had {call}.")
            calls += [call] * (call not in calls)
            verdicts.append(verdict)
            undecided = [name for name in verdict.undecided if undecided is None or name in undecided]
            if not verdict.undecided:
                break
    if undecided:
        lack = f"for {undecided[0]}, the pipeline is not finite and smooth at any input that farm tried"
    return Findings(tuple(calls), tuple(verdicts), None, None if undecided == [] else lack)


def _calls(fitting: Fitting, gradient: Algorithm, machine: Machine, samples: Samples) -> Iterator[CallSpec]:
    """Gives the gradient's arguments for two small calls of its pipeline, the second with displaced buffers."""
    forward, schedule = fitting.forward, fitting.plain_schedule
    solver = SizeSolver(forward, schedule, lowered_for_sizes(forward, schedule, machine, Options()), samples.scalars)
    small, models = SmallSizes(solver, samples.scalars), models_of(forward, gradient)
    for is_displaced in (False, True):
        for scale in SCALES[1 + is_displaced :]:
            with suppress(Refused, NotEvaluable):
                hint = small.awkward(scale)
                call = solver.solve(small.displaced(hint) if is_displaced else hint, odd=True).call
                if solver.work(call) <= _SMALL_WORK or scale is SCALES[-1]:
                    sides = {
                        (n, at): axis[:2] for n, model in models.items() for at, axis in enumerate(call.shapes[model])
                    }
                    yield lay_out(gradient, call, sides, {})
                    break
