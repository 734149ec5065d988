"""Which schedule a job is built with: the one in `farm.lock`, the generator's own, or the autoscheduler's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from farm.build.job import Job
from farm.build.lock import LOCK_NAME
from farm.build.samples import Samples
from farm.compiler.autoschedule.space import Space, is_scheduled
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import Schedule
from farm.compiler.options import Options
from farm.compiler.schedule_data import algorithm_digest, from_data, schedule_digest
from farm.hl.freeze import Frozen
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec


@dataclass(frozen=True)
class Chosen:
    kind: str  # manual, auto or tuned
    algorithm: Algorithm
    schedule: Schedule  # for `auto`, only what the generator says until it is `completed`
    warnings: tuple[str, ...] = ()


def generator_digest(algorithm: Algorithm, schedule: Schedule) -> str:
    return f"{algorithm_digest(algorithm)}-{schedule_digest(schedule)[:8]}"


def choose(job: Job, spec: TargetSpec, instantiate: Callable[[bool], Frozen]) -> Chosen:
    """`instantiate` runs the generator, telling it whether an autoscheduler follows."""
    asked, target = job.entry.schedule, format_target(spec)
    warnings: tuple[str, ...] = ()
    fix = f"Run `farm tune -g {job.name}`."
    if locked := job.locked.get(target):
        frozen = instantiate(locked.base == "auto")
        if generator_digest(frozen.algorithm, frozen.schedule) == locked.generator:
            return Chosen("tuned", frozen.algorithm, from_data(locked.schedule))
        warnings = (f"{job.entry.source} has changed since {job.name} was tuned, so {LOCK_NAME} does not fit. {fix}",)
    if asked == "tuned":
        lack = f"{LOCK_NAME} has no schedule of {job.name} for {target}. {fix}"
        raise HalideError(f"{job.place('schedule')}: {warnings[0] if warnings else lack}")
    if asked != "auto":
        frozen = instantiate(False)
        if asked == "manual" or is_scheduled(frozen.algorithm, frozen.schedule):
            return Chosen("manual", frozen.algorithm, frozen.schedule, warnings)
    frozen = instantiate(True)
    return Chosen("auto", frozen.algorithm, frozen.schedule, warnings)


def space_of(algorithm: Algorithm, given: Schedule, spec: TargetSpec, options: Options, samples: Samples) -> Space:
    sizes = {name: array.shape[::-1] for name, array in samples.arrays.items()}
    return Space(algorithm, given, backend_for(spec).machine(spec), options, sizes, samples.scalars)


def completed(chosen: Chosen, spec: TargetSpec, options: Options, samples: Samples) -> Chosen:
    if chosen.kind != "auto":
        return chosen
    space = space_of(chosen.algorithm, chosen.schedule, spec, options, samples)
    return replace(chosen, schedule=space.best()[1], warnings=(*chosen.warnings, *space.warnings))
