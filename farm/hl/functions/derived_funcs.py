"""The Funcs that `in_`, `clone_in`, `rfactor` and the rewrites return.

Each gets its definitions at once, so that it can be scheduled and inspected. The Algorithm stays as the user wrote
it: the compiler derives these Funcs again from the Schedule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from farm.compiler.analysis.loop_order import LoopOrder, stage_name
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import Op, make, var
from farm.compiler.ir.schedule import Directive, Rewrite, RFactor
from farm.compiler.ir.walk import transformer
from farm.compiler.lower.funcs.derive import redirect_calls
from farm.compiler.lower.funcs.rewrites import rewritten
from farm.compiler.lower.funcs.rfactor import factor
from farm.hl.expressions.operators import SUGAR
from farm.hl.expressions.random_numbers import next_definition_number
from farm.hl.functions.definitions import add_stage, func_call, new_func, require_defined
from farm.hl.functions.params import image_call
from farm.hl.functions.stage import StageRef, copy_of_loops
from farm.hl.functions.state import Derivation, FuncState, ParameterState, StageState, changed
from farm.hl.location import mistake, user_line
from farm.hl.naming import suffixed


def _named_after(source: FuncState | ParameterState, suffix: str) -> FuncState:
    base = source.wanted_name if isinstance(source, FuncState) else source.name
    func = new_func(suffixed(base.replace(".", "_") if "." in base else base, suffix))
    func.where = user_line()
    return func


def copy_of(source: FuncState | ParameterState, suffix: str) -> FuncState:
    """Makes a Func with the same values as `source`, which it calls."""
    func = _named_after(source, suffix)
    values: tuple[Node, ...]
    if isinstance(source, FuncState):
        func.args, func.types = source.args, source.types
        values = tuple(func_call(source, tuple(map(var, func.args)), at) for at in range(len(source.types)))
    else:
        func.args, func.types = tuple(f"_{d}" for d in range(len(source.dims))), (source.type,)
        values = (image_call(source, tuple(map(var, func.args))),)
    add_stage(func, Definition(tuple(map(var, func.args)), values, where=func.where))
    func.allows_updates = False
    return func


def _earlier_wrapper(source: FuncState | ParameterState, consumers: Sequence[FuncState]) -> FuncState | None:
    for earlier in source.derived:
        if not earlier.stage and set(earlier.consumers) == set(consumers):
            return earlier.func
        if shared := [consumer for consumer in consumers if consumer in earlier.consumers]:
            users = ", ".join(consumer.name for consumer in earlier.consumers)
            raise mistake(
                f"{shared[0].name} already reads {source.name} through {earlier.func.name}, which was made for "
                f"{users}. Name the same Funcs to get that one again."
            )
    return None


def _copy_schedule(stage: StageState, title: str) -> StageState:
    twin = copy_of_loops(stage)
    twin.order.title = title
    twin.specializations = [_copy_schedule(special, title) for special in stage.specializations]
    twin.condition, twin.failure, twin.where = stage.condition, stage.failure, stage.where
    return twin


def _clone(source: FuncState, suffix: str) -> FuncState:
    func = _named_after(source, suffix)
    func.args, func.types, func.extern, func.allows_updates = source.args, source.types, source.extern, False
    func.stages = [redirect_calls(stage, {source.name: func.name}, origin=func) for stage in source.stages]
    func.written = list(func.stages)
    func.schedule, func.levels = source.schedule, dict(source.levels)
    func.stage_schedules = [
        _copy_schedule(stage, stage_name(func.name, index)) for index, stage in enumerate(source.stage_schedules)
    ]
    return func


def wrapper_of(
    source: FuncState | ParameterState, consumers: Sequence[FuncState] | None, clone: bool = False
) -> FuncState:
    """Gives the Func that `consumers`, or with None all Funcs, call in the place of `source`."""
    if isinstance(source, FuncState):
        require_defined(source, "clone" if clone else "wrap")
    if consumers is not None and not consumers:
        raise mistake(f"Cannot wrap or clone {source.name} for an empty list of Funcs.")
    consumers = tuple(dict.fromkeys(consumers or ()))
    if source in consumers:
        raise mistake(f"Cannot wrap or clone {source.name} inside itself.")
    if earlier := _earlier_wrapper(source, consumers):
        return earlier
    suffix = "_wrapper" if consumers else "_global_wrapper"
    if len(consumers) == 1 and type(consumers[0].wanted_name) is str:
        suffix = f"_in_{consumers[0].wanted_name}"
    if clone and isinstance(source, FuncState):
        func = _clone(source, "_clone" + suffix.removesuffix("_wrapper"))
    else:
        func = copy_of(source, suffix if isinstance(source, FuncState) else "_im" + suffix)
        next_definition_number()
    if isinstance(source, FuncState):
        source.allows_updates = False
    source.derived.append(Derivation(func, user_line(), consumers, clone))
    changed()
    return func


def _restart(schedule: StageState, function: Function, index: int, directives: Sequence[Directive]) -> None:
    schedule.order, schedule.directives = LoopOrder(function, index, directives), list(directives)


def _with_stage(function: Function, index: int, stage: Definition) -> Function:
    return replace(function, stages=(*function.stages[:index], stage, *function.stages[index + 1 :]))


def factor_stage(stage: StageRef, preserved: tuple[tuple[str, str], ...]) -> FuncState:
    """Applies rfactor to a stage, whose specializations so far stay as they are, or to one of those."""
    func, index, schedule = stage.func, stage.index, stage.schedule
    title, main = stage.name, func.stage_schedules[index]
    if index == 0:
        raise mistake(f"Cannot rfactor the pure definition of {title}. Call it on an update: {title}.update().")
    is_nested = schedule is not main and (schedule not in main.specializations or bool(schedule.specializations))
    if is_nested or any(special.failure for special in schedule.specializations):
        raise mistake(
            f"rfactor is not supported here, after specialize_fail or among nested specializations of {title}. "
            "Call it earlier."
        )
    slices = _named_after(func, "_intm")
    record = RFactor(slices.name, func.name, index, tuple(schedule.directives), preserved, where=slices.where)
    function = _with_stage(func.function(), index, schedule.definition or func.stages[index])
    factored = factor(function, record, origins={func.name: func, slices.name: slices})

    slices.args, slices.types, slices.allows_updates = factored.slices.args, factored.slices.types, False
    for definition in factored.slices.stages:
        add_stage(slices, definition)
        next_definition_number()
    _restart(slices.stage_schedules[1], slices.function(), 1, factored.slice_directives)
    _restart(schedule, _with_stage(function, index, factored.merge), index, factored.merge_directives)
    # What the update read, the slices now read.
    slices.stage_schedules[1].prefetches, schedule.prefetches = schedule.prefetches, []
    made = Derivation(slices, user_line(), stage=index, directives=record.directives, preserved=preserved)
    if schedule is main:
        for special in main.specializations:
            special.definition = special.definition or func.stages[index]
        func.stages[index], made.spared = factored.merge, len(main.specializations)
    else:
        schedule.definition, made.specialization = factored.merge, main.specializations.index(schedule)
    func.derived.append(made)
    return slices


def _plain(node: Node) -> Node:
    """As the compiler will see it, with no ties to the language's objects."""
    is_sugar = node.op is Op.PLACEHOLDER and node.value == SUGAR
    return node.args[0] if is_sugar else make(node.op, node.type, node.args, node.name, node.value)


def rewrite_stage(func: FuncState, record: Rewrite) -> list[FuncState]:
    """Applies a rewrite, and gives the Funcs that it makes, producers first."""
    require_defined(func, record.method)
    if any(
        each.directives or each.specializations or each.prefetches or each.compute_with for each in func.stage_schedules
    ):
        raise mistake(f"Call {record.method} before scheduling the loops of {func.name}, since it changes them.")
    made: list[FuncState] = []

    def name_for(role: str) -> str:
        made.append(_named_after(func, f"_{role}"))
        return made[-1].name

    *added, changed_function = rewritten(func.function().map(transformer(_plain)), record, name_for)
    for state, function in zip(made, added, strict=True):
        state.args, state.types, state.allows_updates = function.args, function.types, False
        for definition in function.stages:
            add_stage(state, definition)
        func.derived.append(Derivation(state, user_line(), stage=record.stage, rewrite=record, siblings=tuple(made)))
    func.stages, func.allows_updates = list(changed_function.stages), False
    func.stage_schedules = [StageState(LoopOrder(changed_function, at)) for at in range(len(func.stages))]
    changed()
    return made
