"""Statements. They bind no pure values: an expression is a shared graph, and the code generator places each node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeGuard, TypeVar

from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.expr import FALSE, REDUCIBLE, TRUE, ZERO, Expr, Op, load, string
from farm.compiler.ir.schedule import LoopKind, Memory, PartitionPolicy
from farm.compiler.ir.types import Type

S = TypeVar("S", bound="Stmt")
ExprMap = Callable[[Expr], Expr]
StmtMap = Callable[["Stmt"], "Stmt"]


class Failure(IntEnum):
    """Halide's error codes."""

    BOUNDS_TOO_SMALL = -2
    OUT_OF_BOUNDS = -4
    ALLOCATION_TOO_LARGE = -5
    CONSTRAINTS_SHRINK = -7
    CONSTRAINT_VIOLATED = -8
    PARAM_TOO_SMALL = -9
    PARAM_TOO_LARGE = -10
    OUT_OF_MEMORY = -11
    FOLD_TOO_SMALL = -26
    REQUIREMENT = -27
    SPECIALIZE_FAIL = -31
    STORAGE_BOUND_TOO_SMALL = -45
    SPLIT_FACTOR = -46


class Stmt:
    """Each kind says what it holds, so that a pass need only mention the kinds that it changes."""

    def exprs(self) -> tuple[Expr, ...]:
        return ()

    def children(self) -> tuple[Stmt, ...]:
        return ()

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return self


@dataclass(frozen=True)
class Block(Stmt):
    stmts: tuple[Stmt, ...]

    def children(self) -> tuple[Stmt, ...]:
        return self.stmts

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return block([child(stmt) for stmt in self.stmts])


NOTHING = Block(())


@dataclass(frozen=True)
class Interior:
    """The iterations in [start, stop) run this simpler body."""

    start: Expr
    stop: Expr
    body: Stmt
    step: int = 1  # how many of the loop's iterations one run of the body does

    def holds(self, counter: Expr) -> Expr:
        return arith.both(arith.le(self.start, counter), arith.lt(counter, self.stop))


@dataclass(frozen=True)
class Streaming:
    """Where the condition holds and each start is aligned, stores to the starts' buffers may bypass the cache."""

    condition: Expr
    starts: tuple[Expr, ...]  # LOADs of the first element that each store writes
    followed: tuple[Expr, ...]  # likewise, of the loads that keep pace with those


