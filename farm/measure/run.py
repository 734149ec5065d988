"""Measures a manifest's jobs: builds them all, and then takes one at a time, so that none disturbs another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from farm.build import run
from farm.build.executors.contract import MOST_ATTEMPTS, Place, Unplaceable
from farm.build.executors.pool import Executors
from farm.build.job import FrozenJob
from farm.build.report.output import write_report
from farm.build.report.records import JobReport, Report, TimeSpan, shortened
from farm.build.tasks import Outcome, Result, Task
from farm.execute.arguments.calls import Extents
from farm.measure.benchmark import Benchmark, Executed
from farm.measure.changes import change, read_benchmarks
from farm.measure.explanation import Explanation, chosen_views
from farm.measure.profiles import Profile
from farm.measure.tasks import BenchTask, ExplainTask, ProfileTask, Skipped
from farm.plugins.contracts import Artifact


def bench_jobs(
    request: run.BuildRequest,
    progress: run.BuildProgress,
    sizes: Mapping[str, Extents],
    func: str | None,
    seconds: float,
    compare: Path | None,
) -> Report:
    earlier = compare and read_benchmarks(compare)  # first, since the build may write over it

    def task(job: JobReport) -> BenchTask:
        files = [(each.kind, request.output / each.path) for each in job.artifacts if each.kind != "assembly"]
        return BenchTask(tuple(Artifact(kind, f.suffix, f.read_bytes()) for kind, f in files), sizes, func, seconds)

    def completed(job: JobReport, result: Benchmark | Executed | Skipped) -> JobReport:
        status = "skipped" if isinstance(result, Skipped) else "timed" if isinstance(result, Benchmark) else "counted"
        record = {"status": status, **asdict(result)}
        if earlier and status != "skipped":
            record["change"] = change(earlier.get((job.name, job.target)), record)
        timings = job.timings | (
            {"run_s": result.min_s} if isinstance(result, Benchmark) and not result.emulated else {}
        )
        return replace(job, timings=timings, findings={"bench": record})

    return _measure(request, progress, task, completed)


def profile_jobs(
    request: run.BuildRequest, progress: run.BuildProgress, sizes: Mapping[str, Extents], sampler: str, seconds: float
) -> Report:
    def completed(job: JobReport, result: Profile | Skipped) -> JobReport:
        status = "skipped" if isinstance(result, Skipped) else "profiled"
        return replace(job, findings={"profile": {"status": status, "funcs": [], **asdict(result)}})

    return _measure(request, progress, lambda job: ProfileTask(sizes, sampler, seconds), completed)


def explain_jobs(request: run.BuildRequest, views: Sequence[str], after: str | None) -> list[dict[str, Any]]:
    """Gives each job's `name`, `target`, `error` and `explanation`. Nothing is built or written."""
    task = ExplainTask(chosen_views(views, after), after)
    with contextlib.closing(Executors(None)) as executors:
        prepared = run.prepare(executors, request)

        def explain(at: int) -> Outcome[Explanation]:
            frozen = prepared[at].frozen
            return executors.local.perform(task, frozen) if frozen else Outcome(error=prepared[at].error)

        with contextlib.closing(executors.local.in_parallel(explain, range(len(prepared)))) as arriving:
            outcomes = dict(arriving)
    return [
        {"name": each.job.name, "target": each.job.target.text, "error": outcome.error and shortened(outcome.error)}
        | ({"explanation": asdict(outcome.result)} if outcome.result else {})
        for at, each in enumerate(prepared)
        for outcome in [outcomes[at]]
    ]


def _measure(
    request: run.BuildRequest,
    progress: run.BuildProgress,
    task: Callable[[JobReport], Task[Result]],
    completed: Callable[[JobReport, Result], JobReport],
) -> Report:
    async def measure(job: FrozenJob, report: JobReport) -> JobReport:
        pool = executors.running(job.target)
        for _ in range(MOST_ATTEMPTS):  # if its node goes, another takes over
            try:
                node = (await pool.best_nodes(job))[0]
            except Unplaceable as error:
                return replace(report, status="failed", error=shortened(str(error)))
            outcome = await pool.run(task(report), job, Place(runs_code=True, node=node.id, is_alone=True))
            if outcome.fault != "unplaced":
                break
        activity.note(outcome, is_alone=True)
        report = replace(report, spans=(*report.spans, *TimeSpan.of("measure", outcome, activity.started)))
        if outcome.result is None:
            return replace(report, status="failed", error=shortened(outcome.error or ""))
        return completed(report, outcome.result)

    async def measure_all() -> None:
        for at, job in pending.items():
            progress.started(prepared[at].job)
            reports[at] = await measure(job, reports[at])
            progress.finished(reports[at])

    with contextlib.closing(Executors(request.cluster)) as executors:
        prepared, activity = run.prepare(executors, request), executors.activity
        built = run.build_prepared(executors, request, prepared, progress)
        reports = list(built.jobs)
        pending = {at: each.frozen for at, each in enumerate(prepared) if each.frozen and not reports[at].error}
        executors.gather_devices({job.target for job in pending.values()}, progress.loaded)
        progress.running(len(pending))
        executors.complete([measure_all()], progress.loaded)
        warnings = tuple(dict.fromkeys((*built.warnings, *executors.warnings)))
    result = Report(activity.seconds(), tuple(reports), warnings, activity.summary())
    write_report(request.output, result)
    return result
