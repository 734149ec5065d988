"""Times many schedules of random pipelines, and fits the cost model's constants to the timings.

The timings gather in a folder, so a run adds to those before it. A quarter of the pipelines only judge the fit.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.compilers import TARGETS
from benchmarks.fit.pipelines import random_pipeline
from benchmarks.fit.rankings import quality, unlike_plans
from benchmarks.isolation import MeasurementError, in_new_process
from farm.compiler.autoschedule.cost import Model
from farm.compiler.autoschedule.space import Space
from farm.compiler.autoschedule.weights import Weights
from farm.compiler.options import Options
from farm.hl.jit.callable import make_callable
from farm.hl.jit.function import JitFunction
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target
from farm.tune.mutations import plan_of

_SCHEDULES, _SLOWEST = 9, 4  # for each pipeline, and how much slower than the best the model may expect one to be
_CYCLES_PER_SECOND = 3e9
_LEVEL, _PRIOR = 0.3, 0.4  # how much a pipeline's common error counts, and a constant's change, beside one ranking
_STEP, _OUTLIER = 0.05, 0.2  # both in logarithms


def _target(seed: int) -> str:
    return TARGETS["host" if seed // 6 % 3 == 0 else "avx2"]


@cache
def _space(seed: int) -> Space:
    frozen, spec = random_pipeline(seed, _target(seed))[0], parse_target(_target(seed))
    return Space(frozen.algorithm, frozen.schedule, replace(backend_for(spec).machine(spec), cores=1), Options())


def _timings(seed: int) -> list[tuple[dict[str, list[int]], float]]:
    (frozen, arguments), space = random_pipeline(seed, _target(seed)), _space(seed)
    plans = unlike_plans(space, seed, _SCHEDULES, _SLOWEST)
    calls, names = {}, [each.name for each in frozen.algorithm.arguments]
    for at, plan in enumerate(plans):
        scheduled = replace(frozen, schedule=space.schedule(plan))
        calls[at] = make_callable(JitFunction(scheduled, parse_target(_target(seed))), scheduled, names)
    best = dict.fromkeys(calls, math.inf)
    for at in [at for _ in range(2) for at in calls for _ in range(2)]:
        start = time.perf_counter()
        calls[at](*arguments)
        best[at] = min(best[at], time.perf_counter() - start)
    return [({name: list(map(int, own)) for name, own in plans[at].items()}, best[at]) for at in calls]


def _collect(folder: Path, seed: int) -> None:
    if not (file := folder / f"{seed}.json").exists():
        with suppress(MeasurementError):  # which has printed its cause
            file.write_text(json.dumps(in_new_process(_timings, seed, cold=False)))


def _errors(weights: Weights, file: Path) -> np.ndarray:
    """Gives the logarithm of each schedule's expected time over its measured one."""
    space, found = _space(int(file.stem)), []
    models = {form: Model(form.graph, weights) for form in space.forms()}
    for numbers, seconds in json.loads(file.read_text()):
        plan = plan_of(numbers)
        found.append(math.log(models[space.form_of(plan)].time(plan) / _CYCLES_PER_SECOND / seconds))
    return np.array(found)


def _weights(changes: np.ndarray) -> Weights:
    return Weights(*(np.array(Weights()) * np.exp(changes)))


def _residuals(files: Sequence[Path], changes: np.ndarray) -> np.ndarray:
    errors = [_errors(_weights(changes), file) for file in files]
    return np.concatenate([*(each - (1 - _LEVEL) * np.median(each) for each in errors), _PRIOR * changes])


def _quality(weights: Weights, files: Sequence[Path]) -> str:
    seconds = [[each for _, each in json.loads(file.read_text())] for file in files]
    return quality([_errors(weights, file) for file in files], seconds)


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks fit", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the timings are kept")
    parser.add_argument("--pipelines", type=int, default=80, help="how many to have timings of")
    parser.add_argument("--rounds", type=int, default=6, help="of the fit")
    arguments = parser.parse_args(words)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.environ["HL_NUM_THREADS"] = "1"
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_collect, arguments.folder), range(arguments.pipelines)))
        files = sorted(arguments.folder.glob("*.json"))
        judging = [file for file in files if int(file.stem) % 4 == 1]
        residuals = partial(_residuals, [file for file in files if file not in judging])

        def slopes(changes: np.ndarray) -> np.ndarray:
            here, *beside = pool.map(residuals, [changes, *(changes + _STEP * np.eye(len(changes)))])
            return (np.array(beside) - here).T / _STEP

        start = np.zeros(len(Weights._fields))
        fit = least_squares(
            residuals, start, slopes, (-1.5, 1.5), loss="soft_l1", f_scale=_OUTLIER, max_nfev=arguments.rounds
        )
    for name, old, new in zip(Weights._fields, Weights(), _weights(fit.x), strict=True):
        print(f"{name:15} {old:8.3g} -> {new:.3g}")
    print(f"{len(files)} pipelines. On the {len(judging)} that were kept out of the fit:")
    print(f"- as it is: {_quality(Weights(), judging)}\n- as fitted: {_quality(_weights(fit.x), judging)}")
    return 0