@dataclass(frozen=True)
class For(Stmt):
    """A loop of any kind. A vectorised one runs from zero to a constant."""

    counter: Expr  # a variable that runs over [start, stop)
    stop: Expr
    body: Stmt
    kind: LoopKind = LoopKind.Serial
    start: Expr = ZERO
    interior: Interior | None = None
    partition: PartitionPolicy = PartitionPolicy.Auto
    reduces: bool = False  # it steps through an RVar
    streaming: Streaming | None = None  # of the interior, if there is one; set by `stream_outputs`
    where: Location | None = None
    table_reach: int | None = None  # of the `tabulate` that names it, until `tabulate_loops`
    channels: int = 1  # how many of a pixel's the vectors within it run across, once `fuse_channels` has joined them
    over_lanes: bool = False  # it takes the lanes of the vectorised loop around it in turn, so its body is scalar

    @property
    def steady(self) -> Interior:
        """The interior, or the whole loop if it has none."""
        return self.interior or Interior(self.start, self.stop, self.body)

    def with_steady_body(self, body: Stmt) -> For:
        return replace(self, interior=replace(self.interior, body=body)) if self.interior else replace(self, body=body)

    def exprs(self) -> tuple[Expr, ...]:
        inner = self.interior
        return (self.start, self.stop, inner.start, inner.stop) if inner else (self.start, self.stop)

    def children(self) -> tuple[Stmt, ...]:
        return (self.body, self.interior.body) if self.interior else (self.body,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        if inner := self.interior:
            inner = Interior(expr(inner.start), expr(inner.stop), child(inner.body), inner.step)
        body = child(self.body)
        if body is NOTHING and not inner:
            return NOTHING
        return replace(self, start=expr(self.start), stop=expr(self.stop), body=body, interior=inner)


@dataclass(frozen=True)
class If(Stmt):
    condition: Expr
    then: Stmt
    otherwise: Stmt = NOTHING

    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def children(self) -> tuple[Stmt, ...]:
        return self.then, self.otherwise

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        condition = expr(self.condition)
        if condition is TRUE or condition is FALSE:
            return child(self.then if condition is TRUE else self.otherwise)
        return branch(condition, child(self.then), child(self.otherwise))


@dataclass(frozen=True)
class Produce(Stmt):
    """Marks the loops that compute a Func."""

    func: str
    body: Stmt
    is_outlined: bool = False  # in a function of its own

    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        body = child(self.body)
        return NOTHING if body is NOTHING else Produce(self.func, body, self.is_outlined)


@dataclass(frozen=True)
class Storage:
    """A Func that needs memory. A sliding one keeps only `window` points of dimension `slides` alive."""

    func: str
    slides: int | None = None
    window: int | None = None


@dataclass(frozen=True)
class Realize(Stmt):
    """These Funcs live within the body. Their extents are not yet known."""

    stored: tuple[Storage, ...]
    body: Stmt

    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return Realize(self.stored, child(self.body))


@dataclass(frozen=True)
class Provide(Stmt):
    """`func[args] = values`, before storage is laid out. A value that is UNDEF is not stored."""

    func: str
    args: tuple[Expr, ...]
    values: tuple[Expr, ...]
    atomic: bool = False

    def exprs(self) -> tuple[Expr, ...]:
        return self.args + self.values

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return Provide(self.func, tuple(map(expr, self.args)), tuple(map(expr, self.values)), self.atomic)


@dataclass(frozen=True)
class Write:
    buffer: str
    index: Expr
    value: Expr

    @property
    def old_value(self) -> Expr:
        return load(self.value.type, self.buffer, self.index)

    @property
    def reduction_step(self) -> Expr | None:
        """The `e` of `f[i] = f[i] op e`, if the write has that form and `e` does not read `f`."""
        for old, step in (self.value.args, self.value.args[::-1]) if self.value.op in REDUCIBLE else ():
            if old is self.old_value and self.buffer not in step.reads:
                return step
        return None


@dataclass(frozen=True)
class Store(Stmt):
    """Every index and value is evaluated before anything is written."""

    writes: tuple[Write, ...]
    atomic: bool = False

    def exprs(self) -> tuple[Expr, ...]:
        return tuple([e for write in self.writes for e in (write.index, write.value)])

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        writes = [Write(write.buffer, expr(write.index), expr(write.value)) for write in self.writes]
        return Store(tuple(writes), self.atomic)


@dataclass(frozen=True)
class Allocate(Stmt):
    """Memory for `size` (an int64) elements, until a `Free` later in the same block."""

    buffer: str
    type: Type
    size: Expr
    memory: Memory = Memory.Auto

    def exprs(self) -> tuple[Expr, ...]:
        return (self.size,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return Allocate(self.buffer, self.type, expr(self.size), self.memory)


@dataclass(frozen=True)
class Free(Stmt):
    buffer: str


@dataclass(frozen=True)
class Assert(Stmt):
    condition: Expr
    code: Failure
    message: tuple[Expr, ...]

    def exprs(self) -> tuple[Expr, ...]:
        return self.condition, *self.message

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        condition = expr(self.condition)
        return NOTHING if condition is TRUE else Assert(condition, self.code, tuple([expr(e) for e in self.message]))


@dataclass(frozen=True)
class Fetch(Stmt):
    """A hint that the cache line of `element`, a CALL or a LOAD, is needed soon. It may lie outside the buffer."""

    element: Expr
    box: tuple[Expr, ...] = ()  # for more than a line: the element one row on, the bytes in a row, and the rows

    def exprs(self) -> tuple[Expr, ...]:
        return (self.element, *self.box)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return Fetch(expr(self.element), tuple(map(expr, self.box)))


@dataclass(frozen=True)
class Evaluate(Stmt):
    value: Expr

    def exprs(self) -> tuple[Expr, ...]:
        return (self.value,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return Evaluate(expr(self.value))


@dataclass(frozen=True)
class View:
    """A `halide_buffer_t`. `corners` are its first and last elements; with none, it is a bounds query."""

    type: Type
    mins: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...] = ()  # known once storage is laid out
    corners: tuple[Expr, ...] = ()

    def exprs(self) -> tuple[Expr, ...]:
        return self.mins + self.extents + self.strides + self.corners

    def map(self, expr: ExprMap) -> View:
        fields = [tuple(map(expr, field)) for field in (self.mins, self.extents, self.strides, self.corners)]
        return View(self.type, fields[0], fields[1], fields[2], fields[3])


@dataclass(frozen=True)
class CallExtern(Stmt):
    """Calls a C function, and ends the pipeline unless it returns zero."""

    symbol: str
    args: tuple[Expr | View, ...]

    def exprs(self) -> tuple[Expr, ...]:
        return tuple(e for arg in self.args for e in (arg.exprs() if isinstance(arg, View) else (arg,)))

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return replace(self, args=tuple(arg.map(expr) if isinstance(arg, View) else expr(arg) for arg in self.args))


@dataclass(frozen=True)
class Memoized(Stmt):
    """The body, which fills the Func, is skipped if its buffers can be filled from the cache instead."""

    func: str
    key: tuple[Expr, ...]
    body: Stmt
    eviction_key: Expr | None = None
    buffers: tuple[tuple[str, Expr], ...] = ()  # with their sizes in bytes, once storage is laid out

    def exprs(self) -> tuple[Expr, ...]:
        return (*self.key, *(size for _, size in self.buffers))

    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        buffers = tuple((name, expr(size)) for name, size in self.buffers)
        return replace(self, key=tuple(map(expr, self.key)), body=child(self.body), buffers=buffers)


def block(stmts: Iterable[Stmt]) -> Stmt:
    flat = [inner for stmt in stmts for inner in statements(stmt)]
    return NOTHING if not flat else flat[0] if len(flat) == 1 else Block(tuple(flat))


def statements(stmt: Stmt) -> tuple[Stmt, ...]:
    return stmt.stmts if isinstance(stmt, Block) else (stmt,)


def branch(condition: Expr, then: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else If(condition, then, otherwise)


def message(*parts: str | Expr) -> tuple[Expr, ...]:
    return tuple(string(part) if isinstance(part, str) else part for part in parts)


def check(condition: Expr, code: Failure, *parts: str | Expr) -> Stmt:
    """Makes an Assert with these parts as its message, unless the condition is known to hold."""
    return NOTHING if condition is TRUE else Assert(condition, code, message(*parts))


def same(e: Expr) -> Expr:
    return e


def map_exprs(stmt: Stmt, change: ExprMap) -> Stmt:
    def visit(stmt: Stmt) -> Stmt:
        return stmt.map(change, visit)

    return visit(stmt)


def rewrite(root: Stmt, rule: Callable[[Stmt], Stmt | None], skips_borders: bool = False) -> Stmt:
    """Replaces each outermost statement for which `rule` gives a replacement."""

    def visit(stmt: Stmt) -> Stmt:
        if (result := rule(stmt)) is not None:
            return result
        if skips_borders and isinstance(stmt, For) and stmt.interior:
            return stmt.with_steady_body(visit(stmt.interior.body))
        return stmt.map(same, visit)

    return visit(root)


def map_accesses(root: Stmt, move: Callable[[str, Expr], tuple[str, Expr]]) -> Stmt:
    """Gives each load and write the buffer and index that `move` makes of its own."""
    loads = arith.Rewrite(lambda e: load(e.type, *move(e.name, e.args[0])) if e.op is Op.LOAD else e)

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt := stmt.map(loads, visit), Store):
            return replace(stmt, writes=tuple(Write(*move(w.buffer, w.index), w.value) for w in stmt.writes))
        return stmt

    return visit(root)


def is_vector_loop(stmt: Stmt) -> TypeGuard[For]:
    return isinstance(stmt, For) and stmt.kind is LoopKind.Vectorized


def each_stmt(root: Stmt) -> Iterator[Stmt]:
    """Gives every statement in program order, parents before their children."""
    stack = [root]
    while stack:
        yield (stmt := stack.pop())
        stack += stmt.children()[::-1]


def each_of(kind: type[S], root: Stmt) -> Iterator[S]:
    return (stmt for stmt in each_stmt(root) if isinstance(stmt, kind))


def each_expr(root: Stmt) -> Iterator[Expr]:
    return (e for stmt in each_stmt(root) for e in stmt.exprs())
