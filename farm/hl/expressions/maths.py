"""Maths functions. One that works on floats converts an integer argument to float32."""

from __future__ import annotations

from collections.abc import Callable

from farm.compiler.ir.expr import Op, make
from farm.compiler.ir.types import BOOL, F16, F32, Type
from farm.hl.expressions import operators
from farm.hl.expressions.casts import Unary
from farm.hl.expressions.coercion import convert, is_signed_constant, match_types, require_integers
from farm.hl.expressions.expr import Expr, ExprLike, as_node, wrap
from farm.hl.location import mistake, warn


def _of_any_number(name: str) -> Unary:
    return lambda value: wrap(operators.float_function(name, as_node(value)))


sqrt, exp, log = map(_of_any_number, ("sqrt", "exp", "log"))
floor, ceil, round, trunc = map(_of_any_number, ("floor", "ceil", "round", "trunc"))
sin, cos, tan, asin, acos, atan = map(_of_any_number, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_of_any_number, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
fast_sin, fast_cos = map(_of_any_number, ("fast_sin", "fast_cos"))


def _only_of(name: str, *types: Type) -> Unary:
    def function(value: ExprLike, /) -> Expr:
        node = as_node(value)
        if node.type not in types:
            raise mistake(f"{name} takes {' or '.join(map(str, types))}, not {node.type}. Cast it with hl.f32().")
        return wrap(operators.float_function(name, node))

    return function


erf, fast_exp, fast_log = (_only_of(name, F32) for name in ("erf", "fast_exp", "fast_log"))
fast_inverse, fast_inverse_sqrt = (_only_of(name, F32, F16) for name in ("fast_inverse", "fast_inverse_sqrt"))


def _float_test(name: str) -> Unary:
    def test(value: ExprLike, /) -> Expr:
        node = as_node(value)
        if not node.type.is_float:
            raise mistake(f"{name} takes a float, not {node.type}.")
        return wrap(make(Op.MATH, BOOL, operators.float_function(name, node).args, name))

    return test


is_nan, is_inf, is_finite = map(_float_test, ("is_nan", "is_inf", "is_finite"))


def atan2(y: ExprLike, x: ExprLike, /) -> Expr:
    return wrap(operators.float_function("atan2", as_node(y), as_node(x)))


def pow(base: ExprLike, exponent: ExprLike, /) -> Expr:
    """With a constant integer exponent this is repeated multiplication in the base's type."""
    return wrap(operators.power(as_node(base), as_node(exponent)))


def fast_pow(base: ExprLike, exponent: ExprLike, /) -> Expr:
    x, y = as_node(base), as_node(exponent)
    if is_signed_constant(y):
        return wrap(operators.integer_power(x, y.value))
    return wrap(operators.float_function("fast_pow", convert(F32, x), y))


def hypot(x: ExprLike, y: ExprLike, /) -> Expr:
    a, b = Expr(x), Expr(y)
    return sqrt(a * a + b * b)


def fract(value: ExprLike, /) -> Expr:
    e = Expr(value)
    return e - trunc(e)


def abs(value: ExprLike, /) -> Expr:
    """Of a signed integer, the result is unsigned, so that it always fits."""
    node = as_node(value)
    if node.type.is_float or node.type.is_signed:
        return wrap(make(Op.ABS, node.type.unsigned() if node.type.is_signed else node.type, (node,)))
    warn(
        f"abs of a {node.type} does nothing, since it is never negative. For the size of a difference, use absd(a, b)."
    )
    return wrap(node)


def absd(a: ExprLike, b: ExprLike, /) -> Expr:
    """The absolute difference, which is unsigned for integers."""
    operands = match_types(as_node(a), as_node(b))
    if operands[0].type.is_float:
        return abs(wrap(operators.subtract(*operands)))
    return wrap(make(Op.ABSD, operands[0].type.unsigned(), operands))


def _towards_zero(name: str, signed: Op, unsigned: Op) -> Callable[[ExprLike, ExprLike], Expr]:
    def function(a: ExprLike, b: ExprLike, /) -> Expr:
        operands = match_types(as_node(a), as_node(b))
        require_integers(name, *operands)
        return wrap(make(signed if operands[0].type.is_signed else unsigned, operands[0].type, operands))

    return function


div_round_to_zero = _towards_zero("div_round_to_zero", Op.DIV_TO_ZERO, Op.DIV)
mod_round_to_zero = _towards_zero("mod_round_to_zero", Op.MOD_TO_ZERO, Op.MOD)


def logical_not(value: ExprLike, /) -> Expr:
    return wrap(as_node(value)).logical_not()
