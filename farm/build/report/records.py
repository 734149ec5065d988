"""The report of a command: what became of each job."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from farm.build.executors.activity import Summary
from farm.build.freeze.freezer import PreparedJob
from farm.build.tasks import Outcome
from farm.build.worker.build_task import AdviceRecord, BuildResult
from farm.execute.check.result import NOT_BUILT, Check

if TYPE_CHECKING:
    from farm.build.worker.pictures import Picture
    from farm.build.worker.stages import StageInfo
    from farm.plugins.wrappers.signature import ArgumentInfo

Status = Literal["built", "cached", "failed"]


@dataclass(frozen=True)
class ArtifactReport:
    kind: str
    path: str
    sha256: str
    bytes: int


@dataclass(frozen=True)
class TimeSpan:
    """A time in which a job was running, in seconds from the start of the command."""

    step: str  # build or measure; or generate, for a job that got no further
    node: str
    start_s: float
    end_s: float

    @staticmethod
    def of(step: str, outcome: Outcome[Any], command_began: float) -> tuple[TimeSpan, ...]:
        """None if the task never ran. `command_began` is by `time.perf_counter`."""
        end = outcome.ended - command_began
        span = TimeSpan(step, outcome.node, round(end - outcome.seconds, 4), round(end, 4))
        return (span,) if outcome.ended else ()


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
    stages: Sequence[StageInfo]
    loop_nest: str
    spans: tuple[TimeSpan, ...] = ()
    findings: dict[str, Any] = field(default_factory=dict)  # in JSON, fields of the job itself
    kept: Mapping[str, Any] = field(default_factory=dict)  # what earlier commands found of the same library
    advice: Sequence[AdviceRecord] = ()
    pictures: Callable[[], bytes] | None = None  # these two are as in a BuildResult, and only for the page
    difference: Sequence[Picture] = ()
    warnings: tuple[str, ...] = ()
    arguments: Sequence[ArgumentInfo] = ()
    symbols: Sequence[str] = ()  # of the function, its `_argv` and its `_metadata`
    sources: Mapping[str, str] = field(default_factory=dict)  # the digest of each file that it was seen to read
    attempts: int = 0  # none if it was cached
    why: str | None = None  # it was not taken from the cache
    gradient_of: str | None = None  # the name of the job, for the same target, whose gradient it is
    doc: str = ""  # its generator's docstring

    @property
    def earlier(self) -> dict[str, Any]:
        """The kept results that this command has not measured again."""
        fresh = {kind for kind, record in self.findings.items() if record["status"] != "skipped"}
        return {kind: record for kind, record in self.kept.items() if kind not in fresh}

    def stated(self) -> dict[str, Any]:
        fields = {**vars(self), "check": self.check.stated(), **self.findings}
        del fields["findings"], fields["kept"], fields["pictures"], fields["difference"]
        return fields | {"earlier": earlier} if self.kept and (earlier := self.earlier) else fields


@dataclass(frozen=True)
class Report:
    seconds: float
    jobs: tuple[JobReport, ...]
    warnings: tuple[str, ...] = ()
    activity: Summary = field(default_factory=Summary)
    error: str | None = None  # of the command, beyond its jobs'
    more: Mapping[str, Any] = field(default_factory=dict)  # in JSON, fields of the report itself

    @property
    def ok(self) -> bool:
        return self.error is None and all(job.status != "failed" for job in self.jobs)

    def to_json(self) -> str:
        """With a job on each line. Indenting them all would take longer than the rest of a cached build."""
        head = {"version": 1, "ok": self.ok, "seconds": self.seconds, "warnings": self.warnings, **self.more}
        head |= {"activity": self.activity.stated()} if self.activity.queue else {}
        head |= {"error": self.error} if self.error else {}
        lines = ",\n".join(json.dumps(job.stated(), default=vars) for job in self.jobs)
        return f'{json.dumps(head)[:-1]}, "jobs": [\n{lines}\n]}}'


def job_report(
    prepared: PreparedJob, outcome: Outcome[BuildResult], artifacts: tuple[ArtifactReport, ...] = ()
) -> JobReport:
    """An outcome with no attempts came from the cache."""
    job, built = prepared.job, outcome.result
    return JobReport(
        name=job.name,
        target=job.target.text,
        status="failed" if outcome.error is not None else "built" if outcome.attempts else "cached",
        error=outcome.error and shortened(outcome.error),
        node=outcome.node,
        schedule=built.schedule if built else job.entry.schedule or "manual",
        source=job.entry.source,
        params=dict(job.params),
        artifacts=artifacts,
        check=built.check if built else NOT_BUILT,
        timings={name: round(seconds, 4) for name, seconds in built.timings.items()} if built else {},
        remarks=tuple(built.remarks) if built else (),
        printed="\n".join(filter(None, (prepared.printed, outcome.printed))),
        stages=built.stages if built else (),
        loop_nest=built.loop_nest if built else "",
        advice=[_shortened_advice(each) for each in built.advice] if built else (),
        pictures=built.pictures if built else None,
        difference=built.difference if built else (),
        warnings=tuple(map(shortened, (*prepared.warnings, *(built.warnings if built else ())))),
        arguments=built.arguments if built else (),
        symbols=built.symbols if built else (),
        sources=prepared.reads.digests(job.root),
        gradient_of=job.gradient_of,
        doc=job.doc,
        attempts=outcome.attempts and max(outcome.attempts, prepared.attempts),
    )


def _shortened_advice(advice: AdviceRecord) -> AdviceRecord:
    return advice | {"where": advice["where"] and shortened(advice["where"]), "message": shortened(advice["message"])}


def shortened(text: str) -> str:
    """Spells paths as the user would type them here."""
    here = os.getcwd() + os.sep
    return text if here == "//" else text.replace(here, "")
