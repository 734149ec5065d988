"""The build loop: plan, take what the cache has, run the rest, and write each result as it arrives."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from farm.build.cache import Cache
from farm.build.executor import Executor, LocalExecutor
from farm.build.job import Job, Outcome, Task
from farm.build.plan import Planned, load_project, plan
from farm.build.reads import World
from farm.build.report import JobReport, OutputFolder, Report, Span, write_report
from farm.build.sharing import SharedCache
from farm.build.site import Site
from farm.plugins.cache_root import cache_root, shared_cache


@dataclass(frozen=True)
class Request:
    manifest: Path = Path("pipeline.yaml")
    output: Path = Path("farm-out")
    generators: Sequence[str] = ()
    targets: Sequence[str] = ()
    cluster: str | None = None
    use_cache: bool = True
    check: bool = True
    shared_cache: str | None = None  # in place of the environment's

    def world(self) -> World:
        return World(os.path.realpath(self.manifest.parent))


class Progress:
    """Told what happens. This one does nothing with it."""

    def running(self, count: int) -> None:
        """That many jobs were not in the cache."""

    def started(self, job: Job) -> None:
        """Called from any thread."""

    def finished(self, report: JobReport) -> None:
        """One of the jobs that ran has ended."""


def build(request: Request, progress: Progress | None = None) -> Report:
    """Raises UsageError before anything is written. A job's failure is in the report."""
    with contextlib.closing(Site(request.cluster)) as site:
        return build_at(site, request.world(), request, progress or Progress())


def build_at(site: Site, world: World, request: Request, progress: Progress) -> Report:
    started, cache = time.perf_counter(), open_cache(request, world)
    planned = _plan(request, cache, site.local)
    output = OutputFolder(request.output)
    reports = {
        index: output.deliver(each.job, shortened(each.failure)) for index, each in enumerate(planned) if each.failure
    }
    to_run = {index: each.job for index, each in enumerate(planned) if index not in reports}

    with contextlib.closing(SharedCache(request.shared_cache or shared_cache(), cache)) as shared:

        def take_cached() -> None:
            for index, job in list(to_run.items()):
                if found := cache.find("build", job, output.holds):
                    reports[index] = output.deliver(to_run.pop(index), shortened(found[0]))
                    shared.offer(found[1])

        take_cached()
        if shared.fetch(list(to_run.values())):
            take_cached()
        if to_run:
            output.sweep()
            progress.running(len(to_run))
            reasons = {index: cache.why_not_found(job) for index, job in to_run.items()}
            with contextlib.closing(run_all(site.pool(world), "build", to_run, progress.started)) as outcomes:
                for index, outcome in outcomes:
                    shared.offer(cache.keep("build", to_run[index], outcome))
                    delivered = replace(output.deliver(to_run[index], shortened(outcome)), why=reasons[index])
                    reports[index] = with_span(delivered, "build", outcome, started)
                    progress.finished(reports[index])
        shared.finish()

    warnings = tuple(filter(None, (cache.trouble, shared.trouble, *site.warnings)))
    report = Report(round(time.perf_counter() - started, 3), tuple(reports[i] for i in sorted(reports)), warnings)
    write_report(request.output, report)
    return report


def list_jobs(request: Request) -> list[Job]:
    """What `build` would build."""
    with contextlib.closing(LocalExecutor()) as local:
        return [each.job for each in _plan(request, open_cache(request, request.world()), local)]


def open_cache(request: Request, world: World) -> Cache:
    return Cache(cache_root() / "builds" if request.use_cache else None, world, checks_here=request.cluster is None)


def _plan(request: Request, cache: Cache, local: LocalExecutor) -> list[Planned]:
    project = load_project(request.manifest, cache)

    def survey(jobs: Sequence[Job]) -> list[Outcome]:
        found = {index: known[0] for index, job in enumerate(jobs) if (known := cache.find("survey", job))}
        if unknown := {index: job for index, job in enumerate(jobs) if index not in found}:
            local.warm_up(sum(len(entry.targets) for entry in project.entries))
            with contextlib.closing(run_all(local, "survey", unknown, Progress().started)) as outcomes:
                for index, outcome in outcomes:
                    cache.keep("survey", jobs[index], outcome)
                    found[index] = outcome
        return [found[index] for index in range(len(jobs))]

    return plan(request.manifest, project, survey, request.generators, request.targets, request.check)


def with_span(report: JobReport, step: str, outcome: Outcome, started: float) -> JobReport:
    start_s, end_s = (round(moment - started, 4) for moment in outcome.running)
    return replace(report, spans=(*report.spans, Span(step, outcome.node, start_s, end_s)))


def shortened(outcome: Outcome) -> Outcome:
    """With paths as the user would type them here."""
    here = os.getcwd() + os.sep
    if here == "//" or not (outcome.error or outcome.warnings):
        return outcome
    warnings = tuple(warning.replace(here, "") for warning in outcome.warnings)
    return replace(outcome, error=outcome.error and outcome.error.replace(here, ""), warnings=warnings)


def run_all(
    executor: Executor, task: Task, jobs: Mapping[int, Job], on_start: Callable[[Job], None]
) -> Generator[tuple[int, Outcome], None, None]:
    """Each outcome as it arrives. Leaving early, as Ctrl-C does, stops the jobs."""

    def run(job: Job) -> Outcome:
        on_start(job)
        began = time.perf_counter()
        return replace(executor.run(task, job), running=(began, time.perf_counter()))

    waiting = iter(jobs.items())
    pending: dict[Future[Outcome], int] = {}
    with ThreadPoolExecutor(executor.slots) as pool:
        try:
            while True:
                # Enough to keep the cores busy. More would pile up their artifacts behind a slow disk.
                for index, job in itertools.islice(waiting, 2 * executor.slots - len(pending)):
                    pending[pool.submit(run, job)] = index
                if not pending:
                    return
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    yield pending.pop(future), future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            executor.cancel()
            raise
