"""Expressions: immutable and interned, so equality is identity and analyses are cached on the node.

`make` builds exactly the node asked for. The language records algorithms that way, so the reference
evaluator sees what the user wrote. Lowering builds through `ir.arith`, which simplifies.
"""

from __future__ import annotations

import struct
import weakref
import zlib
from enum import IntEnum, auto

from farm.compiler.ir.types import BOOL, HANDLE, I32, Type


class Op(IntEnum):
    """Operands have the node's own type unless a comment says otherwise."""

    # Leaves.
    CONST = auto()  # `value`
    STRING = auto()  # `name` is the text; only among the operands of PRINT, REQUIRE and requirements
    VAR = auto()  # `name`: a Var, an RVar or a loop counter; int32. `ints` may hold its least and greatest value
    PARAM = auto()  # `name`: a scalar input
    BUFFER_MIN = auto()  # of dimension `value` of the input or output buffer `name`; int32
    BUFFER_EXTENT = auto()
    BUFFER_STRIDE = auto()
    UNDEF = auto()  # a store of this value is skipped

    CALL = auto()  # element `value` of the Func or input buffer `name`, at int32 coordinates

    CAST = auto()  # from any type; to bool it keeps the low bit
    SATURATING_CAST = auto()
    REINTERPRET = auto()

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # Euclidean on integers, and 0 for a zero divisor
    MOD = auto()  # likewise; a - b * floor(a / b) on floats
    DIV_TO_ZERO = auto()
    MOD_TO_ZERO = auto()
    MIN = auto()  # a < b ? a : b
    MAX = auto()  # a > b ? a : b
    ABS = auto()  # of a signed integer: the unsigned type
    ABSD = auto()  # likewise
    LERP = auto()  # (a, b, weight); the weight is unsigned or float

    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()
    AND = auto()  # bitwise, which on bools is logical
    OR = auto()
    XOR = auto()
    NOT = auto()
    SELECT = auto()  # (condition, if true, if false); both arms are evaluated

    SHL = auto()  # the amount has the same width and either signedness; a negative one shifts the other way
    SHR = auto()
    POPCOUNT = auto()
    LEADING_ZEROS = auto()
    TRAILING_ZEROS = auto()

    # Fixed point, computed as if without overflow. The widening operations are casts and plain arithmetic.
    SATURATING_ADD = auto()
    SATURATING_SUB = auto()
    HALVING_ADD = auto()  # floor((a + b) / 2)
    HALVING_SUB = auto()  # floor((a - b) / 2), wrapped
    ROUNDING_HALVING_ADD = auto()  # floor((a + b + 1) / 2)
    ROUNDING_SHIFT_RIGHT = auto()  # (a + half) >> b; amounts as for SHR
    ROUNDING_SHIFT_LEFT = auto()
    MUL_SHIFT_RIGHT = auto()  # (a, b, unsigned q): saturate((a * b) >> q)
    ROUNDING_MUL_SHIFT_RIGHT = auto()

    MATH = auto()  # `name` is a key of MATH_ARITY, on floats; the is_* tests give bool
    EXTERN = auto()  # the C function `name`, on scalars of any type

    # These give their first operand.
    LIKELY = auto()
    LIKELY_IF_INNERMOST = auto()
    STRICT_FLOAT = auto()
    MEMOIZE_TAG = auto()  # (value, cache keys...)
    PROMISE_CLAMPED = auto()  # (value, low, high): bounds inference may assume it, and nothing checks
    PRINT = auto()  # (value, condition, parts...): if the condition holds, prints the parts with nothing between
    REQUIRE = auto()  # (value, condition, parts...): unless it holds, fails with the parts as the message

    # The language's own, replaced before an Algorithm is made. `name` says which.
    PLACEHOLDER = auto()

    # Only lowering makes the rest.
    SUM = auto()  # `value` + sum(coefficient * operand), with `ints` as the coefficients; int32
    LOAD = auto()  # element number `args[0]` of the buffer `name`
    # (value, limit): the value, which a guard around it keeps within the limit. `value` is 1 if that may be far off.
    AT_MOST = auto()
    AT_LEAST = auto()
    MUL_HIGH = auto()  # the high half of the double-width product
    DOT = auto()  # (total, a0, b0, a1, b1, ...): the total plus the widened products; only as a vector instruction
    DISTANCE_SUMS = auto()  # of bytes: uint32 lanes with the same total as those of ABSD, for a sum across lanes
    ANSWER = auto()  # end number `value` of the SHAPEs among the operands, after a query of the C function `name`
    SHAPE = auto()  # a buffer of this type in a bounds query: the low and high end of each dimension
    TRACE = auto()  # (value, coordinates...): reports event `ints[0]` on element `ints[1]` of the Func `name`
    ADDRESS = auto()  # (a LOAD): the low bits of where it would read, as a uint32; only in a GPU kernel
    # (start, place): their sum. Each `ints[0]` lanes share a start, from which `ints[1]` elements may be read.
    WINDOWED = auto()
    SCAN = auto()  # each lane of the operand, combined with all before it by the Op in `value`
    # (total, 8 factors, 8 factors, 8 factors): two uniform rows times the even or, if `value` is 1, the odd lanes of
    # the last eight. Each 4 lanes of the total are a 2x2 tile, which lies row by row if `ints[0]` is 1.
    MATRIX_DOT = auto()
    SHUFFLE = auto()  # the lanes `ints` of its two operands, one after the other


