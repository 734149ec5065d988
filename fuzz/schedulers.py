"""Lets the tuner's mutations write the schedule of a script."""

from __future__ import annotations

from random import Random

from farm.compiler.autoschedule.search import Search
from farm.compiler.autoschedule.space import Space
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import Schedule
from farm.compiler.options import Options
from farm.hl import Func, Target
from farm.plugins.discovery import backend_for
from farm.tune.mutations import mutated_plan

_MUTATIONS = (0, 2, 6, 6)
_BRIEFLY = 25_000  # of the search's units of work


def mutate(outputs: list[Func], seed: int, target: str = "host") -> None:
    """The outputs compile with a schedule that a search could reach, however slow the cost model thinks it."""
    spec = Target(target).spec

    def scheduler(algorithm: Algorithm, given: Schedule, compiled_for: Target) -> Schedule:
        space, rng = Space(algorithm, given, backend_for(spec).machine(spec), Options()), Random(seed)
        plan = None if space.gpu else Search(rng.choice(list(space.forms())).model).run(_BRIEFLY)
        if plan is None or not space.is_legal(schedule := space.schedule(plan)):
            plan, schedule = space.best()
        for _ in range(rng.choice(_MUTATIONS) if plan else 0):
            changed = mutated_plan(space, plan, rng)
            if space.is_legal(other := space.schedule(changed)):
                plan, schedule = changed, other
        return schedule

    for output in outputs:
        output.state.autoscheduler = scheduler
