"""The build loop: plan, take what the cache has, run the rest, and write each result as it arrives."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from farm.build.cache import Cache
from farm.build.executor import Executor, LocalExecutor
from farm.build.job import Job, Outcome, Task
from farm.build.plan import Planned, load_project, plan
from farm.build.reads import World
from farm.build.report import JobReport, Report, Span, deliver, write_report
from farm.plugins.cache_root import cache_root
from farm.project import UsageError


@dataclass(frozen=True)
class Request:
    manifest: Path = Path("pipeline.yaml")
    output: Path = Path("farm-out")
    generators: Sequence[str] = ()
    targets: Sequence[str] = ()
    cluster: str | None = None
    use_cache: bool = True
    check: bool = True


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
    started, progress = time.perf_counter(), progress or Progress()
    cache, is_local = _open_cache(request), request.cluster is None
    with contextlib.ExitStack() as cleanup:
        local = cleanup.enter_context(contextlib.closing(LocalExecutor()))
        planned = _plan(request, cache, local)
        _make_folder(request.output)
        reports: dict[int, JobReport] = {}
        to_run: dict[int, Job] = {}
        for index, each in enumerate(planned):
            if known := each.failure or cache.find("build", each.job, is_local):
                reports[index] = deliver(request.output, each.job, shortened(known), was_cached=True)
            else:
                to_run[index] = each.job

        if to_run:
            progress.running(len(to_run))
            executor: Executor = local
            if request.cluster is not None:
                from farm.build.cluster import RayExecutor

                executor = cleanup.enter_context(contextlib.closing(RayExecutor(request.cluster, local, cache.world)))
            outcomes = run_all(executor, "build", to_run, progress.started)
            for index, outcome in cleanup.enter_context(contextlib.closing(outcomes)):
                cache.keep("build", to_run[index], outcome, is_local)
                reports[index] = deliver(request.output, to_run[index], shortened(outcome), was_cached=False)
                reports[index] = with_span(reports[index], "build", outcome, started)
                progress.finished(reports[index])

    seconds = round(time.perf_counter() - started, 3)
    report = Report(seconds, tuple(reports[i] for i in sorted(reports)), (cache.trouble,) if cache.trouble else ())
    write_report(request.output, report)
    return report


def list_jobs(request: Request) -> list[Job]:
    """What `build` would build."""
    with contextlib.closing(LocalExecutor()) as local:
        return [each.job for each in _plan(request, _open_cache(request), local)]


def _open_cache(request: Request) -> Cache:
    world = World(os.path.realpath(request.manifest.parent))
    return Cache(cache_root() / "builds" if request.use_cache else None, world)


def _plan(request: Request, cache: Cache, local: LocalExecutor) -> list[Planned]:
    project = load_project(request.manifest, cache)

    def survey(jobs: Sequence[Job]) -> list[Outcome]:
        found = {index: outcome for index, job in enumerate(jobs) if (outcome := cache.find("survey", job))}
        if unknown := {index: job for index, job in enumerate(jobs) if index not in found}:
            local.warm_up(sum(len(entry.targets) for entry in project.entries))
            with contextlib.closing(run_all(local, "survey", unknown, Progress().started)) as outcomes:
                for index, outcome in outcomes:
                    cache.keep("survey", jobs[index], outcome)
                    found[index] = outcome
        return [found[index] for index in range(len(jobs))]

    return plan(request.manifest, project, survey, request.generators, request.targets, request.check)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {error.strerror}. Choose another with -o.") from None


def with_span(report: JobReport, step: str, outcome: Outcome, started: float) -> JobReport:
    start_s, end_s = (round(moment - started, 4) for moment in outcome.running)
    return replace(report, spans=(*report.spans, Span(step, outcome.node, start_s, end_s)))


def shortened(outcome: Outcome) -> Outcome:
    """With paths as the user would type them here."""
    here = os.getcwd() + os.sep
    if here == "//":
        return outcome
    warnings = tuple(warning.replace(here, "") for warning in outcome.warnings)
    return replace(outcome, error=outcome.error and outcome.error.replace(here, ""), warnings=warnings)


def run_all(
    executor: Executor, task: Task, jobs: dict[int, Job], on_start: Callable[[Job], None]
) -> Generator[tuple[int, Outcome], None, None]:
    """Each outcome as it arrives. Leaving early, as Ctrl-C does, stops the jobs."""

    def run(job: Job) -> Outcome:
        on_start(job)
        began = time.perf_counter()
        return replace(executor.run(task, job), running=(began, time.perf_counter()))

    with ThreadPoolExecutor(executor.slots) as pool:
        try:
            pending = {pool.submit(run, job): index for index, job in jobs.items()}
            for future in as_completed(pending):
                yield pending.pop(future), future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            executor.cancel()
            raise
