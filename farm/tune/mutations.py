"""Schedules near a given one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from farm.compiler.autoschedule import search
from farm.compiler.autoschedule.gpu.search import Planner
from farm.compiler.autoschedule.plan import Channels, ComputeAt, FuncPlan, Lanes, Plan
from farm.compiler.autoschedule.space import Space
from farm.compiler.autoschedule.tree import Tree
from farm.compiler.ir.expr import Op, i32
from farm.compiler.ir.schedule import Schedule, Split, Tail
from farm.compiler.schedule_data import from_data, to_data
from farm.tune.trials import Candidate

_POLISH = 4000  # of the autoscheduler's units of work: a few milliseconds
_OTHER_FORM = 0.03  # the chance of starting afresh with other rewrites


def candidate_of(space: Space, plan: Plan) -> Candidate:
    costs = [] if space.gpu else [root.cost for root in space.form_of(plan).model.roots(plan)]
    figures = [space.time(plan), *map(sum, zip(*costs, strict=True)), len(costs)]
    numbers = {name: list(map(int, choice)) for name, choice in plan.items()}
    names = dict.fromkeys(name for form in space.forms() for name in form.graph.free)
    figures += [number for name in names for number in numbers.get(name, FuncPlan(ComputeAt.INLINE))]
    features = [math.log1p(min(each, 1e30)) for each in figures]
    return Candidate("auto", to_data(space.schedule(plan)), numbers, features)


def plan_of(numbers: dict[str, list[int]]) -> Plan:
    choices = {name: FuncPlan._make(own) for name, own in numbers.items()}
    return {
        name: own._replace(place=ComputeAt(own.place), lanes=Lanes(own.lanes), channels=Channels(own.channels))
        for name, own in choices.items()
    }


def mutated_plan(space: Space, plan: Plan, rng: Random) -> Plan:
    """One to three decisions differ."""
    for _ in range(rng.choice((1, 1, 2, 3)) if plan else 0):
        if space.gpu:
            plan = _on_gpu(space.gpu, plan, rng)
            continue
        form = space.form_of(plan)
        if rng.random() < _OTHER_FORM and (others := [each for each in space.forms() if each is not form]):
            plan = search.Search(rng.choice(others).model).run(_POLISH * 10)
            continue
        tree = Tree(form.graph, plan)
        computed = [name for name in plan if name in tree.nodes]
        if computed and rng.random() < 0.5:
            name = rng.choice(computed[:1] * (len(computed) // 3) + computed)  # the output's loops hold the most
            plan = {**plan, name: rng.choice([*_loops(tree, name, rng)] or [plan[name]])}
            continue
        name = rng.choice(list(plan))
        change = rng.choice(
            [*search.placements(tree, name), *search.turns(tree, name), *search.blockings(tree, name)] or [{}]
        )
        plan = {**plan, **change}
        if rng.random() < 0.5:
            plan = search.Search(form.model, plan).fitted_around(name, _POLISH)
    return plan


def _on_gpu(planner: Planner, plan: Plan, rng: Random) -> Plan:
    roots = [name for name, node in planner.tree(plan).nodes.items() if name in plan and not node.path]
    moves, names = (planner.shapes, roots) if roots and rng.random() < 0.6 else (planner.places, list(plan))
    name = rng.choice(names)
    return {**plan, name: rng.choice([*moves(plan, name)] or [plan[name]])}


def _loops(tree: Tree, name: str, rng: Random) -> Iterator[FuncPlan]:
    node, kind = tree.nodes[name], rng.randrange(3)
    if kind == 0 and not node.path:
        yield from search.tilings(tree.graph, node)
    elif kind == 1:
        yield from search.shapes(tree.graph, node)
    else:
        yield from (node.choice._replace(width=width) for width in (1, 2, 4))
        yield from (node.choice._replace(height=height) for height in (1, 2, 4))


def restreamed(candidate: Candidate, outputs: Sequence[str]) -> Iterator[Candidate]:
    """The outputs' stores bypass the cache, or do not. Which is quicker differs from one processor to the next."""
    schedule = from_data(candidate.schedule)
    for streams in (True, False) if outputs else ():
        funcs = {**schedule.funcs, **{name: replace(schedule.of(name), streams=streams) for name in outputs}}
        yield replace(candidate, schedule=to_data(replace(schedule, funcs=funcs)))


def resplit(schedule: Schedule, rng: Random) -> Schedule:
    """One split's factor is halved or doubled. A larger one is guarded, so that no size is refused that was taken."""
    splits = [
        (name, index, at, directive)
        for name, own in sorted(schedule.funcs.items())
        for index, stage in enumerate(own.stages)
        for at, directive in enumerate(stage.directives)
        if isinstance(directive, Split) and directive.factor.op is Op.CONST
    ]
    if not splits:
        return schedule
    name, index, at, split = rng.choice(splits)
    if split.factor.value % 2 == 0 and rng.random() < 0.5:
        split = replace(split, factor=i32(split.factor.value // 2))
    else:
        split = replace(split, factor=i32(split.factor.value * 2), tail=Tail.GuardWithIf)
    stages = list(schedule.funcs[name].stages)
    directives = stages[index].directives
    stages[index] = replace(stages[index], directives=(*directives[:at], split, *directives[at + 1 :]))
    return replace(schedule, funcs={**schedule.funcs, name: replace(schedule.funcs[name], stages=tuple(stages))})
