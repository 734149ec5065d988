"""The output folder: each job's artifacts, `report.json` and `report.html`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from farm.build.atomic import write_files
from farm.build.job import Check, Job, Outcome, digest
from farm.build.page import page
from farm.build.reads import file_state

Status = Literal["built", "cached", "failed"]
REPORT_NAME, PAGE_NAME = "report.json", "report.html"


@dataclass(frozen=True)
class ArtifactReport:
    kind: str
    path: str
    sha256: str


@dataclass(frozen=True)
class Span:
    """A time in which a job was running, in seconds from the start of the command."""

    step: str  # build or measure
    node: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class JobReport:
    name: str
    target: str
    status: Status
    error: str | None
    node: str
    schedule: str
    source: str
    params: dict[str, str]
    artifacts: tuple[ArtifactReport, ...]
    check: Check
    timings: dict[str, float]
    remarks: tuple[str, ...]
    printed: str
    stages: Sequence[Mapping[str, Any]]
    loop_nest: str
    spans: tuple[Span, ...] = ()
    findings: dict[str, Any] = field(default_factory=dict)  # in JSON, fields of the job itself
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    seconds: float
    jobs: tuple[JobReport, ...]
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(job.status != "failed" for job in self.jobs)

    def to_json(self) -> str:
        jobs = [{**asdict(job), "check": job.check.stated()} for job in self.jobs]
        for job in jobs:
            job.update(job.pop("findings"))
        document = {"version": 1, "ok": self.ok, "seconds": self.seconds, "warnings": self.warnings, "jobs": jobs}
        return json.dumps(document, indent=1)


def write_report(folder: Path, report: Report) -> None:
    texts = {REPORT_NAME: f"{report.to_json()}\n", PAGE_NAME: page(report)}
    write_files({folder / name: text.encode(errors="backslashreplace") for name, text in texts.items()})


def folder_name(target: str) -> str:
    """The target as it is spelled, unless that would not be one short, ordinary name."""
    target = re.sub(r"\s*,\s*", "+", target)  # a comma would split a path that is passed on to a linker
    safe = re.sub(r"[^A-Za-z0-9_.+-]|^[.-]|\.$", "_", target)[:100]
    return safe if safe == target else f"{safe}-{digest(target.encode())[:8]}"


def deliver(folder: Path, job: Job, outcome: Outcome, was_cached: bool) -> JobReport:
    """Write a job's artifacts. Those that have not changed keep their dates, so that `make` has nothing to do."""
    paths = {f"{folder_name(job.target.text)}/{job.name}{file.suffix}": file for file in outcome.files}
    error = outcome.error
    try:
        stale = {folder / path: file for path, file in paths.items() if file_state(str(folder / path)) != file.sha256}
        write_files({path: file.contents for path, file in stale.items()})
    except OSError as failure:
        error, paths = f"cannot write to {folder / folder_name(job.target.text)}: {failure.strerror}.", {}
    return JobReport(
        name=job.name,
        target=job.target.text,
        status="failed" if error is not None else "cached" if was_cached else "built",
        error=error,
        node=outcome.node,
        schedule=outcome.schedule or job.entry.schedule or "manual",
        source=job.entry.source,
        params=dict(job.params),
        artifacts=tuple(ArtifactReport(file.kind, path, file.sha256) for path, file in paths.items()),
        check=outcome.check,
        timings={name: round(seconds, 4) for name, seconds in outcome.timings.items()},
        remarks=outcome.remarks,
        printed=outcome.printed,
        stages=outcome.stages,
        loop_nest=outcome.loop_nest,
        warnings=outcome.warnings,
    )
