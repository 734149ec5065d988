"""Overlaps the memory traffic of one row or tile with the arithmetic of the one before."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from farm.compiler.analysis.lanes import lane_count, lane_stride
from farm.compiler.ir import arith
from farm.compiler.ir.expr import ZERO, Expr, Op, load
from farm.compiler.ir.linear import difference
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import (
    Allocate,
    Fetch,
    For,
    If,
    Stmt,
    Store,
    block,
    each_expr,
    each_of,
    is_vector_loop,
    rewrite,
    same,
    statements,
)
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

_LINE_BYTES = 64
_WORK_FOR_EACH = 4  # vector operations that hide one prefetch
_SCAN_WORK = 10
_MOST_PREFETCHES = 8


@dataclass(frozen=True)
class _Row:
    """An innermost loop over vectors, and the loops between it and the one that is looked ahead in."""

    loop: For
    around: tuple[For, ...]  # innermost first

    @property
    def lane(self) -> Expr:
        return next(stmt for stmt in statements(self.loop.steady.body) if is_vector_loop(stmt)).counter

    def work(self, register_bytes: int) -> int:
        data = nodes(each_expr(self.loop.steady.body), lambda e: e.reads)
        return (
            sum(e.type.bytes * (_SCAN_WORK if e.op is Op.SCAN else 1) for e in data)
            * lane_count(self.lane)
            // register_bytes
        )


def prefetch_next_rows(nest: Stmt, ctx: Lowering) -> Stmt:
    """Has the busiest stage of a row or tile prefetch what the next one will read and write of the large buffers.

        for y: for x: f[x] = in[x, y]; for x: g[x, y] = ...   ->   ...; for x: prefetch in[x, y + 1]; g[x, y] = ...

    It expects the stores in their final form, and leaves alone a loop that the schedule has given a prefetch. Stages
    that take turns would otherwise leave memory idle in one, and wait for it in the next.
    """

    def outermost(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, For):
            return None
        has_prefetch = any(each_of(Fetch, stmt))
        return stmt if has_prefetch else visit(stmt, frozenset(each.buffer for each in each_of(Allocate, stmt)))[0]

    def visit(stmt: Stmt, cached: frozenset[str]) -> tuple[Stmt, bool]:
        """Also tells whether a loop within has stages that take turns."""
        is_done = False

        def inside(inner: Stmt) -> Stmt:
            nonlocal is_done
            changed, found = visit(inner, cached)
            is_done |= found
            return changed

        if is_vector_loop(stmt):
            return stmt, False
        stmt = stmt.map(same, inside)
        if is_done or not isinstance(stmt, For) or stmt.kind is not LoopKind.Serial:
            return stmt, is_done
        rows = list(_rows(stmt.steady.body))
        return (_looking_ahead(stmt, rows, cached, ctx.machine.vector_bytes), True) if rows[1:] else (stmt, False)

    return rewrite(nest, outermost) if ctx.machine.prefetches_rows else nest


def _rows(stmt: Stmt, around: tuple[For, ...] = ()) -> Iterator[_Row]:
    """Leaves out those that run only for some data."""
    if isinstance(stmt, For):
        body = statements(stmt.steady.body)
        if stmt.kind is LoopKind.Serial and all(map(is_vector_loop, body)) and (not stmt.reduces or _scans(stmt)):
            if body and not any(each_of(If, stmt.steady.body)):
                yield _Row(stmt, around)
        elif stmt.kind is LoopKind.Serial:
            yield from _rows(stmt.steady.body, (stmt, *around))
    elif not (isinstance(stmt, If) and stmt.condition.reads):
        for inner in stmt.children():
            yield from _rows(inner, around)


def _scans(loop: For) -> bool:
    return any(e.op is Op.SCAN for e in nodes(each_expr(loop), lambda e: e.reads))


def _looking_ahead(outer: For, rows: Sequence[_Row], cached: frozenset[str], register_bytes: int) -> Stmt:
    """`cached` are the buffers that live within the outermost loop, and so are likely to be in the cache."""
    work, host = max(((row.work(register_bytes), row) for row in rows), key=lambda pair: pair[0])
    streamed = {start.name for row in rows if row.loop.streaming for start in row.loop.streaming.starts}
    wanted = [fetch for row in rows if row is not host for fetch in _ahead(outer, row, host, cached | streamed)]
    if not (fetches := list(dict.fromkeys(wanted))[: min(work // _WORK_FOR_EACH, _MOST_PREFETCHES)]):
        return outer
    loop = host.loop
    changed = loop.with_steady_body(block([*fetches, loop.steady.body]))
    return rewrite(outer, lambda stmt: changed if stmt is loop else stmt if is_vector_loop(stmt) else None)


def _ahead(outer: For, row: _Row, host: _Row, skipped: frozenset[str]) -> Iterator[Fetch]:
    """Gives prefetches for `host`, of what `row` will touch for the first time in the next iteration of `outer`."""
    body, inner, counter = row.loop.steady.body, host.loop.steady, outer.counter
    accesses = [e for e in nodes(each_expr(body), lambda e: e.reads - skipped) if e.op is Op.LOAD]
    accesses += [write.old_value for store in each_of(Store, body) for write in store.writes]
    # The host's outer loops stand for the row's, which are likely to cross the same tile.
    start = {loop.counter.name: ZERO for loop in (*row.around, row.loop, *each_of(For, body))}
    start |= {own.counter.name: other.counter for own, other in zip(row.around, host.around, strict=False)}
    turns = [arith.Substitution(start | {counter.name: arith.add(counter, n * outer.steady.step)}) for n in (1, 2)]
    moving = [e for e in accesses if e.name not in skipped and not e.args[0].reads and counter.name in e.args[0].free]
    seen, host_lanes = [(e.name, turns[0](e.args[0])) for e in moving], lane_count(host.lane)
    for e in moving:
        later = turns[1](e.args[0])
        gaps = (difference(later, index) for name, index in seen if name == e.name)
        if any(not terms and abs(gap) * e.type.bytes < _LINE_BYTES for terms, gap in gaps):
            continue
        if not 0 < (stride := lane_stride(e.args[0], row.lane) or 0) <= 4:
            continue
        seen.append((e.name, later))
        along = arith.mul(host.loop.counter, host_lanes * stride // inner.step)
        for offset in range(0, host_lanes * stride, _LINE_BYTES // e.type.bytes):
            yield Fetch(load(e.type, e.name, arith.add(arith.add(turns[0](e.args[0]), along), offset)))
