"""Fills the registers that a schedule's vectors leave partly empty."""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.analysis.lanes import continues, lane_count
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, ZERO, Expr, Op, counter_var, i32
from farm.compiler.ir.ranges import value_range
from farm.compiler.ir.schedule import LoopKind, PartitionPolicy
from farm.compiler.ir.stmt import Stmt, branch, each_expr, each_stmt, map_exprs, rewrite
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

_MOST_AT_ONCE = 8


def widen_vectors(nest: Stmt, ctx: Lowering) -> Stmt:
    """Does several neighbouring vectors as one.

        for x: vectorized v in 4: f[4x + v] = g[4x + v]   ->   for x step 4: vectorized v in 16: f[4x + v] = g[4x + v]

    It expects interiors, which are free of guards, and leaves the iterations that are left over to the border.
    """

    def widened(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, s.For) or stmt.kind is LoopKind.Parallel:
            return None
        if stmt.kind is LoopKind.Vectorized:
            return stmt
        return None if stmt.reduces else _widened(stmt, ctx.machine.vector_bytes)

    return rewrite(nest, widened, skips_borders=True)


def _only_vector_loop(body: Stmt) -> s.For | None:
    """If all the work of the body is in one vectorised loop, with nothing around it but short loops."""
    while isinstance(body, s.For) and body.kind is not LoopKind.Vectorized:
        if body.interior or not (body.reduces or body.kind is LoopKind.Unrolled) or body.kind is LoopKind.Parallel:
            return None
        body = body.body
    return body if isinstance(body, s.For) and not body.reduces else None


def _room(body: Stmt, lane: Expr, register_bytes: int) -> int:
    """Tells how many times as many lanes would do no harm."""
    inside = list(each_stmt(body))
    if any(isinstance(stmt, s.If) or (isinstance(stmt, s.Store) and stmt.atomic) for stmt in inside):
        return 1
    if any(EFFECTS in e.reads for e in each_expr(body)):
        return 1
    values = [write.value for stmt in inside if isinstance(stmt, s.Store) for write in stmt.writes]
    sizes = {e.type.bytes for e in nodes(values, lambda e: e.reads) if not e.type.is_bool}
    sizes |= {value.type.bytes for value in values}
    # A body with loops of its own is likely to need all the registers as it is.
    registers = 1 if sum(isinstance(stmt, s.For | s.Block) for stmt in inside) > 1 else 2
    lanes = min(register_bytes // min(sizes), registers * register_bytes // max(sizes)) if sizes else 0
    return lanes // lane_count(lane)


def _widened(loop: s.For, register_bytes: int) -> Stmt | None:
    inner = loop.steady
    if (vector := _only_vector_loop(inner.body)) is None:
        return None
    lane, lanes, steps = vector.counter, lane_count(vector.counter), arith.sub(inner.stop, inner.start)
    most = min(_room(inner.body, lane, register_bytes), _MOST_AT_ONCE, value_range(steps)[1])
    if most < 2 or not continues(each_expr(inner.body), loop.counter, lane):
        return None
    factor = 1 << int(most).bit_length() - 1
    is_whole = steps.op is Op.CONST and loop.start is ZERO and loop.interior is None
    while is_whole and steps.value % factor and (loop.kind is LoopKind.Unrolled or steps.value < 2 * factor):
        factor //= 2
    if factor == 1:
        return None
    wide_lane = counter_var(f"{lane.name}*{factor}", lanes * factor)
    work = map_exprs(vector.body, arith.Substitution({lane.name: wide_lane}))
    wide = replace(vector, counter=wide_lane, stop=i32(lanes * factor), body=work)
    body = rewrite(inner.body, lambda stmt: wide if stmt is vector else None)
    if is_whole and steps.value % factor == 0:
        count = steps.value // factor
        counter = counter_var(f"{loop.counter.name}/{factor}", count)
        first = arith.mul(counter, factor) if count > 1 else ZERO
        body = map_exprs(body, arith.Substitution({loop.counter.name: first}))
        return replace(loop, counter=counter, stop=i32(count), body=body) if count > 1 else body
    if loop.partition is PartitionPolicy.Never:
        return None
    border = loop.body
    if _indexing(border) > _indexing(inner.body) + 1:
        border = branch(inner.holds(loop.counter), inner.body, border)
    stop = arith.sub(inner.stop, arith.mod(steps, factor))
    return replace(loop, body=border, interior=s.Interior(inner.start, stop, body, factor))


def _indexing(body: Stmt) -> int:
    """Gives the clamps and choices among indices, of which a shifted tail alone has one."""
    return sum(e.op in (Op.MIN, Op.MAX, Op.SELECT) and not e.reads for e in nodes(each_expr(body)))
