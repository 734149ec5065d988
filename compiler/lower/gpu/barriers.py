"""A block's threads wait for one another only before touching what another may have touched since they last met."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import takewhile

from farm.compiler.ir import arith
from farm.compiler.ir.kernel import Barrier, loaded_by, stored_by
from farm.compiler.ir.stmt import NOTHING, Allocate, Block, For, If, Stmt, block, branch, each_stmt, same, statements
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


def outside_branches(stmt: Stmt) -> Stmt:
    """Some OpenCL compilers get a barrier within an `if` wrong, even where all the threads go the same way.

    if c: A; barrier; B else: C; barrier; D   ->   if c: A else: C; barrier; if c: B else: D
    """
    stmt = stmt.map(same, outside_branches)
    if not isinstance(stmt, If) or not is_joint(stmt):
        return stmt
    arms, result = [list(statements(stmt.then)), list(statements(stmt.otherwise))], []
    while any(arms):
        plain = [list(takewhile(lambda each: not is_joint(each), arm)) for arm in arms]
        result.append(branch(stmt.condition, block(plain[0]), block(plain[1])))
        arms = [arm[len(done) :] for arm, done in zip(arms, plain, strict=True)]
        heads = [arm.pop(0) if arm else NOTHING for arm in arms]
        result += dict.fromkeys(head for head in heads if isinstance(head, Barrier))
        for head, is_taken in zip(heads, (stmt.condition, arith.invert(stmt.condition)), strict=True):
            if isinstance(head, For):
                result.append(replace(head, stop=arith.select(is_taken, head.stop, head.start)))
    return block(result)
