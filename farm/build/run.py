"""The build loop: plan, run the generators, take what the cache has, build the rest, and write each as it arrives."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from farm.build.cache.history import History
from farm.build.cache.results import Cache
from farm.build.cache.sharing import SharedCache
from farm.build.executors.activity import Activity
from farm.build.executors.contract import Load, Place
from farm.build.executors.devices import NO_DEVICES, DeviceRequest
from farm.build.executors.pool import Executors
from farm.build.findings import judged
from farm.build.freeze.freezer import Freezer, PreparedJob
from farm.build.job import FrozenJob, Job
from farm.build.locations import with_lines
from farm.build.plan import PlannedJob, load_project, plan
from farm.build.report.output import Delivery, OutputFolder
from farm.build.report.records import JobReport, Report, TimeSpan, job_report
from farm.build.tasks import Outcome
from farm.build.worker.build_task import BuildResult, BuildTask
from farm.plugins.cache_root import cache_root, shared_cache

if TYPE_CHECKING:
    from farm.build.expecting import Expectations

_MANY_JOBS = 64


@dataclass(frozen=True)
class BuildRequest:
    manifest: Path = Path("pipeline.yaml")
    output: Path = Path("farm-out")
    generators: Sequence[str] = ()
    targets: Sequence[str] = ()
    cluster: str | None = None
    use_cache: bool = True
    check: bool = True
    shared_cache: str | None = None  # in place of the environment's
    devices: DeviceRequest = NO_DEVICES

    @property
    def root(self) -> str:
        return os.path.realpath(self.manifest.parent)

    @property
    def shared_location(self) -> str | None:
        return self.shared_cache or shared_cache()


class BuildProgress:
    """It is told what happens. This one does nothing with that."""

    def running(self, count: int) -> None:
        """That many jobs were not in the cache."""

    def started(self, job: Job) -> None:
        """It is queued, or running."""

    def loaded(self, load: Load, activity: Activity) -> None:
        """A few times a second, while tasks run."""

    def finished(self, report: JobReport) -> None:
        """One of the jobs that ran has ended."""


def build(request: BuildRequest, progress: BuildProgress | None = None) -> Report:
    """Raises UsageError before anything is written. A job's failure is in the report."""
    with contextlib.closing(Executors(request.cluster)) as executors:
        return build_prepared(executors, request, prepare(executors, request), progress or BuildProgress())


def open_cache(request: BuildRequest) -> Cache:
    return Cache(cache_root() / "builds" if request.use_cache else None, request.check, request.cluster is None)


def open_shared_cache(request: BuildRequest, cache: Cache) -> SharedCache:
    return SharedCache(request.shared_location, cache)


def plan_jobs(freezer: Freezer, request: BuildRequest) -> list[PlannedJob]:
    """Lists the jobs that the request names. That loads their sources, but runs no generator."""
    project = load_project(request.manifest, open_cache(request))
    freezer.warm_up(project)
    return plan(request.manifest, project, freezer.survey, request.generators, request.targets)


def attach_devices(executors: Executors, request: BuildRequest, planned: Sequence[PlannedJob]) -> None:
    if request.check:
        executors.devices.attach(request.devices, executors.local, {each.job.target for each in planned})


def with_devices(executors: Executors, prepared: PreparedJob) -> PreparedJob:
    """What was checked on one kind of device, or on none, does not stand in for a check on another."""
    if (job := prepared.frozen) is None or not (devices := executors.devices.best_for(job.target, is_local=True)):
        return prepared
    return replace(prepared, frozen=replace(job, devices=tuple(sorted({device.name for device in devices}))))


def prepare(executors: Executors, request: BuildRequest) -> list[PreparedJob]:
    """Plans the jobs, and runs their generators."""
    planned = plan_jobs(freezer := Freezer(executors.local, executors.blobs), request)
    attach_devices(executors, request, planned)
    history, jobs = History(open_cache(request), request.root), [each.job for each in planned if each.error is None]
    if sum(not history.knows(job) for job in jobs) >= _MANY_JOBS and not request.shared_location:
        executors.pool()  # a cluster is joined, or found wanting, while the generators run
    unchanged = freezer.freeze_unchanged(list(filter(history.knows, jobs)), history.is_unchanged)
    by_job = {id(each.job): each for each in unchanged}
    by_job |= {id(each.job): each for each in freezer.freeze([job for job in jobs if id(job) not in by_job])}
    by_job = {key: with_devices(executors, each) for key, each in by_job.items()}
    return [by_job.get(id(each.job)) or PreparedJob(each.job, None, each.error, each.reads) for each in planned]


