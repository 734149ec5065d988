"""Runs vectors across the channels and the pixels of an interleaved image together."""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.analysis.lanes import lane_count, lane_pattern, lane_stride
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, Expr, Op, i32, var
from farm.compiler.ir.linear import join, split
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, each_stmt, is_vector_loop, map_exprs, rewrite
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

MOST_FUSED_CHANNELS = 4
_STRAIGHT = (LoopKind.Unrolled, LoopKind.Vectorized)


def fuse_channels(nest: Stmt, ctx: Lowering) -> Stmt:
    """Where every channel is computed alike, makes a vector of neighbouring elements, which needs no shuffles.

        unrolled c in 3: vectorized v in 16: f[3v + c] = g[3v + c + 3]
        ->  unrolled j in 3: vectorized v in 16: f[16j + v] = g[16j + v + 3]

    It expects loops that are partitioned, since a clamp on the pixel keeps the channels apart, and not yet unrolled.
    It leaves apart the channels that are computed differently, or that share much work.
    """
    return rewrite(nest, lambda stmt: fused(stmt, ctx))


def fused(loop: Stmt, ctx: Lowering, has_tables: bool = False) -> s.For | None:
    """Takes a loop over channels, or the vectorised loop around one. With tables, any coordinate comes free."""
    if not isinstance(loop, s.For) or loop.kind not in _STRAIGHT:
        return None
    inside = list(each_stmt(loop))
    loops = [each for each in inside if isinstance(each, s.For)]
    stores = [each for each in inside if isinstance(each, s.Store)]
    vectors = list(filter(is_vector_loop, loops))
    if len(vectors) != 1 or len(stores) != 1 or len(inside) != len(loops) + 1 or stores[0].atomic:
        return None
    if not all(each.kind in _STRAIGHT for each in loops):
        return None
    store, lane = stores[0], vectors[0].counter
    count = lane_stride(store.writes[0].index, lane) or 0
    channels = [
        each.counter
        for each in loops
        if each.kind is LoopKind.Unrolled and each.stop is i32(count) and not each.reduces
    ]
    channel = next((each for each in channels if lane_stride(store.writes[0].index, each) == 1), None)
    if channel is None or not 1 < count <= MOST_FUSED_CHANNELS or loop.counter not in (channel, lane):
        return None
    if not _treats_channels_alike(store, channel, lane, has_tables):
        return None
    # The loop over channels now counts vectors.
    element = var("<element>")
    values = {channel.name: arith.mod(element, count), lane.name: arith.div(element, count)}

    def joined(e: Expr) -> Expr:
        terms, constant = split(e)
        if e.op is not Op.SUM or terms.get(lane) != count * terms.get(channel, 0):
            return e
        del terms[lane]
        return join({element: terms.pop(channel), **terms}, constant)

    moved = map_exprs(map_exprs(store, arith.Rewrite(joined)), arith.Substitution(values))
    moved = map_exprs(moved, arith.Substitution({element.name: arith.add(arith.mul(channel, lane_count(lane)), lane)}))
    assert isinstance(moved, s.Store)
    if any(lane_stride(write.index, lane) != 1 for write in moved.writes):
        return None
    if not has_tables and not all(_is_cheap(index, channel, lane, ctx) for index in _computed_indices(moved, lane)):
        return None
    result = rewrite(loop, lambda stmt: moved if stmt is store else None)
    assert isinstance(result, s.For)
    ctx.applied[f"{store.writes[0].buffer} runs its vectors across channels and pixels together."] = None
    return replace(result, channels=count)


def _treats_channels_alike(store: s.Store, channel: Expr, lane: Expr, has_tables: bool) -> bool:
    """No value may depend on the channel's number, nor may much work be shared by a pixel's channels."""
    values = [write.value for write in store.writes]
    if any(EFFECTS in e.reads for e in values):
        return False
    own = shared = 0
    pending, seen = values, set()
    while pending:
        if (e := pending.pop()) in seen:
            continue
        seen.add(e)
        if e is channel:
            return False
        if lane.name in e.free and (e.reads or not has_tables):
            own, shared = own + (channel.name in e.free), shared + (channel.name not in e.free)
        pending += _data_in(e.args[0]) if e.op is Op.LOAD else e.args
    return 2 * shared <= own


def _data_in(index: Expr) -> list[Expr]:
    return [e for e in nodes((index,), lambda e: e.reads) if e.op is Op.LOAD]


def _computed_indices(store: s.Store, lane: Expr) -> list[Expr]:
    loads = (e for e in nodes(store.exprs(), lambda e: e.reads and lane.name in e.free) if e.op is Op.LOAD)
    return [e.args[0] for e in loads if not e.args[0].reads]


def _is_cheap(index: Expr, channel: Expr, lane: Expr, ctx: Lowering) -> bool:
    """LLVM takes minutes over the shuffles of a pattern across HVX's 128 lanes."""
    first = arith.substitute(index, channel.name, i32(0))
    return lane_stride(index, lane) in (0, 1) or (not ctx.machine.realign and lane_pattern(first, lane) is not None)
