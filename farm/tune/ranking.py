"""What candidates are ranked by, and how a node is asked which of those it can measure."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Literal

from farm.build.worker.loaded_job import LoadedJob
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Definition, Function, Output
from farm.compiler.ir.expr import ZERO
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.types import I32
from farm.execute.arguments.samples import Samples
from farm.execute.pipeline import ScheduledPipeline
from farm.measure.sessions import Unmeasurable, ready_runner, session_on
from farm.plugins.contracts import CountingSession, EstimatingSession, RunError, TimingSession
from farm.plugins.discovery import backend_for

Measure = Literal["time", "cycles", "count"]
MEASURES: tuple[Measure, ...] = ("time", "cycles", "count")  # the best first

_ZERO = Function("zero", (), (I32,), (Definition((), (ZERO,)),))
_TRIVIAL = Algorithm((_ZERO,), (), (Output("zero", (BufferParam("zero", I32, ()),)),))


@dataclass(frozen=True)
class Capabilities:
    lack: str | None  # why the node cannot measure the target's code
    by: Measure = "count"
    processor: str = ""  # or its model
    unit: str = "s"
    threads: int = 1
    note: str = ""  # on what would give a better measure

    @property
    def ranked_by(self) -> str:
        if self.by == "count":
            return f"emulated {self.unit}, which are not a time"
        return f"time on {self.processor}" if self.by == "time" else f"emulated cycles, by {self.processor}"


@dataclass(frozen=True)
class Probe:
    """Asks a session on a trivial library for the best measure that it has, or for the one that the user wants."""

    by: Measure | None = None
    core: str | None = None  # for cycles

    def perform(self, job: LoadedJob) -> Capabilities:
        pipeline = job.as_written()
        options = replace(pipeline.options, shapes=())
        trivial = ScheduledPipeline(_TRIVIAL, Schedule(), pipeline.target, options, Samples({}, {}))
        try:
            return self._best(trivial)
        except Unmeasurable as error:
            return Capabilities(error.message)

    def _best(self, trivial: ScheduledPipeline) -> Capabilities:
        arguments, note, emulated = trivial.arguments(trivial.problem_size({})), "", self.by in ("cycles", "count")
        with session_on(trivial, emulated=emulated) as session:
            if self.by in (None, "time") and isinstance(session, TimingSession):
                return Capabilities(None, "time", f"{session.processor}, {session.threads} threads")
            if self.by in (None, "cycles") and isinstance(session, EstimatingSession):
                asked, usual = os.environ.get("HL_NUM_THREADS", ""), backend_for(trivial.target).machine(trivial.target)
                threads = (asked.isdecimal() and int(asked)) or usual.cores
                try:
                    model = session.estimate(arguments, self.core, threads, 1).model
                    return Capabilities(None, "cycles", model, "cycles", threads)
                except RunError as error:
                    if self.by:
                        return Capabilities(str(error))
                    note = f"It was ranked by a count, and not by cycles. {error}"
            if self.by in (None, "count") and isinstance(session, CountingSession):
                return Capabilities(None, unit=session.count(arguments).unit, note=note)
        runner = ready_runner(trivial, emulated).name
        return Capabilities(
            f"farm cannot rank it by {self.by} under {runner}"
            if self.by
            else f"farm can neither time nor count code under {runner}"
        )
