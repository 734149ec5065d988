"""Makes the case that a number names: an algorithm, a schedule, and awkward sizes to run it at."""

from __future__ import annotations

from dataclasses import replace
from random import Random
from typing import Any

from fuzz.algorithms import SCALARS, AlgorithmMaker
from fuzz.case import Case, CaseDirective, Rect, names_in
from fuzz.everyday import EverydayMaker
from fuzz.gpu_schedules import GpuScheduleMaker
from fuzz.kernels import KernelMaker
from fuzz.risks import risky_directives
from fuzz.schedules import ScheduleMaker

RUNS = 3
RISKY_SHARE = 0.12
KERNEL_EVERY = 4  # one case in this many is a fixed-point kernel


def generate(seed: int, number: int) -> Case:
    rng = Random(f"{seed}:{number}")
    if number % KERNEL_EVERY == KERNEL_EVERY - 1:
        kernel = KernelMaker(rng)
        return _with_runs(rng, kernel.make(), kernel.bounded, {})
    return _scheduled(rng, ScheduleMaker)


def on_gpu(seed: int, number: int) -> Case:
    return _scheduled(Random(f"{seed}:{number}:gpu"), GpuScheduleMaker)


def _scheduled(rng: Random, maker: type[ScheduleMaker]) -> Case:
    algorithm = AlgorithmMaker(rng)
    case = pruned(algorithm.make(), keep_inputs=True)
    scheduler = maker(rng, case, algorithm.domain_ranks)
    case = replace(case, schedule=scheduler.make())
    if rng.random() < RISKY_SHARE:
        risks = risky_directives(rng, {node.name: node.stages for node in scheduler.nodes})
        case = replace(case, schedule=(*case.schedule, *risks), may_be_refused=True)
    buffers = [*scheduler.images, *(func.name for func in case.funcs if func.name in case.outputs and func.vars)]
    case = replace(case, any_stride=tuple(name for name in buffers if rng.random() < 0.12))
    return _with_runs(rng, case, algorithm.bounded, scheduler.fixed)


def autoscheduled(seed: int, number: int, target: str = "host") -> Case:
    """The same algorithm and runs, scheduled for other sizes: by the autoscheduler, or mostly as the tuner might.

    One case in five keeps its own directives too.
    """
    case, rng = generate(seed, number), Random(f"{seed}:{number}:auto")
    ranks = {func.name: len(func.vars) for func in case.funcs}
    by_hand = case.schedule if number % 5 == 0 and not case.may_be_refused else ()
    sides = [rng.choice((3, 40, 700, 3000)), rng.choice((3, 50, 2000)), rng.choice((2, 3, 20))]
    estimates = [
        CaseDirective(name, "set_estimates", (str([(0, n) for n in sides[: ranks[name]]]),)) for name in case.outputs
    ]
    return _with_autoscheduler(replace(case, schedule=(*by_hand, *estimates)), rng, number, target)


def everyday(seed: int, number: int, target: str = "host") -> Case:
    """Windows, resampling, transposes, scans, argmins and products, scheduled as `autoscheduled` does."""
    maker = EverydayMaker(rng := Random(f"{seed}:{number}:everyday"))
    case, sides = maker.make(), maker.sides(rng.choice((200, 1920)), rng.choice((60, 1080)))
    estimates = CaseDirective(case.outputs[0], "set_estimates", (str(sides),))
    return _with_autoscheduler(replace(case, schedule=(*case.schedule, estimates)), rng, number, target)


def _with_autoscheduler(case: Case, rng: Random, number: int, target: str) -> Case:
    params = f'hl.AutoschedulerParams("farm", {{"parallelism": {rng.choice((1, 2, 16))}}})'
    outputs = f"[{', '.join(case.outputs)}]"
    apply = CaseDirective(f"hl.Pipeline({outputs})", "apply_autoscheduler", (f'hl.Target("{target}")', params))
    if number % 4:
        apply = CaseDirective(
            '__import__("fuzz.schedulers").schedulers', "mutate", (outputs, str(number), f'"{target}"')
        )
    return replace(case, schedule=(*case.schedule, apply), may_be_refused=False)


def _with_runs(rng: Random, case: Case, bounded: dict[str, int], fixed: dict[str, dict[int, tuple[int, int]]]) -> Case:
    """`bounded` has the ranks of the inputs behind boundary conditions, and `fixed` the bounds put on outputs."""
    ranks = {func.name: len(func.vars) for func in case.funcs}
    factors = [int(a) for d in case.schedule if d.method in ("vectorize", "split") for a in d.arguments if a.isdigit()]
    runs = []
    for index in range(RUNS):
        run: dict[str, Any] = {"seed": rng.randrange(1000)}
        for name, (type_, low, high) in SCALARS.items():
            value = rng.randint(low, high)
            run[name] = bool(value) if type_.is_bool else float(value) if type_.is_float else value
        for name, rank in bounded.items():
            extents = (1, 2, 3, 7, 12, 20, 3 * max([*factors, 4]))
            run[name] = tuple((rng.choice((0, 0, -2, 3)), rng.choice(extents)) for _ in range(rank))
        for name in case.outputs:
            region = _region(rng, ranks[name], factors, may_be_empty=index == RUNS - 1)
            run[name] = tuple(fixed.get(name, {}).get(at, side) for at, side in enumerate(region))
        runs.append(run)
    return pruned(replace(case, runs=tuple(runs)))


def _region(rng: Random, rank: int, factors: list[int], may_be_empty: bool) -> Rect:
    sides = []
    for dimension in range(rank):
        factor = rng.choice([*factors, 4])
        near = factor * rng.choice((1, 1, 2, 3) if factor < 16 else (1, 2)) + rng.choice((-1, 0, 1))
        extent = rng.choice((near, near, near, 1, 2, rng.randint(3, 24)))
        extent = max(1, min(extent, (260, 13, 4)[dimension]))
        sides.append((rng.choice((0, 0, rng.randint(-9, 9))), 0 if may_be_empty and rng.random() < 0.08 else extent))
    return tuple(sides)


def pruned(case: Case, keep_inputs: bool = False) -> Case:
    """Without what the outputs do not use, and without the directives that name it."""
    live = set(case.outputs)
    for func in reversed(case.funcs):
        if func.name in live:
            live.update(name for stage in func.stages for term in stage.terms() for name in names_in(str(term)))
    for declared in reversed(case.declarations):
        if declared.name in live:
            live.update(names_in(declared.text))
    named = [*case.funcs, *case.declarations, *(declared for declared in case.inputs if declared.name not in SCALARS)]
    dead = {item.name for item in named} - live
    schedule = []
    for directive in case.schedule:
        mentioned = names_in(" ".join((directive.subject, *directive.arguments)))
        if dead.isdisjoint(mentioned):
            schedule.append(directive)
            live.update(mentioned)
        elif directive.result:
            dead.add(directive.result)
    if keep_inputs:
        live.update(SCALARS)
    return Case(
        tuple(declared for declared in case.inputs if declared.name in live),
        tuple(declared for declared in case.declarations if declared.name in live),
        tuple(func for func in case.funcs if func.name in live),
        case.outputs,
        tuple(schedule),
        tuple(name for name in case.any_stride if name in live),
        tuple({key: value for key, value in run.items() if key in live or key == "seed"} for run in case.runs),
        case.may_be_refused,
    )
