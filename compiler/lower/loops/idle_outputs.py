"""Skips the work for an output that is known to be zero, as a gradient's result is when its adjoint is empty.

    produce d; produce result   ->   if adjoint and result have points: produce d; produce result; else: result = 0

A gradient clamps its reads to each input, and an empty one has no point to clamp to.
"""

from __future__ import annotations

from functools import reduce

from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import FALSE, TRUE, ZERO, Expr, Op, const, counter_var
from farm.compiler.ir.schedule import PartitionPolicy
from farm.compiler.ir.stmt import For, Produce, Stmt, Store, Write, block, branch, each_expr, each_of, rewrite
from farm.compiler.lower.context import Lowering


def without_idle_outputs(nest: Stmt, ctx: Lowering) -> Stmt:
    """It expects flat storage, and notes in `touched_if` when each argument is used."""
    outputs = [output for output in ctx.algorithm.outputs if output.zero_without]
    if not outputs:
        return nest
    wanted, fills = dict.fromkeys(ctx.outputs, TRUE), []
    for output in outputs:
        has_source = _has_points(ctx, ctx.input_buffers[output.zero_without])
        wanted[output.func] = arith.both(has_source, _has_points(ctx, output.buffers[0]))
        fills.append(branch(arith.invert(has_source), block(_zeroed(ctx, buffer) for buffer in output.buffers)))
    for name, function in reversed(ctx.functions.items()):
        for callee in function.callees():
            wanted[callee] = arith.either(wanted.get(callee, FALSE), wanted.get(name, FALSE))

    def guarded(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, Produce):
            return None
        condition = FALSE
        for each in each_of(Produce, stmt):
            condition = arith.either(condition, wanted[each.func])
        read = {name for e in each_expr(stmt) for name in e.reads}
        for name in read | {write.buffer for store in each_of(Store, stmt) for write in store.writes}:
            ctx.touched_if[name] = arith.either(ctx.touched_if.get(name, FALSE), condition)
        return branch(condition, stmt)

    return block([rewrite(nest, guarded), *fills])


def _has_points(ctx: Lowering, buffer: BufferParam) -> Expr:
    return arith.all_of(arith.gt(span.extent, 0) for span in ctx.box_of(buffer))


def _zeroed(ctx: Lowering, buffer: BufferParam) -> Stmt:
    box = ctx.box_of(buffer)
    counters = [counter_var(f"{buffer.name}.idle{dim}", 1 << 31) for dim in range(len(box))]
    offsets = (arith.mul(each, ctx.field(Op.BUFFER_STRIDE, buffer.name, dim)) for dim, each in enumerate(counters))
    body: Stmt = Store((Write(buffer.name, reduce(arith.add, offsets, ZERO), const(buffer.type, 0)),))
    for span, counter in zip(box, counters, strict=True):
        body = For(counter, span.extent, body, partition=PartitionPolicy.Never)
    return body
