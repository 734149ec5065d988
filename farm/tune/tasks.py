"""What the tuner asks of a job's own process. Each may crash, hang or run out of memory without harm."""

from __future__ import annotations

import math
import pickle
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from random import Random

from farm.build.tasks import WithBlob
from farm.build.worker.loaded_job import LoadedJob, space_of
from farm.compiler.analysis.by_hand import is_scheduled
from farm.compiler.errors import HalideError
from farm.compiler.lower.storage.streaming import LEAST_BYTES
from farm.compiler.schedule_data import algorithm_digest, from_data, to_data
from farm.compiler.schedule_json import ScheduleData
from farm.digests import digest
from farm.execute.arguments.calls import CallSpec, Extents, extents_of
from farm.execute.arguments.problem_size import ProblemSize
from farm.execute.arguments.small_sizes import SmallSizes
from farm.execute.check.run import check_library
from farm.execute.pipeline import ScheduledPipeline
from farm.measure.sessions import session_on
from farm.measure.timing import best_time
from farm.plugins.contracts import Artifact, CallArguments, CountingSession, EstimatingSession, Stopwatch, TimingSession
from farm.plugins.discovery import backend_for
from farm.tune.learner import Example, shortlist
from farm.tune.mutations import candidate_of, mutated_plan, plan_of
from farm.tune.ranking import Measure
from farm.tune.trials import Candidate

# An emulator takes about a second. For an estimate it runs only a sample of the parallel tasks.
_MOST_WORK = {"time": math.inf, "cycles": 2e9, "count": 2e7}
_TRACED_WORK, _FEWEST_ROWS = 4e6, 16
_TURN_S, _TRIAL_S, _MOST_TURNS = 0.015, 0.2, 3
_PROPOSALS_EACH, _PROPOSING_S = 8, 0.1  # for each candidate that is wanted
_HOPELESS = 2.0  # times the best so far


@dataclass(frozen=True)
class Start:
    """Gives the generator's own schedule or the autoscheduler's, or None if it could change what the library does."""

    def perform(self, job: LoadedJob) -> Candidate | None:
        pipeline, version = job.as_written(), job.version_here
        if version.kind == "manual":
            is_written = is_scheduled(pipeline.algorithm, pipeline.schedule)
            return Candidate("manual", to_data(pipeline.schedule)) if is_written else None
        untuned = job.pipeline(version.interface)[0] if version.interface else pipeline.algorithm
        if algorithm_digest(untuned) != algorithm_digest(pipeline.algorithm):
            return None
        plan, schedule = (space := space_of(pipeline)).best()
        return candidate_of(space, plan) if plan else Candidate("auto", to_data(schedule))


@dataclass(frozen=True)
class Propose:
    """Gives the most promising new plans near those of `parents`, of which the first are the likeliest to be varied."""

    parents: tuple[Candidate, ...]
    count: int
    seed: int
    slack: float  # how many times slower than its parent the cost model may expect one to be
    examples: tuple[Example, ...]
    tried: frozenset[str]  # the keys of candidates

    modules = ("sklearn.ensemble",)

    def perform(self, job: LoadedJob) -> list[Candidate]:
        space, rng, most = space_of(job.as_written()), Random(self.seed), _PROPOSALS_EACH * self.count
        deadline = time.process_time() + _PROPOSING_S * self.count
        found: dict[str, Candidate] = {}
        for _ in range(4 * most):
            parent = self.parents[int(len(self.parents) * rng.random() ** 2)]
            plan = mutated_plan(space, plan_of(parent.plan or {}), rng)
            if space.time(plan) <= self.slack * math.exp(parent.features[0]):
                candidate = candidate_of(space, plan)
                found |= {} if candidate.key in self.tried else {candidate.key: candidate}
            if len(found) == most or time.process_time() > deadline:
                break
        return shortlist(list(found.values()), self.examples, self.count, rng)


@dataclass(frozen=True)
class TuningSize:
    """The size that every candidate is run at."""

    asked: Mapping[str, Extents]
    extents: Mapping[str, Extents]  # that the outputs then have
    streamable: tuple[str, ...] = ()  # the output Funcs that are large enough to be written past the cache

    def for_schedule(self, pipeline: ScheduledPipeline) -> ProblemSize:
        size = pipeline.problem_size(self.asked)
        for name, extents in self.extents.items():
            if extents_of(size.call.shapes[name]) != extents:
                raise HalideError(f"the schedule does not take {name} at the size that is tuned for")
        return size


