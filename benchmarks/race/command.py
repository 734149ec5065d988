"""Races both compilers over many programs, and lists the worst ratios first."""

from __future__ import annotations

import argparse
import gc
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import compilers, emulated
from benchmarks.isolation import MeasurementError, in_new_process
from benchmarks.race.automatic import run_auto_heat, run_tuned_heat
from benchmarks.race.heat import Rules, run_heat
from benchmarks.race.programs import Program, programs_in
from benchmarks.race.schedules import write_random
from benchmarks.report import Report, Row
from benchmarks.settings import Settings
from farm.compiler.codegen import llvm
from farm.plugins.target_names import format_target, parse_target

_TARGETS = compilers.TARGETS | emulated.TARGETS
_CLIFF = 0.8  # of Halide's speed


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks race", description=__doc__)
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a generator or an .hlpipe file, or a folder of them")
    add("--random", type=int, default=0, metavar="N", help="also race N random schedules of the benchmarks")
    add("--seed", type=int, default=0, help="the first of those schedules")
    add("--only", action="append", metavar="NAME", help="race only this program, or this benchmark's schedules")
    add("--target", action="append", choices=_TARGETS, help="may be repeated; the default is host")
    add("--threads", action="append", choices=("1", "all"), help="may be repeated; the default is 1")
    add("--scale", type=float, help="multiplies each long side of the output; the default is 1, or 0.125 if emulated")
    add("--seconds", type=float, default=0.4, help="spent timing each pair of processes")
    add("--processes", type=int, default=3, help="pairs of them, over which a time is the median")
    add("--dump", type=Path, metavar="DIR", help="write each side's stmt and assembly, and the schedules, there")
    add("--auto", action="store_true", help="time the autoscheduler beside each generator's own schedule instead")
    add("--tune", type=float, metavar="SECONDS", help="tune each, and race the best of Halide's three schedules")
    add("--json", action="store_true", help="print JSON in place of Markdown")
    arguments = parser.parse_intermixed_args(words)
    for path in arguments.paths:
        if not path.exists():
            parser.error(f"there is no file or folder {path}")
    if not arguments.paths and arguments.random <= 0:
        parser.error("give some generators, or --random")
    if (arguments.auto or arguments.tune) and not set(arguments.target or ()) <= compilers.TARGETS.keys():
        parser.error("--auto and --tune need a target that is timed")
    if arguments.processes < 1 or not (arguments.scale is None or 0 < arguments.scale <= 4):
        parser.error("--processes must be at least 1, and --scale above 0 and at most 4")
    return arguments


def _random_programs(arguments: argparse.Namespace, target: str, folder: Path) -> list[Program]:
    """The benchmarks take turns, so each has as many schedules as any other."""
    names = [name for name in compilers.pipeline_names() if not arguments.only or name in arguments.only]
    programs = []
    folder.mkdir(parents=True, exist_ok=True)
    for at, name in enumerate(names[: arguments.random]):
        seeds = [arguments.seed + turn for turn in range(len(range(at, arguments.random, len(names))))]
        in_new_process(write_random, name, seeds, target, folder, cold=False)
        programs += [Program(f"{name}_{seed}", folder / f"{name}_{seed}.py", name) for seed in seeds]
    return programs


def _speed(row: Row) -> float:
    """Gives the least of its speed-ups."""
    return min([value for key, value in row.items() if key.startswith("speed-up")] or [1 / row["count ratio"]])


def race(label: str, programs: Sequence[Program], rules: Rules, heat: Callable[[Program, Rules], Row | str]) -> Report:
    seconds = rules.seconds if rules.threads else 0
    report = Report(f"Race on {label}", Settings(rules.target, max(rules.threads, default=1), seconds, rules.scale))
    rows, rival = {}, "its own schedule's" if heat is run_auto_heat else "Halide's"
    for program in programs:
        try:
            outcome = in_new_process(heat, program, rules, cold=False)
        except MeasurementError as error:
            report.failures[program.label] = said = str(error)
        else:
            if isinstance(outcome, str):
                report.facts[f"no ratio for {program.label}"] = said = outcome
            else:
                rows[program.label], said = outcome, f"{_speed(outcome):.2f} of {rival} speed"
        print(f"{program.label} on {label}: {said}", file=sys.stderr)
    report.rows = dict(sorted(rows.items(), key=lambda item: _speed(item[1])))
    if rows:
        report.add_geometric_means(*(key for key in next(iter(rows.values())) if "ratio" in key or "speed-up" in key))
        report.facts[f"share above {_CLIFF} of {rival} speed"] = (
            f"{sum(_speed(row) > _CLIFF for row in rows.values())} of {len(rows)}"
        )
    return report


def main(words: Sequence[str]) -> int:
    arguments = _parse(words)
    for module in ("farm.compiler.compile", "farm.frontends.python", "farm.frontends.cxx.source", "numpy.random"):
        importlib.import_module(module)  # once, before the forks
    llvm.binding()  # loading either compiler is no part of a compile time
    gc.freeze()  # as in a build, so that a collection in a fork copies no pages
    cores = len(os.sched_getaffinity(0))
    threads = tuple(dict.fromkeys(1 if each == "1" else cores for each in arguments.threads or ["1"]))
    given = [each for each in programs_in(arguments.paths) if not arguments.only or each.label in arguments.only]
    heat = partial(run_tuned_heat, arguments.tune) if arguments.tune else run_auto_heat if arguments.auto else run_heat
    reports = {}
    for label in dict.fromkeys(arguments.target or ["host"]):
        target, is_timed = format_target(parse_target(_TARGETS[label])), label in compilers.TARGETS
        scale, dump = arguments.scale or (1 if is_timed else 0.125), arguments.dump and arguments.dump / label
        rules = Rules(target, threads if is_timed else (), scale, arguments.seconds, arguments.processes, dump)
        with tempfile.TemporaryDirectory() as scratch:
            folder = (dump or Path(scratch)).absolute()
            reports[label] = race(label, [*given, *_random_programs(arguments, target, folder)], rules, heat)
        if not arguments.json:
            print(reports[label].markdown(), end="\n\n", flush=True)
    if arguments.json:
        print(json.dumps({label: asdict(report) for label, report in reports.items()}, indent=2))
    return 1 if any(report.failures for report in reports.values()) else 0
