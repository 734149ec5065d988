"""The calls that run users' generators. They run on the driver's machine, each in a process of its own."""

from __future__ import annotations

import contextlib
import io
import os
import random
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

from farm.build.executors.child import ChildExit, describe, run_in_child
from farm.build.job import Limits, Origin
from farm.build.tasks import Outcome, Result
from farm.compiler.errors import Location
from farm.digests import digest
from farm.frontends import load_source, module_for
from farm.frontends.contracts import GeneratorInfo, Instance, Invocation, Source
from farm.frontends.reads import Reads
from farm.host_system import threads_and_files
from farm.project import SourceFile

_MOST_BYTES_IN_A_BATCH = 64 << 20
_FORK_S = 0.008  # of the processor's time, most of it in page faults


@dataclass(frozen=True)
class GeneratorRun:
    """One run of a generator."""

    invocation: Invocation
    wants_lock_digest: bool
    limits: Limits
    origin: Origin
    wants_gradient: bool = False


@dataclass(frozen=True)
class PipelineSummary:
    """What the driver needs to know of a pipeline, which it does not open."""

    pipeline: str  # the digest of its serialised form
    buffers: tuple[str, ...]  # the digests of its embedded buffers
    locations: tuple[Location, ...]
    is_scheduled: bool
    depends_on_autoschedule: bool
    lock_digest: str | None  # as `farm.lock` would hold it, if that was wanted
    forward: PipelineSummary | None = None  # that it is the gradient of


@dataclass(frozen=True)
class WithReads(Generic[Result]):
    """The result or the error of some of the user's code, with what it read. A watch needs those in both cases."""

    result: Result | None
    error: str | None
    reads: Reads
    blobs: Mapping[str, bytes]


def _observed(
    function: Callable[[dict[str, bytes]], Result], reads: Reads, run: GeneratorRun | ListGenerators
) -> WithReads[Result]:
    blobs: dict[str, bytes] = {}
    try:
        return WithReads(function(blobs), None, reads, blobs)
    except BaseException as error:
        return WithReads(None, describe(error, run.limits, run.origin), reads, {})


@dataclass(frozen=True)
class _OnSource:
    root: str
    file: SourceFile

    @property
    def modules(self) -> tuple[str, ...]:
        return modules_for(self.file.path)

    def load(self, reads: Reads) -> Source:
        os.chdir(self.root)
        return load_source(replace(self.file, path=os.path.normpath(os.path.join(self.root, self.file.path))), reads)


def modules_for(path: str) -> tuple[str, ...]:
    return (
        module_for(path),
        "farm.compiler.serialisation",
        "farm.compiler.schedule_data",
        "farm.compiler.analysis.by_hand",
    )


@dataclass(frozen=True)
class ListGenerators(_OnSource):
    """Lists the generators in a file."""

    limits: Limits
    origin: Origin

    def __call__(self) -> WithReads[tuple[GeneratorInfo, ...]]:
        reads = Reads()
        return _observed(lambda _: tuple(self.load(reads).generators()), reads, self)


@dataclass(frozen=True)
class RunGenerator(_OnSource):
    """Loads a file and runs one of its generators."""

    run: GeneratorRun

    def __call__(self) -> WithReads[PipelineSummary]:
        reads = Reads()
        return _observed(lambda blobs: _generate(self.load(reads), self.run, blobs), reads, self.run)


@dataclass(frozen=True)
class ForkedRuns:
    reads: Reads  # of loading the file
    runs: tuple[ChildExit, ...]  # the first so many, each with a WithReads[PipelineSummary]


@dataclass(frozen=True)
class RunInForks(_OnSource):
    """Loads a file once, and forks for each run, so that none sees what another did.

    It makes no run if loading left a thread running or a file open: forks would lose the one and share the other.
    """

    runs: tuple[GeneratorRun, ...]

    def __call__(self) -> ForkedRuns:
        reads, before = Reads(), threads_and_files()
        source = self.load(reads)
        if before is None or threads_and_files() != before:
            return ForkedRuns(reads, ())
        loaded, random_state = reads.copy(), random.getstate()
        reads.clear()
        sys.stdout.flush()

        def in_fork(run: GeneratorRun) -> WithReads[PipelineSummary]:
            random.setstate(random_state)  # a fork undoes the file's own `random.seed`
            return _observed(partial(_generate, source, run), reads, run)

        ended: list[ChildExit] = []
        room = _MOST_BYTES_IN_A_BATCH
        for run in self.runs:
            ended.append(run_in_child(partial(in_fork, run), run.limits, run.origin))
            if (room := room - len(ended[-1].answer or b"")) < 0:
                break
        return ForkedRuns(loaded, tuple(ended))


@dataclass(frozen=True)
class RunInTurn(_OnSource):
    """Makes the runs in one process, loading the file again for each. That takes a fraction of the time of a fork.

    One run could still affect the next, so what this gives may confirm an earlier result but is never built. It stops
    at the first error, or if the file is slower to load than a process is to fork.
    """

    runs: tuple[GeneratorRun, ...]

    def __call__(self) -> list[Outcome[WithReads[PipelineSummary]]]:
        source, outcomes, loading_s = self.load(reads := Reads()), list[Outcome[WithReads[PipelineSummary]]](), 0.0
        for run in self.runs:
            started = time.process_time()
            with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
                reads.clear()
                source.reload()
                loading_s += time.process_time() - started
                observed = _observed(partial(_generate, source, run), reads, run)
            if observed.error or loading_s > _FORK_S * (len(outcomes) + 3):
                break
            outcomes.append(Outcome(replace(observed, reads=reads.copy()), printed=printed.getvalue().strip()))
            if sum(map(len, observed.blobs.values())) * len(outcomes) > _MOST_BYTES_IN_A_BATCH:
                break
        return outcomes


def _generate(source: Source, run: GeneratorRun, blobs: dict[str, bytes]) -> PipelineSummary:
    made = source.instantiate(run.invocation)
    if not run.wants_gradient:
        return _summary(made, run, blobs)
    from farm.compiler.autodiff.gradient import gradient_of, unscheduled
    from farm.compiler.ir.schedule import Schedule

    forward = Instance(unscheduled(made.algorithm, made.schedule), Schedule(), depends_on_autoschedule=False)
    gradient = replace(forward, algorithm=gradient_of(forward.algorithm))
    return replace(_summary(gradient, run, blobs), forward=_summary(forward, run, blobs))


def _summary(made: Instance, run: GeneratorRun, blobs: dict[str, bytes]) -> PipelineSummary:
    from farm.compiler.analysis.by_hand import is_scheduled
    from farm.compiler.schedule_data import generator_digest
    from farm.compiler.serialisation import serialise

    serialised = serialise(made.algorithm, made.schedule)
    blobs |= {(sha256 := digest(serialised.text)): serialised.text, **serialised.buffers}
    return PipelineSummary(
        sha256,
        tuple(serialised.buffers),
        serialised.locations,
        is_scheduled(made.algorithm, made.schedule),
        made.depends_on_autoschedule,
        generator_digest(made.algorithm, made.schedule) if run.wants_lock_digest else None,
    )
