"""Makes a gradient's Funcs fit to be an Algorithm: safe to compute anywhere, and in the language's own operations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce

from farm.compiler.analysis.intervals import Bounder, Bounds, Box, limits_anywhere
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import LIKELY_TRUE, Expr, Op, i32, make
from farm.compiler.ir.prove import at_most
from farm.compiler.ir.stmt import ExprMap
from farm.compiler.ir.types import I32
from farm.compiler.ir.walk import transformer
from farm.compiler.lower.funcs.selects import PROVED


def confined(coordinate: Expr, span: Bounds) -> Expr:
    """Clamps a coordinate that is known to be in the span only at the points that the pipeline itself computes."""
    if all(end and not end.free for end in Bounder({}, trusting=True)(coordinate)):
        return coordinate
    low, high = limits_anywhere(coordinate)
    if low and high and at_most(span.low, low) and at_most(high, arith.maximum(*span)):
        return coordinate
    return arith.clamp(coordinate, *span)


def finished(functions: Iterable[Function], buffers: Mapping[str, Box]) -> tuple[Function, ...]:
    """A gradient also visits points whose adjoint is zero. Clamps keep it from asking more of an input for those."""

    def within_buffer(e: Expr) -> Expr:
        is_read = e.op is Op.CALL and e.name in buffers
        return arith.with_operands(e, list(map(confined, e.args, buffers[e.name]))) if is_read else e

    clamped, written = arith.Rewrite(within_buffer), as_written()
    return tuple(function.map(clamped).map(written) for function in functions)


def as_written() -> ExprMap:
    """Makes a function that takes expressions out of normal form, so that the reference can evaluate them."""

    def restated(e: Expr) -> Expr:
        if e.op is Op.SUM:
            return _spelled_sum(e)
        if e.op is Op.SELECT and e.value:
            at = 1 if e.value == LIKELY_TRUE else 2
            args = (make(Op.LIKELY, e.type, (arg,)) if index == at else arg for index, arg in enumerate(e.args))
            return make(Op.SELECT, e.type, tuple(args))
        if e.op is Op.PROMISE_CLAMPED and e.name == PROVED:
            return e.args[0]
        return make(e.op, e.type, e.args, e.name, e.value) if e.ints else e

    return transformer(restated)


def _spelled_sum(e: Expr) -> Expr:
    terms = [
        (c, atom if abs(c) == 1 else make(Op.MUL, I32, (atom, i32(abs(c)))))
        for atom, c in zip(e.args, e.ints, strict=True)
    ]
    terms = sorted([*terms, *[(e.value, i32(abs(e.value)))] * (e.value != 0)], key=lambda term: term[0] < 0)
    first = terms.pop(0)[1] if terms[0][0] > 0 else i32(0)
    return reduce(lambda total, term: make(Op.ADD if term[0] > 0 else Op.SUB, I32, (total, term[1])), terms, first)
