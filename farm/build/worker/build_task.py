"""The task that compiles, links and checks a job, and its result. Importing these loads no compiler."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

from farm.build.job import ScheduleKind
from farm.execute.check.result import Check

if TYPE_CHECKING:
    from farm.build.worker.loaded_job import LoadedJob
    from farm.build.worker.pictures import Picture
    from farm.build.worker.stages import StageInfo
    from farm.plugins.wrappers.signature import ArgumentInfo


@dataclass(frozen=True)
class BuiltFile:
    kind: str
    suffix: str
    sha256: str
    size: int
    contents: bytes = field(repr=False)


class AdviceRecord(TypedDict):
    """An `Advice`, as plain data."""

    kind: str
    func: str | None
    where: str | None
    message: str


@dataclass(frozen=True)
class BuildResult:
    files: tuple[BuiltFile, ...]
    check: Check
    runnable: Sequence[str] | None  # the versions that could run, if installing something could add to those
    schedule: ScheduleKind
    timings: Mapping[str, float]
    remarks: Sequence[str]
    warnings: Sequence[str]
    stages: Sequence[StageInfo]
    loop_nest: str
    arguments: Sequence[ArgumentInfo]
    symbols: Sequence[str]
    advice: Sequence[AdviceRecord]
    pictures: Callable[[], bytes] | None  # gives `Pictures` as JSON, or nothing if they are lost; None with no samples
    difference: Sequence[Picture]  # of a failed check


@dataclass(frozen=True)
class BuildTask:
    check: bool

    def perform(self, job: LoadedJob) -> BuildResult:
        from farm.build.worker.compiling import compile_and_check

        return compile_and_check(job, self.check)
