"""Fits the constants of the cycle model to timings on this machine, of random pipelines that nothing else measures."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from benchmarks.compilers import TARGETS
from benchmarks.fit.pipelines import random_pipeline
from benchmarks.fit.rankings import quality, unlike_plans
from farm.compiler.autoschedule.space import Space
from farm.execute.arguments.samples import Samples
from farm.execute.pipeline import ScheduledPipeline
from farm.library.options import options_for
from farm.measure.timing import best_time
from farm.plugins.discovery import backend_for
from farm.plugins.runners import native, qemu
from farm.plugins.runners.cycles.cores import Core, core_named
from farm.plugins.runners.cycles.estimate import Weights, analysed, cycles
from farm.plugins.runners.qemu_session import QemuSession
from farm.plugins.target_names import parse_target
from farm.tune.tasks import traced_share

_SCHEDULES, _SLACK, _ROUNDS = 7, 1.7, 6
_CYCLES_PER_SECOND, _LEVEL, _PRIOR = 3.2e9, 0.3, 0.15  # as in benchmarks/fit
_FITTED = Core._fields[4:]
_THREADS = len(os.sched_getaffinity(0))


def _traced(seed: int, core: str) -> dict[str, Any]:
    frozen, target = random_pipeline(seed, TARGETS["avx2"])[0], parse_target(TARGETS["avx2"])
    pipeline = ScheduledPipeline(frozen.algorithm, frozen.schedule, target, options_for(target, "f"), Samples({}, {}))
    machine = backend_for(target).machine(target)
    space = Space(frozen.algorithm, frozen.schedule, machine, pipeline.options)
    plans = unlike_plans(space, seed, _SCHEDULES, _SLACK)
    scheduled = [replace(pipeline, schedule=space.schedule(plan)) for plan in plans]
    size, libraries, traces = scheduled[0].problem_size({}), [each.build() for each in scheduled], []
    for library in libraries:
        with closing(QemuSession(qemu.runner, library)) as session:
            trace = session.trace(pipeline.arguments(size), core_named(core, "x86"), _THREADS, traced_share(size))
        traces.append((trace, analysed(trace, machine, core)))
    return {"pipeline": pipeline, "size": size, "libraries": libraries, "traces": traces}


def _timed(found: dict[str, Any]) -> list[float]:
    arguments = found["pipeline"].arguments(found["size"])
    with ExitStack() as stack:
        sessions = [stack.enter_context(closing(native.runner.open_session(each))) for each in found["libraries"]]
        stopwatches = [session.stopwatch(arguments) for session in sessions]
        rounds = [[(each(1, 0), best_time(each, 0.015))[1] for each in stopwatches] for _ in range(_ROUNDS)]
    return list(np.min(rounds, axis=0))


def _errors(core: Core, weights: Weights, found: dict[str, Any]) -> np.ndarray:
    expected = [cycles(trace, parts, core, weights) / _CYCLES_PER_SECOND for trace, parts in found["traces"]]
    return np.log(np.array(expected) / found["seconds"])


def fit(folder: Path, pipelines: int, core: str, only_traces: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    data = []
    for seed in range(pipelines):
        file = folder / f"{seed}.pickle"
        data.append(found := pickle.loads(file.read_bytes()) if file.exists() else _traced(seed, core))
        if not (only_traces or "seconds" in found):
            found["seconds"] = _timed(found)
        file.write_bytes(pickle.dumps(found))
    if only_traces:
        return
    judging, learning = data[1::4], [found for at, found in enumerate(data) if at % 4 != 1]
    before = np.array([*core_named(core, "x86")[4:], *Weights()])

    def errors(changes: np.ndarray, some: Sequence[dict[str, Any]]) -> list[np.ndarray]:
        values = before * np.exp(changes)
        fitted = core_named(core, "x86")._replace(**dict(zip(_FITTED, values, strict=False)))
        return [_errors(fitted, Weights(*values[len(_FITTED) :]), found) for found in some]

    def residuals(changes: np.ndarray) -> np.ndarray:
        levelled = (each - (1 - _LEVEL) * np.median(each) for each in errors(changes, learning))
        return np.concatenate([*levelled, _PRIOR * changes])

    changes = least_squares(residuals, 0 * before, loss="soft_l1", f_scale=0.1, max_nfev=12).x
    for name, old, new in zip((*_FITTED, *Weights._fields), before, before * np.exp(changes), strict=True):
        print(f"{name:17} {old:8.3g} -> {new:.3g}")
    counts = [
        np.log([sum(each.executed for each, _ in parts) for _, parts in found["traces"]]) - np.log(found["seconds"])
        for found in judging
    ]
    seconds = [found["seconds"] for found in judging]
    print(f"On the {len(judging)} pipelines that were kept out of the fit:\n- instructions: {quality(counts, seconds)}")
    for label, own in {"as it is": 0 * changes, "as fitted": changes}.items():
        print(f"- {label}: {quality(errors(own, judging), seconds)}")
