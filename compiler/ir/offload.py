"""Code for a DSP, which runs whole loop nests as a processor does, and the statement by which the host calls it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr
from farm.compiler.ir.kernel import KernelBuffer
from farm.compiler.ir.stmt import NOTHING, ExprMap, Stmt, StmtMap, map_exprs, rewrite


@dataclass(frozen=True)
class OnDsp(Stmt):
    """Marks the loops of `func` that its schedule offloads, until `make_routines` cuts them out."""

    func: str
    body: Stmt
    where: Location | None = None

    def children(self) -> tuple[Stmt, ...]:
        return (self.body,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        body = child(self.body)
        return NOTHING if body is NOTHING else replace(self, body=body)


@dataclass(frozen=True, eq=False)
class Routine:
    """What the DSP runs in one call. Beside its `scalars` it may use the pipeline's parameters and embedded buffers."""

    funcs: tuple[str, ...]  # that it computes, wholly or in part
    buffers: tuple[KernelBuffer, ...]  # in memory that both sides reach
    sizes: Mapping[str, Expr]  # in elements, of those that are not arguments
    scalars: tuple[Expr, ...]  # the counters of the host's loops, and PARAMs that stand for what only the host can ask
    body: Stmt
    bounds: tuple[Expr, ...] = ()  # of its arguments, to be worked out once and not in each task

    @property
    def title(self) -> str:
        return ", ".join(self.funcs)


@dataclass(frozen=True)
class RemoteCall(Stmt):
    """Runs a routine and waits for it. Passes over the host's code do not enter it."""

    routine: Routine
    scalars: tuple[Expr, ...]
    overwrites: frozenset[str] = frozenset()  # as a Launch's

    def exprs(self) -> tuple[Expr, ...]:
        return self.scalars

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return replace(self, scalars=tuple(map(expr, self.scalars)))

    def inlined(self) -> Stmt:
        """Gives the routine's body in the host's terms, for working out what a call does."""
        passed = {own: e for own, e in zip(self.routine.scalars, self.scalars, strict=True) if own is not e}
        return map_exprs(self.routine.body, arith.replacing(passed)) if passed else self.routine.body


def map_routines(nest: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """Changes the body of each routine, once however many calls of it the host's loops have become."""
    changed: dict[Routine, Routine] = {}

    def rule(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, RemoteCall):
            return None
        if stmt.routine not in changed:
            changed[stmt.routine] = replace(stmt.routine, body=change(stmt.routine.body))
        return replace(stmt, routine=changed[stmt.routine])

    return rewrite(nest, rule)
