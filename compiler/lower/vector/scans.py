"""Running totals along a vector."""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.analysis.lanes import at_lane, lane_count, lane_stride
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import REDUCIBLE, Expr, Op, load, make
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, is_vector_loop, rewrite
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering


def vectorise_scans(nest: Stmt, ctx: Lowering) -> Stmt:
    """Frees the lanes of a vectorised scan from one another, or else makes its loop serial.

        vectorized v in 8: f[i + v] = f[i + v - 1] + g[v]   ->   vectorized v in 8: f[i + v] = f[i - 1] + scan(g[v])

    It expects loops that are partitioned, so that whole vectors have no guard. It leaves no vector whose lanes
    depend on one another.
    """

    def converted(stmt: Stmt) -> Stmt | None:
        if not is_vector_loop(stmt) or stmt.counter.name not in ctx.scans:
            return None
        has_shuffles = ctx.machine.float_vectors and not ctx.machine.realign
        if has_shuffles and isinstance(stmt.body, s.Store) and (write := _scan(stmt.body.writes[0], stmt.counter)):
            ctx.applied[f"{write.buffer} scans within vectors."] = None
            return replace(stmt, body=s.Store((write,)))
        return replace(stmt, kind=LoopKind.Serial)

    return rewrite(nest, converted) if ctx.scans else nest


def _scan(write: s.Write, lane: Expr) -> s.Write | None:
    value, before = write.value, load(write.value.type, write.buffer, arith.sub(write.index, 1))
    if value.op not in REDUCIBLE or before not in value.args or lane_stride(write.index, lane) != 1:
        return None
    term = value.args[1 - value.args.index(before)]
    own = (e for e in nodes((term,), lambda e: write.buffer in e.reads) if e.op is Op.LOAD and e.name == write.buffer)
    if (
        lane_count(lane) < 2
        or lane.name not in term.free
        or not term.reads
        or any(e is not write.old_value for e in own)
    ):
        return None
    totals = make(Op.SCAN, value.type, (term,), value=value.op)
    return replace(write, value=make(value.op, value.type, (at_lane(before, lane, 0), totals)))
