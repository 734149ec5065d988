"""What a pipeline computes, with nothing about how. Names are unique across Funcs, buffers and scalars."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from farm.compiler.errors import Location
from farm.compiler.ir.expr import BUFFER_FIELDS, TRUE, Expr, Op
from farm.compiler.ir.types import Type

# The operations that can wrap, lose bits or make a number that is not finite.
FALLIBLE = frozenset((Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.CAST, Op.DIV, Op.MOD, Op.MATH, Op.LERP))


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
    # Where each FALLIBLE operation was written, if a front end knows. `map` drops them.
    lines: tuple[tuple[Expr, Location], ...] = field(default=(), compare=False)

    def exprs(self) -> tuple[Expr, ...]:
        return *self.args, *self.values, self.predicate

    def map(self, change: Callable[[Expr], Expr]) -> Definition:
        args, values = tuple(map(change, self.args)), tuple(map(change, self.values))
        rvars = tuple(ReductionVar(rvar.name, change(rvar.min), change(rvar.extent)) for rvar in self.rvars)
        return Definition(args, values, rvars, change(self.predicate), self.where)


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
    debug_file: str = ""  # where `farm run` and the JIT write its values

    @property
    def extern_inputs(self) -> list[str]:
        """The Funcs and inputs that its C function is given as buffers."""
        return [arg for arg in self.extern.args if isinstance(arg, str)] if self.extern else []

    def exprs(self) -> list[Expr]:
        scalars = [arg for arg in self.extern.args if isinstance(arg, Expr)] if self.extern else []
        return scalars + [e for stage in self.stages for e in stage.exprs()]

    def callees(self) -> set[str]:
        """Names the other Funcs and the buffers that it reads, and EFFECTS if it has any."""
        return set(self.extern_inputs).union(*[e.reads for e in self.exprs()]) - {self.name}

    def map(self, change: Callable[[Expr], Expr]) -> Function:
        if extern := self.extern:
            extern = replace(extern, args=tuple(arg if isinstance(arg, str) else change(arg) for arg in extern.args))
        return replace(self, stages=tuple(stage.map(change) for stage in self.stages), extern=extern)


@dataclass(frozen=True)
class DimSpec:
    """What a buffer's dimension must be, where that is stated. A constraint may refer to the field itself."""

    min: Expr | None = None
    extent: Expr | None = None
    stride: Expr | None = None  # the language says 1 for dimension 0 unless the user lifts it
    min_estimate: int | None = None
    extent_estimate: int | None = None

    def constraints(self) -> dict[Op, Expr | None]:
        return dict(zip(BUFFER_FIELDS, (self.min, self.extent, self.stride), strict=True))


@dataclass(frozen=True)
class BufferParam:
    name: str
    type: Type
    dims: tuple[DimSpec, ...]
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
    pointee: str = ""  # a handle's, for C++ symbols, as in `const float` or `struct acme::State`; by default `void`


@dataclass(frozen=True)
class Output:
    """An output Func, with one buffer for each element of its Tuple. A buffer may share the Func's name."""

    func: str
    buffers: tuple[BufferParam, ...]
    zero_without: str = ""  # a promise that it is all zeros when this input is empty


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
    def input_buffers(self) -> dict[str, BufferParam]:
        """The buffers that the pipeline reads, embedded ones included."""
        return {each.name: each for each in (*self.inputs, *self.embedded) if isinstance(each, BufferParam)}

    @cached_property
    def output_buffers(self) -> tuple[BufferParam, ...]:
        return tuple(buffer for output in self.outputs for buffer in output.buffers)

    @cached_property
    def arguments(self) -> tuple[BufferParam | ScalarParam, ...]:
        """The C function's arguments, after the user context if it takes one."""
        return self.inputs + self.output_buffers
