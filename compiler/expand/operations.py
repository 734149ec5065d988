"""Each operation that LLVM lacks, in terms of simpler ones.

The code generator asks for one step at a time, and only after it has found no instruction for the node, so an
expansion may use any operation that is simpler than its own.
"""

from __future__ import annotations

from collections.abc import Callable

from farm.compiler.expand.division import Divider
from farm.compiler.expand.half_floats import expand_half
from farm.compiler.expand.maths import expand_math
from farm.compiler.expand.terms import Term, select
from farm.compiler.ir.expr import COMPARISONS, STRICT, UNCHECKED, Expr, Op, const, make
from farm.compiler.ir.ranges import typed_range
from farm.compiler.ir.types import BOOL, F32, F64, I32, I64, U8, U64, Type
from farm.compiler.machine import Machine

_DIVISIONS = {
    Op.DIV: Divider.euclidean,
    Op.MOD: Divider.euclidean_remainder,
    Op.DIV_TO_ZERO: Divider.truncating,
    Op.MOD_TO_ZERO: Divider.truncating_remainder,
}
_BOOLS_AS_BYTES = {*_DIVISIONS, *COMPARISONS, Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.ABSD}
_BOOLS_AS_BYTES |= {Op.SHL, Op.SHR, Op.POPCOUNT}


def expand(e: Expr, machine: Machine, in_vector: bool) -> Expr | None:
    """Rewrites one node in simpler operations. Gives None for one that the code generator spells directly."""
    if not e.args:
        return None
    op, result = e.op, None
    if e.args[0].type.is_bool and op in _BOOLS_AS_BYTES:
        args = tuple(Term(arg).cast(U8).node for arg in e.args)
        result = Term(make(op, BOOL if op in COMPARISONS else U8, args))
    elif op in _DIVISIONS and e.type.is_integer:
        if e.value != UNCHECKED:
            result = _DIVISIONS[op](Divider(in_vector, machine.float_vectors), *map(Term, e.args))
    elif op in _EXPANSIONS_BEFORE_HALF:
        result = _EXPANSIONS_BEFORE_HALF[op](e, *map(Term, e.args))
    elif (result := expand_half(e, machine.native_float16)) is None:
        if op is Op.MATH:
            result = _maths(e, machine, in_vector)
        elif op in _EXPANSIONS:
            result = _EXPANSIONS[op](e, *map(Term, e.args))
    return None if result is None else result.cast(e.type).node


def _float_modulo(e: Expr, a: Term, b: Term) -> Term:
    whole = (a / b).call("floor")
    return a.apply(Op.SUB, b.apply(Op.MUL, whole, STRICT), STRICT)


def _distance(e: Expr, a: Term, b: Term) -> Term:
    if a.type.is_float:
        return abs(a.apply(Op.SUB, b, e.value))
    return a.at_least(b).unsigned() - a.at_most(b).unsigned()


def _either_way(amount: Term, forwards: Callable[[Term], Term], backwards: Callable[[Term], Term]) -> Term:
    low, high = typed_range(amount.node)
    if low >= 0:
        return forwards(amount.unsigned())
    size = amount.unsigned().like(-amount.node.value) if amount.node.op is Op.CONST else abs(amount)
    return backwards(size) if high < 0 else select(amount < 0, backwards(size), forwards(size))


def _shift(e: Expr, a: Term, amount: Term) -> Term | None:
    low, high = typed_range(amount.node)
    last = a.type.bits - 1
    if low >= 0 and high <= last:
        return a if high == 0 else None
    if low < 0:
        left, right = a.__lshift__, a.__rshift__
        return _either_way(amount, left, right) if e.op is Op.SHL else _either_way(amount, right, left)
    limited = a.apply(e.op, amount.at_most(last))
    if e.op is Op.SHR and a.type.is_signed:
        return limited
    if high <= (signed := a.type.signed()).max and last < 63:
        # A comparison of a widened amount would be narrowed, and some back ends widen its mask lane by lane.
        return limited & ((amount.cast(signed) - (last + 1)) >> last).cast(a.type)
    return select(amount > last, 0, limited)


def _rounded_off(a: Term, steps: Term) -> Term:
    """Computes (a + half) >> steps with no overflow, by adding the last bit that was dropped."""
    if steps.node.op is Op.CONST:
        if (count := min(steps.node.value, a.type.bits + 1)) == 0:
            return a
        if typed_range(a.node)[1] + (1 << (count - 1)) <= a.type.max:
            return (a + (1 << (count - 1))) >> count
        return (a >> (count - 1)).apply(Op.ROUNDING_HALVING_ADD, 0)
    return select(steps.equals(0), a, (a >> steps) + ((a >> (steps - 1)) & 1))


