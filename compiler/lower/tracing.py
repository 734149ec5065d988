"""Report loads, stores and realizations to the trace handler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from farm.compiler.analysis.intervals import Box
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import ZERO, Expr, Op, make, string
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.stmt import Evaluate, Stmt, block
from farm.compiler.lower.inline import map_function
from farm.compiler.lower.program import Program


class Event(IntEnum):
    """The values are those of the C ABI."""

    LOAD = 0
    STORE = 1
    BEGIN_REALIZATION = 2
    END_REALIZATION = 3
    PRODUCE = 4
    END_PRODUCE = 5
    CONSUME = 6
    END_CONSUME = 7
    BEGIN_PIPELINE = 8
    END_PIPELINE = 9
    TAG = 10


def _traced(event: Event, func: str, value: Expr, coordinates: Sequence[Expr], element: int = 0) -> Expr:
    return make(Op.TRACE, value.type, (value, *coordinates), func, ints=(event, element))


def trace_accesses(functions: dict[str, Function], schedule: Schedule) -> dict[str, Function]:
    if not any(own.trace_loads or own.trace_stores for own in schedule.funcs.values()):
        return functions

    def load(e: Expr) -> Expr:
        is_traced = e.op is Op.CALL and schedule.of(e.name).trace_loads
        return _traced(Event.LOAD, e.name, e, e.args, e.value) if is_traced else e

    def stores(name: str, stage: Definition) -> Definition:
        values = (
            value if value.op is Op.UNDEF else _traced(Event.STORE, name, value, stage.args, element)
            for element, value in enumerate(stage.values)
        )
        return replace(stage, values=tuple(values)) if schedule.of(name).trace_stores else stage

    loaded = {name: map_function(function, arith.Rewrite(load)) for name, function in functions.items()}
    return {name: replace(f, stages=tuple(stores(name, stage) for stage in f.stages)) for name, f in loaded.items()}


def event(kind: Event, func: str, box: Box = ()) -> Stmt:
    return Evaluate(_traced(kind, func, ZERO, [e for span in box for e in (span.low, span.extent)]))


def trace_production(program: Program, name: str, box: Box, body: Stmt) -> Stmt:
    if not program.schedule.of(name).trace_realizations:
        return body
    return block([event(Event.PRODUCE, name, box), body, event(Event.END_PRODUCE, name, box)])


def trace_pipeline(body: Stmt, program: Program) -> Stmt:
    traced = {
        name: own
        for name, own in program.schedule.funcs.items()
        if own.trace_loads or own.trace_stores or own.trace_realizations
    }
    if not traced and not program.options.trace_pipeline:
        return body
    first = program.algorithm.outputs[0].func
    tags = [
        Evaluate(_traced(Event.TAG, name, string(tag), ())) for name, own in traced.items() for tag in own.trace_tags
    ]
    return block([event(Event.BEGIN_PIPELINE, first), *tags, body, event(Event.END_PIPELINE, first)])
