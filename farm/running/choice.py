"""Which one of a manifest's jobs to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from farm.build.executors.pool import Executors
from farm.build.job import Job
from farm.build.plan import PlannedJob, select_targets
from farm.build.run import BuildRequest, attach_devices
from farm.compiler.errors import HalideError
from farm.plugins.host import absent_features, host_target
from farm.project import ManifestTarget, UsageError

_MOST_TRIED = 50  # each has to be generated to learn its arguments


def choose_pipeline(
    request: BuildRequest, planned: Sequence[PlannedJob], fitting: Callable[[Sequence[Job]], Sequence[Job]]
) -> list[PlannedJob]:
    """Gives one pipeline's jobs. Where -g leaves several, `fitting` says which of them the arguments suit."""
    exact = [each for each in planned if each.job.name in request.generators]
    planned = exact or [each for each in planned if not each.job.gradient_of] or planned
    jobs: Sequence[Job] = list({each.job.name: each.job for each in planned}.values())
    if 1 < len(jobs) <= _MOST_TRIED:
        jobs = fitting(jobs)
    if len(jobs) > 1:
        names = ", ".join(job.name for job in jobs[:_MOST_TRIED])
        raise UsageError(f"`farm run` runs one pipeline. Add -g and one of {names}.")
    return [each for each in planned if each.job.name == jobs[0].name]


def choose_target(executors: Executors, request: BuildRequest, planned: Sequence[PlannedJob]) -> PlannedJob:
    """`planned` has every target. By default it takes a device's, or else this machine's, or else the first."""
    if request.targets:
        planned = _for_targets(planned, request.targets)
    attach_devices(executors, request, planned)

    def distance(each: PlannedJob) -> tuple[bool, ...]:
        target, host = each.job.target, host_target()
        is_here = (target.spec.arch, target.spec.bits, target.spec.os) == (host.arch, host.bits, host.os)
        is_native = is_here and not absent_features(target.spec)
        return not executors.devices.best_for(target), target.text.lower() != "host", not is_native

    return min(planned, key=distance)


def _for_targets(planned: Sequence[PlannedJob], patterns: Sequence[str]) -> list[PlannedJob]:
    try:
        chosen = select_targets([each.job.target for each in planned], patterns)
    except UsageError as unlisted:
        try:  # a run ships nothing, so any target will do
            target = ManifestTarget.parse(",".join(patterns))
        except HalideError:
            raise unlisted from None
        return [replace(planned[0], job=replace(planned[0].job, target=target, locked={}))]
    if len(chosen) > 1:
        raise UsageError(f"`farm run` runs one target. Give -t one of {', '.join(each.text for each in chosen)}.")
    return [each for each in planned if each.job.target in chosen]