class TraceEvent(IntEnum):
    """The values are those of the C ABI."""

    LOAD = 0
    STORE = 1
    BEGIN_REALIZATION = 2
    END_REALIZATION = 3
    PRODUCE = 4
    END_PRODUCE = 5
    CONSUME = 6
    END_CONSUME = 7
    BEGIN_PIPELINE = 8
    END_PIPELINE = 9
    TAG = 10


# The fields of one dimension of a buffer, in the order of the C ABI.
BUFFER_FIELDS = {Op.BUFFER_MIN: "min", Op.BUFFER_EXTENT: "extent", Op.BUFFER_STRIDE: "stride"}
DIVISIONS = (Op.DIV, Op.MOD, Op.DIV_TO_ZERO, Op.MOD_TO_ZERO)
COMPARISONS = (Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE)
# These are associative and commutative, float rounding aside.
REDUCIBLE = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)

MATH_ARITY = {
    **dict.fromkeys(("sqrt", "floor", "ceil", "round", "trunc", "exp", "log", "erf"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("fast_exp", "fast_log", "fast_sin", "fast_cos", "fast_inverse", "fast_inverse_sqrt"), 1),
    **dict.fromkeys(("is_nan", "is_inf", "is_finite"), 1),
    **dict.fromkeys(("pow", "fast_pow", "atan2"), 2),
}

# In `value` of a float operation: round exactly as written.
STRICT = 1
# Likewise: never reassociate it, though it may fuse with a product.
IN_ORDER = 2
# In `value` of an unsigned DIV_TO_ZERO: the divisor is not zero, so the processor's own division does it.
UNCHECKED = 1
# In `value` of a lowered SELECT: the arm that the interior of a loop takes.
LIKELY_TRUE, LIKELY_FALSE = 1, 2
# Likewise, in an expansion: the second arm is computed only where the condition fails.
RARELY_FALSE = 3
# In `reads` of an expression that prints, fails or calls out, so that it is never moved or dropped.
EFFECTS = "<effects>"
# An index above this height is a long chain of bounds that many stages share. Each stage takes it whole.
TALL = 40

_NOTHING: frozenset[str] = frozenset()


class Expr:
    """One node. Make it with `make`, never directly."""

    __slots__ = (
        *("op", "type", "args", "name", "value", "ints", "origin", "free", "reads", "rank", "height"),
        *("known_range", "known_alignment", "__weakref__"),
    )

    op: Op
    type: Type
    args: tuple[Expr, ...]
    name: str
    value: int  # a float in a float CONST: read that as `number`
    ints: tuple[int, ...]
    origin: object  # the language's object behind a name; always None inside an Algorithm
    free: frozenset[str]  # names of the variables below
    reads: frozenset[str]  # names of the Funcs and buffers read below
    rank: int  # a hash of the structure, the same in every process, which orders operands
    height: int
    known_range: tuple[float, float] | None
    known_alignment: tuple[int, int] | None

    @property
    def number(self) -> float:
        return self.value

    def is_const(self, value: float) -> bool:
        return self.op is Op.CONST and self.value == value

    def __repr__(self) -> str:
        from farm.compiler.ir.printer import format_expr

        return format_expr(self)


_interned: dict[tuple[object, ...], weakref.KeyedRef[tuple[object, ...], Expr]] = {}


def _forget(dead: weakref.KeyedRef[tuple[object, ...], Expr], table: dict = _interned) -> None:  # type: ignore[type-arg]
    if table.get(dead.key) is dead:
        del table[dead.key]


def make(
    op: Op,
    type_: Type,
    args: tuple[Expr, ...] = (),
    name: str = "",
    value: int = 0,
    ints: tuple[int, ...] = (),
    origin: object = None,
) -> Expr:
    """Gives the one node with these fields."""
    # Python equates 0.0 and -0.0, and no NaN with itself, so floats are told apart by their bits.
    bits = struct.unpack("<q", struct.pack("<d", value))[0] if op is Op.CONST and type_.is_float else value
    key = (op, type_.id, name, bits, ints, id(origin), *map(id, args))
    if (found := _interned.get(key)) is not None and (known := found()) is not None:
        return known
    e = Expr()
    e.op, e.type, e.args, e.name, e.value, e.ints, e.origin = op, type_, args, name, value, ints, origin
    e.known_range = e.known_alignment = None
    free = reads = _NOTHING
    if op is Op.VAR:
        free = frozenset((name,))
    elif op is Op.CALL or op is Op.LOAD:
        reads = frozenset((name,))
    elif op is Op.PRINT or op is Op.REQUIRE or op is Op.EXTERN or op is Op.TRACE:
        reads = frozenset((EFFECTS,))
    e.height = 0
    for arg in args:
        if arg.height >= e.height:
            e.height = arg.height + 1
        if not arg.free <= free:
            free = arg.free if free <= arg.free else free | arg.free
        if not arg.reads <= reads:
            reads = arg.reads if reads <= arg.reads else reads | arg.reads
    e.free, e.reads = free, reads
    text = zlib.crc32(name.encode(errors="replace")) if name else 0
    e.rank = hash((int(op), type_.id, text, bits * 2, ints, *[arg.rank for arg in args]))
    _interned[key] = weakref.KeyedRef(e, _forget, key)
    return e


def with_args(e: Expr, args: tuple[Expr, ...]) -> Expr:
    """Gives the same operation on other operands."""
    return e if args == e.args else make(e.op, e.type, args, e.name, e.value, e.ints, e.origin)


def const(type_: Type, value: float) -> Expr:
    """Makes a constant, wrapped or rounded into its type."""
    if type_.is_float:
        return make(Op.CONST, type_, value=type_.round(value))  # type: ignore[arg-type]
    return make(Op.CONST, type_, value=type_.wrap(int(value)))


def i32(value: int) -> Expr:
    return const(I32, value)


def var(name: str) -> Expr:
    return make(Op.VAR, I32, name=name)


def counter_var(name: str, extent: int) -> Expr:
    """Makes a variable that is known to lie in `range(extent)`."""
    return make(Op.VAR, I32, name=name, ints=(0, extent - 1))


def load(type_: Type, buffer: str, index: Expr) -> Expr:
    return make(Op.LOAD, type_, (index,), buffer)


def buffer_field(op: Op, buffer: str, dim: int) -> Expr:
    """Gives the field as the caller passed it, whatever is promised of it."""
    return make(op, I32, name=buffer, value=dim)


def string(text: str) -> Expr:
    return make(Op.STRING, HANDLE, name=text)


ZERO, ONE = i32(0), i32(1)
FALSE, TRUE = const(BOOL, 0), const(BOOL, 1)
