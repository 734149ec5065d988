"""Restates an algorithm so that all that its float inputs feed is computed in float64.

Other floats stay as they are, so a coordinate such as `x * 0.1` rounds just as it did.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from farm.compiler.ir.algorithm import Algorithm, BufferParam, Function, Output
from farm.compiler.ir.expr import Expr, Op, make, with_args
from farm.compiler.ir.types import F64
from farm.compiler.ir.walk import fold


def in_doubles(algorithm: Algorithm) -> Algorithm:
    inputs = [replace(p, type=F64) if isinstance(p, BufferParam) and p.type.is_float else p for p in algorithm.inputs]
    wide = {(param.name, 0) for param in inputs if isinstance(param, BufferParam) and param.type is F64}
    functions = {function.name: _widened(function, wide) for function in algorithm.functions}
    outputs = (
        Output(o.func, tuple(replace(b, type=t) for b, t in zip(o.buffers, functions[o.func].types, strict=True)))
        for o in algorithm.outputs
    )
    return replace(algorithm, functions=tuple(functions.values()), inputs=tuple(inputs), outputs=tuple(outputs))


def _widened(function: Function, wide: set[tuple[str, int]]) -> Function:
    """Adds to `wide` the elements of the Func that become float64."""

    def combine(e: Expr, args: list[Expr]) -> Expr:
        if (e.name, e.value) in wide if e.op is Op.CALL else any(arg.type is F64 and arg.reads for arg in args):
            return make(e.op, F64 if e.type.is_float else e.type, tuple(map(_double, args)), e.name, e.value)
        return with_args(e, tuple(args))

    count = -1
    while count != len(wide):  # an update may read an element that a later one widens
        count, result = len(wide), function.map(partial(fold, combine=combine, memo={}))
        wide |= {(function.name, at) for stage in result.stages for at, e in enumerate(stage.values) if e.type is F64}
    types = tuple(F64 if (function.name, at) in wide else type_ for at, type_ in enumerate(function.types))
    stages = (
        replace(stage, values=tuple(_double(e) if t is F64 else e for e, t in zip(stage.values, types, strict=True)))
        for stage in result.stages
    )
    return replace(result, types=types, stages=tuple(stages))


def _double(e: Expr) -> Expr:
    return make(Op.CAST, F64, (e,)) if e.type.is_float and e.type is not F64 else e
