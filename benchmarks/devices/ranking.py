"""Tunes for this machine by time, by the cycle model alone and by counts alone, and then times the winners."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.compilers import PIPELINES
from benchmarks.devices.project import TARGET, farm, write_manifest
from benchmarks.race.programs import Program
from benchmarks.report import Report
from benchmarks.settings import Settings
from farm.build.lock import LOCK_NAME, read_lock
from farm.compiler.schedule_data import from_data
from farm.execute.arguments.samples import Samples, usual_scalars
from farm.execute.pipeline import ScheduledPipeline
from farm.library.options import options_for
from farm.measure.timing import best_time
from farm.plugins.contracts import Artifact
from farm.plugins.runners import native
from farm.plugins.target_names import parse_target
from farm.tune.ranking import MEASURES

_THREADS, _ROUNDS = len(os.sched_getaffinity(0)), 12
_UNTUNED = "untuned"
_HEADINGS = ("by cycles, over that", "by count, over that", "untuned, over that")


def tune(folder: Path, names: Sequence[str], by: str, core: str, budget: float) -> None:
    """With a cache of its own, so that it starts from no trials."""
    if not (folder / by / LOCK_NAME).exists():
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, FARM_CACHE=cache):
            ranking = ("--core", core) if by == "cycles" else ("--rank-by", by)
            farm("tune", write_manifest(folder / by, names), "--budget", str(budget), *ranking)


def _winner(folder: Path, name: str) -> ScheduledPipeline:
    (locked,), target = read_lock(folder / LOCK_NAME)[name].values(), parse_target(TARGET)
    algorithm = Program(name, PIPELINES / f"{name}.py", name).instance(target, locked.base == "auto").algorithm
    samples = Samples(usual_scalars(algorithm, {}), {})
    return ScheduledPipeline(algorithm, from_data(locked.schedule), target, options_for(target, name), samples)


def _times(folder: Path, name: str) -> dict[str, float]:
    with ExitStack() as stack:
        stopwatches = []
        for by in (*MEASURES, _UNTUNED):
            pipeline = _winner(folder / (by if by in MEASURES else "time"), name)
            built = folder / by / "out" / TARGET / f"{name}.a"
            library = pipeline.build((Artifact("static", ".a", built.read_bytes()),))
            session = stack.enter_context(closing(native.runner.open_session(library)))
            stopwatches.append(session.stopwatch(pipeline.arguments(pipeline.problem_size({}))))
        rounds = [[(each(1, 0), best_time(each, 0.05))[1] for each in stopwatches] for _ in range(_ROUNDS)]
    best, *rest = np.min(rounds, axis=0)
    return {"by time, ms": best * 1e3} | {heading: own / best for heading, own in zip(_HEADINGS, rest, strict=True)}


def measure(folder: Path, names: Sequence[str], core: str, budget: float, only: str | None) -> None:
    os.environ["HL_NUM_THREADS"] = str(_THREADS)
    for by in [only] if only else MEASURES:
        tune(folder, names, by, core, budget)
    if not only:
        farm("build", write_manifest(folder / _UNTUNED, names))
        report = Report("The winners of each ranking", Settings(TARGET, _THREADS, budget))
        report.rows |= {name: _times(folder, name) for name in names}
        report.add_geometric_means(*_HEADINGS)
        print(report.markdown())
