"""The tasks of `farm run`. Importing these loads no compiler."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from farm.build.worker.build_task import BuiltFile
from farm.running.records import Arguments, Computed, Interface, Unsuitable

if TYPE_CHECKING:
    from farm.build.worker.loaded_job import LoadedJob
    from farm.execute.check.result import Finding

MODULES = ("farm.running.work",)


@dataclass(frozen=True)
class Describe:
    def perform(self, job: LoadedJob) -> Interface:
        from farm.running.work import interface_of

        return interface_of(job.as_written().algorithm)


@dataclass(frozen=True)
class CallLibrary:
    arguments: Arguments
    files: tuple[BuiltFile, ...]
    modules = MODULES

    def perform(self, job: LoadedJob) -> Computed | Unsuitable:
        from farm.running.work import call_library

        return call_library(job, self.arguments, self.files)


@dataclass(frozen=True)
class EvaluateFuncs:
    arguments: Arguments
    paths: Mapping[str, Mapping[int, str]]  # for each Func, and each element of its Tuple

    def perform(self, job: LoadedJob) -> Computed | Unsuitable:
        from farm.running.work import inner_funcs

        return inner_funcs(job, self.arguments, self.paths)


@dataclass(frozen=True)
class Search:
    arguments: Arguments

    def perform(self, job: LoadedJob) -> tuple[list[Finding], str | None]:
        from farm.running.work import findings_of

        return findings_of(job, self.arguments)
