"""The least and greatest value of an integer expression, and its remainder. Both are cached on the node."""

from __future__ import annotations

import math

from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.linear import is_index
from farm.compiler.ir.walk import nodes

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)

# The operations whose value is their first operand.
TRANSPARENT = frozenset((Op.LIKELY, Op.LIKELY_IF_INNERMOST, Op.STRICT_FLOAT, Op.MEMOIZE_TAG, Op.PROMISE_CLAMPED))
TRANSPARENT |= {Op.PRINT, Op.REQUIRE, Op.TRACE, Op.AT_MOST, Op.AT_LEAST}


def value_range(e: Expr) -> Range:
    """Gives the least and greatest value, which are infinite for a float or an index with no known limit."""
    if e.known_range is None:
        for node in nodes((e,), _lacks_range):
            node.known_range = _fitted(node)
    assert e.known_range is not None
    return e.known_range


def typed_range(e: Expr) -> Range:
    """Gives `value_range`, cut down to what the type holds."""
    low, high = value_range(e)
    return max(low, e.type.min), min(high, e.type.max)


def ceiling_of(e: Expr) -> float:
    """Gives the constant that a float's last operation limits it to, so that it is no NaN either. Or else infinity."""
    return e.args[1].number if e.op is Op.MIN and e.args[1].op is Op.CONST else math.inf


def _lacks_range(e: Expr) -> bool:
    return e.known_range is None


def _fitted(e: Expr) -> Range:
    if not e.type.is_integer:
        return UNBOUNDED
    low, high = exact_range(e)
    if e.type.holds(low, high):
        return low, high
    if is_index(e) and e.op in _NEVER_WRAP and low <= e.type.max and high >= e.type.min:
        return (low if low >= e.type.min else -math.inf), (high if high <= e.type.max else math.inf)
    return UNBOUNDED if is_index(e) else (e.type.min, e.type.max)


_NEVER_WRAP = frozenset((Op.SUM, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX, Op.SELECT, Op.BUFFER_EXTENT, Op.VAR))
_NEVER_WRAP |= TRANSPARENT


