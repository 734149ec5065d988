"""The time to build a static library and its header from a generator's command line, start-up included."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.compilers import COMPILERS, FARM, HALIDE, Compiler
from benchmarks.report import Report, Row
from benchmarks.settings import Settings

ROUNDS = 5


def run(names: Sequence[str], settings: Settings) -> Report:
    report = Report("Static library from the command line", settings)
    report.measure_each(measure_builds, names)
    report.add_geometric_means("ratio")
    return report


def measure_builds(name: str, settings: Settings) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FARM_CACHE"] = cache
        # An installed package has bytecode, and a checkout may not have been allowed to keep any.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        first = _build_seconds(FARM, name, settings)
        times: dict[Compiler, list[float]] = {compiler: [] for compiler in COMPILERS}
        for _ in range(ROUNDS):
            for compiler in COMPILERS:
                times[compiler].append(_build_seconds(compiler, name, settings))
    ours, theirs = min(times[FARM]), min(times[HALIDE])
    return {"farm s": ours, "Halide s": theirs, "ratio": ours / theirs, "farm s, building its runtime too": first}


def _build_seconds(compiler: Compiler, name: str, settings: Settings) -> float:
    def clock() -> float:
        return os.times().children_user + os.times().children_system if settings.cpu_clock else time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        start = clock()
        compiler.emit(name, settings.target, "static_library,c_header", Path(folder))
        seconds = clock() - start
        if not Path(folder, f"{name}.a").stat().st_size:
            raise RuntimeError(f"{compiler.name} wrote an empty library")
    return seconds
