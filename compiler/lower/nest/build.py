"""Builds the loop nest, from the outputs inwards."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from farm.compiler.analysis.conditions import assuming
from farm.compiler.analysis.footprint import IN_ARM, accesses_in, box_around
from farm.compiler.analysis.hazards import check_order, vectorises_scan
from farm.compiler.analysis.intervals import Bounds, Box, union
from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.algorithm import Definition
from farm.compiler.ir.expr import FALSE, ZERO, Expr, Op, counter_var
from farm.compiler.ir.offload import OnDsp
from farm.compiler.ir.schedule import INLINE, ROOT, Level, StageSchedule
from farm.compiler.ir.stmt import NOTHING, ExprMap, Stmt, block, branch, check, same
from farm.compiler.limits import DEEPEST_NEST
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.nest.async_ import overlap_async
from farm.compiler.lower.nest.bounds_inference import BoundsInference, FuncBounds
from farm.compiler.lower.nest.compute_with import (
    StageId,
    assign_counters,
    links_in,
    note_absent_partners,
    ordered_groups,
    sharing,
)
from farm.compiler.lower.nest.extern import call_extern, calling_depth, stages_of
from farm.compiler.lower.nest.memoize import memoized
from farm.compiler.lower.nest.misplaced import misplaced_compute, misplaced_storage
from farm.compiler.lower.nest.prefetch import with_prefetches
from farm.compiler.lower.nest.region_checks import region_checks
from farm.compiler.lower.nest.sliding import EnclosingLoop, Slide, slide
from farm.compiler.lower.nest.stage_loops import COMPOUND, StagePlan
from farm.compiler.lower.nest.tracing import end_consumption, trace_production


@dataclass(frozen=True)
class _Context:
    path: tuple[EnclosingLoop, ...]
    computed: frozenset[str]  # the Funcs that may be read here
    nesting: int = 0  # how many loops of the path may run more than once
    known: ExprMap = same  # simplifies by the conditions of the specializations around
    is_on_dsp: bool = False


@dataclass(frozen=True)
class _Work:
    """What the Funcs at one level are to compute."""

    regions: Mapping[str, FuncBounds]
    slides: Mapping[str, Slide]
    context: _Context


def build_nest(ctx: Lowering) -> Stmt:
    """Makes the loops that the schedule describes, and computes each Func over the region that is needed of it.

        g(x) = f(x) + f(x + 1), with f.compute_at(g, x)
        ->  for x: realize f: produce f: for i in range(2): f(x + i) = ...; g(x) = f(x) + f(x + 1)

    It expects the definitions that `prepare` leaves. It leaves accesses with one coordinate for each dimension, and
    each Realize as far in as it can go: around the outermost loop that the Func slides over, or else where it is
    computed. Memory is reused between iterations either way.
    """
    return _NestBuilder(ctx).root()


class _NestBuilder:
    def __init__(self, ctx: Lowering) -> None:
        self.ctx = ctx
        self.regions = BoundsInference(ctx)
        self.upstream = _Upstream(ctx)
        self.links = links_in(ctx)
        self.placed: dict[tuple[str, str], list[str]] = {}
        for name in ctx.functions:
            level = ctx.compute_level(name)
            self.placed.setdefault((level.func, level.loop), []).append(name)

    def root(self) -> Stmt:
        ctx = self.ctx
        wanted = {name: ctx.box_of(buffers[0]) for name, buffers in ctx.outputs.items()}
        here = self.placed[ROOT.func, ROOT.loop]
        return self._level(here, wanted, lambda name: True, _Context((), frozenset()), lambda context: NOTHING)

    def _level(
        self,
        names: Sequence[str],
        wanted: Mapping[str, Box],
        is_inside: Callable[[str], bool],
        context: _Context,
        consumer: Callable[[_Context], Stmt],
    ) -> Stmt:
        """Produces the Funcs in `names` that are needed, and then runs the consumer."""
        ctx, here = self.ctx, frozenset(names)
        whole = regions = self.regions.propagate(wanted, is_inside, here, {})
        names = [name for name in names if name in regions]
        slides = {name: found for name in names if (found := self._slide(name, regions, context))}
        if slides:
            regions = self.regions.propagate(
                wanted, is_inside, here, {name: found.box for name, found in slides.items()}
            )
        work = _Work(regions, slides, replace(context, computed=context.computed | here))
        upstream = self.upstream
        groups = ordered_groups(ctx, names, upstream)
        productions = []
        stmts: list[Stmt] = []
        for name in names:
            stmts += region_checks(ctx, name, whole[name], slides.get(name))
        # Consecutive stages of one Func are one production.
        for members, run in groupby(groups, key=lambda group: tuple(dict.fromkeys(name for name, _ in group))):
            body = block([self._group(group, work) for group in run])
            for name in reversed(members):
                boxes = regions[name].stages
                body = s.Produce(name, trace_production(ctx, name, boxes[0], memoized(ctx, name, boxes, body)))
            is_repeat = arith.all_of(slides[name].is_repeat if name in slides else FALSE for name in members)
            productions.append((members, branch(is_repeat, NOTHING, body)))
        in_kernel = any(frame.kind.is_on_gpu for frame in context.path)
        stmts += [body for _, body in productions] if in_kernel else overlap_async(ctx, productions, upstream)
        stmts.append(consumer(work.context))
        stmts += [end_consumption(ctx, name, regions[name].stages[0]) for name in reversed(names)]
        for found in slides.values():
            found.frame.stored.append(found.storage)
        stored = tuple(s.Storage(name) for name in names if name not in slides and name not in ctx.outputs)
        return s.Realize(stored, block(stmts)) if stored else block(stmts)

    def _slide(self, name: str, regions: Mapping[str, FuncBounds], context: _Context) -> Slide | None:
        ctx = self.ctx
        schedule, function = ctx.schedule.of(name), ctx.functions[name]
        frames = self._inside(name, schedule.store, context.path) if schedule.store else ()
        if schedule.hoist:
            self._inside(name, schedule.hoist, context.path[: len(context.path) - len(frames)], is_hoisted=True)
        if not frames or function.extern or schedule.memoized:
            return None
        for other in regions:
            # Their extra points are computed from parts of outer Funcs that may not be valid yet.
            if any(bound.min is None and bound.remainder is None for bound in ctx.schedule.of(other).bounds):
                ctx.remark(f"{name} does not slide, because {other} has a bound on its extent alone.")
                return None
        return slide(ctx, function, regions[name].stages[-1], frames)

    def _inside(
        self, name: str, level: Level, path: Sequence[EnclosingLoop], is_hoisted: bool = False
    ) -> Sequence[EnclosingLoop]:
        """Gives the loops of the path within `level`, where the Func's storage goes."""
        if level == INLINE:
            return ()
        found = [depth for depth, frame in enumerate(path) if frame.matches(level)]
        frames = path if level == ROOT else path[found[-1] + 1 :] if found else None
        racing = [d for d, frame in enumerate(path) if frame.kind.is_concurrent]
        legal = [frame.levels[0] for frame in path[max(racing, default=0) :]]
        if frames is None:
            cause = f"that is not around where it is {'stored' if is_hoisted else 'computed'}"
            raise misplaced_storage(self.ctx, name, level, cause, legal, is_hoisted)
        if racing and racing[-1] >= len(path) - len(frames):
            loop = path[racing[-1]]
            own = loop.levels[0]
            cause = f"it is computed within the {loop.kind.word} loop {own.func}.{own.loop}, which is a race condition"
            raise misplaced_storage(self.ctx, name, level, cause, legal, is_hoisted)
        return frames

    def _group(self, group: Sequence[StageId], work: _Work) -> Stmt:
        name, index = group[0]
        function = self.ctx.functions[name]
        schedule = self.ctx.schedule.of(name).stage(index)
        return self._specialised(group, stages_of(self.ctx, function)[index], schedule, work)

    def _specialised(self, group: Sequence[StageId], stage: Definition, schedule: StageSchedule, work: _Work) -> Stmt:
        """Gives the group's nest under each specialization of its first stage."""
        ctx = self.ctx
        cases: list[tuple[Expr, Stmt]] = []
        for special in schedule.specializations:
            condition = ctx.normalise(special.condition)
            if special.failure is not None:
                text = f"A schedule specialized with specialize_fail() was chosen: {special.failure}"
                cases.append((condition, check(FALSE, s.Failure.SPECIALIZE_FAIL, text)))
            elif condition is not FALSE:
                narrowed, inside = stage.map(assuming(condition)), _knowing(work, condition)
                cases.append((condition, self._specialised(group, narrowed, special.schedule, inside)))
            if (unmet := arith.invert(condition)) is FALSE:
                result = cases.pop()[1]
                break
            stage = stage.map(assuming(unmet))
        else:
            result = self._nest(group, stage, schedule, work)
        for condition, body in reversed(cases):
            result = branch(condition, body, result)
        return result

    def _nest(self, group: Sequence[StageId], stage: Definition, schedule: StageSchedule, work: _Work) -> Stmt:
        ctx = self.ctx
        for name, _ in group:
            if len(group) > 1 and (function := ctx.functions[name]).extern:
                raise HalideError(f"The extern stage {name} cannot be computed with another Func.", function.where)
        plans = [self._plan(group[0], stage, schedule, work)]
        for name, index in group[1:]:
            own = ctx.schedule.of(name).stage(index)
            for special in own.specializations:
                raise HalideError(f"{name} is computed with another Func, so it cannot be specialized.", special.where)
            plans.append(self._plan((name, index), ctx.functions[name].stages[index], own, work))
        assign_counters(ctx, plans)
        note_absent_partners(plans, self.links)
        ctx.recomputed.update(plan.function.name for plan in plans if plan.repeats)
        for plan in plans:
            written = plan.function.stages[plan.index : plan.index + 1]
            if plan.overcomputes and written and written[0].rvars:
                ctx.overread |= plan.function.callees()
            if plan.is_vector_scan:
                ctx.scans.add(plan.loops[-1].counter.name)
        checks = [check for plan in plans for check in plan.checks]
        return block([*checks, self._loop(plans, 0, work.context, (), is_first=True)])

    def _plan(self, at: StageId, stage: Definition, schedule: StageSchedule, work: _Work) -> StagePlan:
        (name, index), ctx = at, self.ctx
        function = ctx.functions[name]
        order = LoopOrder(function, index, schedule.directives)
        atomic = not function.extern and check_order(ctx.algorithm.by_name[name], function, index, order)
        exact = work.slides[name].exact_dims if name in work.slides else ()
        known = work.context.known
        box = tuple(Bounds(known(low), known(high)) for low, high in work.regions[name].stages[index])
        stage = stage if known is same else stage.map(known)

        def normalise(e: Expr) -> Expr:
            return known(ctx.normalise(e))

        plan = StagePlan(
            function, index, stage, schedule, order, box, exact, atomic, normalise, ctx.options.permits_failed_unroll
        )
        plan.is_vector_scan = not function.extern and vectorises_scan(function, function.stages[index], order)
        return plan

    def _loop(
        self,
        plans: Sequence[StagePlan],
        depth: int,
        context: _Context,
        tested: Collection[Expr],
        is_first: bool = False,
    ) -> Stmt:
        """Gives the loop at this depth, which all of `plans` share, with all that is inside it."""
        head = plans[0]
        if context.nesting > DEEPEST_NEST:
            raise HalideError(
                f"The loops of {head.title} lie more than {DEEPEST_NEST} deep. "
                "Compute some Func on the way at the root.",
                head.function.where,
            )
        before = self._decidable(plans, depth, tested)
        if head.function.extern and depth == calling_depth(head):
            self._require(head.function.name, head.function.extern_inputs, context)
            return _under(before, call_extern(self.ctx, head, depth))
        if depth == len(head.loops):
            return _under(before, self._innermost(head, context))
        after = self._decidable(plans, depth + 1, (*tested, *before))
        planned = head.loops[depth]
        levels = tuple(Level(plan.function.name, plan.loops[depth].loop.name, plan.index) for plan in plans)
        absent = (partner for plan in plans for partner, shared in plan.stands_in_for.items() if depth < shared)
        levels += tuple(Level(name, planned.loop.name, index) for name, index in absent)
        blocks_sliding = is_first and any(self._blocks_sliding(plan) for plan in plans)
        loop, counter = planned.loop, planned.counter
        frame = EnclosingLoop(levels, counter, planned.extent, loop.kind, before + after, blocks_sliding)
        context = replace(context, path=(*context.path, frame), nesting=context.nesting + (planned.counter is not ZERO))
        asked = (plan.loops[depth].loop.offload for plan in plans if self.ctx.machine.dsp and not context.is_on_dsp)
        if offload := next(filter(None, asked), None):
            context = replace(context, is_on_dsp=True)

        def rest(context: _Context) -> Stmt:
            done = (*tested, *before, *after)
            groups = sharing(plans, depth + 1)
            # Where two stages of one Func part, each begins a nest of its own, with its own copy of any producer.
            parts = len(groups) > 1 and len({plan.function.name for plan in plans}) < len(plans)
            return block([self._loop(group, depth + 1, context, done, is_first=parts) for group in groups])

        placed = {name for level in levels for name in self.placed.get((level.func, level.loop), ())}
        names = [name for name in placed if frame.matches(self.ctx.compute_level(name))]
        if names:
            is_inside = self._membership(plans, depth)
            names.sort(key=self.ctx.position.__getitem__)
            body = self._level(names, self._wanted(plans, depth + 1, is_inside), is_inside, context, rest)
        else:
            body = rest(context)
        for plan in plans:
            body = with_prefetches(self.ctx, plan, depth, body, context.is_on_dsp)
        body = _under(after, body)
        if counter is ZERO and loop.kind.is_on_gpu:  # though it runs once, it says where
            counter = counter_var(f"{head.function.name}.s{head.index}.{loop.name}", 1)
        if counter is not ZERO and body is not NOTHING:
            made = s.For(counter, planned.extent, body, loop.kind, partition=loop.partition, where=loop.where)
            body = replace(made, reduces=bool(loop.rvars), table_reach=loop.table_reach)
        body = s.Realize(tuple(frame.stored), body) if frame.stored else body
        if offload and body is not NOTHING:
            body = OnDsp(head.function.name, body, offload.where)
        return _under(before, body)

    def _blocks_sliding(self, plan: StagePlan) -> bool:
        """Tells whether what is computed within the stage's loops may be invalid when they next run."""
        function = plan.function
        own = self.ctx.schedule.of(function.name)
        may_be_skipped = own.memoized or bool(own.stage(plan.index).specializations)
        return plan.overcomputes or len(function.stages) > 1 or may_be_skipped

    @staticmethod
    def _decidable(plans: Sequence[StagePlan], depth: int, tested: Collection[Expr]) -> list[Expr]:
        """Gives the guards that need no counter from this depth inwards. A shared loop runs for all its stages."""
        if len(plans) > 1:
            return []
        later = {planned.counter.name for planned in plans[0].loops[depth:]}
        return [guard for guard in plans[0].guards if guard.free.isdisjoint(later) and guard not in tested]

    def _membership(self, plans: Sequence[StagePlan], depth: int) -> Callable[[str], bool]:
        """Tells whether a Func is computed within the loop at this depth."""
        ctx = self.ctx
        owners: dict[str, list[tuple[int, str]]] = {}  # each one's loops, with their stages
        for plan in plans:
            members = {(plan.function.name, plan.index): len(plan.loops), **plan.stands_in_for}
            for (owner, index), shared in members.items():
                owners.setdefault(owner, []).extend((index, each.loop.name) for each in plan.loops[depth:shared])

        @cache
        def is_inside(name: str) -> bool:
            for _ in ctx.functions:
                level = ctx.compute_level(name)
                if level.func in owners:
                    return any(level.loop == loop and level.stage in (None, at) for at, loop in owners[level.func])
                if level.func not in ctx.functions:
                    return level == INLINE
                name = level.func
            return False

        return is_inside

    def _wanted(self, plans: Sequence[StagePlan], depth: int, is_inside: Callable[[str], bool]) -> dict[str, Box]:
        """Gives what the plans read of the Funcs inside, while the counters from this depth inwards run."""
        wanted: dict[str, Box] = {}
        for plan in plans:
            roots = plan.reads(self.regions.in_arms)
            if len(plans) > 1:
                roots = list(map(arith.Rewrite(_enforced), roots))
            elif plan.guards:
                roots = list(map(arith.Rewrite(lambda e: _enforced(e) if e.name == COMPOUND else e), roots))
            bound = plan.bounder(depth)
            name, where = plan.function.name, stages_of(self.ctx, plan.function)[plan.index].where
            for callee, coordinates in accesses_in(roots).items():
                if callee != name and callee in self.ctx.functions and is_inside(callee):
                    wanted[callee] = union(wanted.get(callee), box_around(coordinates, bound, callee, name, where))
        return wanted

    def _innermost(self, plan: StagePlan, context: _Context) -> Stmt:
        """Makes the store itself. An inlined Func that has updates is computed just before it."""
        ctx, name = self.ctx, plan.function.name
        if plan.predicate is FALSE or FALSE in plan.guards:
            return NOTHING

        def is_inline(callee: str) -> bool:
            return ctx.compute_level(callee) == INLINE

        reads = {callee for e in (*plan.provide.exprs(), plan.predicate) for callee in e.reads} - {name}
        reads &= ctx.functions.keys()
        self._require(name, [callee for callee in reads if not is_inline(callee)], context)
        store = branch(plan.predicate, plan.provide)
        if not any(map(is_inline, reads)):
            return store
        # Each gets its own copy of any other such Func that it calls, so consumers go first and nothing nests.
        wanted = self._wanted([plan], len(plan.loops), is_inline)
        names = sorted(wanted, key=ctx.position.__getitem__, reverse=True)
        made = [self._level([f], {f: wanted[f]}, lambda _: False, context, lambda _: NOTHING) for f in names]
        bodies = [stmt.body for stmt in made if isinstance(stmt, s.Realize)]
        for callee, body in zip(names[::-1], bodies[::-1], strict=True):
            store = s.Realize((s.Storage(callee),), block([body, store]))
        return store

    def _require(self, user: str, names: Collection[str], context: _Context) -> None:
        for name in sorted(names):
            if name in self.ctx.functions and name not in context.computed:
                raise misplaced_compute(self.ctx, name, user)


class _Upstream(dict[str, set[str]]):
    """All that each Func depends on, worked out when first asked for."""

    def __init__(self, ctx: Lowering) -> None:
        super().__init__()
        self._ctx = ctx

    def __missing__(self, name: str) -> set[str]:
        for function in self._ctx.functions.values():
            direct = function.callees()
            self[function.name] = direct.union(*[self.get(callee, ()) for callee in direct])
        return self[name]


def _knowing(work: _Work, condition: Expr) -> _Work:
    outer, inner = work.context.known, assuming(condition)
    return replace(work, context=replace(work.context, known=lambda e: inner(outer(e))))


def _enforced(e: Expr) -> Expr:
    """Turns a hint into a real clamp, since outside its guard nothing else makes it true."""
    if e.op not in (Op.AT_MOST, Op.AT_LEAST) or e.name == IN_ARM:
        return e
    return (arith.minimum if e.op is Op.AT_MOST else arith.maximum)(e.args[0], e.args[1])


def _under(guards: Sequence[Expr], body: Stmt) -> Stmt:
    for guard in reversed(guards):
        body = branch(guard, body)
    return body
