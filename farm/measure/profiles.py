"""Finds where a pipeline's time and memory go, by Func."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from farm.compiler.errors import HalideError
from farm.compiler.limits import deep_recursion
from farm.compiler.lower.passes import lower
from farm.execute.arguments.calls import Extents, spelled
from farm.execute.pipeline import ScheduledPipeline
from farm.library.options import options_for
from farm.measure.benchmark import Measurement
from farm.measure.placement import placement
from farm.measure.sessions import Unmeasurable, ready_runner, session_on
from farm.measure.timing import best_time
from farm.plugins.contracts import PipelineProfile, ProfilingSession
from farm.plugins.discovery import backend_for, device_running
from farm.plugins.features import PROFILER_FEATURES
from farm.units import duration

SECONDS = 2.0
_FEATURES = {"thread": "profile", "timer": "profile_by_timer"}


@dataclass(frozen=True)
class Profile(PipelineProfile, Measurement):
    sampler: str
    run_s: float  # the mean

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    def __str__(self) -> str:
        head = f"{self.output} at {spelled(self.sizes[self.output])}: {duration(self.run_s)} a run"
        lines = [f"{head}, from {self.samples} samples of {self.runs} runs on {self.threads:.1f} threads"]
        lines += [f"  {func.name}: {func.seconds * 1e3:.3f}ms ({func.share:.0%})" for func in self.funcs]
        return "\n".join([*lines, *self.notes])


def _placement(pipeline: ScheduledPipeline, asked: Mapping[str, Extents]) -> list[str]:
    machine = backend_for(pipeline.target).machine(pipeline.target)
    if not machine.dsp:
        return []
    with deep_recursion():
        lowered = lower(pipeline.algorithm, pipeline.schedule, machine, pipeline.options)
    return placement(lowered, pipeline.problem_size(asked).call)


def run_profile(pipeline: ScheduledPipeline, asked: Mapping[str, Extents], sampler: str, seconds: float) -> Profile:
    """Builds and runs a profiled copy of the pipeline. Raises Unmeasurable or HalideError."""
    if sampler not in _FEATURES:
        raise HalideError(f"There is no sampler `{sampler}`. Choose thread or timer.")
    runner = ready_runner(pipeline)
    unable = Unmeasurable("\n".join([f"farm cannot profile code under {runner.name}", *_placement(pipeline, asked)]))
    if (runner.emulated and not device_running(pipeline.target)) or pipeline.target.os not in ("linux", "android"):
        raise unable
    target = replace(pipeline.target, features=pipeline.target.features - PROFILER_FEATURES | {_FEATURES[sampler]})
    options = replace(options_for(target, pipeline.options.name), shapes=pipeline.options.shapes)
    with session_on(pipeline := replace(pipeline, target=target, options=options)) as session:
        if not isinstance(session, ProfilingSession):
            raise unable
        stopwatch = session.stopwatch(pipeline.arguments(size := pipeline.problem_size(asked)))
        stopwatch(1, 0)
        session.take_profile()  # of a cold call
        best_time(stopwatch, seconds)
        found = session.take_profile()
    measurement = Measurement.of(pipeline, size)
    measurement = replace(measurement, notes=[*measurement.notes, *_placement(pipeline, asked)])
    return Profile(**vars(measurement), **vars(found), sampler=sampler, run_s=found.total_s / found.runs)
