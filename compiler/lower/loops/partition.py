"""Takes clamps, boundary conditions and guards out of the iterations where they do nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from farm.compiler.analysis.intervals import Bounder, counter_bounds
from farm.compiler.analysis.solve import VarLimits, saturated_if_far, slack, solve_non_negative
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import BUFFER_FIELDS, FALSE, LIKELY_TRUE, TALL, TRUE, Expr, Op
from farm.compiler.ir.linear import is_index
from farm.compiler.ir.prove import THOROUGH, at_most, upper_limit
from farm.compiler.ir.ranges import value_range
from farm.compiler.ir.schedule import LoopKind, PartitionPolicy
from farm.compiler.ir.stmt import NOTHING, Stmt, branch, each_of, same
from farm.compiler.ir.walk import fold, nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.loops.borders import narrowed_border
from farm.compiler.lower.loops.unroll import is_short_sum, with_fixed_extent

_STRAIGHT = (LoopKind.Vectorized, LoopKind.Unrolled)
_SHORT = 4  # iterations, too few to have an interior
_NARROW = 8  # vectors across a tile, so few that one on the border costs much of the row


def partition_loops(nest: Stmt, ctx: Lowering) -> Stmt:
    """Gives a loop a simpler body for its interior, where its clamps, likely selects and guards all go the same way.

        for x: f[x] = g[clamp(x - 1, 0, w - 1)]
        ->  for x, interior range(1, w + 1): f[x] = g[x - 1]; border: as before

    It expects flat storage, before unrolling. It leaves one copy of the border to serve both ends, and each test to
    the innermost long loop that it depends on.
    """

    def visit(stmt: Stmt, around: _Around) -> Stmt:
        if not isinstance(stmt, s.For) or stmt.kind is LoopKind.Unrolled:
            return stmt.map(same, partial(visit, around=around))
        loop, own = stmt, {stmt.counter.name}
        if loop.kind is LoopKind.Vectorized:
            return loop.map(same, partial(visit, around=replace(around, lanes=around.lanes | own)))
        # Limits that differ from lane to lane would cost the vectors.
        for step in (_trimmed, partial(_with_interior, around=around)):
            changed = step(loop)
            if all(around.lanes.isdisjoint(e.free) for e in changed.exprs()):
                loop = changed
        inside = replace(around, loops=around.loops | own)
        border = replace(inside, borders=around.borders | own) if loop.interior else inside
        may_narrow = loop.interior and loop.kind is LoopKind.Serial and not (around.lanes or loop.reduces)
        if may_narrow and (narrowed := narrowed_border(loop, ctx.machine, _interior_of)):
            ctx.recomputed.add(loop.counter.name.split(".")[0])
            return replace(loop, body=narrowed)
        return loop.map(same, lambda body: visit(body, border if body is loop.body else inside))

    return visit(nest, _Around())


@dataclass(frozen=True)
class _Around:
    """The counters of the loops that a statement lies in."""

    loops: frozenset[str] = frozenset()  # those that may have an interior
    borders: frozenset[str] = frozenset()  # those whose border it lies in
    lanes: frozenset[str] = frozenset()


def _trimmed(loop: s.For) -> s.For:
    """Turns guards around the whole body into tighter limits on the loop."""
    while isinstance(body := loop.body, s.If) and body.otherwise is NOTHING:
        room = slack(body.condition)
        limits = solve_non_negative(room, loop.counter.name) if room else None
        if not limits or limits.given:
            break
        start, stop = _range(loop, limits)
        loop = replace(loop, start=start, stop=stop, body=body.then)
    return loop


def _range(loop: s.For, limits: VarLimits) -> tuple[Expr, Expr]:
    start = reduce(arith.maximum, map(saturated_if_far, limits.lows), loop.start)
    return start, reduce(arith.minimum, [saturated_if_far(arith.add(high, 1)) for high in limits.highs], loop.stop)


def _is_long(loop: s.For) -> bool:
    if loop.partition is not PartitionPolicy.Auto:
        return loop.partition is PartitionPolicy.Always and loop.kind not in _STRAIGHT
    return loop.kind not in _STRAIGHT and not loop.reduces and value_range(loop.counter)[1] >= _SHORT


def _is_narrow(loop: s.For) -> bool:
    """Tells whether it crosses a small tile, or one whose size only scalar inputs change."""
    if loop.partition is PartitionPolicy.Always:
        return False
    if (limit := upper_limit(loop.stop)) is not None:
        return limit <= _NARROW
    return not loop.stop.reads and all(e.op not in BUFFER_FIELDS for e in nodes((loop.stop,)))


def _interior_of(loop: s.For) -> tuple[Stmt, VarLimits]:
    search = _LoopSearch(loop, _Around())
    return search.stmt(loop.body, InnerLoops((), {}, {})), search.limits


def _with_interior(loop: s.For, around: _Around) -> s.For:
    if loop.partition is PartitionPolicy.Never or (loop.partition is PartitionPolicy.Auto and is_short_sum(loop)):
        return loop
    search = _LoopSearch(loop, around)
    body = search.stmt(loop.body, InnerLoops((), {}, {}))
    if not search.pays and (loop.partition is not PartitionPolicy.Always or search.limits == VarLimits()):
        return loop
    start, stop = _range(loop, search.limits)
    given = arith.all_of(search.limits.given)
    if given is FALSE or at_most(stop, start, THOROUGH):
        return loop
    if given is TRUE and start is loop.start and stop is loop.stop:
        return replace(loop, body=body)
    return replace(loop, interior=s.Interior(start, arith.select(given, stop, start), body))


@dataclass(frozen=True)
class InnerLoops:
    loops: tuple[s.For, ...]  # between the partitioned loop and here
    indices: dict[Expr, Expr]
    values: dict[Expr, Expr]


class InteriorSearch(ABC):
    """Rewrites a body as it is in the interior of the loops with these counters."""

    def __init__(self, counters: frozenset[str], body: Stmt) -> None:
        self.counters = counters
        self.pays = False
        inner = list(each_of(s.For, body))
        self.is_innermost = all(stmt.kind in _STRAIGHT or is_short_sum(stmt) for stmt in inner)
        self.inner_counters = frozenset(stmt.counter.name for stmt in inner)
        self.bounders: dict[tuple[Expr, ...], Bounder] = {}

    def stmt(self, stmt: Stmt, scope: InnerLoops) -> Stmt:
        match stmt:
            case s.For():
                return self._loop(stmt, scope)
            case s.If(condition, then, otherwise):
                condition = self.value(condition, scope) if condition.reads else self.index(condition, scope)
                if otherwise is NOTHING:
                    condition = self.assume(condition, scope)
                return branch(condition, self.stmt(then, scope), self.stmt(otherwise, scope))
            case s.Store(writes):
                changed = [s.Write(w.buffer, self.index(w.index, scope), self.value(w.value, scope)) for w in writes]
                return replace(stmt, writes=tuple(changed))
            case s.Allocate() | s.Assert() | s.Fetch():
                return stmt
        return stmt.map(same, lambda inner: self.stmt(inner, scope))

    def _loop(self, loop: s.For, scope: InnerLoops) -> Stmt:
        """Once a window has warmed up, the loops that fill it run a fixed number of times, and often just once."""
        start, stop = self.index(loop.start, scope), self.index(loop.stop, scope)
        was_variable, loop = loop.stop, replace(loop, start=start, stop=stop)
        if stop is not was_variable and (stop.op is Op.CONST or value_range(loop.counter)[1] < _SHORT):
            is_settled = not self.moves(stop) and not any(map(_is_long, each_of(s.For, loop.body)))
            self.pays |= is_settled
            if not isinstance(fixed := with_fixed_extent(loop), s.For) or fixed.counter.name != loop.counter.name:
                return self.stmt(fixed, scope)
            loop = fixed
        inner = InnerLoops((*scope.loops, loop), {}, {})
        return loop.map(same, lambda body: self.stmt(body, inner))

    def _operands(self, e: Expr, scope: InnerLoops) -> Sequence[Expr]:
        if not self.moves(e) and not e.reads:
            return ()
        if e.height > TALL and not e.reads and not self.is_innermost and e.free.isdisjoint(self.inner_counters):
            return ()
        if e.op is Op.SELECT and e.value:
            return (e.args[1 if e.value == LIKELY_TRUE else 2],)
        if e.op is Op.SELECT and e.reads and not e.args[0].reads:
            return e.args[1:]
        return () if e.op is Op.LOAD else e.args

    def _combine(self, e: Expr, args: list[Expr], scope: InnerLoops) -> Expr:
        if e.op is Op.LOAD:
            return arith.rebuild(e, (self.index(e.args[0], scope),))
        if e.op is Op.SELECT and e.value and args:
            wanted = e.value == LIKELY_TRUE
            condition = self.value(e.args[0], scope) if e.args[0].reads else self.index(e.args[0], scope)
            left = self.assume(condition if wanted else arith.invert(condition), scope)
            return arith.select(left, args[0], e.args[2 if wanted else 1], LIKELY_TRUE)
        if e.op is Op.SELECT and len(args) == 2:
            return arith.select(self.index(e.args[0], scope), args[0], args[1])
        return arith.with_operands(e, args)

    def value(self, root: Expr, scope: InnerLoops) -> Expr:
        return fold(root, partial(self._combine, scope=scope), scope.values, lambda e: self._operands(e, scope))

    def index(self, root: Expr, scope: InnerLoops) -> Expr:
        """Rewrites as `value` does, but takes a minimum or maximum for a clamp that rarely acts."""

        def combine(e: Expr, args: list[Expr]) -> Expr:
            result = self._combine(e, args, scope)
            if e.op in (Op.MIN, Op.MAX) and result.op is e.op and is_index(result):
                free, fixed = result.args if self.moves(result.args[0]) else result.args[::-1]
                if self.moves(free) and not self.moves(fixed):
                    room = arith.sub(fixed, free) if e.op is Op.MIN else arith.sub(free, fixed)
                    return free if self._arrange(room, scope) else result
            return result

        return fold(root, combine, scope.indices, lambda e: self._operands(e, scope))

    def assume(self, condition: Expr, scope: InnerLoops) -> Expr:
        """Gives what is left of the condition in the interior."""
        left = []
        for part in arith.conjuncts(condition):
            if (room := slack(part)) is None or not self._arrange(room, scope):
                left.append(part)
        return arith.all_of(left)

    def moves(self, e: Expr) -> bool:
        return not self.counters.isdisjoint(e.free)

    def least(self, room: Expr, scope: InnerLoops) -> Expr | None:
        """Gives the least value of `room` while the inner loops run."""
        least: Expr | None = room
        for loop in reversed(scope.loops):
            if least is not None and loop.counter.name in least.free:
                if (key := (loop.counter, loop.start, loop.stop)) not in self.bounders:
                    self.bounders[key] = Bounder({loop.counter.name: counter_bounds(loop)})
                least = self.bounders[key](least).low
        return least

    @abstractmethod
    def _arrange(self, room: Expr, scope: InnerLoops) -> bool:
        """Tries to narrow the interior so that `room` is never negative in it."""


class _LoopSearch(InteriorSearch):
    """Collects the limits on one counter within which the rewritten body is the same."""

    def __init__(self, loop: s.For, around: _Around) -> None:
        super().__init__(frozenset((loop.counter.name,)), loop.body)
        self.name = loop.counter.name
        self.around = around
        self.most_iterations = value_range(loop.counter)[1] + 1
        self.repeats = self.most_iterations > _SHORT and loop.kind is LoopKind.Serial
        # Outer loops have had their turn at the tests that depend on them, but a fused one can solve none.
        self.left_to = frozenset[str]() if _is_long(loop) else around.borders if self.repeats else around.loops
        self.limits = VarLimits()

    def _arrange(self, room: Expr, scope: InnerLoops) -> bool:
        within = [loop for loop in scope.loops if loop.counter.name in room.free]
        is_fixed = self.name not in room.free
        if is_fixed and not (self.is_innermost and room.free):
            return False
        if is_fixed and within and not (self.repeats and self.around.borders.isdisjoint(room.free)):
            return False
        # A clamp on the lanes is costly enough to be worth a second copy of a whole tile.
        clamps_lanes = any(loop.kind is LoopKind.Vectorized for loop in within)
        if any(_is_long(loop) and not (clamps_lanes and _is_narrow(loop)) for loop in within):
            return False
        if not self.left_to.isdisjoint(room.free):
            return False
        if (least := self.least(room, scope)) is None or (limits := solve_non_negative(least, self.name)) is None:
            return False
        self.limits &= limits
        self.pays |= bool(within) or (self.is_innermost and not is_fixed and self.most_iterations > 2)
        return True
