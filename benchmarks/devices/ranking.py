"""Tunes for this machine by time, by the cycle model alone and by counts alone, and then times the winners."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.devices.project import TARGET, farm, write_manifest
from benchmarks.everyday import heat
from benchmarks.everyday.kit import Case
from benchmarks.race.programs import programs_in
from benchmarks.report import Report
from benchmarks.settings import Settings
from farm import hl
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


def _unseen(folder: Path) -> list[Path]:
    """Writes out the everyday operations that neither the compiler nor the model was tuned on."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"{name}.hlpipe": operation for name, operation in heat.operations("aside").items()}
    for file, operation in files.items():
        if not file.exists():
            func, library, _ = operation(case := Case())
            heat.unscheduled(func, case, library(), TARGET)
            hl.serialize_pipeline(hl.Pipeline(func), str(file))
    return list(files)


def tune(folder: Path, sources: Sequence[Path], by: str, core: str, budget: float) -> None:
    """With a cache of its own, so that it starts from no trials."""
    if not (folder / by / LOCK_NAME).exists():
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, FARM_CACHE=cache):
            ranking = ("--core", core) if by == "cycles" else ("--rank-by", by)
            farm("tune", write_manifest(folder / by, sources), "--budget", str(budget), *ranking)


def _winner(folder: Path, source: Path) -> ScheduledPipeline:
    (program,), name = programs_in([source]), source.stem
    (locked,), target = read_lock(folder / LOCK_NAME)[name].values(), parse_target(TARGET)
    algorithm = program.instance(target, locked.base == "auto").algorithm
    samples = Samples(usual_scalars(algorithm, {}), {})
    return ScheduledPipeline(algorithm, from_data(locked.schedule), target, options_for(target, name), samples)


def _times(folder: Path, source: Path) -> dict[str, float]:
    with ExitStack() as stack:
        stopwatches = []
        for by in (*MEASURES, _UNTUNED):
            pipeline = _winner(folder / (by if by in MEASURES else "time"), source)
            built = folder / by / "out" / TARGET / f"{source.stem}.a"
            library = pipeline.build((Artifact("static", ".a", built.read_bytes()),))
            session = stack.enter_context(closing(native.runner.open_session(library)))
            stopwatches.append(session.stopwatch(pipeline.arguments(pipeline.problem_size({}))))
        rounds = [[(each(1, 0), best_time(each, 0.05))[1] for each in stopwatches] for _ in range(_ROUNDS)]
    best, *rest = np.min(rounds, axis=0)
    return {"by time, ms": best * 1e3} | {heading: own / best for heading, own in zip(_HEADINGS, rest, strict=True)}


def measure(folder: Path, sources: Sequence[Path], core: str, budget: float, only: str | None) -> None:
    os.environ["HL_NUM_THREADS"] = str(_THREADS)
    sources = [source.resolve() for source in sources or _unseen(folder / "operations")]
    for by in [only] if only else MEASURES:
        tune(folder, sources, by, core, budget)
    if not only:
        farm("build", write_manifest(folder / _UNTUNED, sources))
        report = Report("The winners of each ranking", Settings(TARGET, _THREADS, budget))
        report.rows |= {source.stem: _times(folder, source) for source in sources}
        report.add_geometric_means(*_HEADINGS)
        print(report.markdown())
