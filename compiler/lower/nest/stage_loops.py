"""The loops of one stage over one region: their extents, and the coordinates in terms of their counters.

    f(x) = ..., split(x, xo, xi, 8)
    ->  for xo in range((extent + 7) / 8): for xi in range(8): f(min + min(xo * 8, extent - 8) + xi) = ...

Counters start at zero. A coordinate that a guard keeps in range is wrapped in AT_MOST or AT_LEAST, which is
how bounds inference learns of the guard.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from farm.compiler.analysis.conditions import Facts, Limit
from farm.compiler.analysis.intervals import Bounder, Box, span_of
from farm.compiler.analysis.loop_order import Loop, LoopOrder, pure_vars
from farm.compiler.analysis.solve import may_be_far
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import ONE, TRUE, ZERO, Expr, Op, counter_var, i32, make
from farm.compiler.ir.linear import is_index
from farm.compiler.ir.prove import at_most, upper_limit
from farm.compiler.ir.schedule import OUTERMOST, Fuse, LoopKind, Rename, Split, StageSchedule, Tail
from farm.compiler.ir.stmt import ExprMap, Failure, Provide, Stmt, check
from farm.compiler.ir.types import I32
from farm.compiler.limits import MOST_COPIES, MOST_LANES
from farm.compiler.lower.funcs.selects import PROVED

# The name of a hint around more than a variable. It may lack a counter that its guard has, and so lie outside it.
COMPOUND = "compound"


def hinted(op: Op, value: Expr, limit: Expr, is_far: bool = False, name: str = "") -> Expr:
    return arith.rebuild(make(op, I32, (value, limit), name, int(is_far)), (value, limit))


def guarded(stage: Definition) -> Definition:
    """Wraps each index that the predicate limits, so that bounds inference leaves out the rest."""
    facts = Facts(arith.all_of(e for e in arith.conjuncts(stage.predicate) if not e.reads))
    if not facts.limits:
        return stage

    def operands(e: Expr) -> tuple[Expr, ...]:
        # A promise is left whole: with hints inside, its limit looks redundant, yet only that limit survives a loop.
        return () if e.op is Op.PROMISE_CLAMPED and e.name != PROVED else e.args

    def limited(e: Expr, value: Expr, limits: list[Limit]) -> Expr:
        for side, end in limits if is_index(e) else ():
            value = hinted(side, value, end, may_be_far(end), "" if e.op is Op.VAR else COMPOUND)
        return value

    wrap = facts.rewrite(limited, operands)
    predicate = arith.all_of(wrap(e) if e.reads else e for e in arith.conjuncts(stage.predicate))
    return Definition(tuple(map(wrap, stage.args)), tuple(map(wrap, stage.values)), stage.rvars, predicate, stage.where)


@dataclass
class PlannedLoop:
    loop: Loop
    needed: Expr  # the iterations that this stage has
    extent: Expr  # those that are run: more when made constant, or shared with another stage
    counter: Expr = ZERO


@dataclass(frozen=True)
class _Origin:
    """What earlier steps mean for a later split of this loop."""

    extent: Expr
    exact: bool = False  # no point may be added
    shifted_by: int = 0  # it is the outer loop of a ShiftInwards split by this much


class StagePlan:
    """The loops and the store of one stage. Construct it, give each of `loops` its counter, then call `finish`."""

    def __init__(
        self,
        function: Function,
        index: int,
        stage: Definition,
        schedule: StageSchedule,
        order: LoopOrder,
        region: Box,
        exact_dims: Collection[int],
        atomic: bool,
        normalise: ExprMap,
        permits_failed_unroll: bool,
    ) -> None:
        self.function, self.index, self.schedule, self.title = function, index, schedule, order.title
        self.steps = order.steps
        self.overcomputes = self.repeats = self.is_vector_scan = False
        self.checks: list[Stmt] = []
        self.guards: list[Expr] = []
        self.shared_depth = 0  # this many outer loops are shared with its compute_with parent
        self.parent: StagePlan | None = None
        self.stands_in_for: dict[tuple[str, int], int] = {}  # the loops shared with each partner that is not needed
        self._stage, self._atomic, self._normalise = stage, atomic, normalise
        self._permits_failed_unroll = permits_failed_unroll
        pure = pure_vars(function, stage)
        self._starts = {rvar.name: rvar.min for rvar in stage.rvars}
        origins = {rvar.name: _Origin(rvar.extent, exact=True) for rvar in stage.rvars}
        origins[OUTERMOST] = _Origin(ONE, exact=True)
        for dim, (name, span) in enumerate(zip(function.args, region, strict=True)):
            if name in pure:
                self._starts[name], origins[name] = span.low, _Origin(span.extent, dim in exact_dims)
        self._steps = [(step, *self._step(step, origins)) for step in order.steps]
        self.loops = [self._planned(loop, origins[loop.name].extent) for loop in reversed(order.loops)]

    def _step(self, step: Split | Fuse | Rename, origins: dict[str, _Origin]) -> tuple[Expr, Expr, Tail | None]:
        """Applies the step to `origins`. Gives the two extents that undoing it takes, and the tail if there is one."""
        if isinstance(step, Rename):
            origins[step.new] = origins.pop(step.old)
            return ONE, ONE, None
        if isinstance(step, Fuse):
            inner, outer = (arith.maximum(origins.pop(name).extent, 0) for name in (step.inner, step.outer))
            origins[step.fused] = _Origin(arith.mul(inner, outer), exact=True)
            return inner, outer, None
        old, factor = origins.pop(step.old), self._normalise(step.factor)
        if (positive := arith.gt(factor, 0)) is not TRUE:
            text = f"In the schedule for {self.title}, the factor that splits {step.old} must be positive, not "
            self.checks.append(check(positive, Failure.SPLIT_FACTOR, text, factor))
            factor = arith.maximum(factor, 1)
        tail = None if arith.mod(old.extent, factor) is ZERO else self._tail(step.tail, old, factor)
        self.overcomputes |= tail in (Tail.RoundUp, Tail.ShiftInwards)
        self.repeats |= tail is Tail.ShiftInwards
        shift = factor.value if tail is Tail.ShiftInwards and factor.op is Op.CONST else 0
        origins[step.inner] = _Origin(factor, old.exact or self.index > 0)
        origins[step.outer] = _Origin(arith.ceil_div(old.extent, factor), old.exact, shift)
        origins.setdefault(OUTERMOST, _Origin(ONE, exact=True))
        return old.extent, factor, tail

    def _tail(self, asked: Tail, old: _Origin, factor: Expr) -> Tail:
        """The predicated and blending strategies give what a guard gives, so a guard serves for them."""
        if old.exact:
            return Tail.GuardWithIf
        if asked is Tail.Auto:
            repeats_safely = factor.op is Op.CONST and factor.value <= old.shifted_by
            return Tail.RoundUp if self.index or repeats_safely else Tail.ShiftInwards
        return asked if asked in (Tail.RoundUp, Tail.ShiftInwards) else Tail.GuardWithIf

    def _planned(self, loop: Loop, extent: Expr) -> PlannedLoop:
        if loop.kind not in (LoopKind.Vectorized, LoopKind.Unrolled):
            return PlannedLoop(loop, extent, extent)
        verb, most = ("vectorize", MOST_LANES) if loop.kind is LoopKind.Vectorized else ("unroll", MOST_COPIES)
        limit = upper_limit(extent)
        if limit is None and loop.kind is LoopKind.Unrolled and self._permits_failed_unroll:
            return PlannedLoop(replace(loop, kind=LoopKind.Serial), extent, extent)
        if limit is None or limit > most:
            problem = "is not a constant" if limit is None else f"of {limit:,} is past the limit of {most:,}"
            raise HalideError(
                f"Cannot {verb} {loop.name} of {self.title}: its extent {problem}. "
                f"Give a factor, as in {verb}({loop.name}, 8), or fix the extent with bound().",
                loop.where or self.function.where,
            )
        return PlannedLoop(loop, extent, i32(max(limit, 1)))

    def bounder(self, depth: int) -> Bounder:
        """Bounds expressions while the loops from this depth inwards run."""
        loops = [planned for planned in self.loops[depth:] if planned.counter is not ZERO]
        return Bounder({planned.counter.name: span_of(ZERO, planned.extent) for planned in loops}, trusting=True)

    def _within(self, value: Expr, extent: Expr) -> Expr:
        self.guards.append(arith.lt(value, extent))
        return hinted(Op.AT_MOST, value, arith.sub(extent, 1))

    def finish(self) -> None:
        """Works out `guards`, which depend only on counters, `predicate`, which reads memory, and `provide`."""
        values = {
            planned.loop.name: planned.counter
            if at_most(planned.extent, planned.needed)
            else self._within(planned.counter, planned.needed)
            for planned in self.loops
        }
        for step, first, second, tail in reversed(self._steps):
            if isinstance(step, Rename):
                values[step.old] = values.pop(step.new)
            elif isinstance(step, Fuse):
                fused = values.pop(step.fused)
                values[step.inner] = hinted(Op.AT_MOST, arith.mod(fused, first), arith.sub(first, 1))
                # Intervals cannot always see that the divisor, a difference of two ends, is not negative.
                quotient = hinted(Op.AT_LEAST, arith.div(fused, first), ZERO)
                values[step.outer] = hinted(Op.AT_MOST, quotient, arith.sub(second, 1))
            else:
                base = arith.mul(values.pop(step.outer), second)
                if tail is Tail.ShiftInwards:
                    base = arith.minimum(base, arith.sub(first, second))
                value = arith.add(base, values.pop(step.inner))
                values[step.old] = self._within(value, first) if tail is Tail.GuardWithIf else value
        place = arith.Substitution({name: arith.add(start, values[name]) for name, start in self._starts.items()})
        self._place = place
        stage = guarded(self._stage)
        conditions = arith.conjuncts(place(stage.predicate))
        self.guards = [e for e in (*self.guards, *conditions) if e is not TRUE and not e.reads]
        self.predicate = arith.all_of(e for e in conditions if e.reads)
        args, results = tuple(map(place, stage.args)), tuple(map(place, stage.values))
        self.provide = Provide(self.function.name, args, results, self._atomic)

    def reads(self, restate: Callable[[Definition], Definition]) -> list[Expr]:
        """Gives the finished stage's expressions, as `restate` puts them for bounds inference."""
        stage = restate(self._stage)
        values = self.provide.values if stage is self._stage else map(self._place, guarded(stage).values)
        return [*self.provide.args, *values, self.predicate]


def counter_for(name: str, extent: Expr) -> Expr:
    if extent is ONE:
        return ZERO
    limit = upper_limit(extent)
    return counter_var(name, 1 << 31 if limit is None else max(limit, 1))
