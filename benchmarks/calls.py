"""The cost of calling a compiled pipeline from Python, and whether other threads can run meanwhile."""

from __future__ import annotations

import sys
import threading
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.compilers import COMPILERS, FARM, HALIDE, Compiler
from benchmarks.isolation import in_new_process
from benchmarks.outputs import compare
from benchmarks.report import Report
from benchmarks.settings import Settings
from benchmarks.timing import best_times

BATCH = 2000  # calls timed together, since one is too short for the clock


def run(settings: Settings) -> Report:
    return in_new_process(measure_calls, settings)


def measure_calls(settings: Settings) -> Report:
    report = Report("Calls on 4x4 arrays", settings)
    source = np.arange(16, dtype=np.float32).reshape(4, 4)
    batches = {}
    for compiler in COMPILERS:
        scale = _compile(compiler, settings.target)
        result = np.full_like(source, np.nan)
        batches[compiler] = partial(timeit.Timer(partial(scale, source, 2.0, result)).timeit, BATCH)
        batches[compiler]()
        compare([result], [source * 2])
        large = np.ones((4096, 4096), np.float32)
        releases = _releases_gil(partial(scale, large, 2.0, np.empty_like(large)))
        report.facts[f"{compiler.name} releases the GIL"] = "yes" if releases else "no"
    best = best_times(batches, settings)
    report.rows["two arrays and a scalar"] = {
        "farm µs": best[FARM] / BATCH * 1e6,
        "Halide µs": best[HALIDE] / BATCH * 1e6,
        "ratio": best[FARM] / best[HALIDE],
    }
    return report


def _compile(compiler: Compiler, target: str) -> Callable[..., None]:
    hl = compiler.hl
    image, gain = hl.ImageParam(hl.Float(32), 2, "image"), hl.Param(hl.Float(32), "gain")
    x, y = hl.vars("x y")
    scaled = hl.Func("scaled")
    scaled[x, y] = image[x, y] * gain
    return compiler.vouch(scaled.compile_to_callable([image, gain], hl.Target(target)))


def _releases_gil(long_call: Callable[[], object]) -> bool:
    """With forced switching put off, another thread can only run during the call if the call lets go."""
    ticks = 0
    finished = False

    def tick() -> None:
        nonlocal ticks
        while not finished:
            time.sleep(0.0005)
            ticks += 1

    long_call()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    ticker = threading.Thread(target=tick)
    ticker.start()
    try:
        before = ticks
        long_call()
        return ticks > before
    finally:
        finished = True
        ticker.join()
        sys.setswitchinterval(interval)
