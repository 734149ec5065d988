"""What a pipeline computes, with nothing about how. Names are unique across Funcs, buffers and scalars."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from farm.compiler.errors import Location
from farm.compiler.ir.expr import TRUE, Expr
from farm.compiler.ir.types import Type


@dataclass(frozen=True)
class ReductionVar:
    name: str
    min: Expr
    extent: Expr


@dataclass(frozen=True)
class Definition:
    """`f[args] = values`, at each point of `rvars` (the first is innermost) where `predicate` holds.

    An argument that is the Func's own Var for that dimension is pure: it ranges over whatever is needed.
    """

    args: tuple[Expr, ...]
    values: tuple[Expr, ...]
    rvars: tuple[ReductionVar, ...] = ()
    predicate: Expr = TRUE
    where: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ExternDefinition:
    """A C function that fills a Func. A string argument names a Func or an input, passed as buffers."""

    symbol: str
    args: tuple[Expr | str, ...]


@dataclass(frozen=True)
class Function:
    """A Func: its pure definition and then its updates, or else an extern definition."""

    name: str
    args: tuple[str, ...]
    types: tuple[Type, ...]
    stages: tuple[Definition, ...]
    extern: ExternDefinition | None = None
    estimates: tuple[tuple[str, Expr, Expr], ...] = ()  # (Var, min, extent)
    where: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Dimension:
    """What a buffer's dimension must be, where that is stated. A constraint may refer to the field itself."""

    min: Expr | None = None
    extent: Expr | None = None
    stride: Expr | None = None  # the language says 1 for dimension 0 unless the user lifts it
    min_estimate: int | None = None
    extent_estimate: int | None = None


@dataclass(frozen=True)
class BufferParam:
    name: str
    type: Type
    dims: tuple[Dimension, ...]
    host_alignment: int = 0  # in bytes; 0 for none beyond the element's
    contents: bytes | None = None  # of an embedded buffer, whose dimensions are all constants


@dataclass(frozen=True)
class ScalarParam:
    name: str
    type: Type
    default: float | None = None
    min: Expr | None = None
    max: Expr | None = None
    estimate: float | None = None


@dataclass(frozen=True)
class Output:
    """An output Func, with one buffer for each element of its Tuple. A buffer may share the Func's name."""

    func: str
    buffers: tuple[BufferParam, ...]


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    message: tuple[Expr, ...]  # parts, joined with nothing between


@dataclass(frozen=True)
class Algorithm:
    functions: tuple[Function, ...]  # producers before their consumers
    inputs: tuple[BufferParam | ScalarParam, ...]  # in the order of the C arguments
    outputs: tuple[Output, ...]
    embedded: tuple[BufferParam, ...] = ()
    requirements: tuple[Requirement, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, Function]:
        return {function.name: function for function in self.functions}

    @cached_property
    def output_buffers(self) -> tuple[BufferParam, ...]:
        return tuple(buffer for output in self.outputs for buffer in output.buffers)

    @cached_property
    def arguments(self) -> tuple[BufferParam | ScalarParam, ...]:
        """The C function's arguments, after the user context if it takes one."""
        return self.inputs + self.output_buffers