@dataclass(frozen=True)
class CandidateLibrary:
    schedule: ScheduleData
    blob: str  # the digest of its artifacts, which stay on the nodes
    seconds: float  # of the processor's time, to compile it
    is_checked: bool
    size: ProblemSize  # which takes long to work out, so a timing node is spared that

    def artifacts(self, job: LoadedJob) -> tuple[Artifact, ...]:
        artifacts: tuple[Artifact, ...] = pickle.loads(job.blobs[self.blob])[1]
        return artifacts


def _scheduled(job: LoadedJob, schedule: ScheduleData) -> ScheduledPipeline:
    return replace(job.as_written(), schedule=from_data(schedule))


@dataclass(frozen=True)
class FindCalls:
    """Finds calls that a schedule accepts, and that the tuned one must therefore accept too."""

    schedule: ScheduleData

    def perform(self, job: LoadedJob) -> tuple[CallSpec, ...]:
        return tuple(SmallSizes(_scheduled(job, self.schedule).solver, job.samples.scalars).tightest_calls())


@dataclass(frozen=True)
class Compile:
    """Builds a candidate, and checks it too unless this node cannot run it."""

    schedule: ScheduleData
    calls: tuple[CallSpec, ...]  # that it must accept
    size: TuningSize

    def perform(self, job: LoadedJob) -> WithBlob[CandidateLibrary]:
        pipeline = _scheduled(job, self.schedule)
        for call in self.calls:
            if refusal := pipeline.solver.refusal(call):
                raise HalideError(f"it refuses a call that the untuned library accepts, with {call}: {refusal}.")
        size, started = self.size.for_schedule(pipeline), time.process_time()
        artifacts = tuple(each for each in pipeline.build().artifacts if each.kind != "assembly")
        seconds = time.process_time() - started
        # Each candidate's blob is dropped by itself, so no two may have one digest, even if their code is the same.
        blob = pickle.dumps(((job.frozen.target.text, job.version_here.kind, self.schedule), artifacts))
        library = CandidateLibrary(self.schedule, digest(blob), seconds, _check(job, pipeline, artifacts), size)
        return WithBlob(library, library.blob, blob)


def _check(job: LoadedJob, pipeline: ScheduledPipeline, artifacts: tuple[Artifact, ...]) -> bool:
    """Returns False if this node cannot run the library, and raises HalideError if it does not pass."""
    found = check_library(pipeline.build(artifacts), pipeline.schedule, job.samples, job.frozen.tolerance, quick=True)
    if (check := found.check).status != "passed" and not found.awaits_tools:
        raise HalideError(f"its check {'failed' if check.status == 'failed' else 'cannot run'}: {check.reason}")
    return not found.awaits_tools


@dataclass(frozen=True)
class ChooseSize:
    """Gives the size that `farm bench` would take. For an emulator, the outputs keep their rows but have fewer."""

    schedule: ScheduleData
    asked: Mapping[str, Extents]
    by: Measure

    def perform(self, job: LoadedJob) -> TuningSize:
        pipeline, asked = _scheduled(job, self.schedule), self.asked
        names, size = [buffer.name for buffer in pipeline.algorithm.output_buffers], pipeline.problem_size(asked)
        while not self.asked and size.work > _MOST_WORK[self.by]:
            fewer = {name: _halved(extents_of(size.call.shapes[name])) for name in names}
            if (smaller := pipeline.problem_size(fewer)).work >= size.work:
                break
            asked, size = fewer, smaller
        extents = {name: extents_of(size.call.shapes[name]) for name in names}
        can_stream = self.by == "time" and backend_for(pipeline.target).machine(pipeline.target).streaming_fence
        large = (
            output.func
            for output in pipeline.algorithm.outputs
            if any(math.prod(extents[each.name]) * each.type.bytes >= LEAST_BYTES for each in output.buffers)
        )
        return TuningSize(asked, extents, tuple(large) if can_stream else ())


