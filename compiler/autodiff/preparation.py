"""Restates the forward Funcs, with the same values, in the form that differentiation works on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from farm.compiler.analysis.intervals import Bounder, limits_anywhere
from farm.compiler.autodiff.program import call
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.constants import ROUNDINGS
from farm.compiler.ir.expr import Expr, Op, const, var
from farm.compiler.ir.walk import fold, nodes, outside_calls
from farm.compiler.lower.funcs.inline import expand_call
from farm.compiler.lower.funcs.selects import Selects

_MOST_NODES = 400  # of a Func's value, for it to be followed when a coordinate is bounded
_LARGEST_TABLE = 1 << 22  # points that data may choose among, for their Func to have an adjoint of its own
_FUSIBLE = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.LERP)


def without_effects(e: Expr) -> Expr:
    """A gradient evaluates points that the pipeline did not, where a promise or a requirement need not hold."""
    if e.op is Op.PROMISE_CLAMPED and e.type.is_integer:
        return arith.clamp(*e.args)
    return e.args[0] if e.op in (Op.PRINT, Op.REQUIRE) else e


def without_undef(function: Function) -> Function:
    """A store that is skipped becomes one of what was there, which at first is taken to be zero."""

    def filled(value: Expr, kept: Expr) -> Expr:
        if value.op is Op.SELECT and has_undef(value):
            return arith.with_operands(value, [value.args[0], *(filled(arm, kept) for arm in value.args[1:])])
        return kept if value.op is Op.UNDEF else value

    stages = []
    for index, stage in enumerate(function.stages):
        kept = [call(function, stage.args, at) if index else const(t, 0) for at, t in enumerate(function.types)]
        stages.append(replace(stage, values=tuple(map(filled, stage.values, kept))))
        if has_undef(*stages[-1].exprs()):
            problem = f"{function.name} cannot be differentiated: it computes with undef."
            raise HalideError(f"{problem} Use undef only as a whole value, or as an arm of a select.", stage.where)
    return replace(function, stages=tuple(stages))


def has_undef(*roots: Expr) -> bool:
    return any(e.op is Op.UNDEF for e in nodes(roots))


def with_repeatable_roundings(functions: Mapping[str, Function]) -> dict[str, Function]:
    """Makes the arithmetic under each rounding strict.

    A gradient may compute a sample's cell in one loop and its weights in another. If just one of those fused a product
    with a sum, a point on the edge of a cell would get the weights of its neighbour.
    """
    rounded, result = set[tuple[str, int]](), {}
    for name, function in reversed(list(functions.items())):
        roots = [arg for e in nodes(function.exprs()) if _rounds(e) for arg in e.args]
        if len(function.stages) == 1:
            roots += [value for at, value in enumerate(function.stages[0].values) if (name, at) in rounded]
        below = set(nodes(roots, lambda e: e.type.is_float))
        rounded |= {(e.name, e.value) for e in below if e.op is Op.CALL}
        result[name] = _made_strict(function, {e for e in below if e.op in _FUSIBLE})
    return dict(reversed(result.items()))


def _rounds(e: Expr) -> bool:
    if e.op in (Op.CAST, Op.SATURATING_CAST):
        return e.type.is_integer and e.args[0].type.is_float
    return e.name in ROUNDINGS if e.op is Op.MATH else e.op is Op.MOD and e.type.is_float


def _made_strict(function: Function, chosen: set[Expr]) -> Function:
    memo: dict[Expr, Expr] = {}

    def combine(e: Expr, args: list[Expr]) -> Expr:
        return (arith.strictly if e in chosen else arith.with_operands)(e, args)

    return function.map(lambda e: fold(e, combine, memo)) if chosen else function


class Inliner:
    """Takes the Funcs in order, and inlines what hides a coordinate or has no box that could hold its adjoint.

    With `is_thorough` it also inlines copies and boundary conditions wherever that spares the gradient a buffer.
    """

    def __init__(self, is_thorough: bool) -> None:
        self.bypassed: set[str] = set()  # the Funcs that some reader no longer reads
        self._is_thorough, self._selects = is_thorough, Selects()
        self._pure: dict[str, Function] = {}
        self._seen: dict[Expr, Expr] = {}
        self._calls, self._indices = arith.Rewrite(self._read), arith.Rewrite(self._index)

    def __call__(self, function: Function) -> Function:
        function = function.map(self._calls)
        function = replace(function, stages=tuple(map(self._with_plain_place, function.stages)))
        if len(function.stages) == 1:
            self._pure[function.name] = function
        return function

    def for_bounds(self, coordinate: Expr) -> Expr:
        """Gives an expression with the same value, which shows what limits the Funcs in it."""
        return self._selects(self._seen_through(coordinate))

    def _with_plain_place(self, stage: Definition) -> Definition:
        return replace(stage, args=tuple(map(self._indices, stage.args)))

    def _index(self, e: Expr) -> Expr:
        if e.op is Op.CALL and e.name in self._pure:
            value = self._indices(self._pure[e.name].stages[0].values[e.value]) if self._is_formula(e.name) else None
            if value is not None:
                return arith.Substitution(dict(zip(self._pure[e.name].args, e.args, strict=True)))(value)
        return e

    def _is_formula(self, name: str) -> bool:
        """Tells whether a Func is computed from its coordinates alone."""
        return name in self._pure and all(map(self._is_formula, self._pure[name].callees()))

    def _read(self, e: Expr) -> Expr:
        if e.op is not Op.CALL:
            return e
        e = arith.with_operands(e, list(map(self._indices, e.args)))
        if (callee := self._pure.get(e.name)) is None:
            return e
        value, is_indirect = callee.stages[0].values[e.value], any(arg.reads for arg in e.args)
        is_copy = value.op is Op.CALL and value.args == tuple(map(var, callee.args))
        is_needless = is_copy or (is_indirect and _only_moves(value))
        if (self._is_thorough and is_needless) or (is_indirect and self._choices(e) > _LARGEST_TABLE):
            self.bypassed.add(e.name)
            return self._calls(expand_call(callee, e))
        return e

    def _choices(self, read: Expr) -> float:
        """Counts the points that data could make it read. A limit that is a parameter is trusted to be modest."""
        count = 1.0
        for low, high in (Bounder({}, trusting=True)(self.for_bounds(arg)) for arg in read.args):
            if low is None or high is None:
                return math.inf
            count *= width.value + 1 if (width := arith.sub(high, low)).op is Op.CONST else 1
        return count

    def _seen_through(self, root: Expr) -> Expr:
        def combine(e: Expr, args: list[Expr]) -> Expr:
            if e.op is not Op.CALL or e.name not in self._pure:
                return arith.with_operands(e, args)
            callee = self._pure[e.name]
            value = self._seen_through(callee.stages[0].values[e.value])
            if sum(1 for _ in nodes((value,))) <= _MOST_NODES:
                return arith.Substitution(dict(zip(callee.args, map(self._seen_through, e.args), strict=True)))(value)
            low, high = limits_anywhere(self._selects(value))
            e = e if high is None else arith.minimum(e, high)
            return e if low is None else arith.maximum(e, low)

        return fold(root, combine, self._seen, outside_calls)


def _only_moves(value: Expr) -> bool:
    """Tells whether it is one read, perhaps converted or replaced by a constant, as a boundary condition is."""
    while value.op in (Op.CAST, Op.SELECT) and len(reading := [arg for arg in value.args if arg.reads]) == 1:
        value = reading[0]
    return value.op is Op.CALL
