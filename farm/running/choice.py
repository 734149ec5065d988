"""Which one of a manifest's jobs to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from farm.build.executors.pool import Executors
from farm.build.plan import PlannedJob, select_targets
from farm.build.run import BuildRequest, attach_devices
from farm.compiler.errors import HalideError
from farm.plugins.host import absent_features, host_target
from farm.project import ManifestTarget, UsageError


def choose_job(executors: Executors, request: BuildRequest, planned: Sequence[PlannedJob]) -> PlannedJob:
    """`planned` has every target. By default it takes a device's, or else this machine's, or else the first."""
    exact = [each for each in planned if each.job.name in request.generators]
    planned = exact or [each for each in planned if not each.job.gradient_of] or planned
    if len(names := list(dict.fromkeys(each.job.name for each in planned))) > 1:
        raise UsageError(f"`farm run` runs one pipeline. Add -g and one of {', '.join(names[:50])}.")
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
