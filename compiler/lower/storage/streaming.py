"""Writes outputs that are too large for the cache straight to memory, which saves reading each line first."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from farm.compiler.analysis.lanes import interleaving, lane_count, lane_stride
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import FALSE, ONE, ZERO, Expr, Op, const, load
from farm.compiler.ir.linear import split
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import (
    Allocate,
    For,
    Stmt,
    Store,
    Streaming,
    each_expr,
    each_of,
    each_stmt,
    is_vector_loop,
    rewrite,
    statements,
)
from farm.compiler.ir.types import I64
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

PIECE_BYTES = 16  # the alignment that an allocator can be relied on for
LEAST_BYTES = 12 << 20  # of the buffer; at half this, writing through the cache was faster
_LEAST_RUN_BYTES = 1024  # the lines at the ends of a run are only partly written, which is slow
_MOST_WORK = 12  # bytes computed for each byte stored; a loop with more is not held up by its stores


def stream_outputs(nest: Stmt, ctx: Lowering) -> Stmt:
    """Marks the loops whose stores may bypass the cache, with the condition on which that pays.

        for x: vectorized v: out[8x + v] = ...   ->   for x, streaming if out is large and the row is long: ...

    It expects the stores in their final form, and leaves the code generator to write each marked loop both ways.
    Doubtful loops are marked only if the schedule says `stream_stores`, which the tuner tries.
    """
    for name, own in ctx.schedule.funcs.items():
        if own.streams and name not in ctx.outputs:
            raise HalideError(f"{name} is not an output, so it cannot take stream_stores.", ctx.where(name))
    if not ctx.machine.streaming_fence:
        return nest
    read = frozenset[str]().union(*[e.reads for e in each_expr(nest)])
    wishes = {
        buffer: ctx.schedule.of(name).streams
        for name, buffers in ctx.outputs.items()
        for buffer in buffers
        if buffer.name not in read and len(ctx.functions[name].stages) == 1
    }
    is_large = {buffer.name: _is_large(ctx, buffer) for buffer, wish in wishes.items() if wish is not False}
    asked = {buffer.name for buffer, wish in wishes.items() if wish}

    def streamed(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.Serial or not (found := _streaming(stmt, is_large)):
            return None
        is_wanted = all(start.name in asked for start in found.starts) or _surely_pays(stmt, found)
        return replace(stmt, streaming=found) if is_wanted else None

    return rewrite(nest, streamed)


def _is_large(ctx: Lowering, buffer: BufferParam) -> Expr:
    """Rows that share memory count once."""
    size = const(I64, buffer.type.bytes)
    for dim, span in enumerate(ctx.box_of(buffer)):
        is_shared = arith.eq(ctx.field(Op.BUFFER_STRIDE, buffer.name, dim), 0)
        size = arith.mul(size, arith.cast(I64, arith.select(is_shared, ONE, span.extent)))
    return arith.ge(size, LEAST_BYTES)


def _surely_pays(loop: For, streaming: Streaming) -> bool:
    """Tells whether it fills one run of memory, with little work.

    Several runs at once leave lines partly written in the processor's few combining buffers. Some processors then take
    four times as long as for plain stores.
    """
    starts, body = streaming.starts, loop.steady.body
    if len({(start.name, frozenset(split(start.args[0])[0].items())) for start in starts}) > 1:
        return False
    if any(len(store.writes) > 1 for store in each_of(Store, body)):
        return False
    work = list(nodes(each_expr(body), lambda e: e.reads))
    is_light = sum(e.type.bytes for e in work) <= _MOST_WORK * sum(start.type.bytes for start in starts)
    return is_light and all(e.op is not Op.MATH for e in work)


def _streaming(loop: For, is_large: dict[str, Expr]) -> Streaming | None:
    """If the stores to outputs fill runs of memory, each continued by the next iteration."""
    inner = loop.steady
    written: Counter[object] = Counter()
    advance: Counter[object] = Counter()
    conditions, starts, paces = [], [], dict[Expr, int]()
    local = {each.buffer for each in each_of(Allocate, inner.body)}  # they have no address before the loop
    for vector in statements(inner.body):
        if not is_vector_loop(vector):
            return None
        lane, lanes = vector.counter, lane_count(vector.counter)
        first = arith.Substitution({lane.name: ZERO, loop.counter.name: inner.start})
        for e in nodes(each_expr(vector), lambda e: e.reads):
            if e.op is Op.LOAD and not e.args[0].reads and e.name not in local:
                paces[first(e)] = (lane_stride(e.args[0], lane) or 0) * e.type.bytes
        for stmt in each_stmt(vector.body):
            if isinstance(stmt, For):
                return None
            writes = [write for write in stmt.writes if write.buffer in is_large] if isinstance(stmt, Store) else []
            for group in [ordered] if writes and (ordered := interleaving(writes, lane)) else [[w] for w in writes]:
                write, step = group[0], (lane_stride(group[0].index, loop.counter) or 0) * inner.step
                size, run = write.value.type.bytes, (write.buffer, frozenset(split(write.index)[0].items()))
                if lane_stride(write.index, lane) != len(group) or step <= 0 or lanes * size % PIECE_BYTES:
                    return None
                written[run] += lanes * len(group)
                advance[run] = step
                is_long = arith.ge(arith.sub(inner.stop, inner.start), _LEAST_RUN_BYTES * inner.step // (step * size))
                conditions += [is_large[write.buffer], is_long]
                starts.append(load(write.value.type, write.buffer, first(write.index)))
    if not starts or written != advance:
        return None
    condition = arith.all_of(conditions)
    followed = tuple(e for e, pace in paces.items() if pace == starts[0].type.bytes)
    return None if condition is FALSE else Streaming(condition, tuple(starts), followed)