def _rounding_shift(e: Expr, a: Term, amount: Term) -> Term:
    def right(steps: Term) -> Term:
        return _rounded_off(a, steps)

    left = a.__lshift__
    return _either_way(amount, left, right) if e.op is Op.ROUNDING_SHIFT_LEFT else _either_way(amount, right, left)


def _halving_add(e: Expr, a: Term, b: Term) -> Term:
    rounding = int(e.op is Op.ROUNDING_HALVING_ADD)
    (a_low, a_high), (b_low, b_high) = typed_range(a.node), typed_range(b.node)
    if a.type.min <= a_low + b_low and a_high + b_high + rounding <= a.type.max:
        return (a + b + rounding) >> 1
    return (a | b) - ((a ^ b) >> 1) if rounding else (a & b) + ((a ^ b) >> 1)


def _multiply_high(e: Expr, a: Term, b: Term) -> Term:
    if a.type.bits < 64:
        wide = a.type.widened().unsigned()
        return (a.cast(wide) * b.cast(wide)) >> a.type.bits
    x, y, low = a.unsigned(), b.unsigned(), 0xFFFFFFFF
    first = (x >> 32) * (y & low) + (((x & low) * (y & low)) >> 32)
    second = (x & low) * (y >> 32) + (first & low)
    high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)
    return high - ((a >> 63).unsigned() & y) - ((b >> 63).unsigned() & x) if a.type.is_signed else high


def _scaled_product(e: Expr, a: Term, b: Term, q: Term) -> Term:
    rounds, bits = e.op is Op.ROUNDING_MUL_SHIFT_RIGHT, a.type.bits
    if not rounds and q.node.op is Op.CONST and q.node.value >= bits:
        return a.apply(Op.MUL_HIGH, b) >> min(q.node.value - bits, bits)
    if bits == 64:
        return _scaled_long_product(a, b, q.cast(U64), rounds)
    wide = a.type.widened()
    product, steps = a.cast(wide) * b.cast(wide), q.cast(wide.unsigned())
    return _saturated(_rounded_off(product, steps) if rounds else product >> steps, e.type)


def _scaled_long_product(a: Term, b: Term, q: Term, rounds: bool) -> Term:
    high, low = a.apply(Op.MUL_HIGH, b), a.unsigned() * b.unsigned()

    def low_half(steps: Term) -> Term:
        return select(steps < 64, (low >> steps) | (high.unsigned() << (64 - steps)), (high >> (steps - 64)).unsigned())

    top, bottom = high >> q, low_half(q)
    if rounds:
        carry = select(q.equals(0), 0, low_half(q - 1) & 1)
        bottom = bottom + carry
        top = top + (bottom < carry).cast(a.type)
    if not a.type.is_signed:
        return select(top.equals(0), bottom, bottom.like(a.type.max))
    result = bottom.cast(I64)
    return select(top.equals(result >> 63), result, (top >> 63) ^ top.like(I64.max))


def _saturated(x: Term, type_: Type) -> Term:
    return Term(make(Op.SATURATING_CAST, type_, (x.node,)))


def _saturating_cast(e: Expr, x: Term) -> Term:
    target = e.type
    if target.is_float:
        return x
    if x.type.is_integer:
        low, high = typed_range(x.node)
        x = x.at_least(target.min) if low < target.min else x
        return x.at_most(target.max) if high > target.max else x
    x = select(x.equals(x), x, x.like(0)) if target.is_signed else x
    x = x.apply(Op.MAX, target.min, STRICT)
    if x.type.round(target.max) == target.max:
        return x.apply(Op.MIN, target.max, STRICT)
    return select(x < target.max, x.cast(target), Term(const(target, target.max)))


def _cast(e: Expr, x: Term) -> Term | None:
    """Floats become narrow integers by way of int32, which makes those out of range wrap alike on all targets."""
    if x.type.is_float and e.type.is_integer and e.type.bits < 32 and not is_clamped_to(x.node, e.type):
        return x.cast(I32)
    if x.type.is_integer and e.type.is_float and x.type is not I32 and typed_range(x.node)[1] <= I32.max:
        # The one conversion that every vector unit has.
        return x.cast(I32) if typed_range(x.node)[0] >= I32.min else None
    return None


def is_clamped_to(e: Expr, type_: Type) -> bool:
    """Tells whether a float always converts to a value of the integer type."""
    has_floor = has_ceiling = False
    while e.op in (Op.MIN, Op.MAX) and (limit := e.args[1]).op is Op.CONST:
        if not type_.min <= limit.number <= type_.max or type_.is_bool:
            return False
        has_floor, has_ceiling, e = has_floor or e.op is Op.MAX, has_ceiling or e.op is Op.MIN, e.args[0]
    return has_floor and has_ceiling