def product_range(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def arithmetic_range(op: Op, a: Range, b: Range) -> Range:
    """Gives the range of a sum, a difference or a product."""
    if op is Op.MUL:
        return product_range(a, b)
    return (a[0] + b[0], a[1] + b[1]) if op is Op.ADD else (a[0] - b[1], a[1] - b[0])


def _floor_div(a: float, b: float) -> float:
    return a if math.isinf(a) else a // b


def exact_range(e: Expr) -> Range:
    """Gives the range of the operation's result before it wraps into its type."""
    op, t = e.op, e.type
    if op is Op.CONST:
        return e.value, e.value
    if op is Op.SUM:
        low: float = e.value
        high: float = e.value
        for atom, coefficient in zip(e.args, e.ints, strict=True):
            least, most = value_range(atom)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high
    if op is Op.VAR or op is Op.PARAM:
        if not e.ints:
            return UNBOUNDED
        return (e.ints[0] if e.ints[0] > t.min else -math.inf), (e.ints[1] if e.ints[1] < t.max else math.inf)
    if op is Op.BUFFER_EXTENT:
        return 0, math.inf
    if op in TRANSPARENT:
        return value_range(e.args[0])
    if op is Op.SELECT:
        a, b = value_range(e.args[1]), value_range(e.args[2])
        return min(a[0], b[0]), max(a[1], b[1])
    if op is Op.DOT:
        factors = [typed_range(arg) for arg in e.args]
        parts = [factors[0], *map(product_range, factors[1::2], factors[2::2])]
        return sum(part[0] for part in parts), sum(part[1] for part in parts)
    if op is Op.MATRIX_DOT or op is Op.SHUFFLE:
        return UNBOUNDED
    if op in (Op.CALL, Op.LOAD, Op.EXTERN, Op.ANSWER, Op.SHAPE) or not e.args or not e.args[0].type.is_integer:
        return UNBOUNDED
    read = value_range if is_index(e) and op is not Op.CAST else typed_range
    if len(e.args) == 1:
        return _unary_range(e, read(e.args[0]))
    return _binary_range(e, read(e.args[0]), read(e.args[1]))


def _unary_range(e: Expr, a: Range) -> Range:
    match e.op:
        case Op.CAST:
            return a
        case Op.SATURATING_CAST:
            return _saturated(e, a)
        case Op.ABS:
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case Op.POPCOUNT | Op.LEADING_ZEROS | Op.TRAILING_ZEROS:
            return 0, e.type.bits
    return UNBOUNDED


def _saturated(e: Expr, a: Range) -> Range:
    return min(max(a[0], e.type.min), e.type.max), max(min(a[1], e.type.max), e.type.min)


def _binary_range(e: Expr, a: Range, b: Range) -> Range:
    match e.op:
        case Op.ADD | Op.SUB | Op.MUL:
            return arithmetic_range(e.op, a, b)
        case Op.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case Op.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case Op.DIV:
            if b[0] > 0 and b[1] < math.inf:
                return min(_floor_div(a[0], d) for d in b), max(_floor_div(a[1], d) for d in b)
            if b[0] >= 0:
                return min(a[0], 0), max(a[1], 0)
            return -max(-a[0], a[1]), max(-a[0], a[1])
        case Op.MOD:
            most = max(-b[0], b[1], 1) - 1
            return 0, min(most, a[1]) if a[0] >= 0 else most
        case Op.ABSD:
            return 0, max(a[1] - b[0], b[1] - a[0])
        case Op.AND if a[0] >= 0 or b[0] >= 0:
            return 0, min(side[1] for side in (a, b) if side[0] >= 0)
        case Op.OR | Op.XOR if a[0] >= 0 and b[0] >= 0 and max(a[1], b[1]) < math.inf:
            return max(a[0], b[0]) if e.op is Op.OR else 0, (1 << int(max(a[1], b[1])).bit_length()) - 1
        case Op.SHR if b[0] >= 0:
            scales = [1 << int(min(amount, e.type.bits)) for amount in b]
            return min(_floor_div(a[0], d) for d in scales), max(_floor_div(a[1], d) for d in scales)
        case Op.SHL if b[0] >= 0 and b[1] < e.type.bits:
            return product_range(a, (1 << int(b[0]), 1 << int(b[1])))
        case Op.MUL_HIGH if math.isfinite(sum(map(abs, (*a, *b)))):
            low, high = product_range(a, b)
            return int(low) >> e.type.bits, int(high) >> e.type.bits
        case Op.SATURATING_ADD | Op.SATURATING_SUB:
            return _saturated(e, arithmetic_range(Op.ADD if e.op is Op.SATURATING_ADD else Op.SUB, a, b))
        case Op.HALVING_ADD | Op.ROUNDING_HALVING_ADD | Op.HALVING_SUB:
            whole = arithmetic_range(Op.SUB if e.op is Op.HALVING_SUB else Op.ADD, a, b)
            return _scaled_down(whole, 1, rounds=e.op is Op.ROUNDING_HALVING_ADD)
        case Op.ROUNDING_SHIFT_RIGHT if 0 <= b[0] == b[1] < e.type.bits:
            return _scaled_down(a, int(b[0]), rounds=True)
        case Op.MUL_SHIFT_RIGHT | Op.ROUNDING_MUL_SHIFT_RIGHT if (count := e.args[2]).op is Op.CONST:
            product = product_range(typed_range(e.args[0]), typed_range(e.args[1]))
            if count.value < 2 * e.type.bits:
                return _saturated(e, _scaled_down(product, count.value, e.op is Op.ROUNDING_MUL_SHIFT_RIGHT))
    return UNBOUNDED


def _scaled_down(a: Range, count: int, rounds: bool) -> Range:
    half = (1 << count) // 2 if rounds else 0
    return _floor_div(a[0] + half, 1 << count), _floor_div(a[1] + half, 1 << count)


def alignment(e: Expr) -> tuple[int, int]:
    """Gives the modulus and remainder of an index. A modulus of 0 means that it equals the remainder."""
    if e.known_alignment is None:
        for node in nodes((e,), lambda node: node.known_alignment is None):
            modulus, remainder = _alignment(node) if is_index(node) else (1, 0)
            node.known_alignment = modulus, remainder % modulus if modulus else remainder
    assert e.known_alignment is not None
    return e.known_alignment


def _alignment(e: Expr) -> tuple[int, int]:
    match e.op:
        case Op.CONST:
            return 0, e.value
        case Op.SUM:
            parts = [(alignment(atom), c) for atom, c in zip(e.args, e.ints, strict=True)]
            return math.gcd(*[m * c for (m, _), c in parts]), e.value + sum(r * c for (_, r), c in parts)
        case Op.MUL:
            (m, r), (n, s) = alignment(e.args[0]), alignment(e.args[1])
            return math.gcd(m * n, m * s, n * r), r * s
        case Op.MIN | Op.MAX | Op.SELECT:
            (m, r), (n, s) = alignment(e.args[-2]), alignment(e.args[-1])
            return math.gcd(m, n, r - s), r
        case Op.MOD if e.args[1].op is Op.CONST and e.args[1].value > 0:
            m, r = alignment(e.args[0])
            return math.gcd(m, e.args[1].value), r
    return 1, 0
