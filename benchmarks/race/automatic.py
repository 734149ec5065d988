"""Heats in which farm writes the schedule: beside the generator's own, or after tuning beside all of Halide's."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmarks.halide_library import HalideFailure, on_its_own_runtime
from benchmarks.outputs import MismatchError
from benchmarks.race import peer
from benchmarks.race.heat import Rules, Scratched, size_of, times
from benchmarks.race.programs import Program
from benchmarks.report import Row
from farm.build.lock import LOCK_NAME, read_lock
from farm.compiler.analysis.by_hand import is_scheduled
from farm.compiler.autoschedule.space import Space
from farm.compiler.ir.schedule import FuncSchedule, Schedule
from farm.compiler.schedule_data import from_data
from farm.execute.arguments.samples import Samples, usual_scalars
from farm.execute.pipeline import ScheduledPipeline
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target


def _pipeline(program: Program, rules: Rules, autoschedule: bool) -> ScheduledPipeline:
    instance = program.instance(target := parse_target(rules.target), autoschedule)
    samples = Samples(usual_scalars(instance.algorithm, {}), {})
    return ScheduledPipeline(instance.algorithm, instance.schedule, target, options_for(target, peer.NAME), samples)


def run_auto_heat(program: Program, rules: Rules) -> Row | str:
    """Times the autoscheduler's schedule beside the generator's own. farm compiles both."""
    bare, by_hand = _pipeline(program, rules, True), _pipeline(program, rules, False)
    if not is_scheduled(by_hand.algorithm, by_hand.schedule):
        return "it has no schedule of its own"
    # Some generators schedule themselves whatever they are told, and some state their layout only when they do.
    algorithm = by_hand.algorithm if bare.algorithm.functions == by_hand.algorithm.functions else bare.algorithm
    bounds = {each.func: FuncSchedule(bounds=bare.schedule.of(each.func).bounds) for each in algorithm.outputs}
    size = size_of(by_hand, rules.scale)
    machine = replace(backend_for(bare.target).machine(bare.target), cores=max(rules.threads))
    started = time.process_time()
    space = Space(algorithm, Schedule(bounds), machine, bare.options, size.call.extents(), by_hand.samples.scalars)
    auto, seconds = replace(bare, algorithm=algorithm, schedule=space.best()[1]), time.process_time() - started
    sides = {"auto": auto.build(), "by hand": by_hand.build()}
    return times(sides, by_hand.arguments(size), rules) | {"scheduling s": seconds}


def tuned_schedule(source: Path, name: str, target: str, budget: float) -> tuple[Schedule, bool]:
    """Runs `farm tune`, which carries on from the cache's trials. Also tells whether its base is the automatic one."""
    with tempfile.TemporaryDirectory() as folder:
        manifest, entry = Path(folder, "pipeline.yaml"), {"source": str(source), "generator": name}
        manifest.write_text(json.dumps({"targets": [target], "generators": [entry]}))
        command = [sys.executable, "-m", "farm", "tune", folder, "--budget", str(budget), "-o", folder]
        subprocess.run(command, check=True, stdout=sys.stderr)
        (locked,) = read_lock(manifest.with_name(LOCK_NAME))[name].values()
    return from_data(locked.schedule), locked.base == "auto"


def run_tuned_heat(budget: float, program: Program, rules: Rules) -> Row | str:
    """Gives the figures against whichever of Halide's three schedules does best."""
    schedule, is_automatic = tuned_schedule(program.path, program.generator, rules.target, budget)
    by_hand, rows = _pipeline(program, rules, False), []
    ours = replace(_pipeline(program, rules, is_automatic), schedule=schedule).build()
    arguments, inputs = by_hand.arguments(size_of(by_hand, rules.scale)), [each.name for each in ours.algorithm.inputs]
    for settings in ((), *(peer.autoscheduling(name, max(rules.threads)) for name in ("Mullapudi2016", "Adams2019"))):
        with suppress(HalideFailure, Scratched, *[MismatchError] * bool(settings)):
            code = peer.emitted(program, inputs, rules.target, "object", *settings)[0]
            theirs = on_its_own_runtime(code, peer.runtime(rules.target), ours)
            rows.append(times({"tuned": ours, "Halide": theirs}, arguments, rules))
    if not rows:
        return "Halide has no schedule that runs"
    return min(rows, key=lambda row: list(row.values())[-1]) | {"Halide's schedules": len(rows)}
