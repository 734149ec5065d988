"""`prefetch`: at the top of a loop, ask for the cache lines that a later iteration will read."""

from __future__ import annotations

from farm.compiler.analysis.footprint import Footprints
from farm.compiler.analysis.loop_order import suggest
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.expr import ONE, ZERO, Expr, Op, make
from farm.compiler.ir.schedule import PartitionPolicy, Prefetch
from farm.compiler.ir.stmt import Fetch, For, Stmt, block
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.nest.stage_loops import StagePlan, counter_for

_CACHE_LINE = 64


def with_prefetches(ctx: Lowering, plan: StagePlan, depth: int, body: Stmt, is_on_dsp: bool) -> Stmt:
    ctx = ctx.on_dsp() if is_on_dsp and plan.schedule.prefetches else ctx
    names = [planned.loop.name for planned in plan.loops]
    fetches = []
    for prefetch in plan.schedule.prefetches:
        for name in (prefetch.at, prefetch.along):
            if name not in names:
                listed = f"Its loops are {', '.join(names[:0:-1])}.{suggest(name, names[1:])}"
                raise HalideError(
                    f"Cannot prefetch at {name}: {plan.title} has no such loop.\n{listed}", prefetch.where
                )
        if names.index(prefetch.along) > names.index(prefetch.at):
            raise HalideError(
                f"The prefetch in {plan.title} looks ahead in {prefetch.along}, so it must be at that loop or one "
                f"inside it, not at {prefetch.at}.",
                prefetch.where,
            )
        if names[depth] == prefetch.at and ctx.machine.prefetch:
            fetches.append(_fetch(ctx, plan, prefetch, plan.loops[names.index(prefetch.along)].counter, body))
    return block([*fetches, body])


def _fetch(ctx: Lowering, plan: StagePlan, prefetch: Prefetch, along: Expr, body: Stmt) -> Stmt:
    source = prefetch.source
    box = Footprints(ctx.where).of(body).get(source)
    if box is None:
        ctx.remark(f"{plan.title} does not prefetch {source}: it reads none that is stored outside {prefetch.at}.")
        return block(())
    types = ctx.types_of(source)
    ahead = arith.Substitution({along.name: arith.add(along, ctx.normalise(prefetch.offset))})
    step = _CACHE_LINE // max(type_.bytes for type_ in types)
    counts = [arith.ceil_div(ahead(span.extent), 1 if dim else step) for dim, span in enumerate(box)]
    if ctx.machine.box_prefetch:
        counts[:2] = [ONE] * len(counts[:2])
    counters = [counter_for(f"{plan.function.name}.fetch.{source}.{dim}", count) for dim, count in enumerate(counts)]
    at = [arith.add(ahead(span.low), arith.mul(counters[dim], 1 if dim else step)) for dim, span in enumerate(box)]
    below = tuple(arith.add(e, int(dim == 1)) for dim, e in enumerate(at))
    width, height = [*(ahead(span.extent) for span in box), ONE, ONE][:2]
    fetches = []
    for index, type_ in enumerate(types):
        rest = make(Op.CALL, type_, below, source, index), arith.mul(width, type_.bytes), height
        element = make(Op.CALL, type_, tuple(at), source, index)
        fetches.append(Fetch(element, rest if ctx.machine.box_prefetch else ()))
    result = block(fetches)
    for counter, count in zip(counters, counts, strict=True):
        if counter is not ZERO:
            result = For(counter, count, result, partition=PartitionPolicy.Never)
    return result