def build_prepared(
    executors: Executors, request: BuildRequest, prepared: Sequence[PreparedJob], progress: BuildProgress
) -> Report:
    cache, output, activity = open_cache(request), OutputFolder(request.output), executors.activity
    history = History(cache, request.root)
    generating = TimeSpan("generate", socket.gethostname(), 0, activity.seconds())
    reports = {
        at: replace(job_report(each, Outcome(error=each.error, node=generating.node)), spans=(generating,))
        for at, each in enumerate(prepared)
        if not each.frozen
    }
    to_build = {at: each.frozen for at, each in enumerate(prepared) if each.frozen}
    expecting = {at for at in to_build if request.check and _has_expectation(prepared[at].job)}
    to_test: dict[int, FrozenJob] = {}  # they are cached, but their `expect` has yet to run
    expectations = _expectations(executors) if expecting else None

    def take_cached() -> None:
        for at, job in list(to_build.items()):
            if found := cache.find(job, output.holder(job)):
                built, entry = found
                del to_build[at]
                if at in expecting:
                    to_test[at] = job
                else:
                    outcome = Outcome(built, node=entry.record["node"], attempts=0)
                    reports[at] = _delivered(output, prepared[at], job, _located(outcome, prepared[at], job))
                history.note(prepared[at])
                shared.offer(entry)

    async def concluded(at: int, job: FrozenJob, outcome: Outcome[BuildResult]) -> JobReport:
        built = (outcome := _located(outcome, prepared[at], job)).result
        if expectations and at in expecting and built and built.check.status != "failed":
            outcome = replace(outcome, result=await expectations.tested(prepared[at].job, job, built))
        return _delivered(output, prepared[at], job, outcome)

    async def test_one(at: int, job: FrozenJob) -> None:
        if (found := cache.find(job)) is None:  # this time with its files' contents, which may be damaged
            return await build_one(at, job)
        progress.started(prepared[at].job)
        reports[at] = await concluded(at, job, Outcome(found[0], node=found[1].record["node"], attempts=0))
        progress.finished(reports[at])

    async def build_one(at: int, job: FrozenJob) -> None:
        why = history.why_not_cached(prepared[at])
        progress.started(prepared[at].job)
        # With no source lines, what comes back is the same for any checkout of the same pipeline.
        task, place = BuildTask(request.check), Place(runs_code=request.check)
        executor = executors.running(job.target) if request.check else executors.pool()
        outcome = await executor.run(task, replace(job, locations={}), place)
        activity.note(outcome)
        is_good = outcome.result is not None and outcome.result.check.status != "failed"
        if outcome.result and is_good and (entry := cache.keep(job, outcome.result, outcome.node)):
            shared.offer(entry)
            outcome = replace(outcome, result=replace(outcome.result, pictures=cache.pictures_in(entry)))
        history.note(prepared[at], failed=not is_good)
        spans = TimeSpan.of("build", outcome, activity.started)
        reports[at] = replace(await concluded(at, job, outcome), why=why, spans=spans)
        progress.finished(reports[at])

    with contextlib.closing(open_shared_cache(request, cache)) as shared:
        take_cached()
        if shared.fetch(list(to_build.values())):
            take_cached()
        try:
            if pending := to_build | to_test:
                output.sweep()
                progress.running(len(pending))
                if request.check:
                    executors.gather_devices({job.target for job in pending.values()}, progress.loaded)
                work = ((test_one if at in to_test else build_one)(at, job) for at, job in pending.items())
                executors.complete(work, progress.loaded)
        finally:
            history.save()
        shared.finish()

    warnings = tuple(filter(None, (cache.trouble, shared.trouble, *executors.warnings)))
    jobs = output.with_earlier_results([reports[at] for at in sorted(reports)])
    report = Report(activity.seconds(), jobs, warnings, activity.summary())
    output.write_report(report)
    return report


def _has_expectation(job: Job) -> bool:
    return job.entry.expect is not None and job.gradient_of is None


def _expectations(executors: Executors) -> Expectations:
    from farm.build.expecting import Expectations  # it needs asyncio, which a cached build is quicker without

    return Expectations(executors)


def _located(outcome: Outcome[BuildResult], prepared: PreparedJob, job: FrozenJob) -> Outcome[BuildResult]:
    """Puts in today's lines, whose comments decide which findings count."""
    if (built := outcome.result) is None:
        return outcome
    texts = built.check, built.remarks, built.warnings, built.advice
    check, remarks, warnings, advice = with_lines(texts, job.locations)
    return replace(
        outcome,
        result=replace(built, check=judged(check, prepared.job), remarks=remarks, warnings=warnings, advice=advice),
    )


def _delivered(output: OutputFolder, prepared: PreparedJob, job: FrozenJob, outcome: Outcome[BuildResult]) -> JobReport:
    """Writes a job's artifacts, unless it failed, and gives its report."""
    built, delivery = outcome.result, Delivery(error=outcome.error)
    if built and built.check.status == "failed":
        delivery = Delivery(error=f"{job.origin.source}: the check of {job.name} failed: {built.check.reason}")
    elif built:
        delivery = output.deliver(job, built.files)
    if built:
        built = replace(built, warnings=(*built.warnings, *delivery.warnings))
    error = with_lines(delivery.error, job.locations)
    return job_report(prepared, replace(outcome, result=built, error=error), delivery.artifacts)
