"""Measures a manifest's jobs: builds them all, and then takes one at a time, so that none disturbs another."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.build import run
from farm.build.executor import LocalExecutor
from farm.build.job import Study
from farm.build.report import JobReport, Report, write_report
from farm.build.site import Site
from farm.measure.changes import change, read_benchmarks
from farm.measure.explanation import chosen_views
from farm.measure.sizes import Extents
from farm.measure.studies import BenchStudy, ExplainStudy, ProfileStudy
from farm.plugins.contracts import Artifact


def bench_jobs(
    request: run.Request,
    progress: run.Progress,
    sizes: Mapping[str, Extents],
    func: str | None,
    seconds: float,
    compare: Path | None,
) -> Report:
    earlier = compare and read_benchmarks(compare)  # first, since the build may write over it

    def study(job: JobReport) -> Study:
        files = [(each.kind, request.output / each.path) for each in job.artifacts if each.kind in ("static", "wasm")]
        return BenchStudy(tuple(Artifact(kind, f.suffix, f.read_bytes()) for kind, f in files), sizes, func, seconds)

    def completed(job: JobReport) -> JobReport:
        record = job.findings["bench"]
        if earlier and record["status"] != "skipped":
            record = record | {"change": change(earlier.get((job.name, job.target)), record)}
        timings = job.timings | ({"run_s": record["min_s"]} if record["status"] == "timed" else {})
        return replace(job, timings=timings, findings={"bench": record})

    return _measure(request, progress, study, completed)


def profile_jobs(
    request: run.Request, progress: run.Progress, sizes: Mapping[str, Extents], sampler: str, seconds: float
) -> Report:
    return _measure(request, progress, lambda job: ProfileStudy(sizes, sampler, seconds))


def explain_jobs(request: run.Request, views: Sequence[str], after: str | None) -> list[dict[str, Any]]:
    """Each job's `name`, `target`, `error` and `explanation`. Nothing is built or written."""
    study, jobs = ExplainStudy(chosen_views(views, after), after), dict(enumerate(run.list_jobs(request)))
    with contextlib.closing(LocalExecutor()) as executor:
        outcomes = {index: run.shortened(found) for index, found in run.run_all(executor, study, jobs, lambda _: None)}
    return [
        {"name": job.name, "target": job.target.text, "error": outcomes[index].error, **outcomes[index].findings}
        for index, job in jobs.items()
    ]


def _measure(
    request: run.Request,
    progress: run.Progress,
    study: Callable[[JobReport], Study],
    completed: Callable[[JobReport], JobReport] = lambda job: job,
) -> Report:
    started, world = time.perf_counter(), request.world()
    with contextlib.closing(Site(request.cluster)) as site:
        built = run.build_at(site, world, request, progress)
        jobs = {(job.name, job.target.text): job for job in run.list_jobs(request)}
        reports = list(built.jobs)
        pending = [index for index, report in enumerate(reports) if report.status != "failed"]
        progress.running(len(pending))
        perform = remote.run_alone if (remote := site.remote(world)) else site.local.run
        for index in pending:
            report = reports[index]
            progress.started(job := jobs[report.name, report.target])
            began = time.perf_counter()
            outcome = replace(run.shortened(perform(study(report), job)), running=(began, time.perf_counter()))
            report = run.with_span(report, "measure", outcome, started)
            if outcome.error is None:
                reports[index] = completed(replace(report, findings=dict(outcome.findings)))
            else:
                reports[index] = replace(report, status="failed", error=outcome.error)
            progress.finished(reports[index])
    warnings = tuple(dict.fromkeys((*built.warnings, *site.warnings)))
    result = Report(round(time.perf_counter() - started, 3), tuple(reports), warnings)
    write_report(request.output, result)
    return result