def traced_share(size: ProblemSize) -> float:
    return min(_TRACED_WORK / max(size.work, 1), 1)


def _halved(extents: Extents) -> Extents:
    at = next((at for at in reversed(range(len(extents))) if extents[at] >= 2 * _FEWEST_ROWS), None)
    return tuple(extent // 2 if index == at else extent for index, extent in enumerate(extents))


@dataclass(frozen=True)
class Count:
    """Counts what a candidate executes, where it cannot be timed."""

    library: CandidateLibrary

    def perform(self, job: LoadedJob) -> float:
        pipeline = _checked(job, self.library)
        with session_on(pipeline, self.library.artifacts(job), emulated=True) as session:
            assert isinstance(session, CountingSession), "Probe chose this node"
            return session.count(pipeline.arguments(self.library.size)).executed


@dataclass(frozen=True)
class EstimateCycles:
    library: CandidateLibrary
    core: str | None
    threads: int

    def perform(self, job: LoadedJob) -> float:
        pipeline, size = _checked(job, self.library), self.library.size
        with session_on(pipeline, self.library.artifacts(job), emulated=True) as session:
            assert isinstance(session, EstimatingSession), "Probe chose this node"
            return session.estimate(pipeline.arguments(size), self.core, self.threads, traced_share(size)).cycles


@dataclass(frozen=True)
class Baseline:
    library: CandidateLibrary
    seconds: float  # as it was first timed


@dataclass(frozen=True)
class Time:
    """Times a candidate in turns with the baseline, and gives the time that it would take where that was first timed.

    A node that is slow, or has a slow spell, so gives the same figure as any other.
    """

    library: CandidateLibrary
    baseline: Baseline | None  # None for the first trial, which becomes it
    best: float  # so far

    def perform(self, job: LoadedJob) -> float:
        if self.baseline is None:
            with _stopwatches(job, [self.library]) as (stopwatch,):
                return min(_turn(stopwatch), best_time(stopwatch, _TRIAL_S))
        with _stopwatches(job, [self.library, self.baseline.library]) as (own, baseline):
            deadline, times = time.perf_counter() + _TRIAL_S, list[float]()
            while len(times) < _MOST_TURNS:
                times.append(self.baseline.seconds * _turn(own) / _turn(baseline))
                if min(times) > _HOPELESS * self.best or time.perf_counter() > deadline:
                    break
        return statistics.median(times)


@dataclass(frozen=True)
class Race:
    """Times libraries in turns, so that a slow spell of the machine falls on all of them."""

    libraries: tuple[CandidateLibrary, ...]
    seconds: float
    fewest_rounds: int

    def perform(self, job: LoadedJob) -> list[list[float]]:
        """Gives each library's time in each round."""
        deadline, times = time.perf_counter() + self.seconds, list[list[float]]([] for _ in self.libraries)
        with _stopwatches(job, self.libraries) as stopwatches:
            order = list(zip(times, stopwatches, strict=True))
            while len(times[0]) < self.fewest_rounds or time.perf_counter() < deadline:
                for own, stopwatch in order:
                    own.append(_turn(stopwatch))
                order.reverse()
        return times


def _checked(job: LoadedJob, library: CandidateLibrary) -> ScheduledPipeline:
    pipeline = _scheduled(job, library.schedule)
    if not library.is_checked:
        _check(job, pipeline, library.artifacts(job))
    return pipeline


@contextmanager
def _stopwatches(job: LoadedJob, libraries: Sequence[CandidateLibrary]) -> Iterator[list[Stopwatch]]:
    with ExitStack() as sessions:
        stopwatches = []
        made: tuple[CallSpec, CallArguments] | None = None
        for library in libraries:
            pipeline = _checked(job, library)
            session = sessions.enter_context(session_on(pipeline, library.artifacts(job)))
            assert isinstance(session, TimingSession), "Probe chose this node"
            if made is None or made[0] != library.size.call:
                made = library.size.call, pipeline.arguments(library.size)
            stopwatches.append(session.stopwatch(made[1]))
        yield stopwatches


def _turn(stopwatch: Stopwatch) -> float:
    stopwatch(1, 0)  # while the last library's threads fall asleep
    return best_time(stopwatch, _TURN_S)
