"""Computes only the part of a Func that earlier iterations have not.

    for y: produce f over [y - 1, y + 1]   ->   for y: produce f over [y < 1 ? y - 1 : y + 1, y + 1]

A region that does not move at all is computed in the first iteration alone.

After each iteration the whole required region is valid. That holds by induction if the region only moves
forwards, no iteration runs after one that was skipped, and nothing is written outside the new part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from farm.compiler.analysis.intervals import Bounder, Bounds, Box, span_of
from farm.compiler.analysis.loop_order import pure_vars
from farm.compiler.analysis.monotonic import Trend, trend
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import FALSE, LIKELY_FALSE, TRUE, ZERO, Expr, Op
from farm.compiler.ir.prove import THOROUGH, at_most, upper_limit
from farm.compiler.ir.schedule import Level, LoopKind, Memory
from farm.compiler.ir.stmt import Storage
from farm.compiler.lower.context import Lowering

LARGEST_WINDOW = 1024  # that is folded


@dataclass
class EnclosingLoop:
    """A loop on the way from the root to the statement being built."""

    levels: tuple[Level, ...]  # its names; several under compute_with
    counter: Expr
    extent: Expr
    kind: LoopKind
    guards: list[Expr]  # that all of its body lies under
    blocks_sliding: bool  # what is computed within is not known to be valid on the next run of this loop
    stored: list[Storage] = field(default_factory=list)  # the Funcs that slide over it
    trends: dict[Expr, Trend] = field(default_factory=dict)  # along it, found so far

    @cached_property
    def earlier(self) -> arith.Substitution:
        """Gives a value as it was one iteration ago. The Funcs of a chain share most of the work."""
        return arith.Substitution({self.counter.name: arith.sub(self.counter, 1)})

    @cached_property
    def unclamped(self) -> arith.Rewrite:
        """Gives a value as it is away from the edges, and before a tail that is shifted inwards."""

        def free_operand(e: Expr) -> Expr:
            moving = [arg for arg in e.args if self.counter.name in arg.free] if e.op in (Op.MIN, Op.MAX) else []
            return moving[0] if len(moving) == 1 else e

        return arith.Rewrite(free_operand)

    def matches(self, level: Level) -> bool:
        namesakes = (own for own in self.levels if level.func == own.func and level.loop == own.loop)
        return any(level.stage in (None, own.stage) for own in namesakes)


@dataclass(frozen=True)
class Slide:
    box: Box  # what is left to compute
    exact_dims: frozenset[int]  # where nothing more may be written
    frame: EnclosingLoop  # the outermost loop that it slides over
    storage: Storage
    is_repeat: Expr = FALSE  # in this iteration all of it is there already


def slide(ctx: Lowering, function: Function, box: Box, frames: Sequence[EnclosingLoop]) -> Slide | None:
    """`frames` are the loops inside the store level, down to and including the compute level."""
    spans = list(box)
    pure = [all(arg in pure_vars(function, stage) for stage in function.stages) for arg in function.args]
    moving: set[int] = set()
    is_repeat = FALSE
    result, in_registers = None, ctx.schedule.of(function.name).memory is Memory.Register
    for depth in reversed(range(len(frames))):
        frame, inner = frames[depth], frames[depth + 1 :]
        if inner and inner[0].blocks_sliding:
            break
        if frame.counter.op is not Op.VAR:
            continue
        name = frame.counter.name
        dims = [dim for dim, span in enumerate(box) if name in span.low.free or name in span.high.free]
        reason = _obstacle(name, dims, moving, pure, frame, inner) if dims else ""
        moving.update(dims)
        # A fold would have overwritten what the inner loops began with.
        is_whole = (result is None or result.storage.slides is None) and not (in_registers and moving)
        # On a GPU it would put barriers within a branch.
        if not dims and is_whole and not ctx.machine.gpu and not _obstacle(name, dims, moving, pure, frame, inner):
            is_repeat = arith.either(is_repeat, arith.ge(frame.counter, 1))
            result = Slide(tuple(spans), frozenset(moving), frame, Storage(function.name), is_repeat)
        if dims and not reason:
            dim = dims[0]
            way = trend(box[dim].low, name, frame.trends, True) | trend(box[dim].high, name, frame.trends, True)
            if way is Trend.UNKNOWN:
                reason = "its region does not move steadily one way"
            elif (fresh := _fresh_part(box[dim], frame, way is Trend.RISES)) is None:
                continue
            elif in_registers and not _has_fixed_size(box, dim, frames[depth:]):
                reason = "registers cannot hold all that it would keep"
            else:
                spans[dim] = fresh
                storage = Storage(function.name, dim, upper_limit(box[dim].extent))
                result = Slide(tuple(spans), frozenset(moving), frame, storage, is_repeat)
        if reason:
            level = frame.levels[0]
            ctx.remark(f"{function.name} does not slide over {level.func}.{level.loop}: {reason}.")
    return result


def _obstacle(
    name: str, dims: list[int], moving: set[int], pure: list[bool], frame: EnclosingLoop, inner: Sequence[EnclosingLoop]
) -> str:
    if len(dims) > 1:
        return "its region moves in more than one dimension"
    if not moving.isdisjoint(dims):
        return "an inner loop moves the same dimension"
    if not all(pure[dim] for dim in (*dims, *moving)):
        return "an update scatters along a dimension that moves"
    limits = [*frame.guards, *(e for other in inner for e in (other.extent, *other.guards))]
    if any(Trend.RISES in trend(limit, name) for limit in limits):
        return "an iteration may run after one that was skipped"
    return ""


def _has_fixed_size(box: Box, folded: int, frames: Sequence[EnclosingLoop]) -> bool:
    """Tells whether its storage would, if it lay around these loops and kept only a window of one dimension."""
    bound = Bounder({each.counter.name: span_of(ZERO, each.extent) for each in frames if each.counter.op is Op.VAR})
    for dim, span in enumerate(box):
        low, high = span if dim == folded else (bound(span.low).low, bound(span.high).high)
        if low is None or high is None or (size := upper_limit(Bounds(low, high).extent)) is None:
            return False
        if dim == folded and size > LARGEST_WINDOW:
            return False
    return True


def _fresh_part(span: Bounds, frame: EnclosingLoop, forwards: bool) -> Bounds | None:
    """Gives the part that the iteration before did not cover, or None if successive regions rarely overlap."""
    earlier, first = frame.earlier, arith.lt(frame.counter, 1)
    if first is TRUE:
        return None
    for low, high in (span, map(frame.unclamped, span)):
        before, after = (earlier(high), low) if forwards else (high, earlier(low))
        if at_most(arith.add(before, 1), after, THOROUGH):
            return None
    if forwards:
        edge = arith.add(earlier(span.high), 1)
        return Bounds(arith.select(first, span.low, arith.maximum(span.low, edge), LIKELY_FALSE), span.high)
    edge = arith.sub(earlier(span.low), 1)
    return Bounds(span.low, arith.select(first, span.high, arith.minimum(span.high, edge), LIKELY_FALSE))
