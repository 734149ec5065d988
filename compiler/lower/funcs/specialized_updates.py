"""Gives a specialization an update of its own, where an rfactor applies to only some of a stage's specializations.

    f[x] += g[r], specialize(c)    ->    f[x] += g[r], where c
                                         f[x] += g[r], where !c

Exactly one of the pieces runs. Afterwards each RFactor applies to a whole stage.
"""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.analysis.loop_order import stage_name
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, Definition
from farm.compiler.ir.expr import TRUE, Expr, Op, make
from farm.compiler.ir.schedule import Derived, FuncSchedule, Level, RFactor, Schedule, StageSchedule, Wrapper
from farm.compiler.ir.types import BOOL


def _separate(record: Derived) -> int:
    """Tells how many of the stage's first specializations need an update each."""
    if not isinstance(record, RFactor):
        return 0
    return record.spared if record.specialization is None else record.specialization + 1


def _only_if(stage: Definition, condition: Expr) -> Definition:
    both = condition if stage.predicate is TRUE else make(Op.AND, BOOL, (condition, stage.predicate))
    return replace(stage, predicate=both)


def _pieces(stage: Definition, schedule: StageSchedule, count: int) -> list[tuple[Definition, StageSchedule]]:
    pieces = []
    rest = list(schedule.specializations[count:])
    for special in schedule.specializations[:count]:
        pieces.append((_only_if(stage, special.condition), special.schedule))
        unmet = make(Op.NOT, BOOL, (special.condition,))
        stage = _only_if(stage, unmet)
        rest = [replace(each, condition=make(Op.AND, BOOL, (unmet, each.condition))) for each in rest]
    return [*pieces, (stage, replace(schedule, specializations=tuple(rest)))]


def _split_stage(algorithm: Algorithm, schedule: Schedule, cause: RFactor) -> tuple[Algorithm, Schedule]:
    name, index = cause.func, cause.stage
    records = [each for each in schedule.derived if isinstance(each, RFactor) and each.func == name]
    count = max(_separate(each) for each in records if each.stage == index)
    shared = any(each.stage == index and each.specialization is None and each.spared < count for each in records)
    cloned = any(isinstance(each, Wrapper) and each.clone and each.wrapped == name for each in schedule.derived)
    if shared or cloned or name not in algorithm.by_name:
        raise HalideError(
            f"An rfactor of only some specializations of {stage_name(name, index)} is not supported where {name} is "
            "cloned, or where they come from an earlier rfactor. Call rfactor before specialize.",
            cause.where,
        )
    function, own = algorithm.by_name[name], schedule.of(name)
    stages = [(stage, own.stage(at)) for at, stage in enumerate(function.stages)]
    stages[index : index + 1] = _pieces(*stages[index], count)
    function = replace(function, stages=tuple(stage for stage, _ in stages))
    funcs = {**schedule.funcs, name: replace(own, stages=tuple(each for _, each in stages))}

    def moved(level: Level | None) -> Level | None:
        is_later = level is not None and level.func == name and level.stage is not None and level.stage >= index
        return replace(level, stage=(level.stage or 0) + count) if level and is_later else level

    def with_moved_levels(each: FuncSchedule) -> FuncSchedule:
        loops = tuple(replace(stage, compute_with=moved(stage.compute_with)) for stage in each.stages)
        compute = moved(each.compute) or each.compute
        return replace(each, compute=compute, store=moved(each.store), hoist=moved(each.hoist), stages=loops)

    def renumbered(each: Derived) -> Derived:
        if isinstance(each, Wrapper) or each.func != name or each.stage < index:
            return each
        if each.stage > index or not isinstance(each, RFactor):
            return replace(each, stage=each.stage + count)
        piece = count if each.specialization is None else each.specialization
        return replace(each, stage=index + piece, specialization=None, spared=0)

    return (
        replace(algorithm, functions=tuple(function if each.name == name else each for each in algorithm.functions)),
        Schedule({key: with_moved_levels(each) for key, each in funcs.items()}, (*map(renumbered, schedule.derived),)),
    )


def separate_branches(algorithm: Algorithm, schedule: Schedule) -> tuple[Algorithm, Schedule]:
    while cause := next((each for each in schedule.derived if isinstance(each, RFactor) and _separate(each)), None):
        algorithm, schedule = _split_stage(algorithm, schedule, cause)
    return algorithm, schedule
