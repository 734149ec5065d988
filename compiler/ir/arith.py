"""Constructors that simplify as they build. A Python number takes the other operand's type."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import islice

from farm.compiler.ir.constants import fold_constants
from farm.compiler.ir.expr import (
    EFFECTS,
    FALSE,
    LIKELY_FALSE,
    LIKELY_TRUE,
    STRICT,
    TRUE,
    ZERO,
    Expr,
    Op,
    const,
    i32,
    make,
)
from farm.compiler.ir.linear import Terms, accumulate, difference, is_index, join, split
from farm.compiler.ir.prove import at_most, is_never_positive
from farm.compiler.ir.ranges import alignment, typed_range, value_range
from farm.compiler.ir.types import BOOL, I32, Type
from farm.compiler.ir.walk import fold

Operand = Expr | float

# Past this a sum is cut into pieces, so that building one term by term stays linear.
_MOST_TERMS = 48
# On constants, their ranges are their values.
_FIXED_POINT = frozenset(op for op in Op if Op.SATURATING_ADD <= op <= Op.ROUNDING_MUL_SHIFT_RIGHT)


def _as(type_: Type, operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else const(type_, operand)


def _node(op: Op, type_: Type, args: tuple[Expr, ...], flag: int = 0, name: str = "") -> Expr:
    if all(arg.op is Op.CONST for arg in args) and (folded := fold_constants(op, type_, args, name)) is not None:
        return folded
    made = make(op, type_, args, name, flag)
    if op in _FIXED_POINT and made.height == 1 and not made.reads and (limits := value_range(made))[0] == limits[1]:
        return const(type_, limits[0])
    return made


def _combine(a: Expr, b: Expr, sign: int) -> Expr:
    terms, constant = split(a)
    constant += accumulate(terms, b, sign)
    if len(terms) > _MOST_TERMS:
        return make(Op.ADD if sign > 0 else Op.SUB, I32, (a, b))
    return join(terms, constant)


def _may_cancel(a: Expr) -> bool:
    """Tells whether it may be dropped, with what it reads, where no value of it matters. A float may be NaN."""
    return a.type.is_integer and EFFECTS not in a.reads


def _is_halved(e: Expr) -> bool:
    """Tells whether it scales float data down by a small power of two, which commutes with rounding."""
    if e.op is not Op.MUL or e.value or not e.type.is_float or e.type.bits < 32 or not e.reads:
        return False
    return e.args[1].op is Op.CONST and 2**-16 < e.args[1].number < 1 and math.frexp(e.args[1].number)[0] == 0.5


def add(a: Expr, other: Operand, flag: int = 0) -> Expr:
    b = _as(a.type, other)
    if is_index(a) and is_index(b):
        return _combine(a, b, 1)
    if a.op is Op.CONST:
        a, b = b, a
    if not flag and b.op is Op.CONST:
        if b.value == 0:
            return a
        if a.op is Op.ADD and a.type.is_integer and a.args[1].op is Op.CONST:
            return add(a.args[0], a.args[1].value + b.value)
    if not flag and _is_halved(a) and _is_halved(b) and a.args[1] is b.args[1]:
        return mul(add(a.args[0], b.args[0]), a.args[1])
    return _node(Op.ADD, a.type, (a, b), flag)


def sub(a: Expr, other: Operand, flag: int = 0) -> Expr:
    b = _as(a.type, other)
    if is_index(a) and is_index(b):
        return _combine(a, b, -1)
    if not flag and b.is_const(0):
        return a
    if a is b and _may_cancel(a):
        return const(a.type, 0)
    return _node(Op.SUB, a.type, (a, b), flag)


def neg(a: Expr) -> Expr:
    return sub(const(a.type, 0), a)


def mul(a: Expr, other: Operand, flag: int = 0) -> Expr:
    b = _as(a.type, other)
    if a.op is Op.CONST:
        a, b = b, a
    if b.op is Op.CONST:
        if is_index(a):
            terms: Terms = {}
            return join(terms, accumulate(terms, a, b.value))
        if b.value == 1 and not flag:
            return a
        if b.value == 0 and _may_cancel(a):
            return b
        if not flag and _is_halved(a) and 2**-16 < abs(b.number) < 1:
            return mul(a.args[0], a.args[1].number * b.number)
        if a.op is Op.MUL and a.args[1].op is Op.CONST and a.type.is_integer:
            return mul(a.args[0], a.args[1].value * b.value)
    elif is_index(a) and is_index(b) and a.rank > b.rank:
        a, b = b, a
    return _node(Op.MUL, a.type, (a, b), flag)


def div(a: Expr, other: Operand, flag: int = 0) -> Expr:
    b = _as(a.type, other)
    if b.op is Op.CONST and a.op is not Op.CONST:
        if a.type.is_float:
            if not flag and a.type.bits >= 32 and 1e-30 < abs(b.number) < 1e30 and math.frexp(b.number)[0] == 0.5:
                return mul(a, 1 / b.number)
        elif b.value == 1:
            return a
        elif is_index(a):
            if b.value == 0:
                return b
            if b.value > I32.min:
                return mul(_index_div(a, abs(b.value)), 1 if b.value > 0 else -1)
    return _node(Op.DIV, a.type, (a, b), flag)


def _separate(a: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Gives (q, r) such that a == q * divisor + r, with as much as possible in q."""
    terms, constant = split(a)
    whole = {atom: c // divisor for atom, c in terms.items() if c % divisor == 0}
    rest = {atom: c for atom, c in terms.items() if c % divisor}
    # A large constant stays with its terms, which might overflow without it.
    kept = constant % divisor if abs(constant) < 1 << 24 or not rest else constant
    return join(whole, (constant - kept) // divisor), join(rest, kept)


def _only_quotient(e: Expr, divisor: int) -> int | None:
    low, high = value_range(e)
    return int(low // divisor) if high - low < divisor and low // divisor == high // divisor else None


def _index_div(a: Expr, divisor: int) -> Expr:
    whole, rest = _separate(a, divisor)
    if (quotient := _only_quotient(rest, divisor)) is not None:
        return add(whole, quotient)
    terms, constant = split(rest)
    common = math.gcd(divisor, *terms.values())
    rest, divisor = join({atom: c // common for atom, c in terms.items()}, constant // common), divisor // common
    if rest.op is Op.DIV and rest.args[1].op is Op.CONST and 0 < rest.args[1].value * divisor <= I32.max:
        rest, divisor = rest.args[0], rest.args[1].value * divisor
    return add(whole, make(Op.DIV, I32, (rest, i32(divisor))))


def ceil_div(a: Expr, other: Operand) -> Expr:
    return div(add(a, sub(_as(a.type, other), 1)), other)


def mod(a: Expr, other: Operand, flag: int = 0) -> Expr:
    b = _as(a.type, other)
    if b.op is Op.CONST and a.type.is_integer:
        divisor = abs(b.value)
        if is_index(a) and divisor <= I32.max:
            if divisor == 0:
                return b
            modulus, remainder = alignment(a)
            if modulus % divisor == 0:
                return i32(remainder % divisor)
            rest = _separate(a, divisor)[1]
            if (quotient := _only_quotient(rest, divisor)) is not None:
                return add(rest, -quotient * divisor)
            return make(Op.MOD, I32, (rest, i32(divisor)))
        low, high = value_range(a)
        if low >= 0 and high < divisor:
            return a
    return _node(Op.MOD, a.type, (a, b), flag)


_ANY_BITS = frozenset((Op.SHL, Op.CAST, Op.SATURATING_CAST, Op.REINTERPRET, Op.SATURATING_ADD, Op.SATURATING_SUB))
_ANY_BITS |= {Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SHR, Op.ROUNDING_SHIFT_LEFT, Op.ROUNDING_SHIFT_RIGHT}


def _may_be_extreme(clamped: Expr) -> bool:
    """Tells whether what it clamps may well lie at an end of int32, so that an offset must stay outside the clamp."""
    pending = list(clamped.args)
    for e in islice(pending, 16):
        if e.op in _ANY_BITS or e.op is Op.PARAM:
            if max(map(abs, value_range(e))) >= 1 << 30:
                return True
        elif e.op in (Op.MIN, Op.MAX, Op.SUM):
            # A parameter that is added to something must leave room for that.
            pending += [arg for arg in e.args if e.op is not Op.SUM or arg.op is not Op.PARAM]
    return False


def _choices(op: Op, e: Expr) -> list[Expr]:
    """Gives the operands of a nest of minima (or maxima), seen through constant offsets."""
    found: list[Expr] = []
    pending = [(e, 0)]
    while pending:
        e, offset = pending.pop()
        core, shift = (e.args[0], e.value) if e.op is Op.SUM and e.ints == (1,) else (e, 0)
        if core.op is op and len(found) + len(pending) < 5 and not (offset + shift and _may_be_extreme(core)):
            pending += [(arg, offset + shift) for arg in core.args]
        else:
            found.append(add(e, offset) if offset else e)
    return found


def _extreme(op: Op, a: Expr, b: Expr, flag: int = 0) -> Expr:
    if a is b:
        return a
    if a.type.is_integer:
        below = at_most if is_index(a) and is_index(b) else _range_at_most
        if below(a, b):
            return a if op is Op.MIN else b
        if below(b, a):
            return b if op is Op.MIN else a
        if below is at_most:
            return _index_extreme(op, a, b)
    # The second operand is the result when the first is NaN, which keeps clamped junk in range.
    if not flag and (a.op is Op.CONST or (b.reads and not a.reads)):
        a, b = b, a
    if a.type.is_float and not flag and b.op is Op.CONST and _is_clamped_within(op, a, b.number):
        return a
    return _node(op, a.type, (a, b), flag)


def _is_clamped_within(op: Op, e: Expr, limit: float) -> bool:
    """Tells whether a float has been limited on that side already, and so is no NaN either."""
    while e.op in (Op.MIN, Op.MAX) and e.args[1].op is Op.CONST:
        if not (e.args[1].number <= limit if op is Op.MIN else e.args[1].number >= limit):
            return False
        if e.op is op:
            return True
        e = e.args[0]
    return False


def _range_at_most(a: Expr, b: Expr) -> bool:
    return typed_range(a)[1] <= typed_range(b)[0]


def _index_extreme(op: Op, a: Expr, b: Expr) -> Expr:
    choices = _choices(op, a) + _choices(op, b)
    best: dict[tuple[object, ...], Expr] = {}
    for choice in choices:
        terms, constant = split(choice)
        rival = best.setdefault(key := (*terms, *terms.values()), choice)
        if (constant < split(rival)[1]) == (op is Op.MIN):
            best[key] = choice
    kept = sorted(best.values() if len(best) < len(choices) else (a, b), key=lambda e: (not e.free, e.rank))
    return reduce(lambda x, y: make(op, I32, (x, y)), kept)


def minimum(a: Expr, other: Operand, flag: int = 0) -> Expr:
    return _extreme(Op.MIN, a, _as(a.type, other), flag)


def maximum(a: Expr, other: Operand, flag: int = 0) -> Expr:
    return _extreme(Op.MAX, a, _as(a.type, other), flag)


def clamp(a: Expr, low: Operand, high: Operand) -> Expr:
    return maximum(minimum(a, high), low)


def _ordered(op: Op, a: Expr, b: Expr) -> Expr:
    if a.type.is_integer:
        gap = op is Op.LT
        if is_index(a) and is_index(b):
            terms, constant = difference(a, b)
            if is_never_positive(terms, constant + gap):
                return TRUE
            if is_never_positive({atom: -c for atom, c in terms.items()}, 1 - gap - constant):
                return FALSE
        elif a is b and _may_cancel(a):
            return FALSE if gap else TRUE
        elif typed_range(a)[1] + gap <= typed_range(b)[0]:
            return TRUE
        elif typed_range(a)[0] + gap > typed_range(b)[1]:
            return FALSE
    return _node(op, BOOL, (a, b))


def lt(a: Expr, other: Operand) -> Expr:
    return _ordered(Op.LT, a, _as(a.type, other))


def le(a: Expr, other: Operand) -> Expr:
    return _ordered(Op.LE, a, _as(a.type, other))


def gt(a: Expr, other: Operand) -> Expr:
    return lt(_as(a.type, other), a)


def ge(a: Expr, other: Operand) -> Expr:
    return le(_as(a.type, other), a)


def eq(a: Expr, other: Operand) -> Expr:
    b = _as(a.type, other)
    if a.type.is_integer:
        if a is b:
            return TRUE
        if lt(a, b) is TRUE or lt(b, a) is TRUE:
            return FALSE
    return _node(Op.EQ, BOOL, (b, a) if a.op is Op.CONST else (a, b))


def ne(a: Expr, other: Operand) -> Expr:
    return invert(eq(a, other))


def invert(a: Expr) -> Expr:
    if a.op is Op.NOT:
        return a.args[0]
    if a.op in (Op.LT, Op.LE) and a.args[0].type.is_integer:
        return make(Op.LE if a.op is Op.LT else Op.LT, BOOL, a.args[::-1])
    return _node(Op.NOT, a.type, (a,))


def _bitwise(op: Op, a: Expr, b: Expr) -> Expr:
    if a.op is Op.CONST:
        a, b = b, a
    if a is b and op is not Op.XOR:
        return a
    if a is b and _may_cancel(a):
        return const(a.type, 0)
    if b.op is Op.CONST:
        if b.value == 0:
            return b if op is Op.AND else a
        if b.value == a.type.wrap(-1):
            return a if op is Op.AND else b if op is Op.OR else invert(a)
        if op is Op.AND and is_index(a) and 0 < b.value < 1 << 30 and b.value & (b.value + 1) == 0:
            return mod(a, b.value + 1)
    return _node(op, a.type, (a, b))


def both(a: Expr, other: Operand) -> Expr:
    return _bitwise(Op.AND, a, _as(a.type, other))


def either(a: Expr, other: Operand) -> Expr:
    return _bitwise(Op.OR, a, _as(a.type, other))


def xor(a: Expr, other: Operand) -> Expr:
    return _bitwise(Op.XOR, a, _as(a.type, other))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(both, conditions, TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    """Splits a condition into parts that all hold exactly when it does."""
    found: dict[Expr, None] = {}
    pending, seen = [condition], set()
    while pending:
        if (e := pending.pop()) in seen:
            continue
        seen.add(e)
        if e.op is Op.AND:
            pending += e.args[::-1]
        elif e.op is Op.NOT and e.args[0].op is Op.OR:
            pending += [invert(arg) for arg in e.args[0].args[::-1]]
        elif e is not TRUE:
            found[e] = None
    return list(found)


def select(condition: Expr, a: Expr, other: Operand, likely: int = 0) -> Expr:
    b = _as(a.type, other)
    if condition is TRUE or a is b:
        return a
    if condition is FALSE:
        return b
    if condition.op is Op.NOT:
        swapped = {LIKELY_TRUE: LIKELY_FALSE, LIKELY_FALSE: LIKELY_TRUE}.get(likely, 0)
        return make(Op.SELECT, a.type, (condition.args[0], b, a), value=swapped)
    return make(Op.SELECT, a.type, (condition, a, b), value=likely)


def _shift(op: Op, a: Expr, amount: Expr) -> Expr:
    if amount.op is Op.CONST:
        count = amount.value
        if count == 0:
            return a
        if count < 0:
            op, count = (Op.SHR if op is Op.SHL else Op.SHL), -count
        # A left shift may be meant to lose bits, which a product of indices may not.
        if op is Op.SHR and is_index(a) and count < 31:
            return div(a, 1 << count)
        amount = const(a.type.unsigned(), count)
    return _node(op, a.type, (a, amount))


def shl(a: Expr, amount: Operand) -> Expr:
    return _shift(Op.SHL, a, _as(a.type.unsigned(), amount))


def shr(a: Expr, amount: Operand) -> Expr:
    return _shift(Op.SHR, a, _as(a.type.unsigned(), amount))


def fits(e: Expr, type_: Type) -> bool:
    """Tells whether every value of the integer `e` is one of the integer type's."""
    return type_.holds(*typed_range(e))


def cast(type_: Type, a: Expr, flag: int = 0) -> Expr:
    while (
        a.op is Op.CAST
        and a.type is not type_
        and (type_.is_integer and a.type.is_integer and a.args[0].type.is_integer)
        and (type_.bits <= a.type.bits or fits(a.args[0], a.type))
    ):
        a = a.args[0]
    return a if a.type is type_ else _node(Op.CAST, type_, (a,), flag)


def unwidened(e: Expr) -> Expr:
    """Strips the casts that widen an integer and keep its value."""
    while e.op is Op.CAST and e.type.is_integer and (inner := e.args[0]).type.is_integer:
        if inner.type.is_bool or inner.type.bits > e.type.bits or not fits(inner, e.type):
            break
        e = inner
    return e


def saturating_cast(type_: Type, a: Expr) -> Expr:
    if a.type is type_ or (a.type.is_integer and type_.is_integer and fits(a, type_)):
        return cast(type_, a)
    return _node(Op.SATURATING_CAST, type_, (a,))


def reinterpret(type_: Type, a: Expr) -> Expr:
    if a.op is Op.REINTERPRET:
        a = a.args[0]
    if a.type is type_ or (a.type.is_integer and type_.is_integer):
        return cast(type_, a)
    return _node(Op.REINTERPRET, type_, (a,))


_WITH_FLAG = {Op.ADD: add, Op.SUB: sub, Op.MUL: mul, Op.DIV: div, Op.MOD: mod, Op.MIN: minimum, Op.MAX: maximum}
_BINARY: dict[Op, Callable[[Expr, Expr], Expr]] = {
    **{Op.EQ: eq, Op.NE: ne, Op.LT: lt, Op.LE: le, Op.GT: gt, Op.GE: ge},
    **{Op.AND: both, Op.OR: either, Op.XOR: xor, Op.SHL: shl, Op.SHR: shr},
}
_NEVER_FOLDED = frozenset(
    (
        Op.CALL,
        Op.LOAD,
        Op.TRACE,
        Op.EXTERN,
        Op.PRINT,
        Op.REQUIRE,
        Op.ANSWER,
        Op.SHAPE,
        Op.WINDOWED,
        Op.SCAN,
        Op.MATRIX_DOT,
        Op.SHUFFLE,
    )
)


def rebuild(e: Expr, args: Sequence[Expr]) -> Expr:
    """Gives the operation of `e` on other operands, simplified."""
    op = e.op
    if not args:
        return e
    if op is Op.SUM:
        return _rebuild_sum(e, args)
    if op in _WITH_FLAG:
        return _WITH_FLAG[op](args[0], args[1], e.value)
    if op in _NEVER_FOLDED:
        return make(op, e.type, tuple(args), e.name, e.value, e.ints)
    if op in _BINARY:
        return _BINARY[op](args[0], args[1])
    match op:
        case Op.CAST:
            return cast(e.type, args[0], e.value)
        case Op.SELECT:
            return select(args[0], args[1], args[2], e.value)
        case Op.NOT:
            return invert(args[0])
        case Op.SATURATING_CAST:
            return saturating_cast(e.type, args[0])
        case Op.REINTERPRET:
            return reinterpret(e.type, args[0])
        case Op.AT_MOST if at_most(args[0], args[1]):
            return args[0]
        case Op.AT_LEAST if at_most(args[1], args[0]):
            return args[0]
    return _node(op, e.type, tuple(args), e.value, e.name)


def with_operands(e: Expr, args: Sequence[Expr]) -> Expr:
    """Rebuilds the node, unless its operands are the same or a walk gave none."""
    return e if not args or tuple(args) == e.args else rebuild(e, args)


def _rebuild_sum(e: Expr, args: Sequence[Expr]) -> Expr:
    terms: Terms = {}
    constant, data = e.value, ZERO
    for arg, coefficient in zip(args, e.ints, strict=True):
        if arg.reads:
            data = add(data, mul(arg, coefficient))
        else:
            constant += accumulate(terms, arg, coefficient)
    return join(terms, constant) if data is ZERO else add(data, join(terms, constant))


def strictly(e: Expr, args: Sequence[Expr]) -> Expr:
    """Gives the node on other operands, marked to round exactly as written if it is a float operation."""
    if e.type.is_float and (e.op in _WITH_FLAG or e.op in (Op.MATH, Op.LERP)):
        return make(e.op, e.type, tuple(args), e.name, STRICT)
    return make(e.op, e.type, tuple(args), e.name, e.value, e.ints)


class Substitution:
    """Replaces variables. What it has done is remembered, so one object should serve a whole statement."""

    def __init__(self, values: Mapping[str, Expr]) -> None:
        self._values = values
        self._names = frozenset(values)
        self._memo: dict[Expr, Expr] = {}

    def __call__(self, e: Expr) -> Expr:
        return e if self._names.isdisjoint(e.free) else fold(e, self._combine, self._memo, self._operands)

    def _operands(self, e: Expr) -> Sequence[Expr]:
        return () if self._names.isdisjoint(e.free) else e.args

    def _combine(self, e: Expr, args: list[Expr]) -> Expr:
        if e.op is Op.VAR:
            return self._values.get(e.name, e)
        return rebuild(e, args)


def substitute(e: Expr, name: str, value: Expr) -> Expr:
    return Substitution({name: value})(e)


class Rewrite:
    """Applies `rule` to each node, operands first. It gets the node already rebuilt on the new operands."""

    def __init__(self, rule: Callable[[Expr], Expr], known: Mapping[Expr, Expr] | None = None) -> None:
        self._rule = rule
        self._memo: dict[Expr, Expr] = dict(known or {})

    def __call__(self, e: Expr) -> Expr:
        return fold(e, self._combine, self._memo)

    def _combine(self, e: Expr, args: list[Expr]) -> Expr:
        return self._rule(with_operands(e, args))


def replacing(known: Mapping[Expr, Expr]) -> Rewrite:
    """Makes a rewrite that replaces whole subexpressions."""
    return Rewrite(lambda e: e, known)
