"""Narrows the border of a vectorised row from whole vectors to the few points that need it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from farm.compiler.analysis.lanes import at_lane, clamped_ramp, continues, lane_count, lane_stride
from farm.compiler.analysis.solve import VarLimits, saturated_if_far, solve_non_negative
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, TRUE, ZERO, Expr, Op, counter_var, i32, var
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import NOTHING, Stmt, block, branch, each_expr, each_of, each_stmt, map_exprs, rewrite
from farm.compiler.ir.walk import nodes
from farm.compiler.machine import Machine

# Rewrites a loop's body as it is where no clamp or guard acts, and tells where that is.
Search = Callable[[s.For], tuple[Stmt, VarLimits]]


def narrowed_border(loop: s.For, machine: Machine, search: Search) -> Stmt | None:
    """Gives another body for the loop's border, if its vectors would be fetched lane by lane.

        vectorized v in 32: f[x + v] = g[clamp(x + v - 1, 0, w - 1)]
        ->  the interior's vector, moved just far enough from the edge; the lanes that it leaves out, one at a time

    The moved vector computes some points of its neighbour again, so the body must not read what it writes.
    """
    vectors = [each for each in each_of(s.For, loop.body) if each.kind is LoopKind.Vectorized]
    if (
        len(vectors) != 1
        or not _may_repeat(loop.body)
        or not (_is_slow(vectors[0], machine) or _guards_shuffles(vectors[0]))
    ):
        return None
    vector, lanes = vectors[0], lane_count(vectors[0].counter)
    if not continues(map(_unshifted(loop.counter, vector.counter), each_expr(loop.body)), loop.counter, vector.counter):
        return None
    point = var(f"{vector.counter.name}.point")
    scalar = rewrite(loop.body, lambda stmt: vector.body if stmt is vector else None)
    scalar = map_exprs(scalar, arith.Substitution({vector.counter.name: point}))
    plain, limits = search(s.For(point, i32(lanes), scalar))
    if any(point.name in each.condition.free for each in each_of(s.If, plain)):
        return None
    if (within := _within_loop(loop, next(each_of(s.Store, scalar)).writes[0].index, point, lanes)) is None:
        return None
    limits &= within
    start = reduce(arith.maximum, map(saturated_if_far, limits.lows))
    stop = reduce(arith.minimum, [saturated_if_far(arith.add(high, 1)) for high in limits.highs])
    start, stop = arith.minimum(start, lanes), arith.maximum(stop, 0)
    has_room = arith.all_of([arith.lt(start, lanes), arith.gt(stop, 0), arith.le(arith.add(start, lanes), stop)])
    shift = arith.maximum(arith.minimum(ZERO, arith.sub(stop, lanes)), start)
    moved = map_exprs(plain, arith.Substitution({point.name: arith.add(vector.counter, shift)}))
    moved = rewrite(moved, lambda stmt: replace(vector, body=stmt) if isinstance(stmt, s.Store) else None)
    if _is_slow(next(filter(s.is_vector_loop, each_stmt(moved)), vector), machine):
        return None
    counter, first = counter_var(point.name, lanes), arith.maximum(start, 0)
    done = s.Interior(first, arith.select(has_room, arith.minimum(stop, lanes), first), NOTHING)
    rest = s.For(counter, i32(lanes), map_exprs(scalar, arith.Substitution({point.name: counter})), interior=done)
    given, narrowed = arith.all_of(limits.given), block([branch(has_room, moved), rest])
    return narrowed if given is TRUE else branch(given, narrowed, loop.body)


def _may_repeat(body: Stmt) -> bool:
    stores = list(each_of(s.Store, body))
    if len(stores) != 1 or stores[0].atomic:
        return False
    straight = (LoopKind.Vectorized, LoopKind.Unrolled)
    is_plain = all(
        isinstance(each, s.Store | s.If | s.Block) or (isinstance(each, s.For) and each.kind in straight)
        for each in each_stmt(body)
    )
    forbidden = (EFFECTS, *(write.buffer for write in stores[0].writes))
    return is_plain and all(e.reads.isdisjoint(forbidden) for e in each_expr(body))


def _is_slow(vector: s.For, machine: Machine) -> bool:
    """Tells whether it has a clamp that costs a copy or a gather."""
    lane = vector.counter
    for e in nodes(each_expr(vector), lambda e: e.reads and lane.name in e.free):
        if e.op is Op.LOAD and not e.args[0].reads and lane_stride(e.args[0], lane) is None:
            # Masks for one short register cost about as much as the points that they spare.
            is_direct = (e.type.bytes in machine.masked_access and not machine.masks_one_register) or machine.realign
            has_clamp = any(each.op in (Op.MIN, Op.MAX) for each in nodes(e.args, lambda e: lane.name in e.free))
            if has_clamp and not (is_direct and clamped_ramp(e.args[0], lane)):
                return True
    return False


def _guards_shuffles(vector: s.For) -> bool:
    """Tells whether it has a guard around loads that are farther apart than its stores. No mask covers those."""
    lane, written = vector.counter, next(each_of(s.Store, vector)).writes[0].index
    loads = (e for e in nodes(each_expr(vector), lambda e: e.reads) if e.op is Op.LOAD)
    is_guarded = any(lane.name in each.condition.free for each in each_of(s.If, vector))
    return is_guarded and any(
        (lane_stride(e.args[0], lane) or 0) > max(lane_stride(written, lane) or 0, 4) for e in loads
    )


def _unshifted(counter: Expr, lane: Expr) -> arith.Rewrite:
    """Takes away the minimum that shifts a last vector inwards."""

    def moving_operand(e: Expr) -> Expr:
        moving = [arg for arg in e.args if counter.name in arg.free]
        return moving[0] if e.op is Op.MIN and lane.name not in e.free and len(moving) == 1 else e

    return arith.Rewrite(moving_operand)


def _within_loop(loop: s.For, stored: Expr, point: Expr, lanes: int) -> VarLimits | None:
    """Keeps the point among those that the loop's vectors cover, by where it is stored."""
    if (lane_stride(stored, point) or 0) <= 0:
        return None
    first = arith.substitute(at_lane(stored, point, 0), loop.counter.name, loop.start)
    last = arith.substitute(at_lane(stored, point, lanes - 1), loop.counter.name, arith.sub(loop.stop, 1))
    low, high = (solve_non_negative(room, point.name) for room in (arith.sub(stored, first), arith.sub(last, stored)))
    inner = {each.counter.name for each in each_of(s.For, loop.body)}
    return low & high if low and high and all(e.free.isdisjoint(inner) for e in (*low.lows, *high.highs)) else None
