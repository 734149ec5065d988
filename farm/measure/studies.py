"""What a job's own process does for `farm bench`, `farm profile` and `farm explain`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from farm.build.subject import Subject
from farm.measure.benchmark import Benchmark, run_benchmark
from farm.measure.explanation import run_explanation
from farm.measure.profiles import run_profile
from farm.measure.rig import Unmeasurable
from farm.measure.sizes import Extents
from farm.plugins.contracts import Artifact, Library


@dataclass(frozen=True)
class BenchStudy:
    artifacts: tuple[Artifact, ...]  # as they were built
    sizes: Mapping[str, Extents]
    func: str | None
    seconds: float

    def perform(self, subject: Subject) -> dict[str, Any]:
        library = Library(subject.target, subject.algorithm, subject.options, self.artifacts, 0, 0)
        try:
            result = run_benchmark(subject, self.sizes, self.func, self.seconds, library)
        except Unmeasurable as error:
            return {"bench": {"status": "skipped", "reason": error.message}}
        return {"bench": {"status": "timed" if isinstance(result, Benchmark) else "counted", **asdict(result)}}


@dataclass(frozen=True)
class ProfileStudy:
    sizes: Mapping[str, Extents]
    sampler: str
    seconds: float

    def perform(self, subject: Subject) -> dict[str, Any]:
        try:
            result = run_profile(subject, self.sizes, self.sampler, self.seconds)
        except Unmeasurable as error:
            return {"profile": {"status": "skipped", "reason": error.message, "funcs": []}}
        return {"profile": {"status": "profiled", **asdict(result)}}


@dataclass(frozen=True)
class ExplainStudy:
    views: tuple[str, ...]
    after: str | None

    def perform(self, subject: Subject) -> dict[str, Any]:
        return {"explanation": asdict(run_explanation(subject, self.views, self.after, owner="self."))}