def _lerp(e: Expr, a: Term, b: Term, weight: Term) -> Term:
    kind = weight.type
    if e.type.is_bool:
        return select(weight > (0.5 if kind.is_float else int(kind.max) // 2), b, a)
    if e.type.is_float:
        if not kind.is_float:
            through = F64 if kind.bits >= 32 or e.type is F64 else F32
            weight = weight.cast(through) / Term(const(through, kind.max))
        weight, flag = weight.cast(e.type), e.value
        rest = weight.like(1).apply(Op.SUB, weight, flag)
        return a.apply(Op.MUL, rest, flag).apply(Op.ADD, b.apply(Op.MUL, weight, flag), flag)
    narrow = e.type.unsigned()
    bits, top, wide = narrow.bits, int(narrow.max), narrow.widened()
    if kind.is_float:
        weight = weight.cast(F64 if bits == 32 else kind).apply(Op.MUL, top, STRICT).cast(narrow)
    elif kind.bits <= bits:
        weight = weight.cast(narrow) * (top // int(kind.max))
    else:
        weight = weight.apply(Op.DIV, int(kind.max) // top).cast(narrow)
    offset = int(-e.type.min)
    low, high = ((end.unsigned() + offset).cast(wide) for end in (a, b))
    mixed = low * (~weight).cast(wide) + high * weight.cast(wide) + (1 << (bits - 1))
    # Division by 2^bits - 1, to nearest.
    return (((mixed >> bits) + mixed) >> bits).cast(narrow) - offset


def _select(e: Expr, condition: Term, a: Term, b: Term) -> Term | None:
    return (condition & a) | (~condition & b) if e.type.is_bool else None


def _maths(e: Expr, machine: Machine, in_vector: bool) -> Term | None:
    x = Term(e.args[0])
    match e.name:
        case "is_nan":
            return ~x.equals(x)
        case "is_inf":
            return abs(x).equals(float("inf"))
        case "is_finite":
            return abs(x) < float("inf")
        case "fast_inverse":
            return x.like(1).apply(Op.DIV, x)
        case "fast_inverse_sqrt":
            return x.like(1).apply(Op.DIV, x.call("sqrt"))
        case "floor" | "ceil" | "trunc" | "round" if not machine.rounds_floats:
            return _whole(e.name, x)
    if (expanded := expand_math(e.name, e.args)) is not None:
        return Term(expanded)
    return Term(make(Op.MATH, e.type, e.args, e.name[5:])) if e.name.startswith("fast_") else None


def _whole(name: str, x: Term) -> Term:
    """Adding a number so large that it has no fraction rounds to the nearest integer."""
    large, bits = (2.0**23 if x.type is F32 else 2.0**52), x.type.unsigned()
    size = abs(x)
    near = select(size < large, size.apply(Op.ADD, large, STRICT).apply(Op.SUB, large, STRICT), size)

    def signed(value: Term) -> Term:
        return (value.bits_as(bits) | (x.bits_as(bits) & (1 << (bits.bits - 1)))).bits_as(x.type)

    if name == "round":
        return signed(near)
    if name == "trunc":
        return signed(select(near > size, near.minus(1), near))
    near = signed(near)
    return select(near > x, near.minus(1), near) if name == "floor" else signed(select(near < x, near.plus(1), near))


# On half floats these round after each of their steps.
_EXPANSIONS_BEFORE_HALF: dict[Op, Callable[..., Term | None]] = {
    Op.MOD: _float_modulo,
    Op.DIV_TO_ZERO: lambda e, a, b: (a / b).call("trunc"),
    Op.LERP: _lerp,
}

_EXPANSIONS: dict[Op, Callable[..., Term | None]] = {
    Op.CAST: _cast,
    Op.SATURATING_CAST: _saturating_cast,
    Op.SELECT: _select,
    Op.ABSD: _distance,
    Op.SHL: _shift,
    Op.SHR: _shift,
    Op.ROUNDING_SHIFT_LEFT: _rounding_shift,
    Op.ROUNDING_SHIFT_RIGHT: _rounding_shift,
    Op.HALVING_ADD: _halving_add,
    Op.ROUNDING_HALVING_ADD: _halving_add,
    Op.HALVING_SUB: lambda e, a, b: ((a ^ b) >> 1) - (~a & b),
    Op.MUL_HIGH: _multiply_high,
    Op.WINDOWED: lambda e, a, b: a + b,
    Op.DISTANCE_SUMS: lambda e, a, b: a.at_least(b) - a.at_most(b),
    Op.MUL_SHIFT_RIGHT: _scaled_product,
    Op.ROUNDING_MUL_SHIFT_RIGHT: _scaled_product,
}
