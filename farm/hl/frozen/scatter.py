"""Rewrites each update that uses `gather` or `scatter` as a plain one with an extra, innermost RVar.

    f[scatter([a, b])] = gather([p, q])   ->   for k in range(2): f[mux(k, [a, b])] = mux(k, [p, q])

If the update reads its own Func, every value must be computed before any is stored. The Func then gets a spare Tuple
element for each of its own, and the loop runs twice: first to put the values in the spares, then to move them over.
If its predicate reads the Func too, one more spare marks the places that passed it the first time.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, Definition, Function, ReductionVar
from farm.compiler.ir.expr import ZERO, Op, const, i32, make, var, with_args
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.schedule import (
    ROOT,
    FuncSchedule,
    Level,
    LoopKind,
    RFactor,
    Schedule,
    SetKind,
    StageSchedule,
    Wrapper,
)
from farm.compiler.ir.types import BOOL, I32, Type
from farm.compiler.ir.walk import fold, nodes
from farm.compiler.lower.funcs.derive import redirect_calls
from farm.hl.expressions.selection import pick

# No Func's name has a dot, and no RVar's starts with one.
_ELEMENT = ".element"
_WORKING = ".scattered"


def _size(stage: Definition) -> int:
    found = nodes((*stage.args, *stage.values, stage.predicate))
    return next((len(node.args) for node in found if node.op is Op.PLACEHOLDER), 0)


def _element(stage: Definition, index: Node, extent: int) -> Definition:
    """Gives the update for one element, which `index` gives in terms of a new RVar of this extent."""

    def choose(node: Node, below: list[Node]) -> Node:
        return pick(index, below) if node.op is Op.PLACEHOLDER else with_args(node, tuple(below))

    memo: dict[Node, Node] = {}
    return Definition(
        tuple(fold(arg, choose, memo) for arg in stage.args),
        tuple(fold(value, choose, memo) for value in stage.values),
        (ReductionVar(_ELEMENT, ZERO, i32(extent)), *stage.rvars),
        fold(stage.predicate, choose, memo),
        stage.where,
    )


def _in_two_passes(function: Function, stage: Definition, size: int, spare_types: tuple[Type, ...]) -> Definition:
    name, count = function.name, len(function.types)
    if any(name in e.reads for e in stage.args):
        raise HalideError(
            f"An update of {name} scatters to places that it reads from {name} itself. "
            "That is not supported: compute them in another Func.",
            stage.where,
        )
    counter = var(_ELEMENT)
    computing = make(Op.LT, BOOL, (counter, i32(size)))
    stage = _element(stage, make(Op.MOD, I32, (counter, i32(size))), 2 * size)
    held = [make(Op.CALL, type_, stage.args, name, at) for at, type_ in enumerate(function.types + spare_types)]
    current, spares, marks = held[:count], held[count : 2 * count], held[2 * count :]
    values = [old if new.op is Op.UNDEF else new for old, new in zip(current, stage.values, strict=True)]
    first, second = (*current, *values), (*spares, *spares)
    chosen = [make(Op.SELECT, a.type, (computing, a, b)) for a, b in zip(first, second, strict=True)]
    predicate = stage.predicate
    if name in predicate.reads:
        parts = _conjuncts(predicate)
        passes = make(Op.SELECT, BOOL, (computing, _all(e for e in parts if name in e.reads), marks[0]))
        predicate = _all([*(e for e in parts if name not in e.reads), passes])
    return replace(stage, values=(*chosen, *[computing] * len(marks)), predicate=predicate)


def _conjuncts(condition: Node) -> list[Node]:
    return [part for arg in condition.args for part in _conjuncts(arg)] if condition.op is Op.AND else [condition]


def _all(conditions: Iterable[Node]) -> Node:
    return reduce(lambda a, b: make(Op.AND, BOOL, (a, b)), conditions)


def _rereading(function: Function) -> list[int]:
    """Lists the stages that scatter or gather, and read their own Func."""
    stages = enumerate(function.stages)
    return [at for at, stage in stages if _size(stage) and any(function.name in e.reads for e in stage.exprs())]


def _expand(function: Function) -> Function:
    rereading = _rereading(function)
    spares = function.types if rereading else ()
    if any(function.name in function.stages[index].predicate.reads for index in rereading):
        spares += (BOOL,)
    stages = []
    for index, stage in enumerate(function.stages):
        size = _size(stage)
        if index in rereading:
            stages.append(_in_two_passes(function, stage, size, spares))
            continue
        plain = _element(stage, var(_ELEMENT), size) if size else stage
        stages.append(replace(plain, values=(*plain.values, *(const(type_, 0) for type_ in spares))))
    return replace(function, types=function.types + spares, stages=tuple(stages))


def _in_turn(function: Function, index: int, stage: StageSchedule) -> StageSchedule:
    """Makes the RVars of an atomic update serial, since nothing else keeps its two passes together."""
    order = LoopOrder(function, index, stage.directives)
    racing = [loop for loop in order.loops if order.atomic and loop.rvars and loop.kind.is_concurrent]
    return replace(
        stage,
        directives=(*stage.directives, *(SetKind(loop.name, LoopKind.Serial) for loop in racing)),
        specializations=tuple(
            replace(each, schedule=_in_turn(function, index, each.schedule)) for each in stage.specializations
        ),
    )


def _without_races(function: Function, schedule: Schedule) -> Schedule:
    own, rereading = schedule.of(function.name), _rereading(function)
    factored = {each.stage for each in schedule.derived if isinstance(each, RFactor) and each.func == function.name}
    if not (changed := {at for at in rereading if at < len(own.stages)} - factored):
        return schedule
    stages = tuple(_in_turn(function, at, stage) if at in changed else stage for at, stage in enumerate(own.stages))
    return replace(schedule, funcs={**schedule.funcs, function.name: replace(own, stages=stages)})


def _moved(schedule: FuncSchedule, old: str, new: str) -> FuncSchedule:
    """Moves the levels of a schedule that lie in `old`'s loops to `new`'s."""

    def level(place: Level | None) -> Level | None:
        return replace(place, func=new) if place and place.func == old else place

    stages: tuple[StageSchedule, ...] = tuple(replace(s, compute_with=level(s.compute_with)) for s in schedule.stages)
    compute = level(schedule.compute) or schedule.compute
    return replace(schedule, compute=compute, store=level(schedule.store), hoist=level(schedule.hoist), stages=stages)


def _behind_a_copy(output: Function, widened: Function, schedule: Schedule) -> tuple[list[Function], Schedule]:
    """An output has no room for spares, so another Func does the work, on its schedule, and the output copies it."""
    old, new = output.name, output.name + _WORKING
    if any(value.op is Op.UNDEF for value in output.stages[0].values):
        raise HalideError(
            f"The output {old} starts as undef and has a gather that reads it. That is not supported: "
            "define it from an input.",
            output.where,
        )
    working = replace(widened, name=new, stages=tuple(redirect_calls(stage, {old: new}) for stage in widened.stages))
    args = output.stages[0].args
    calls = tuple(make(Op.CALL, type_, args, new, at) for at, type_ in enumerate(output.types))
    funcs = {name: _moved(each, old, new) for name, each in schedule.funcs.items()}
    funcs[new] = replace(funcs.pop(old, FuncSchedule()), compute=ROOT)
    derived = tuple(
        replace(each, func=new if each.func == old else each.func)
        if not isinstance(each, Wrapper)
        else replace(each, consumers=tuple(new if name == old else name for name in each.consumers))
        for each in schedule.derived
    )
    return [working, replace(output, stages=(Definition(args, calls, where=output.where),))], Schedule(funcs, derived)


def expand_scatters(algorithm: Algorithm, schedule: Schedule) -> tuple[Algorithm, Schedule]:
    outputs = {output.func for output in algorithm.outputs}
    functions = []
    for function in algorithm.functions:
        expanded, schedule = _expand(function), _without_races(function, schedule)
        if function.name in outputs and expanded.types != function.types:
            pair, schedule = _behind_a_copy(function, expanded, schedule)
            functions += pair
        else:
            functions.append(expanded)
    return replace(algorithm, functions=tuple(functions)), schedule
