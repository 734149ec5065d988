"""Write out unrolled loops, and leave at most one vectorised loop around any statement."""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.expr import i32
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import For, Stmt, block, each_stmt, map_exprs, same
from farm.compiler.limits import MOST_COPIES
from farm.compiler.lower.program import Program


def choose_vector_loops(nest: Stmt, program: Program) -> Stmt:
    """Of vectorised loops inside one another, the widest stays and the others are unrolled."""

    def visit(stmt: Stmt, in_vector: bool) -> Stmt:
        if isinstance(stmt, For) and stmt.kind is LoopKind.Vectorized:
            inner = [s.stop.value for s in each_stmt(stmt.body) if isinstance(s, For) and s.kind is LoopKind.Vectorized]
            if in_vector or max(inner, default=0) >= stmt.stop.value:
                stmt = replace(stmt, kind=LoopKind.Unrolled)
            else:
                in_vector = True
        return stmt.map(same, lambda inner: visit(inner, in_vector))

    return visit(nest, False)


def _check_size(stmt: Stmt, copies: int) -> None:
    if isinstance(stmt, For) and stmt.kind is LoopKind.Unrolled and (copies := copies * stmt.stop.value) > MOST_COPIES:
        raise HalideError(
            f"Unrolling {stmt.counter.name} makes {copies:,} copies of its body, past the limit of {MOST_COPIES:,}. "
            "Unroll fewer loops, or by a smaller factor.",
            stmt.where,
        )
    for inner in stmt.children():
        _check_size(inner, copies)


def unroll_loops(nest: Stmt, program: Program) -> Stmt:
    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.kind is LoopKind.Unrolled:
            body, name = visit(stmt.body), stmt.counter.name
            return block([map_exprs(body, arith.Substitution({name: i32(at)})) for at in range(stmt.stop.value)])
        return stmt.map(same, visit)

    _check_size(nest, 1)
    return visit(nest)
