"""Compiles and measures one job's candidates, within its limits. Their libraries stay on the nodes."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.build.executors.contract import MOST_ATTEMPTS, Place
from farm.build.job import FrozenJob, Limits
from farm.build.tasks import Outcome, Result, Task, WithBlob
from farm.execute.arguments.calls import CallSpec
from farm.tune.budget import Budget
from farm.tune.nodes import Meter, TuningNodes
from farm.tune.tasks import CandidateLibrary, Compile, TuningSize
from farm.tune.trials import Candidate

_PATIENCE = 8  # a candidate may take this many times as long as the slowest seed did, to compile or to measure


class CannotTune(Exception):
    """The job has a mistake in it, or the nodes that it needs have gone."""


@dataclass(frozen=True)
class TuningBase:
    """One run of the generator, from which schedules are derived."""

    job: FrozenJob  # with the one version that is tuned
    lock_digest: str


def result_of(outcome: Outcome[Result]) -> Result:
    if outcome.result is None:
        raise CannotTune(outcome.error)
    return outcome.result


class CandidateRunner:
    """An outcome with neither result nor error was cut short by the budget, which says nothing of its candidate."""

    meter: Meter
    calls: tuple[CallSpec, ...]  # that every candidate must accept
    size: TuningSize

    def __init__(self, bases: Mapping[str, TuningBase], nodes: TuningNodes, budget: Budget) -> None:
        self.total_s, self.mean_s = 0.0, 1.0  # of its tasks
        self._bases, self._nodes, self._budget = bases, nodes, budget
        self._built: dict[str, Outcome[WithBlob[CandidateLibrary]]] = {}
        self._compiling: dict[str, asyncio.Lock] = {}
        self._pinned: set[str] = set()
        self._slowest = 0.0
        self._timeout: float | None = None  # while the budget holds

    def expect(self, seconds: float) -> None:
        """A sound candidate may take that long."""
        self._slowest = max(self._slowest, seconds)

    @contextlib.contextmanager
    def within_budget(self) -> Iterator[None]:
        self._timeout = min(self._bases["auto"].job.limits.seconds, _PATIENCE * self._slowest + 2)
        yield
        self._timeout = None

    async def on_a_core(self, task: Task[Result], base: str, leaves_blob: bool = False) -> Outcome[Result]:
        if (job := self._job_for(base)) is None:
            return Outcome()
        return self._noted(await self._nodes.on_a_core(task, job, Place(leaves_blob=leaves_blob)), job)

    async def compile(self, candidate: Candidate) -> Outcome[WithBlob[CandidateLibrary]]:
        """Unless that has been done."""
        async with self._compiling.setdefault(candidate.key, asyncio.Lock()):
            if (outcome := self._built.get(candidate.key)) is None:
                stays = self.meter.executor is self._nodes.pool
                outcome = await self.on_a_core(
                    Compile(candidate.schedule, self.calls, self.size), candidate.base, stays
                )
                self._built |= {candidate.key: outcome} if outcome.result else {}
            return outcome

    def compiled_by(self, candidate: Candidate) -> tuple[str, float] | None:
        """The node, and its seconds."""
        outcome = self._built.get(candidate.key)
        return (outcome.node, result_of(outcome).value.seconds) if outcome else None

    async def measure(self, candidates: Sequence[Candidate], task: Callable[..., Task[Result]]) -> Outcome[Result]:
        """`task` is given their libraries. The first candidate is the one to blame."""
        for _ in range(MOST_ATTEMPTS):
            built = []
            for candidate in candidates:
                built.append(compiled := await self.compile(candidate))
                if compiled.error and candidate is not candidates[0] and not compiled.fault:
                    raise CannotTune(compiled.error)
                if compiled.result is None:
                    return Outcome(error=compiled.error, node=compiled.node, fault=compiled.fault)
            libraries = [result_of(each).value for each in built]
            if (outcome := await self._measure(task(*libraries), candidates[0].base, libraries)).fault != "no blob":
                break
            for candidate, lost in zip(candidates, built, strict=True):
                if self._built.get(candidate.key) is lost:
                    del self._built[candidate.key]
        return outcome

    async def _measure(self, task: Task[Result], base: str, libraries: Sequence[CandidateLibrary]) -> Outcome[Result]:
        jobs: list[FrozenJob] = []

        def job_now() -> FrozenJob | None:
            # What has been compiled is worth its measurement.
            if job := self._job_for(base, grace=self._budget.race_s / 2):
                jobs.append(job := replace(job, blobs=(*job.blobs, *{each.blob for each in libraries})))
            return job

        outcome = await self._nodes.measure(self.meter, task, job_now)
        return self._noted(outcome, jobs[-1]) if jobs else outcome

    def pin(self, candidate: Candidate) -> None:
        """Its library is kept for as long as any is, since measurements that wait may need it."""
        self._pinned.add(candidate.key)

    def keep_only(self, keys: Collection[str]) -> None:
        self._forget_all_but({*keys, *self._pinned})

    def forget_all(self) -> None:
        self._forget_all_but(set())

    def _forget_all_but(self, kept: set[str]) -> None:
        for key in self._built.keys() - kept:
            self._nodes.pool.forget(result_of(self._built.pop(key)).sha256)
        self._compiling = {key: lock for key, lock in self._compiling.items() if key in kept}

    def _job_for(self, base: str, grace: float = 0) -> FrozenJob | None:
        job = self._bases[base].job
        if self._timeout is None:
            return job
        left = self._budget.deadline + grace - time.monotonic()
        return replace(job, limits=Limits(max(min(self._timeout, left), 0.1), job.limits.memory)) if left > 0 else None

    def _noted(self, outcome: Outcome[Any], job: FrozenJob) -> Outcome[Any]:
        self.expect(outcome.seconds)
        self.total_s += outcome.seconds
        self.mean_s += (max(outcome.seconds, 1e-3) - self.mean_s) / 4
        is_cut_short = (
            outcome.error and job.limits.seconds < (self._timeout or 0) and outcome.seconds >= job.limits.seconds
        )
        return Outcome() if is_cut_short else outcome
