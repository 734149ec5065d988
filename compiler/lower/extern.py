"""Stages that a C function computes. Each is first asked, by a bounds query, what it needs of its inputs."""

from __future__ import annotations

from farm.compiler.analysis.intervals import Box, span_of
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import ZERO, Expr, Op, make
from farm.compiler.ir.schedule import ROOT
from farm.compiler.ir.stmt import CallExtern, Stmt, View
from farm.compiler.ir.types import I32, Type
from farm.compiler.lower.program import Program


def _types(program: Program, name: str) -> tuple[Type, ...]:
    return program.functions[name].types if name in program.functions else (program.input_buffers[name].type,)


def _arguments(function: Function) -> list[Expr | str]:
    assert function.extern
    return [*function.extern.args, function.name]


def _answer(program: Program, function: Function, name: str) -> Box:
    dims = program.functions[name].args if name in program.functions else program.input_buffers[name].dims
    fields = [make(Op.ANSWER, I32, name=f"{function.name}.{name}", value=index) for index in range(4 * len(dims))]
    return tuple(span_of(low, extent) for low, extent in zip(fields[::4], fields[1::4], strict=True))


def query_extern(program: Program, function: Function, box: Box) -> dict[str, Box]:
    """What the stage needs of each input, and what it will compute itself, when asked for `box`."""
    assert function.extern
    level, stage = program.compute_level(function.name), program.schedule.of(function.name).stage(0)
    if level != ROOT or stage.directives or stage.specializations or stage.compute_with:
        raise HalideError(
            f"Scheduling the extern stage {function.name} is not supported. Leave it at compute_root().",
            level.where or function.where,
        )
    args: list[Expr | View] = []
    for arg in _arguments(function):
        if isinstance(arg, Expr):
            args.append(arg)
            continue
        if arg in program.input_buffers:
            asked = program.box_of(program.input_buffers[arg])
        else:
            asked = box if arg == function.name else (span_of(ZERO, ZERO),) * len(program.functions[arg].args)
        mins, extents = tuple(span.low for span in asked), tuple(span.extent for span in asked)
        for index, type_ in enumerate(_types(program, arg)):
            args.append(View(type_, mins, extents, (ZERO,) * len(mins), query=f"{function.name}.{arg}" + "'" * index))
    program.queries.append(CallExtern(function.extern.symbol, tuple(args)))
    return {arg: _answer(program, function, arg) for arg in _arguments(function) if isinstance(arg, str)}


def call_extern(program: Program, function: Function) -> Stmt:
    assert function.extern
    args: list[Expr | View] = []
    for arg in _arguments(function):
        if isinstance(arg, Expr):
            args.append(arg)
            continue
        box = _answer(program, function, arg)
        lows, highs = tuple(span.low for span in box), tuple(span.high for span in box)
        for index, type_ in enumerate(_types(program, arg)):
            corners = tuple(make(Op.CALL, type_, corner, arg, index) for corner in (lows, highs))
            args.append(View(type_, lows, tuple(span.extent for span in box), corners=corners))
    return CallExtern(function.extern.symbol, tuple(args))
