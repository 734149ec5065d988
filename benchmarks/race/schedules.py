"""Random schedules of the benchmarks, such as a person or the tuner might write. Each becomes a generator's file."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from benchmarks.compilers import FARM, PIPELINES
from farm import hl
from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.autoschedule.space import Space
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import INLINE, ROOT, Level, LoopKind, Schedule
from farm.compiler.lower.funcs.derive import apply_derived
from farm.compiler.options import Options
from farm.compiler.schedule_text import schedule_source
from farm.hl.generators.loading import instantiate
from farm.plugins.discovery import backend_for
from farm.plugins.target_names import parse_target
from farm.tune.mutations import mutated_plan, resplit

_SENSIBLE = 3  # times the best plan's cost, by the autoscheduler's model
_TRIES = 50
_NUMBER = r"\$?\d+"
_FINDER = f"""\
def namesakes(pipeline, stem):
    import contextlib, re

    funcs = []
    with contextlib.suppress(hl.HalideError):
        while True:
            funcs.append(pipeline.get_func(len(funcs)))
    funcs = [each for each in funcs if re.sub({_NUMBER!r}, "", each.name()) == stem]
    return sorted(funcs, key=lambda each: [int(number) for number in re.findall("[0-9]+", each.name())])

"""


def write_random(name: str, seeds: list[int], target: str, folder: Path) -> None:
    """Writes `NAME_SEED.py` for each seed. Even seeds vary the automatic schedule, and odd ones the written one."""
    spec, generator = parse_target(target), getattr(FARM.load(name), name)
    written = instantiate(generator, spec, {})
    bare = instantiate(generator, hl.GeneratorContext(hl.Target(target), hl.AutoschedulerParams("farm")), {})
    space = Space(bare.algorithm, bare.schedule, backend_for(spec).machine(spec), Options())
    own_space = Space(written.algorithm, Schedule(), space.machine, Options())
    best, _ = space.best()
    for seed in seeds:
        rng = Random(f"{name} {seed}")
        if seed % 2 or best is None:
            algorithm, schedule = written.algorithm, _varied(own_space, written.schedule, rng)
        else:
            plan = best
            for _ in range(rng.randint(3, 12)):
                other = mutated_plan(space, plan, rng)
                if space.time(other) <= _SENSIBLE * space.time(best) and space.is_legal(space.schedule(other)):
                    plan = other
            algorithm, schedule = bare.algorithm, space.schedule(plan)
        (folder / f"{name}_{seed}.py").write_text(_with_schedule(name, _portable(algorithm, schedule)))


def _varied(space: Space, schedule: Schedule, rng: Random) -> Schedule:
    """Changes some split factors, and moves some Funcs one loop in or out."""
    changes, funcs = rng.randint(1, 4), dict(schedule.funcs)
    for name, own in funcs.items():  # a written fold would be too small for some of them
        funcs[name] = replace(own, storage=tuple(replace(dim, fold=None) for dim in own.storage))
    schedule = replace(schedule, funcs=funcs)
    for _ in range(_TRIES):
        moves = list(_moves(space, schedule))
        other = rng.choice(moves) if moves and rng.random() < 0.6 else resplit(schedule, rng)
        if space.is_legal(other):
            schedule, changes = other, changes - 1
        if not changes:
            break
    return schedule


def _moves(space: Space, schedule: Schedule) -> Iterator[Schedule]:
    functions = apply_derived(space.algorithm, schedule)[0].by_name
    for name, own in sorted(schedule.funcs.items()):
        if (at := own.compute) in (INLINE, ROOT):
            continue
        consumer = functions[at.func]
        index = len(consumer.stages) - 1 if at.stage is None else at.stage
        order = LoopOrder(consumer, index, schedule.of(at.func).stage(index).directives)
        loops = [loop.name for loop in order.loops[:-1] if loop.kind not in (LoopKind.Vectorized, LoopKind.Unrolled)]
        if at.loop not in loops:
            continue
        depth, levels = loops.index(at.loop), [Level(at.func, loop, at.stage) for loop in loops]
        inner, outer = levels[max(depth - 1, 0)], levels[min(depth + 1, len(loops) - 1)]
        for compute, store in ((inner, None), (inner, own.store or at), (at, outer), (at, None), (outer, None)):
            if (compute, store) != (at, own.store):
                moved = replace(own, compute=compute, store=None if store == compute else store)
                yield replace(schedule, funcs={**schedule.funcs, name: moved})


def _portable(algorithm: Algorithm, schedule: Schedule) -> str:
    """Writes the schedule so that it finds each Func by its name, since Halide numbers them in another order."""
    names = list(algorithm.by_name)

    def by_name(call: re.Match[str]) -> str:
        name = names[int(call[1])]
        stem = re.sub(_NUMBER, "", name)
        namesakes = [each for each in names if re.sub(_NUMBER, "", each) == stem]
        namesakes.sort(key=lambda each: [int(number) for number in re.findall(r"\d+", each)])
        return f"namesakes(pipeline, {stem!r})[{namesakes.index(name)}]"

    # Halide refuses a level that names its stage, and with none a Func goes only into the stages that read it.
    text = re.sub(r"_at\(hl\.LoopLevel\(([\w.]+, \w+), \d+\)\)", r"_at(\1)", schedule_source(algorithm, schedule))
    return _FINDER + re.sub(r"pipeline\.get_func\((\d+)\)", by_name, text)


def _with_schedule(name: str, schedule: str) -> str:
    text = (PIPELINES / f"{name}.py").read_text().replace("self.using_autoscheduler()", "True")
    generate = next(each for each in ast.walk(ast.parse(text)) if getattr(each, "name", "") == "generate")
    assert isinstance(generate, ast.FunctionDef)
    lines = text.splitlines(keepends=True)
    lines.insert(generate.end_lineno or 0, f"\n{textwrap.indent(schedule, ' ' * 8)}")
    return "".join(lines)
