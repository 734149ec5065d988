"""The chain rule within one definition: from the adjoints of its values to those of what it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from enum import Flag, auto
from typing import NamedTuple

from farm.compiler.autodiff.forward import Forward, NotDifferentiable
from farm.compiler.autodiff.program import adjoint_type
from farm.compiler.ir import arith
from farm.compiler.ir.expr import FALSE, Expr, Op, const, make
from farm.compiler.ir.walk import nodes


class Hazard(Flag):
    """Why a product with an adjoint could be zero times infinity or NaN, where the true derivative is zero."""

    NONE = 0
    CHOSEN = auto()  # a select in this definition may have zeroed it
    MASKED = auto()  # a mask may have zeroed it, here or in a consumer, and what a mask hides may be anything
    STEEP = auto()  # it may be infinite, as under a square root of zero


class Adjoint(NamedTuple):
    """`scale * core`. The two stay apart so that taps which differ only by a constant can share their work."""

    core: Expr
    scale: float = 1.0
    hazards: Hazard = Hazard.NONE

    @property
    def value(self) -> Expr:
        return arith.mul(self.core, self.scale)

    def scaled(self, by: float) -> Adjoint:
        return self._replace(scale=self.scale * by)

    def where(self, condition: Expr) -> Adjoint:
        return self._replace(core=arith.select(condition, self.core, 0))

    def marked(self, hazard: Hazard) -> Adjoint:
        return self._replace(hazards=self.hazards | hazard)


def _sum(a: Adjoint, b: Adjoint) -> Adjoint:
    hazards = a.hazards | b.hazards
    if a.core is b.core:
        return Adjoint(a.core, a.scale + b.scale, hazards)
    if a.scale == b.scale and a.core.op is b.core.op is Op.SELECT and a.core.args[0] is b.core.args[0]:
        arms = (arith.add(*pair) for pair in zip(a.core.args[1:], b.core.args[1:], strict=True))
        return Adjoint(arith.select(a.core.args[0], *arms), a.scale, hazards)  # type: ignore[arg-type]
    if abs(a.scale) == abs(b.scale):
        return Adjoint((arith.add if a.scale == b.scale else arith.sub)(a.core, b.core), a.scale, hazards)
    return Adjoint(arith.add(a.value, b.value), 1.0, hazards)


def _maths(name: str, *args: Expr) -> Expr:
    return arith.rebuild(make(Op.MATH, args[0].type, args, name), args)


def _square(e: Expr) -> Expr:
    return arith.mul(e, e)


def _one_minus(e: Expr) -> Expr:
    return arith.sub(const(e.type, 1), e)


# Each takes the operand and the result. The derivative is a constant times what it gives, or divided by that.
_Slope = tuple[float, Callable[[Expr, Expr], Expr]]
_FACTORS: dict[str, _Slope] = {
    "exp": (1, lambda a, e: e),
    "sin": (1, lambda a, e: _maths("cos", a)),
    "cos": (-1, lambda a, e: _maths("sin", a)),
    "tan": (1, lambda a, e: arith.add(_square(e), 1)),
    "sinh": (1, lambda a, e: _maths("cosh", a)),
    "cosh": (1, lambda a, e: _maths("sinh", a)),
    "tanh": (1, lambda a, e: _one_minus(_square(e))),
    "erf": (2 / math.sqrt(math.pi), lambda a, e: _maths("exp", arith.neg(_square(a)))),
    "fast_exp": (1, lambda a, e: e),
    "fast_sin": (1, lambda a, e: _maths("fast_cos", a)),
    "fast_cos": (-1, lambda a, e: _maths("fast_sin", a)),
    "fast_inverse": (-1, lambda a, e: _square(e)),
    "fast_inverse_sqrt": (-0.5, lambda a, e: arith.mul(_square(e), e)),
}
_DIVISORS: dict[str, _Slope] = {
    "sqrt": (0.5, lambda a, e: e),
    "log": (1, lambda a, e: a),
    "fast_log": (1, lambda a, e: a),
    "asin": (1, lambda a, e: _maths("sqrt", _one_minus(_square(a)))),
    "acos": (-1, lambda a, e: _maths("sqrt", _one_minus(_square(a)))),
    "atan": (1, lambda a, e: arith.add(_square(a), 1)),
    "asinh": (1, lambda a, e: _maths("sqrt", arith.add(_square(a), 1))),
    "acosh": (1, lambda a, e: _maths("sqrt", arith.sub(_square(a), 1))),
    "atanh": (1, lambda a, e: _one_minus(_square(a))),
}


def pull_back(forward: Forward, seeds: Iterable[tuple[Expr, Adjoint]]) -> dict[Expr, Adjoint]:
    """Gives the adjoint of each read and Param that the seeded values vary with. Raises NotDifferentiable."""
    rules, adjoints = _Rules(forward), dict[Expr, Adjoint]()

    def receive(e: Expr, adjoint: Adjoint) -> None:
        if forward.is_active(e):
            adjoint = adjoint._replace(core=arith.cast(adjoint_type(e.type), adjoint.core))
            adjoints[e] = _sum(adjoints[e], adjoint) if e in adjoints else adjoint

    for value, seed in seeds:
        receive(value, seed)
    leaves = {}
    for e in reversed(list(nodes(list(adjoints), forward.is_active))):
        if (adjoint := adjoints.get(e)) is None or adjoint.scale == 0 or adjoint.core.is_const(0):
            continue
        if e.op in (Op.CALL, Op.PARAM):
            leaves[e] = adjoint
        else:
            for operand, own in zip(e.args, rules.of(e, adjoint), strict=False):
                if own:
                    receive(operand, own)
    return dict(reversed(leaves.items()))


class _Rules:
    def __init__(self, forward: Forward) -> None:
        self._forward = forward

    def of(self, e: Expr, g: Adjoint) -> Iterator[Adjoint | None]:
        """Gives the adjoint of each operand in turn."""
        result, a, b = (arith.cast(g.core.type, each) for each in (e, e.args[0], e.args[-1]))
        match e.op:
            case Op.CAST | Op.SATURATING_CAST | Op.PROMISE_CLAMPED:
                yield g
            case Op.ADD | Op.SUB:
                yield from (g, g.scaled(1 if e.op is Op.ADD else -1))
            case Op.MUL:
                yield from (self._times(g, b), self._times(g, a))
            case Op.DIV:
                yield (quotient := self._over(g, b))
                yield self._times(quotient, result).scaled(-1)
            case Op.MOD | Op.MOD_TO_ZERO:
                yield from (
                    g,
                    self._times(g, _maths("floor" if e.op is Op.MOD else "trunc", arith.div(a, b))).scaled(-1),
                )
            case Op.MIN | Op.MAX:
                is_first = arith.lt(a, b) if e.op is Op.MIN else arith.lt(b, a)
                yield from (g.where(is_first), g.where(arith.invert(is_first)))
            case Op.ABS | Op.ABSD:
                other = b if e.op is Op.ABSD else const(a.type, 0)
                signed = arith.select(arith.lt(a, other), arith.neg(g.core), g.where(arith.lt(other, a)).core)
                yield from (g._replace(core=signed), g._replace(core=signed).scaled(-1))
            case Op.LERP:
                weight = b if e.args[2].type.is_float else arith.div(b, e.args[2].type.max)
                yield from (self._times(g, _one_minus(weight)), self._times(g, weight))
                yield self._times(g, arith.sub(arith.cast(a.type, e.args[1]), a))
            case Op.SELECT:
                g = g if e.value else g.marked(Hazard.MASKED if self._is_mask(e.args[0]) else Hazard.CHOSEN)
                zero = const(g.core.type, 0)
                yield None
                for arms in ((g.core, zero), (zero, g.core)):
                    yield g._replace(core=arith.select(e.args[0], *arms, e.value))
            case Op.MATH:
                yield from self._of_maths(e.name, g, a, b, result)
            case Op.EXTERN:
                raise NotDifferentiable(f"it calls the C function {e.name}", "Write that function in the language")
            case _:
                raise NotDifferentiable(f"{e.op.name.lower()} has no derivative", "Write it in plain arithmetic")

    def _of_maths(self, name: str, g: Adjoint, a: Expr, b: Expr, result: Expr) -> Iterator[Adjoint]:
        if name in _FACTORS:
            scale, factor = _FACTORS[name]
            yield self._times(g, factor(a, result)).scaled(scale)
        elif name in _DIVISORS:
            scale, divisor = _DIVISORS[name]
            yield self._over(g, divisor(a, result)).scaled(scale).marked(Hazard.STEEP if name == "sqrt" else g.hazards)
        elif name == "atan2":
            g = self._over(g, arith.add(_square(a), _square(b))).marked(Hazard.STEEP)
            yield from (self._times(g, b), self._times(g, a).scaled(-1))
        else:
            assert name in ("pow", "fast_pow"), name
            yield self._times(self._times(g, b), _maths("pow", a, arith.sub(b, 1))).marked(Hazard.STEEP)
            yield self._times(self._times(g, result), _maths("log", a))

    def _is_mask(self, condition: Expr) -> bool:
        """Tells it from a test of the values themselves, as in a ReLU, which says nothing of whether they are valid."""
        parts = list(nodes((condition,)))
        tests_validity = any(e.name.startswith("is_") if e.op is Op.MATH else e.op is Op.EQ for e in parts)
        return tests_validity or not any(map(self._forward.is_active, parts))

    def _times(self, g: Adjoint, factor: Expr) -> Adjoint:
        if factor.op is Op.CONST and 2**-30 < abs(g.scale * factor.number) < 2**30:
            return g.scaled(factor.number)
        is_hidden = bool(g.hazards & (Hazard.CHOSEN | Hazard.MASKED) and factor.reads)
        is_nothing = arith.eq(g.core, 0) if is_hidden or self._forward.may_be_infinite(factor) else FALSE
        if Hazard.STEEP in g.hazards:
            is_nothing = arith.either(is_nothing, arith.eq(factor, 0))
        return g._replace(core=arith.select(is_nothing, const(factor.type, 0), arith.mul(g.core, factor)))

    def _over(self, g: Adjoint, divisor: Expr) -> Adjoint:
        return g._replace(core=arith.select(arith.eq(g.core, 0), g.core, arith.div(g.core, divisor)))
