"""The calls that arrange one stage's loops. On a Func they apply to its pure definition."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, Self

from farm.compiler.analysis.loop_order import stage_name
from farm.compiler.ir import schedule as records
from farm.compiler.ir.expr import TRUE, Op
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.schedule import OUTERMOST, LoopKind
from farm.compiler.ir.walk import nodes
from farm.hl.expressions.coercion import coordinate
from farm.hl.expressions.enums import LoopAlignStrategy, Partition, PrefetchBoundStrategy, TailStrategy
from farm.hl.expressions.expr import ExprLike, as_node, condition_node
from farm.hl.expressions.tuples import as_list, is_sequence
from farm.hl.expressions.variables import LoopLike, RVar, Var, VarOrRVar, loop_name
from farm.hl.functions.definitions import require_defined
from farm.hl.functions.loop_level import LoopLevel
from farm.hl.functions.params import ParameterHandle
from farm.hl.functions.state import FuncHandle, FuncState, LevelState, LevelUse, StageState, changed
from farm.hl.location import mistake, user_line
from farm.hl.naming import generated_name

_TILE_KEYWORDS = ("previous", "outers", "inners", "factors", "x", "y", "xo", "yo", "xi", "yi", "xfactor", "yfactor")


def copy_of_loops(stage: StageState) -> StageState:
    """Copies a stage's schedule as it stands now, without its specializations."""
    order = copy.copy(stage.order)
    order.loops, order.steps = list(order.loops), list(order.steps)
    return StageState(order, list(stage.directives), prefetches=list(stage.prefetches))


def listed(given: Sequence[Any], keyword: Sequence[Any] | None) -> Sequence[Any]:
    """Gives the arguments of a call that takes them either one by one or as one list."""
    if keyword is not None:
        return keyword
    return as_list(given[0]) if len(given) == 1 else given


@dataclass(eq=False, repr=False)
class StageRef:
    """Names one definition of a Func, and the schedule that calls will change: its own or a specialization's."""

    func: FuncState
    index: int
    schedule: StageState

    @staticmethod
    def of(func: FuncState, index: int) -> StageRef:
        require_defined(func, "schedule the loops of")
        return StageRef(func, index, func.stage_schedules[index])

    @property
    def name(self) -> str:
        return stage_name(self.func.name, self.index)

    def specialization(self, condition: ExprLike) -> StageRef:
        """Finds the specialization for this condition, or else adds it."""
        node = condition_node(condition, "The condition of specialize")
        calls = (e.origin.name for e in nodes([node]) if e.op is Op.CALL and isinstance(e.origin, FuncState))
        if culprit := min(node.free, default=None) or next(calls, None):
            raise mistake(f"A specialization of {self.name} depends on {culprit}. It may depend only on inputs.")
        earlier = (each for each in self.schedule.specializations if each.condition is node and each.failure is None)
        return StageRef(self.func, self.index, next(earlier, None) or self.add_specialization(node))

    def add_specialization(self, condition: Node, failure: str | None = None) -> StageState:
        earlier = self.schedule.specializations
        if earlier and earlier[-1].failure is not None:
            raise mistake(f"Cannot add a specialization to {self.name} after specialize_fail.")
        special = copy_of_loops(self.schedule)
        special.condition, special.failure, special.where = condition, failure, user_line()
        earlier.append(special)
        changed()
        return special


