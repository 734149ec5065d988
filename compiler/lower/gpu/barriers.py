"""A block's threads wait for one another only before touching what another may have touched since they last met."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from farm.compiler.ir.kernel import Barrier, loaded_by, stored_by
from farm.compiler.ir.stmt import Allocate, Block, For, If, Stmt, block, each_stmt, same
from farm.compiler.lower.gpu.nesting import is_joint, is_thread_loop


@dataclass(frozen=True)
class _Touched:
    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()

    def __or__(self, other: _Touched) -> _Touched:
        return _Touched(self.read | other.read, self.written | other.written)

    def clashes(self, later: _Touched) -> frozenset[str]:
        return self.written & (later.read | later.written) | self.read & later.written


def _touched(stmt: Stmt) -> _Touched:
    own = {each.buffer for each in each_stmt(stmt) if isinstance(each, Allocate)}
    return _Touched(frozenset(loaded_by(stmt).keys() - own), frozenset(stored_by(stmt).keys() - own))


def with_barriers(body: Stmt, shared: Collection[str]) -> Stmt:
    clashing: set[str] = set()

    def visit(stmt: Stmt, pending: _Touched) -> tuple[Stmt, _Touched]:
        if not is_joint(stmt) or (is_thread_loop(stmt) and not is_joint(stmt.children()[0])):
            own = _touched(stmt)
            clashing.update(clashes := pending.clashes(own))
            return (block([Barrier(), stmt]), own) if clashes else (stmt, pending | own)
        if isinstance(stmt, Block):
            parts = []
            for each in stmt.stmts:
                part, pending = visit(each, pending)
                parts.append(part)
            return block(parts), pending
        if isinstance(stmt, If):
            (then, first), (otherwise, second) = visit(stmt.then, pending), visit(stmt.otherwise, pending)
            return replace(stmt, then=then, otherwise=otherwise), first | second
        inner, after = visit(stmt.children()[0], pending)
        if isinstance(stmt, For) and not is_thread_loop(stmt):
            # An iteration starts with what the one before left, and there may be none at all.
            while (wider := pending | after) != pending:
                pending = wider
                inner, after = visit(stmt.body, pending)
            after = pending
        return stmt.map(same, lambda _: inner), after

    def widened(stmt: Stmt) -> Stmt:
        return Barrier(orders_device_memory=True) if isinstance(stmt, Barrier) else stmt.map(same, widened)

    body = visit(body, _Touched())[0]
    return body if clashing.issubset(shared) else widened(body)
