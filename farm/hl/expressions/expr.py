"""`Expr` with its operators, and `Type`. They share a module because each has methods that return the other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from farm.compiler.ir import types as ir
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import Op, const, make, string
from farm.compiler.ir.types import BOOL
from farm.hl.expressions import operators
from farm.hl.expressions.coercion import holds_every_value, literal, literal_beside, python_number, require_integers
from farm.hl.expressions.enums import TypeCode
from farm.hl.expressions.expr_text import brief_text, expr_text
from farm.hl.expressions.source_lines import note_line
from farm.hl.location import mistake

ExprLike: TypeAlias = "ExprBase | float"
_Method: TypeAlias = Callable[["ExprBase", Any], "Expr"]


def _elementwise(method: _Method, operand: ExprBase, other: Any) -> Any:
    """An operator with a NumPy array gives an array of Exprs."""
    if not hasattr(other, "__array_ufunc__"):
        return NotImplemented
    import numpy

    return numpy.frompyfunc(lambda element: method(operand, element), 1, 1)(other)


def _operator(build: operators.Binary, reflected: bool = False, adapts_literal: bool = True) -> _Method:
    def method(self: ExprBase, other: Any) -> Expr:
        if isinstance(other, ExprBase):
            mine, theirs = self.ir, other.ir
        elif (number := python_number(other)) is not None:
            mine = self.ir
            theirs = literal_beside(mine.type, number) if adapts_literal else literal(number)
        else:
            return _elementwise(method, self, other)  # type: ignore[no-any-return]
        return wrap(build(theirs, mine) if reflected else build(mine, theirs))

    return method


def _both_ways(build: operators.Binary, adapts_literal: bool = True) -> tuple[_Method, _Method]:
    return _operator(build, False, adapts_literal), _operator(build, True, adapts_literal)


def _shifts(op: Op) -> tuple[_Method, _Method]:
    by_node, reflected = _both_ways(lambda value, amount: operators.shift(op, value, amount), adapts_literal=False)

    def forward(self: ExprBase, other: Any) -> Expr:
        if not isinstance(other, ExprBase) and isinstance(amount := python_number(other), int):
            return wrap(operators.shift(op, self.ir, amount))
        return by_node(self, other)

    return forward, reflected


class ExprBase:
    """Gives the operators to all that can stand in an expression, such as a Var. `ir` is the compiler's node for it."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def ir(self) -> Node: ...

    # NumPy would otherwise treat `np.float32(2) * e` as its own business.
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__ = _both_ways(operators.add)
    __sub__, __rsub__ = _both_ways(operators.subtract)
    __mul__, __rmul__ = _both_ways(operators.multiply)
    __truediv__, __rtruediv__ = _both_ways(operators.divide)
    __floordiv__, __rfloordiv__ = _both_ways(operators.floor_divide)
    __mod__, __rmod__ = _both_ways(operators.modulo)
    __pow__, __rpow__ = _both_ways(operators.power, adapts_literal=False)
    __and__, __rand__ = _both_ways(operators.bitwise(Op.AND))
    __or__, __ror__ = _both_ways(operators.bitwise(Op.OR))
    __xor__, __rxor__ = _both_ways(operators.bitwise(Op.XOR))
    __lshift__, __rlshift__ = _shifts(Op.SHL)
    __rshift__, __rrshift__ = _shifts(Op.SHR)
    __eq__ = _operator(operators.comparison(Op.EQ))  # type: ignore[assignment]
    __ne__ = _operator(operators.comparison(Op.NE))  # type: ignore[assignment]
    __lt__ = _operator(operators.comparison(Op.LT))
    __le__ = _operator(operators.comparison(Op.LE))
    __gt__ = _operator(operators.comparison(Op.GT))
    __ge__ = _operator(operators.comparison(Op.GE))

    def __neg__(self) -> Expr:
        node = self.ir
        return wrap(operators.subtract(const(node.type, 0), node))

    def __invert__(self) -> Expr:
        node = self.ir
        require_integers("Bitwise not", node)
        return wrap(make(Op.NOT, node.type, (node,)))

    def logical_not(self) -> Expr:
        return wrap(make(Op.NOT, BOOL, (condition_node(self, "The argument of logical_not"),)))


class Expr(ExprBase):
    """A scalar expression. `Expr()` is undefined, and stands for "none" where a call allows that."""

    __slots__ = ("ir",)
    ir: Node

    def __init__(self, value: ExprLike | str | None = None) -> None:
        if isinstance(value, str):
            self.ir = string(value)
        elif (node := optional_node(value)) is not None:
            self.ir = node

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name == "ir":
                raise mistake("This Expr is undefined: it was made by Expr() and has no value.")
            raise AttributeError(f"'Expr' object has no attribute {name!r}")

    def defined(self) -> bool:
        try:
            object.__getattribute__(self, "ir")
        except AttributeError:
            return False
        return True

    def type(self) -> Type:
        return Type.from_ir(self.ir.type)

    def __bool__(self) -> NoReturn:
        text = brief_text(self.ir) if self.defined() else "undefined"
        raise ValueError(
            f"The halide.Expr ({text}) cannot be converted to a bool. If this error occurs using the 'and'/'or' "
            "keywords, consider using the '&'/'|' operators instead."
        )

    def __copy__(self) -> Expr:
        return self

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __repr__(self) -> str:
        if not self.defined():
            return "<undefined halide.Expr>"
        return f"<halide.Expr of type {'char64' if self.ir.op is Op.STRING else self.ir.type}: {expr_text(self.ir)}>"


