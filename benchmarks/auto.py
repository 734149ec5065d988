"""farm's autoscheduler beside Halide's two, and with `--tune`, farm's tuner beside all of Halide's schedules."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.compilers import FARM, PIPELINES, TARGETS, pipeline_names
from benchmarks.halide_library import HalideFailure
from benchmarks.outputs import MismatchError, compare, poison
from benchmarks.race.automatic import tuned_schedule
from benchmarks.report import Report, Row
from benchmarks.rivals import AUTOSCHEDULERS, MANUAL, bound_call, halide_object
from benchmarks.settings import Settings
from benchmarks.timing import best_times
from farm import hl
from farm.compiler.autoschedule.space import Space
from farm.compiler.options import Options
from farm.hl.frozen.freeze import FrozenPipeline
from farm.hl.generators.loading import instantiate
from farm.hl.jit.callable import make_callable
from farm.hl.jit.function import JitFunction
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target

CORES = len(os.sched_getaffinity(0))  # every autoscheduler is told of these


def context_for(target: str, autoschedule: bool) -> hl.GeneratorContext:
    return hl.GeneratorContext(hl.Target(target), hl.AutoschedulerParams("farm" if autoschedule else ""))


def tuned(name: str, generator: type, target: str, budget: float) -> FrozenPipeline:
    schedule, is_automatic = tuned_schedule(PIPELINES / f"{name}.py", name, target, budget)
    return replace(instantiate(generator, context_for(target, is_automatic), {}), schedule=schedule)


def measure_pipeline(budget: float, name: str, settings: Settings) -> Row:
    source, spec = FARM.load(name), parse_target(settings.target)
    frozen = instantiate(generator := getattr(source, name), context_for(settings.target, autoschedule=True), {})
    machine, started = replace(backend_for(spec).machine(spec), cores=CORES), time.process_time()
    ours = {"auto": replace(frozen, schedule=Space(frozen.algorithm, frozen.schedule, machine, Options()).best()[1])}
    row = {"scheduling s": time.process_time() - started}
    if budget:
        ours["tuned"] = tuned(name, generator, settings.target, budget)

    inputs, outputs = source.example(np.random.default_rng(0), settings.scale)
    arguments, names = [*inputs, *outputs], [each.name for each in frozen.algorithm.arguments]
    calls: dict[str, Callable[[], object]] = {}
    expected: list[np.ndarray] = []

    def enter(label: str, call: Callable[[], object]) -> None:
        """Halide's manual schedule comes first, and the rest must match it."""
        poison(outputs, expected or outputs)
        call()
        expected.extend([] if expected else [output.copy() for output in outputs])
        compare(outputs, expected, getattr(source, "TOLERANCE", 0))
        calls[label] = call

    for scheduler in (MANUAL, *AUTOSCHEDULERS):
        try:
            code = halide_object(name, scheduler, settings.target, CORES)
            enter(scheduler, bound_call(code, frozen.algorithm, arguments))
        except (HalideFailure, MismatchError) as failure:
            if scheduler == MANUAL:
                raise
            print(f"{scheduler} is left out for {name}: {failure}", file=sys.stderr)
    for label, each in ours.items():
        enter(label, partial(make_callable(JitFunction(each, spec), each, names), *arguments))

    best = best_times(calls, settings)
    row |= {f"{label} ms": seconds * 1e3 for label, seconds in best.items()}
    if theirs := [best[scheduler] for scheduler in AUTOSCHEDULERS if scheduler in best]:
        row["auto speed-up"] = min(theirs) / best["auto"]
    return row | ({"tuned speed-up": min(best[MANUAL], *theirs) / best["tuned"]} if budget else {})


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks auto", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every pipeline")
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="tune each pipeline for this long")
    parser.add_argument("--target", choices=TARGETS, default="host")
    parser.add_argument("--threads", choices=("1", "all"), default="all")
    parser.add_argument("--quick", action="store_true", help="time briefly")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine; needs --threads 1")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    arguments = parser.parse_intermixed_args(argv)
    for name in set(arguments.names) - set(pipeline_names()):
        parser.error(f"there is no pipeline {name!r}. Choose from {', '.join(pipeline_names())}")
    if arguments.cpu_time and arguments.threads != "1":
        parser.error("--cpu-time adds up all the threads' time, so it needs --threads 1")
    threads = 1 if arguments.threads == "1" else CORES
    os.environ.update(HL_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS="1")
    settings = Settings(TARGETS[arguments.target], threads, 0.5 if arguments.quick else 3.0, 1.0, arguments.cpu_time)
    report = Report("Automatic schedules beside Halide's", settings)
    report.measure_each(partial(measure_pipeline, arguments.tune), arguments.names or pipeline_names())
    report.add_geometric_means("auto speed-up", *["tuned speed-up"] * bool(arguments.tune))
    print(report.json() if arguments.json else report.markdown())
    return 1 if report.failures else 0
