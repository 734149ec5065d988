"""Tunes a manifest's jobs all at once, and then builds them with what was found."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from farm.build import run
from farm.build.executors.contract import Unplaceable
from farm.build.executors.pool import Executors
from farm.build.freeze.freezer import Freezer
from farm.build.freeze.scheduling import GeneratorRunner, ScheduleChoice, untuned_interface
from farm.build.job import Job, LibraryVersion, ScheduleKind
from farm.build.lock import LOCK_NAME, read_lock, record
from farm.build.report.output import OutputFolder
from farm.build.report.records import JobReport, Report
from farm.execute.arguments.calls import Extents
from farm.plugins.remote import RemoteDevice, chosen_version
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec
from farm.tune.budget import Budget
from farm.tune.candidates import CannotTune, TuningBase
from farm.tune.nodes import NothingRuns, TuningNodes
from farm.tune.ranking import Probe
from farm.tune.search import Search, SearchStatus


class TuningProgress(run.BuildProgress):
    def tuning(self, job: Job, status: SearchStatus, spent: float, budget: float) -> None:
        """After each trial. The seconds are those of all the jobs."""


def tune(
    request: run.BuildRequest, seconds: float, sizes: Mapping[str, Extents], probe: Probe, progress: TuningProgress
) -> Report:
    """Raises UsageError before anything is written. A job's failure is in the report."""
    lock_path, found = request.manifest.with_name(LOCK_NAME), dict[tuple[str, str], dict[str, Any]]()

    async def searched(job: Job, bases: dict[str, TuningBase] | str) -> dict[str, Any]:
        if isinstance(bases, str):
            return {"status": "failed", "reason": bases}
        target = format_target(job.target.spec)
        search = Search(
            bases,
            earlier.get(job.name, {}).get(target),
            nodes,
            budget,
            lambda status: progress.tuning(job, status, budget.spent, budget.total),
        )
        try:
            locked, findings = await search.run(sizes, shared)
        except NothingRuns as lack:
            return {"status": "failed" if probe.core else "skipped", "reason": str(lack)}
        except (CannotTune, Unplaceable) as error:
            return {"status": "failed", "reason": str(error)}
        record(lock_path, job.name, target, locked)
        if job.entry.schedule in ("manual", "auto"):
            ignored = f"builds ignore {LOCK_NAME} while `schedule` is set. Remove the key."
            findings["reason"] = f"{job.origin.place('schedule')}: {ignored}"
        return findings

    async def tune_one(job: Job, bases: dict[str, TuningBase] | str) -> None:
        found[job.name, job.target.text] = findings = await searched(job, bases)
        budget.finish(was_tuned="best" in findings)

    with (
        contextlib.closing(Executors(request.cluster)) as executors,
        contextlib.closing(run.open_shared_cache(request, run.open_cache(request))) as shared,
    ):
        planned = run.plan_jobs(freezer := Freezer(executors.local, executors.blobs, wants_lock_digests=True), request)
        output, earlier = OutputFolder(request.output), read_lock(lock_path)
        run.attach_devices(executors, request, planned)
        executors.gather_devices({each.job.target for each in planned}, progress.loaded)
        nodes = TuningNodes(executors.pool(), executors.local, executors.devices, executors.activity, probe)
        jobs = [_one_version(each.job, executors.devices.best_for(each.job.target)) for each in planned]
        bases, budget = _bases(freezer, jobs), Budget(seconds, len(jobs), nodes)
        executors.complete([budget.serve(), *map(tune_one, jobs, bases)], progress.loaded, nodes.load)
        built = run.build_prepared(executors, request, run.prepare(executors, request), progress)
    reports = tuple(_with(job, found[job.name, job.target]) for job in built.jobs)
    report = replace(
        built, jobs=reports, warnings=tuple(dict.fromkeys(filter(None, (*built.warnings, shared.trouble))))
    )
    output.write_report(report)
    return report


def _one_version(job: Job, devices: Sequence[RemoteDevice]) -> Job:
    """Of several versions, the one that the library would choose on the first device, or else here."""
    spec = chosen_version(job.target.specs, next(iter(devices), None))
    return replace(job, target=replace(job.target, spec=spec, preferred=()))


def _bases(freezer: Freezer, jobs: Sequence[Job]) -> list[dict[str, TuningBase] | str]:
    """Runs each generator with and without an autoscheduler to follow. Gives its bases, or its error."""
    digests: dict[tuple[ScheduleKind, int], str] = {}
    kinds: tuple[ScheduleKind, ...] = ("manual", "auto")
    prepared = {kind: freezer.freeze(jobs, partial(_as_base, kind, digests)) for kind in kinds}

    def bases_of(at: int, job: Job) -> dict[str, TuningBase] | str:
        bases: dict[str, TuningBase] = {}
        for kind in reversed(kinds) if job.entry.schedule == "auto" else kinds:
            if (frozen := prepared[kind][at].frozen) is None:
                return prepared[kind][at].error or ""
            bases[kind] = TuningBase(frozen, digests[kind, id(job)])
        return bases

    return [bases_of(at, job) for at, job in enumerate(jobs)]


def _as_base(
    kind: ScheduleKind,
    digests: dict[tuple[ScheduleKind, int], str],
    job: Job,
    spec: TargetSpec,
    generate: GeneratorRunner,
) -> ScheduleChoice:
    found = generate(kind == "auto")
    digests[kind, id(job)] = found.lock_digest or ""
    return ScheduleChoice(LibraryVersion(spec, kind, found.pipeline, interface=untuned_interface(found, generate)))


def _with(job: JobReport, found: dict[str, Any]) -> JobReport:
    if found["status"] == "failed":
        return replace(job, status="failed", error=job.error or found["reason"])
    timings = {"run_s": found["best"]} if found["status"] == "timed" and job.schedule == "tuned" else {}
    return replace(job, timings=job.timings | timings, findings={"tune": found})