def wrap(node: Node) -> Expr:
    e = Expr.__new__(Expr)
    e.ir = node
    note_line(node)
    return e


def wrap_optional(node: Node | None) -> Expr:
    return Expr() if node is None else wrap(node)


def as_node(value: object) -> Node:
    if isinstance(value, ExprBase):
        return value.ir
    if (number := python_number(value)) is None:
        raise TypeError(f"Expected an Expr or a number, not {type(value).__name__}.")
    return literal(number)


def optional_node(value: object) -> Node | None:
    return None if value is None or (isinstance(value, Expr) and not value.defined()) else as_node(value)


def condition_node(value: object, what: str) -> Node:
    node = as_node(value)
    if node.type is not BOOL:
        raise mistake(f"{what} must be a boolean, not {node.type}. Compare it with something, as in `e != 0`.")
    return node


class Type:
    """An element type with a number of lanes. `ir` is the compiler's type for one element."""

    __slots__ = ("_lanes", "ir")

    def __init__(self, code: TypeCode = TypeCode.Handle, bits: int = 0, lanes: int = 0) -> None:
        if not 0 <= bits <= 255 or (bits == 0 and code is not TypeCode.Handle):
            raise mistake(f"A type cannot have {bits} bits. Use 8, 16, 32 or 64.")
        self.ir = ir.Type(ir.TypeCode(int(code)), int(bits))
        self._lanes = int(lanes)

    @staticmethod
    def from_ir(element: ir.Type, lanes: int = 1) -> Type:
        self = Type.__new__(Type)
        self.ir, self._lanes = element, lanes
        return self

    def bytes(self) -> int:
        return self.ir.bytes

    def code(self) -> TypeCode:
        return TypeCode(int(self.ir.code))

    def bits(self) -> int:
        return self.ir.bits

    def lanes(self) -> int:
        return self._lanes

    def with_code(self, code: TypeCode) -> Type:
        return Type(code, self.bits(), self._lanes)

    def with_bits(self, bits: int) -> Type:
        return Type(self.code(), bits, self._lanes)

    def with_lanes(self, lanes: int) -> Type:
        return Type.from_ir(self.ir, lanes)

    def element_of(self) -> Type:
        return self.with_lanes(1)

    def is_bool(self) -> bool:
        return self.ir.is_bool

    def is_vector(self) -> bool:
        return self._lanes != 1

    def is_scalar(self) -> bool:
        return self._lanes == 1

    def is_float(self) -> bool:
        return self.ir.is_float

    def is_bfloat(self) -> bool:
        return self.ir.code == ir.TypeCode.BFLOAT

    def is_int(self) -> bool:
        return self.ir.is_signed

    def is_uint(self) -> bool:
        return self.ir.code == ir.TypeCode.UINT

    def is_handle(self) -> bool:
        return self.ir.code == ir.TypeCode.HANDLE

    def same_handle_type(self, other: Type) -> bool:
        """This holds for any two types, since Python cannot say what a handle points to."""
        return isinstance(other, Type)

    def can_represent(self, other: Type) -> bool:
        return self._lanes == other._lanes and holds_every_value(self.ir, other.ir)

    def is_max(self, value: int) -> bool:
        return self.ir.is_integer and value == self.ir.max

    def is_min(self, value: int) -> bool:
        return self.ir.is_integer and value == self.ir.min

    def max(self) -> Expr:
        return wrap(const(scalar_type(self), self.ir.max))

    def min(self) -> Expr:
        return wrap(const(scalar_type(self), self.ir.min))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self.ir is other.ir and self._lanes == other._lanes

    def __hash__(self) -> int:
        return hash((self.ir.id, self._lanes))

    def __str__(self) -> str:
        return f"{self.ir}x{self._lanes}" if self._lanes > 1 else str(self.ir)

    def __repr__(self) -> str:
        return f"<halide.Type {self}>"


def scalar_type(type_: Type) -> ir.Type:
    """Checks that an argument is a scalar `Type`, and gives the compiler's type for it."""
    if not isinstance(type_, Type):
        raise TypeError(f"Expected a type such as hl.UInt(8), not {type_!r}.")
    if type_.lanes() > 1:
        raise mistake(f"{type_} is a vector type. Use {type_.ir}, and vectorize the loop in the schedule.")
    return type_.ir


def Int(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.Int, bits, lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.UInt, bits, lanes)


def Float(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.Float, bits, lanes)


def BFloat(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.BFloat, bits, lanes)


def Bool(lanes: int = 1) -> Type:
    return UInt(1, lanes)


def Handle(lanes: int = 1) -> Type:
    return Type(TypeCode.Handle, 64, lanes)
