"""The Funcs of a gradient while they are being made, and the small pieces that they are made of."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from farm.compiler.analysis.intervals import Bounds
from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition, Function, ReductionVar
from farm.compiler.ir.expr import LIKELY_TRUE, ONE, ZERO, Expr, Op, const, make, var
from farm.compiler.ir.types import F32, Type


class Program:
    """Its Funcs are in normal form and in no order, and some may never be read."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.functions: dict[str, Function] = {}
        self._taken = set(taken)

    def claim(self, wanted: str) -> str:
        self._taken.add(name := unused(re.sub(r"\W", "_", wanted), self._taken))
        return name

    def add(self, function: Function) -> Function:
        self.functions[function.name] = function
        return function

    def define(self, wanted: str, args: Sequence[str], values: Sequence[Expr], where: Location | None) -> Function:
        return self.add(pure_function(self.claim(wanted), args, values, where))

    def update(
        self, function: Function, place: Sequence[Expr], values: Sequence[Expr], rvars: Sequence[ReductionVar]
    ) -> Function:
        stage = Definition(tuple(place), tuple(values), tuple(rvars), where=function.where)
        stages = (*self.functions[function.name].stages, stage)
        return self.add(Function(function.name, function.args, function.types, stages, where=function.where))

    def needed_for(self, names: Iterable[str]) -> list[Function]:
        """Lists these Funcs and all that they read, producers first."""
        ordered, seen = [], set()
        pending = [(name, False) for name in names][::-1]
        while pending:
            name, is_ready = pending.pop()
            if is_ready:
                ordered.append(self.functions[name])
            elif name in self.functions and name not in seen:
                seen.add(name)
                pending += [(name, True), *((each, False) for each in sorted(self.functions[name].callees())[::-1])]
        return ordered


def unused(wanted: str, taken: Iterable[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        name = f"{wanted}_{(count := count + 1)}"
    return name


def pure_function(name: str, args: Sequence[str], values: Sequence[Expr], where: Location | None) -> Function:
    stage = Definition(tuple(map(var, args)), tuple(values), where=where)
    return Function(name, tuple(args), tuple(value.type for value in values), (stage,), where=where)


def call(function: Function, place: Iterable[Expr] | None = None, element: int = 0) -> Expr:
    """Reads a Func, by default at its own Vars."""
    args = tuple(map(var, function.args) if place is None else place)
    return make(Op.CALL, function.types[element], args, function.name, element)


def adjoint_type(type_: Type) -> Type:
    """Sums of 16-bit floats would lose most of their terms."""
    return type_ if type_.is_float and type_.bits >= 32 else F32


def inside(index: Expr, span: Bounds) -> Expr:
    return arith.both(arith.le(span.low, index), arith.le(index, span.high))


def inside_all(spans: Mapping[str, Bounds]) -> Expr:
    return arith.all_of(inside(var(name), span) for name, span in spans.items())


def mostly(condition: Expr, value: Expr) -> Expr:
    """Gives the value where the condition holds, which it does away from the borders, and zero elsewhere."""
    return arith.select(condition, value, const(value.type, 0), LIKELY_TRUE)


def picked(index: Expr, choices: Sequence[Expr], first: int = 0) -> Expr:
    """The selects form a balanced tree, since the time to bound them grows steeply with their depth."""
    if (half := len(choices) // 2) == 0:
        return choices[0]
    arms = picked(index, choices[:half], first), picked(index, choices[half:], first + half)
    return arith.select(arith.lt(index, first + half), *arms)


def flattened(indices: Iterable[Expr], spans: Iterable[Bounds]) -> tuple[Expr, Expr]:
    """Numbers the points of a box, the first dimension fastest. Gives the number of this one, and their count."""
    number, count = ZERO, ONE
    for index, span in zip(indices, spans, strict=True):
        number = arith.add(number, arith.mul(arith.sub(index, span.low), count))
        count = arith.mul(count, arith.maximum(span.extent, 0))
    return number, count
