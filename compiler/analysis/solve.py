"""The values of one variable for which an inequality between indices holds."""

from __future__ import annotations

from dataclasses import dataclass

from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.linear import is_index, join, split


@dataclass(frozen=True)
class Limits:
    """Holds exactly when the variable is at least each of `lows`, at most each of `highs`, and `given` all hold."""

    lows: tuple[Expr, ...] = ()
    highs: tuple[Expr, ...] = ()
    given: tuple[Expr, ...] = ()

    def __and__(self, other: Limits) -> Limits:
        return Limits(self.lows + other.lows, self.highs + other.highs, self.given + other.given)


def slack(condition: Expr) -> Expr | None:
    """An index that is non-negative exactly when the condition holds."""
    if condition.op in (Op.LT, Op.LE) and is_index(condition.args[0]) and is_index(condition.args[1]):
        return arith.sub(arith.sub(condition.args[1], condition.args[0]), int(condition.op is Op.LT))
    return None


def solve_non_negative(e: Expr, name: str, depth: int = 0) -> Limits | None:
    """Solve `e >= 0` for the variable, or give None."""
    if name not in e.free:
        return Limits(given=(arith.ge(e, 0),))
    terms, constant = split(e)
    varying = [atom for atom in terms if name in atom.free]
    if len(varying) != 1 or depth > 6:
        return None
    atom = varying[0]
    coefficient = terms.pop(atom)
    rising = coefficient > 0
    quotient = arith.div(join(terms, constant), abs(coefficient))
    limit = arith.neg(quotient) if rising else quotient  # atom >= limit, or atom <= limit

    def further(value: Expr, bound: Expr) -> Limits | None:
        return solve_non_negative(arith.sub(value, bound) if rising else arith.sub(bound, value), name, depth + 1)

    if atom.op is Op.VAR:
        return Limits(lows=(limit,)) if rising else Limits(highs=(limit,))
    if atom.op is Op.DIV and atom.args[1].op is Op.CONST and (divisor := atom.args[1].value) > 0:
        return further(atom.args[0], arith.add(arith.mul(limit, divisor), 0 if rising else divisor - 1))
    if atom.op is (Op.MIN if rising else Op.MAX):
        first, second = further(atom.args[0], limit), further(atom.args[1], limit)
        return first & second if first and second else None
    return None