class LoopScheduling:
    """The scheduling calls that Func and Stage share."""

    def _stage(self) -> StageRef:
        raise NotImplementedError

    def _record(self, directive: records.Directive) -> Self:
        schedule = self._stage().schedule
        schedule.order.apply(directive)
        schedule.directives.append(directive)
        changed()
        return self

    def _same_kind(self, verb: str, *loops: LoopLike) -> list[str]:
        """Gives the names of the loops, which must be all Vars or all RVars."""
        named = [VarOrRVar(loop) for loop in loops]
        if len({loop.is_rvar for loop in named}) > 1:
            kinds = ", ".join(f"{'RVar' if loop.is_rvar else 'Var'} {loop.name()}" for loop in named)
            raise mistake(f"Can't {verb} in {self._stage().name} with {kinds}. Use only Vars, or only RVars.")
        return [loop.name() for loop in named]

    def split(
        self, old: LoopLike, outer: LoopLike, inner: LoopLike, factor: ExprLike, tail: TailStrategy = TailStrategy.Auto
    ) -> Self:
        """for old  ->  for outer: for inner in range(factor)"""
        if not isinstance(tail, TailStrategy):
            raise TypeError(f"The tail of a split must be a TailStrategy, not {type(tail).__name__}.")
        was, outside, inside = self._same_kind("split", old, outer, inner)
        size = coordinate(as_node(factor), f"the split factor of {was}")
        return self._record(records.Split(was, outside, inside, size, records.Tail[tail.name], where=user_line()))

    def fuse(self, inner: LoopLike, outer: LoopLike, fused: LoopLike) -> Self:
        """for outer: for inner  ->  for fused"""
        if not VarOrRVar(fused).is_rvar:  # an RVar may stand for loops of either kind
            self._same_kind("fuse", inner, outer, fused)
        return self._record(records.Fuse(*map(loop_name, (inner, outer, fused)), where=user_line()))

    def rename(self, old_name: LoopLike, new_name: LoopLike) -> Self:
        return self._record(records.Rename(*self._same_kind("rename", old_name, new_name), where=user_line()))

    def reorder(self, *loops: Any, vars: Sequence[LoopLike] | None = None) -> Self:
        """Nest these loops in this order, innermost first."""
        return self._record(records.Reorder(tuple(map(loop_name, listed(loops, vars))), where=user_line()))

    def tile(self, *args: Any, **keywords: Any) -> Self:
        """Split several loops, and put all the inner ones innermost.

        `tile(x, y, [xo, yo,] xi, yi, xfactor, yfactor[, tail])` or `tile(previous, [outers,] inners, factors[, tail])`
        """
        given = [*args, *(keywords.pop(name) for name in _TILE_KEYWORDS if name in keywords)]
        tail = given.pop() if given and isinstance(given[-1], TailStrategy) else keywords.pop("tail", TailStrategy.Auto)
        if len(given) in (6, 8):
            given = [given[at : at + 2] for at in range(0, len(given), 2)]
        if keywords or len(given) not in (3, 4) or not all(map(is_sequence, given)):
            raise TypeError(
                "tile takes (x, y, [xo, yo,] xi, yi, xfactor, yfactor) or (loops, [outers,] inners, factors)."
            )
        previous, outers, inners, factors = map(as_list, given if len(given) == 4 else (given[0], *given))
        if not len(previous) == len(outers) == len(inners) == len(factors):
            raise mistake(f"The lists given to tile, for {self._stage().name}, must all have the same length.")
        for old, outer, inner, factor in zip(previous, outers, inners, factors, strict=True):
            self.split(old, outer, inner, factor, tail)
        return self.reorder(*inners, *outers)

    def _set_kind(self, loop: LoopLike, kind: LoopKind) -> Self:
        return self._record(records.SetKind(loop_name(loop), kind, where=user_line()))

    def _split_off(self, loop: LoopLike, factor: ExprLike | None, tail: TailStrategy) -> LoopLike:
        """Makes an inner loop of `factor` iterations, and gives it. With no factor it gives `loop` itself."""
        if factor is None:
            return loop
        inner = RVar(generated_name("r")) if VarOrRVar(loop).is_rvar else Var()
        self.split(loop, loop, inner, factor, tail)
        return inner

    def serial(self, var: LoopLike) -> Self:
        return self._set_kind(var, LoopKind.Serial)

    def parallel(
        self, var: LoopLike, task_size: ExprLike | None = None, tail: TailStrategy = TailStrategy.Auto
    ) -> Self:
        """Run the iterations on the thread pool, `task_size` of them to a task."""
        self._split_off(var, task_size, tail)
        return self._set_kind(var, LoopKind.Parallel)

    def vectorize(self, var: LoopLike, factor: ExprLike | None = None, tail: TailStrategy = TailStrategy.Auto) -> Self:
        """Compute the whole loop, or `factor` iterations at a time, as one vector."""
        return self._set_kind(self._split_off(var, factor, tail), LoopKind.Vectorized)

    def unroll(self, var: LoopLike, factor: ExprLike | None = None, tail: TailStrategy = TailStrategy.Auto) -> Self:
        """Repeat the body for the whole loop, or for `factor` iterations at a time."""
        return self._set_kind(self._split_off(var, factor, tail), LoopKind.Unrolled)

    def partition(self, var: LoopLike, partition_policy: Partition) -> Self:
        """Say whether the loop is cut into borders and a steady state."""
        policy = records.PartitionPolicy[partition_policy.name]
        return self._record(records.SetPartition(loop_name(var), policy, where=user_line()))

    def tabulate(self, var: LoopLike, reach: int = 0) -> Self:
        """Compute the loop's coordinates and weights once, into tables for every row. Halide 21 lacks this.

        A `reach` says how many source points 16 neighbouring points read across, and turns gathers into shuffles.
        """
        return self._record(records.Tabulate(loop_name(var), index(reach), where=user_line()))

    def never_partition(self, vars: Sequence[LoopLike]) -> Self:
        for loop in vars:
            self.partition(loop, Partition.Never)
        return self

    def always_partition(self, vars: Sequence[LoopLike]) -> Self:
        for loop in vars:
            self.partition(loop, Partition.Always)
        return self

    def _every_loop(self) -> list[Var]:
        return [Var(name) for name in self._stage().schedule.order.names() if name != OUTERMOST]

    def never_partition_all(self) -> Self:
        return self.never_partition(self._every_loop())

    def always_partition_all(self) -> Self:
        return self.always_partition(self._every_loop())

    def allow_race_conditions(self) -> Self:
        return self._record(records.AllowRaces(where=user_line()))

    def atomic(self, override_associativity_test: bool = False) -> Self:
        """Apply each update as a whole, so that the stage's RVars may be parallel or vectorised."""
        return self._record(records.Atomic(bool(override_associativity_test), where=user_line()))

    def hexagon(self, x: LoopLike | None = None) -> Self:
        """Run the stage, or its loop `x`, on the DSP. On a Hexagon target everything runs there already."""
        return self._record(records.Offload(OUTERMOST if x is None else loop_name(x), where=user_line()))

    def prefetch(
        self,
        func: FuncHandle | ParameterHandle | None = None,
        at: LoopLike | None = None,
        from_: LoopLike | None = None,
        offset: ExprLike = 1,
        strategy: PrefetchBoundStrategy = PrefetchBoundStrategy.GuardWithIf,
        **keywords: Any,
    ) -> Self:
        """In loop `at`, fetch what `func` must supply `offset` iterations of loop `from` later.

        A prefetch never faults, so every `strategy` gives the same code.
        """
        source, along = keywords.pop("image", func), keywords.pop("from", from_)
        if keywords or at is None or not hasattr(source, "in_") or not isinstance(strategy, PrefetchBoundStrategy):
            raise TypeError("prefetch takes (Func or ImageParam, at, from[, offset[, strategy]]).")
        ahead = coordinate(as_node(offset), "the offset of a prefetch")
        record = records.Prefetch("", loop_name(at), loop_name(along), ahead, where=user_line())
        self._stage().schedule.prefetches.append((source.state, record))
        changed()
        return self

    def compute_with(
        self,
        stage: LoopScheduling | LoopLevel | None = None,
        var: Any = None,
        align: LoopAlignStrategy | Sequence[tuple[LoopLike, LoopAlignStrategy]] = LoopAlignStrategy.Auto,
        *,
        loop_level: LoopLevel | None = None,
    ) -> Self:
        """Share the loops of another stage, from the outermost down to `var`.

        The compiler chooses how the two ranges line up, whatever `align` says. No result depends on that.
        """
        mine, target = self._stage(), loop_level or stage
        if isinstance(target, LoopLevel):
            level = target.state
        elif isinstance(target, LoopScheduling):
            other = target._stage()
            level = LevelState(other.func, loop_name(var), other.index)
        else:
            raise TypeError("compute_with takes (Stage or Func, var) or a LoopLevel.")
        if level.func is mine.func:
            raise mistake(f"Cannot schedule {mine.name} to be computed with a stage of the same Func.")
        mine.schedule.compute_with = LevelUse(level, user_line())
        changed()
        return self

    def specialize_fail(self, message: str) -> None:
        """Fail with `message` in the calls where no specialization so far applies."""
        if not message:
            raise mistake("specialize_fail needs a message.")
        self._stage().add_specialization(TRUE, message)
