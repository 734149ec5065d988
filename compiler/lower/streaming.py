"""Write outputs that are too large for the cache straight to memory, which saves reading each line first."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from farm.compiler.analysis.lanes import lane_count, lane_stride
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr, const
from farm.compiler.ir.linear import split
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import For, Stmt, Store, each_expr, each_stmt, same
from farm.compiler.ir.types import I64
from farm.compiler.lower.program import Program

_LEAST_BYTES = 12 << 20  # of the buffer; at half this, writing through the cache was faster
_LEAST_RUN_BYTES = 1024  # the lines at the ends of a run are only partly written, which is slow
_MOST_RUNS = 4  # at once, since each holds one of the processor's few combining buffers
PIECE_BYTES = 16  # the alignment that an allocator can be relied on for


def stream_outputs(nest: Stmt, program: Program) -> Stmt:
    if not program.machine.streaming_fence:
        return nest
    read = frozenset().union(*[e.reads for e in each_expr(nest)])
    is_large: dict[str, Expr] = {}
    for name, buffers in program.outputs.items():
        for buffer in buffers:
            if buffer.name not in read and len(program.functions[name].stages) == 1:
                size = const(I64, buffer.type.bytes)
                for span in program.box_of(buffer):
                    size = arith.mul(size, arith.cast(I64, span.extent))
                is_large[buffer.name] = arith.ge(size, _LEAST_BYTES)

    def visit(stmt: Stmt) -> Stmt:
        stmt = stmt.map(same, visit)
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.Serial:
            return stmt
        if stmt.interior is None:
            return replace(stmt, body=_streamed(stmt.body, stmt.counter, arith.sub(stmt.stop, stmt.start), is_large))
        body = _streamed(stmt.interior.body, stmt.counter, arith.sub(stmt.stop, stmt.start), is_large)
        return replace(stmt, interior=replace(stmt.interior, body=body))

    return visit(nest)


def _streamed(body: Stmt, counter: Expr, steps: Expr, is_large: dict[str, Expr]) -> Stmt:
    """If the body's stores to outputs fill a few runs of memory, each continued by the next iteration."""
    written: dict[tuple[str, object], int] = defaultdict(int)
    advance: dict[tuple[str, object], int | None] = {}
    chosen: dict[int, Expr] = {}
    for loop in each_stmt(body):
        if isinstance(loop, For) and loop.kind is not LoopKind.Vectorized:
            return body
        for store in each_stmt(loop) if isinstance(loop, For) else ():
            for write in store.writes if isinstance(store, Store) and isinstance(loop, For) else ():
                if write.buffer not in is_large:
                    continue
                lanes, size = lane_count(loop.counter), write.value.type.bytes
                run = write.buffer, frozenset(split(write.index)[0].items())
                written[run] += lanes
                advance[run] = step = lane_stride(write.index, counter)
                if not step or step < 0 or lanes * size % PIECE_BYTES or write.index.reads:
                    return body
                is_long = arith.ge(steps, -(-_LEAST_RUN_BYTES // (step * size)))
                chosen[id(store)] = arith.both(is_large[write.buffer], is_long)
    if not chosen or written != advance or len(written) > _MOST_RUNS:
        return body

    def mark(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store):
            return replace(stmt, streams=chosen[id(stmt)]) if id(stmt) in chosen else stmt
        return stmt.map(same, mark)

    return mark(body)
