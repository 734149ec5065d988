"""Times one call of a pipeline and works out its throughput, or counts what it executes if it is emulated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from farm.build.worker.stages import callees
from farm.execute.arguments.calls import Extents, spelled
from farm.execute.arguments.layout import buffers_of
from farm.execute.arguments.problem_size import ProblemSize
from farm.execute.check.result import CountRecord
from farm.execute.pipeline import ScheduledPipeline
from farm.measure.alone import func_alone
from farm.measure.sessions import Unmeasurable, ready_runner, session_on
from farm.measure.timing import Timing, time_until_stable
from farm.plugins.contracts import Artifact, CountingSession, RunError, TimingSession
from farm.plugins.discovery import device_running
from farm.units import duration, scaled

SECONDS = 3.0
_MOST_COUNTED_WORK = 500_000_000  # evaluations of definitions; an emulator takes up to a minute


@dataclass(frozen=True)
class Measurement:
    """The sizes that a figure holds for."""

    output: str
    sizes: dict[str, list[int]]  # of each buffer, width first
    sizes_from: str  # asked, shapes, samples, estimates or picked
    notes: list[str]
    device: str | None  # the URL of the phone or board
    emulated: bool

    @staticmethod
    def of(pipeline: ScheduledPipeline, size: ProblemSize) -> Measurement:
        output, device = pipeline.algorithm.output_buffers[0].name, device_running(pipeline.target)
        where = device.url if device else None, ready_runner(pipeline).emulated
        return Measurement(output, size.call.extents(), size.source, [*size.notes], *where)


@dataclass(frozen=True)
class Benchmark(Timing, Measurement):
    threads: int
    processor: str
    points_per_s: float  # of the first output
    bytes_per_s: float  # of the inputs and outputs, each counted once
    copy_bytes_per_s: float | None  # read and written by a plain copy that moves as much, on the same threads
    over_copy: float | None  # how many times longer than that copy it takes

    def __str__(self) -> str:
        copy = "" if self.over_copy is None else f", {self.over_copy:.1f} times the time of a copy"
        lines = [
            f"{self.output} at {spelled(self.sizes[self.output])}: {duration(self.min_s)} at best, "
            f"median {duration(self.median_s)}, spread {self.spread:.1%}{'' if self.stable else ', not stable'}",
            f"{scaled(self.points_per_s)}points/s, {scaled(self.bytes_per_s)}B/s{copy}",
        ]
        return "\n".join([*lines, *self.notes])


@dataclass(frozen=True)
class Executed(Measurement):
    """What one call executed. Emulated code has this in place of a time."""

    count: CountRecord


def run_benchmark(
    pipeline: ScheduledPipeline,
    asked: Mapping[str, Extents],
    func: str | None,
    seconds: float,
    artifacts: tuple[Artifact, ...] = (),
) -> Benchmark | Executed:
    """Takes the pipeline's `artifacts` if it is built already. Raises Unmeasurable or HalideError."""
    runner, size = ready_runner(pipeline), pipeline.problem_size(asked)
    if func is not None:
        pipeline, size, artifacts = func_alone(pipeline, func, size)
    with session_on(pipeline, artifacts) as session:
        if isinstance(session, TimingSession):
            return _timed(session, pipeline, size, seconds)
        if isinstance(session, CountingSession):
            return _counted(session, pipeline, size)
    raise Unmeasurable(f"farm cannot time code under {runner.name}")


def _timed(session: TimingSession, pipeline: ScheduledPipeline, size: ProblemSize, seconds: float) -> Benchmark:
    measurement, algorithm = Measurement.of(pipeline, size), pipeline.algorithm
    used = {name for function in algorithm.functions for name in callees(function)}
    buffers = [b for b in buffers_of(algorithm) if b.name in used or b in algorithm.output_buffers]
    moved = sum(math.prod(measurement.sizes[buffer.name]) * buffer.type.bytes for buffer in buffers)
    timing = time_until_stable(session.stopwatch(pipeline.arguments(size)), seconds)
    copies = session.copy_stopwatch(-(-moved // 2))
    copy = time_until_stable(copies, min(seconds, 0.2)).min_s if copies else None
    return Benchmark(
        **asdict(measurement),
        **asdict(timing),
        threads=session.threads,
        processor=session.processor,
        points_per_s=math.prod(measurement.sizes[measurement.output]) / timing.min_s,
        bytes_per_s=moved / timing.min_s,
        copy_bytes_per_s=copy and moved / copy,
        over_copy=copy and timing.min_s / copy,
    )


def _counted(session: CountingSession, pipeline: ScheduledPipeline, size: ProblemSize) -> Executed:
    if size.work > _MOST_COUNTED_WORK:
        raise Unmeasurable("emulated code cannot be timed, and at this size a count would take too long. Give a --size")
    try:
        count = session.count(pipeline.arguments(size))
    except RunError as error:
        if error.code:
            raise
        raise Unmeasurable(f"emulated code cannot be timed, and there is no count: {error}") from None
    return Executed(**asdict(Measurement.of(pipeline, size)), count={"executed": count.executed, "unit": count.unit})
