"""Runs every job's generator, on every build, and freezes what it produces. That is all that the cache trusts."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from farm.build.blobs import Blobs
from farm.build.executors.local import LocalExecutor
from farm.build.freeze.calls import (
    GeneratorRun,
    ListGenerators,
    PipelineSummary,
    RunGenerator,
    RunInForks,
    RunInTurn,
    WithReads,
    modules_for,
)
from farm.build.freeze.scheduling import ScheduleChoice, Unschedulable, choose_schedule
from farm.build.job import FrozenJob, Job, LibraryVersion, Limits
from farm.build.tasks import Outcome, Result, with_printed
from farm.frontends.contracts import GeneratorInfo, Invocation
from farm.frontends.reads import Reads
from farm.plugins.target_spec import TargetSpec
from farm.project import Project, SourceFile, scalar_sample

# Fewer runs are not worth another load of their file, and more would leave cores idle at the end.
_SMALLEST_BATCH, _LARGEST_BATCH = 16, 128
_FEWEST_IN_TURN = 64  # jobs of one file. Fewer fork in a few tenths of a second

Chooser = Callable[[Job, TargetSpec, Callable[[bool], PipelineSummary]], ScheduleChoice]  # as `choose_schedule`
_Key = tuple[int, TargetSpec, bool]  # a job's number, a version's target, and whether an autoscheduler follows
_Runs = dict[_Key, Outcome[WithReads[PipelineSummary]]]
_Way = Callable[[Sequence[Job], list[_Key]], _Runs]  # makes as many of the runs as it can


@dataclass(frozen=True)
class PreparedJob:
    """A job whose generator has run. It has either a frozen form or an error."""

    job: Job
    frozen: FrozenJob | None
    error: str | None
    reads: Reads
    printed: str = ""
    warnings: tuple[str, ...] = ()
    attempts: int = 1


class _NotRun(Exception):
    """Choosing a schedule takes a run of the generator that has not been made."""

    def __init__(self, key: _Key) -> None:
        self.key = key


class Freezer:
    def __init__(self, local: LocalExecutor, blobs: Blobs, wants_lock_digests: bool = False) -> None:
        """A job that has entries in the lock gets its lock digests whether or not all are wanted."""
        self._local, self._blobs, self._wants_lock_digests = local, blobs, wants_lock_digests
        self._samples: dict[str, str] = {}  # digests, by path
        self._named = Reads()

    def warm_up(self, project: Project) -> None:
        sources = [entry.source for entry in project.entries]
        self._local.warm_up(len(set(sources)), modules_for(sources[0]))

    def survey(self, jobs: Sequence[Job]) -> list[WithReads[tuple[GeneratorInfo, ...]]]:
        """Lists the generators in each job's source."""

        def survey_one(at: int) -> WithReads[tuple[GeneratorInfo, ...]]:
            job = jobs[at]
            outcome = self._local.call(
                ListGenerators(job.root, job.entry.source_file, job.limits, job.origin), job.limits, job.origin
            )
            return _observed(outcome)

        with contextlib.closing(self._local.in_parallel(survey_one, range(len(jobs)))) as arriving:
            found = dict(arriving)
        return [found[at] for at in range(len(jobs))]

    def freeze(self, jobs: Sequence[Job], choose: Chooser = choose_schedule) -> list[PreparedJob]:
        """Each run of a generator has a process of its own."""
        prepared = self._in_rounds(jobs, choose, (self._run_batch, self._run_alone))
        return [prepared[at] for at in range(len(jobs))]

    def freeze_unchanged(self, jobs: Sequence[Job], is_unchanged: Callable[[PreparedJob], bool]) -> list[PreparedJob]:
        """Gives those of the jobs that a quicker run, in a shared process, finds the same as `freeze` last did."""
        counts = Counter(job.entry.source_file for job in jobs)
        many = [job for job in jobs if counts[job.entry.source_file] >= _FEWEST_IN_TURN]
        return list(filter(is_unchanged, self._in_rounds(many, choose_schedule, (self._run_in_turn,)).values()))

    def _in_rounds(self, jobs: Sequence[Job], choose: Chooser, ways: Sequence[_Way]) -> dict[int, PreparedJob]:
        """Most generators run once. One whose first run does not settle its schedule runs again in the next round."""
        runs: _Runs = {}
        prepared: dict[int, PreparedJob] = {}
        waiting: Iterable[int] = range(len(jobs))
        while waiting:
            wanted: list[_Key] = []
            for at in waiting:
                try:
                    prepared[at] = self._prepare(at, jobs[at], runs, choose)
                except _NotRun as lack:
                    wanted.append(lack.key)
            for way in ways:
                batches = self._batches(jobs, [key for key in wanted if key not in runs], way == self._run_alone)
                with contextlib.closing(self._local.in_parallel(partial(way, jobs), batches)) as arriving:
                    runs.update(run for _, outcomes in arriving for run in outcomes.items())
            waiting = [key[0] for key in wanted if key in runs]
        return prepared

    def _prepare(self, at: int, job: Job, runs: _Runs, choose: Chooser) -> PreparedJob:
        used: dict[_Key, WithReads[PipelineSummary]] = {}

        def generated(spec: TargetSpec, autoschedule: bool) -> PipelineSummary:
            other = used.get((at, spec, not autoschedule))
            if other and other.result and not other.result.depends_on_autoschedule:
                return other.result
            if (key := (at, spec, autoschedule)) not in runs:
                raise _NotRun(key)
            used[key] = observed = _observed(runs[key])
            if observed.result is None:
                raise Unschedulable(observed.error)
            return observed.result

        frozen, error, choices = None, None, []
        try:
            choices = [choose(job, spec, partial(generated, spec)) for spec in job.target.specs]
            made = [each.result for each in used.values() if each.result]
            frozen = self._frozen(job, tuple(choice.version for choice in choices), made)
        except Unschedulable as failure:
            error = str(failure)
        reads = self._named_files(job)
        for each in used.values():
            reads = each.reads | reads
        printed = "" if error else "\n".join(dict.fromkeys(runs[key].printed for key in used))
        warnings = tuple(dict.fromkeys(choice.warning for choice in choices if choice.warning))
        return PreparedJob(
            job, frozen, error, reads, printed, warnings, max((runs[k].attempts for k in used), default=1)
        )

    def _frozen(self, job: Job, versions: tuple[LibraryVersion, ...], made: Sequence[PipelineSummary]) -> FrozenJob:
        entry = job.entry
        forwards = {each.pipeline: each.forward for each in made if each.forward}
        versions = tuple(replace(v, forward=forwards[v.pipeline].pipeline) if forwards else v for v in versions)
        needed = {sha256 for version in versions for sha256 in (version.pipeline, version.interface, version.forward)}
        pipelines = {each.pipeline: each for each in (*made, *forwards.values()) if each.pipeline in needed}
        files = {text: self._sample(job, name) for name, text in entry.inputs.items() if scalar_sample(text) is None}
        blobs = {*pipelines, *files.values(), *(sha256 for each in pipelines.values() for sha256 in each.buffers)}
        locations = {sha256: each.locations for sha256, each in pipelines.items()}
        described = entry.inputs, files, entry.shapes, entry.tolerance, tuple(blobs), locations
        frozen = FrozenJob(job.name, job.target, versions, *described, job.limits, job.origin, job.namespaces)
        if any("debug" in spec.features for spec in job.target.specs):
            lines = {sha256: tuple(each.seen_from(job.root) for each in own) for sha256, own in locations.items()}
            return replace(frozen, table_lines=lines)
        return frozen

    def _sample(self, job: Job, name: str) -> str:
        if (path := _path(job, text := job.entry.inputs[name])) not in self._samples:
            try:
                self._samples[path] = self._blobs.add(Path(path).read_bytes())
            except OSError as error:
                place = job.origin.place(f"inputs.{name}")
                raise Unschedulable(f"{place}: cannot use `{name}: {text}`: {error.strerror}.") from None
        return self._samples[path]

    def _named_files(self, job: Job) -> Reads:
        """The files that the entry names, apart from its source, which the generator is seen to read."""
        reads = Reads()
        for path in (_path(job, name) for name in job.entry.files[1:]):
            self._named.note("file", path)
            reads.paths["file", path] = self._named.paths["file", path]
        return reads

    def _batches(self, jobs: Sequence[Job], keys: Sequence[_Key], are_single: bool) -> Iterator[list[_Key]]:
        by_file: dict[tuple[SourceFile, int | None], list[_Key]] = {}
        for key in keys:
            by_file.setdefault((jobs[key[0]].entry.source_file, jobs[key[0]].entry.memory), []).append(key)
        size = 1 if are_single else min(max(math.ceil(len(keys) / self._local.slots), _SMALLEST_BATCH), _LARGEST_BATCH)
        for own in by_file.values():
            if are_single or len(own) > 1:
                yield from (own[start : start + size] for start in range(0, len(own), size))

    def _run_batch(self, jobs: Sequence[Job], keys: list[_Key]) -> _Runs:
        """Whatever a batch cannot run, or loses, is left out, and then runs alone."""
        done, first = {}, jobs[keys[0][0]]
        while keys:
            runs = tuple(self._run_of(jobs, key) for key in keys)
            limits = Limits(first.limits.seconds + 2 * sum(run.limits.seconds for run in runs), first.limits.memory)
            outcome = self._local.call(RunInForks(first.root, first.entry.source_file, runs), limits, first.origin)
            if not (batch := outcome.result) or not batch.runs:
                break
            for key, run, ended in zip(keys, runs, batch.runs, strict=False):
                own = self._stored(ended.outcome(run.limits, run.origin))
                observed = own.result or WithReads(None, own.error, Reads(), {})
                printed = f"{outcome.printed}\n{own.printed}".strip()
                if not own.fault:
                    done[key] = Outcome(replace(observed, reads=batch.reads | observed.reads), printed=printed)
            keys = keys[len(batch.runs) :]
        return done

    def _run_in_turn(self, jobs: Sequence[Job], keys: list[_Key]) -> _Runs:
        first = jobs[keys[0][0]]
        call = RunInTurn(first.root, first.entry.source_file, tuple(self._run_of(jobs, key) for key in keys))
        outcomes = self._local.call(call, first.limits, first.origin).result or ()
        return {key: self._stored(outcome) for key, outcome in zip(keys, outcomes, strict=False)}

    def _run_alone(self, jobs: Sequence[Job], keys: list[_Key]) -> _Runs:
        job = jobs[keys[0][0]]
        call = RunGenerator(job.root, job.entry.source_file, self._run_of(jobs, keys[0]))
        outcome = self._local.call(call, job.limits, job.origin)
        return {keys[0]: self._stored(outcome)}

    def _run_of(self, jobs: Sequence[Job], key: _Key) -> GeneratorRun:
        job, (_, spec, autoschedule) = jobs[key[0]], key
        is_gradient, wants_digest = job.gradient_of is not None, self._wants_lock_digests or bool(job.locked)
        invocation = Invocation(job.generator, job.params, spec, autoschedule or is_gradient, job.autoscheduler)
        return GeneratorRun(invocation, wants_digest, job.limits, job.origin, is_gradient)

    def _stored(self, outcome: Outcome[WithReads[PipelineSummary]]) -> Outcome[WithReads[PipelineSummary]]:
        if outcome.result is None:
            return outcome
        for sha256, contents in outcome.result.blobs.items():
            self._blobs.add(contents, sha256)
        return replace(outcome, result=replace(outcome.result, blobs={}))


def _observed(outcome: Outcome[WithReads[Result]]) -> WithReads[Result]:
    """Gives one error, whether the user's code raised it or its process died."""
    if (observed := outcome.result) is None:
        return WithReads(None, outcome.error, Reads(), {})
    return replace(observed, error=with_printed(observed.error, outcome.printed)) if observed.error else observed


def _path(job: Job, name: str) -> str:
    return os.path.normpath(os.path.join(job.root, name))
