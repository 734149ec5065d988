"""Tunes a manifest's jobs one after another, and then builds them with what was found."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from farm.build import run
from farm.build.job import Job
from farm.build.lock import LOCK_NAME, read_lock, record
from farm.build.report import JobReport, Report, write_report
from farm.build.site import Site
from farm.measure.sizes import Extents
from farm.tune.search import CannotTune, NothingRuns, Standing, Tuner, Workers


class Progress(run.Progress):
    def tuning(self, job: Job, standing: Standing | None) -> None:
        """With None as a job starts, and then after each trial."""


def tune(request: run.Request, budget: float, sizes: Mapping[str, Extents], progress: Progress) -> Report:
    """Raises UsageError before anything is written. A job's failure is in the report."""
    started, jobs = time.perf_counter(), run.list_jobs(request)
    with contextlib.closing(Site(request.cluster)) as site:
        site.local.warm_up(site.local.slots)
        remote = site.remote(request.world())
        found = {}
        for job in jobs:
            nodes = [partial(remote.run_alone, on=node) for node in remote.nodes()] if remote else []
            workers = Workers(site.local, remote or site.local, nodes)
            found[job.name, job.target.text] = _tune(request, job, workers, budget, sizes, progress)
        built = run.build_at(site, request.world(), request, progress)
    reports = tuple(_with(job, found[job.name, job.target]) for job in built.jobs)
    report = replace(built, seconds=round(time.perf_counter() - started, 3), jobs=reports)
    write_report(request.output, report)
    return report


def _tune(
    request: run.Request, job: Job, workers: Workers, budget: float, sizes: Mapping[str, Extents], progress: Progress
) -> dict[str, Any]:
    progress.tuning(job, None)
    tuner = Tuner(job, read_lock(request.manifest).get(job.name, {}), workers, budget, partial(progress.tuning, job))
    try:
        target, locked, findings = tuner.run(sizes)
    except NothingRuns as lack:
        return {"status": "skipped", "reason": str(lack)}
    except CannotTune as error:
        return {"status": "failed", "reason": str(error)}
    record(request.manifest, job.name, target, locked)
    if job.entry.schedule in ("manual", "auto"):
        findings["reason"] = (
            f"{job.place('schedule')}: builds ignore {LOCK_NAME} while `schedule` is set. Remove the key."
        )
    return findings


def _with(job: JobReport, found: dict[str, Any]) -> JobReport:
    if found["status"] == "failed":
        return replace(job, status="failed", error=job.error or found["reason"])
    timings = {"run_s": found["best"]} if found["status"] == "timed" and job.schedule == "tuned" else {}
    return replace(job, timings=job.timings | timings, findings={"tune": found})
