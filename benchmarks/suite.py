"""Run time, compile time and peak memory of the pipelines, under both compilers with the same schedule."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.compilers import COMPILERS, FARM, HALIDE
from benchmarks.isolation import in_new_process
from benchmarks.limits import measure_limits
from benchmarks.memory import peak_growth
from benchmarks.outputs import compare, poison
from benchmarks.report import Report, Row
from benchmarks.settings import Settings
from benchmarks.timing import best_times, elapsed


def run(names: Sequence[str], settings: Settings, quick: bool) -> Report:
    report = Report("farm beside Halide", settings)
    if not quick:
        limits = in_new_process(measure_limits, settings)
        report.facts["Halide"] = importlib.metadata.version("halide")
        report.facts["processor, as LLVM names it"] = limits.processor
        report.facts["copy bandwidth, GB/s copied"] = limits.copied_gb_per_s
        report.facts["FMA peak, float32 GFLOP/s"] = limits.gflops
        for cache in ("empty", "filled"):
            for name, seconds in in_new_process(measure_start_up, settings).items():
                report.facts[f"{name} start-up with the cache {cache}, s"] = seconds
    report.measure_each(measure_pipeline, names)
    report.add_geometric_means("speed-up", "compile ratio", "memory ratio")
    return report


def measure_start_up(settings: Settings) -> dict[str, float]:
    """Importing each compiler and running a first trivial pipeline, which the compile times leave out."""
    return {compiler.name: elapsed(partial(compiler.warm_up, settings.target), settings) for compiler in COMPILERS}


def measure_pipeline(name: str, settings: Settings) -> Row:
    measure_start_up(settings)
    source = {compiler: compiler.load(name) for compiler in COMPILERS}
    # Both sides use the very same arrays, so neither is luckier in its pages or their alignment.
    inputs, outputs = source[HALIDE].example(np.random.default_rng(0), settings.scale)
    argument_bytes = sum(argument.nbytes for argument in (*inputs, *outputs) if isinstance(argument, np.ndarray))

    calls, compile_s = {}, {}
    for compiler in COMPILERS:
        start = settings.clock()
        compiled = compiler.compile(getattr(source[compiler], name), settings.target)
        compile_s[compiler] = settings.clock() - start
        calls[compiler] = partial(compiled, *inputs, *outputs)

    for output in outputs:
        output.fill(0)  # makes its pages resident
    peak = {HALIDE: argument_bytes + peak_growth(calls[HALIDE])}
    expected = [output.copy() for output in outputs]
    poison(outputs, expected)
    peak[FARM] = argument_bytes + peak_growth(calls[FARM])
    difference = compare(outputs, expected, getattr(source[HALIDE], "TOLERANCE", 0))

    best = best_times(calls, settings)
    return {
        "farm ms": best[FARM] * 1e3,
        "Halide ms": best[HALIDE] * 1e3,
        "speed-up": best[HALIDE] / best[FARM],
        "farm compile s": compile_s[FARM],
        "Halide compile s": compile_s[HALIDE],
        "compile ratio": compile_s[FARM] / compile_s[HALIDE],
        "farm MB": peak[FARM] / 1e6,
        "Halide MB": peak[HALIDE] / 1e6,
        "memory ratio": peak[FARM] / peak[HALIDE],
        "difference": difference,
    }
