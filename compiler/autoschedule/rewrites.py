"""Proposes rewrites of the reductions, by their algebra and by how they read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations

from farm.compiler.autoschedule.affine import extent, volume
from farm.compiler.autoschedule.derived import fresh_name
from farm.compiler.autoschedule.graph import Graph, StageDomain
from farm.compiler.autoschedule.search import first_plan
from farm.compiler.errors import HalideError
from farm.compiler.ir.expr import Op, var
from farm.compiler.ir.schedule import CacheWrite, PackProducts, Rewrite, SplitSelection, SplitWindow
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.funcs.rewrites import rewritten
from farm.compiler.lower.funcs.rewrites.packing import narrow_factors
from farm.compiler.lower.funcs.rewrites.update import Update
from farm.compiler.lower.funcs.rewrites.windows import IDEMPOTENT, Slide, factors_along, parts_of, slide_of

_MOST_TAPS, _MOST_TERM_NODES = 32, 120  # that are written out
_FEW_TAPS, _LONG_RUN = 8, 24  # that are written out whatever they read, and from which a running sum is quicker
_LEVEL_COST = 1.5  # of storing a block, in loads
_LONGEST_PLANNED = 1024
_LONG = 16  # terms
_SELECTION_VECTORS = 2  # so that one comparison need not wait for the last


def proposed_rewrites(graph: Graph, untouched: Collection[str], last_first: bool) -> Iterator[Rewrite]:
    """A window is split along its RVars in their own order, or with `last_first` in the opposite one."""
    taken, plan = set(graph.names), first_plan(graph)

    def named(record: Rewrite) -> list[Rewrite]:
        names: list[str] = []

        def name_for(role: str) -> str:
            names.append(fresh_name(f"{record.func}_{role}", {*taken, *names}))
            return names[-1]

        rewritten(graph.algorithm.by_name[record.func], record, name_for)
        taken.update(names)
        return [replace(record, names=tuple(names))]

    def first_of(*proposers: Callable[[], Rewrite | None]) -> list[Rewrite]:
        for propose in proposers:
            with suppress(HalideError):  # each rewrite knows what it cannot do
                if record := propose():
                    return named(record)
        return []

    for name in graph.free:
        stages = [stage for stage in graph.stages[name] if stage.serial]
        if name in untouched or not stages or graph.schedule.of(name).is_traced:
            continue
        longest = max(stages, key=lambda stage: volume(stage.rvars.values()))
        proposer = _Proposer(graph, longest, plan[name].vector, last_first)
        yield from first_of(proposer.window, proposer.selection) or first_of(proposer.packing) + first_of(proposer.copy)


@cache
def block_sizes(length: int, may_overlap: bool) -> tuple[int, ...]:
    """Gives the sizes, ending with `length`, that build a window of that length from the fewest loads and stores."""

    def cost(sizes: tuple[int, ...]) -> float:
        parts = (len(list(parts_of(size, (1, *sizes[:at]), may_overlap))) for at, size in enumerate(sizes))
        return sum(parts) + _LEVEL_COST * len(sizes)

    useful = [size for size in (2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 20, 25, 36, 64, 125, 256) if size < length]
    return min(((*sizes, length) for count in range(4) for sizes in combinations(useful, count)), key=cost)


class _Proposer:
    def __init__(self, graph: Graph, stage: StageDomain, vector: int, last_first: bool) -> None:
        self._graph, self._stage, self._last_first = graph, stage, last_first
        self._function, self._place = graph.algorithm.by_name[stage.func], ((), stage.func, stage.index)
        self._across = stage.loops.get(vector, "")  # the Var that vectors are likely to run along

    def _update(self) -> Update:
        return Update(self._function, CacheWrite(*self._place), str)

    def window(self) -> Rewrite | None:
        stage, update = self._stage, self._update()
        if not self._graph.may_reorder(stage):
            return None
        op, term = update.operator_and_term()
        rvars, blocks = stage.serial[:: -1 if self._last_first else 1], list[tuple[int, ...]]()
        reads = [e for e in nodes((term,)) if e.op is Op.CALL]
        is_short = volume(stage.rvars.values()) <= _FEW_TAPS
        if not is_short and not all(any(slide_of(update, e, rvar) for e in reads) for rvar in rvars):
            return None
        for rvar in rvars:
            inner, length = factors_along(op, term, rvar)[0], extent(stage.rvars[rvar])
            slide, is_fixed = slide_of(update, inner, rvar), update.constant(update.rvar(rvar).extent) == length
            if not (slide and slide.var_step == 1):
                is_few = is_fixed and 1 < length <= _MOST_TAPS and sum(1 for _ in nodes((inner,))) <= _MOST_TERM_NODES
                blocks.append((length,) if is_few else ())
            elif rvar == rvars[0] and self._may_run(op, slide) and (length >= _LONG_RUN or not is_fixed):
                blocks.append(())
            elif is_fixed and 1 < length <= _LONGEST_PLANNED:
                blocks.append(block_sizes(length, op in IDEMPOTENT))
            else:
                blocks.append(tuple(size for size in (4, 16, 64) if 3 * size <= length))
        return SplitWindow(*self._place, rvars, tuple(blocks)) if rvars[1:] or blocks[0] else None

    def _may_run(self, op: Op, slide: Slide) -> bool:
        """Tells whether `keep_running_sums` could carry it down the rows."""
        return (
            op is Op.ADD and self._function.types[0].is_integer and slide.rvar_step == 1 and slide.var != self._across
        )

    def selection(self) -> Rewrite | None:
        stage, graph = self._stage, self._graph
        rvar, widest = stage.serial[0], max(type_.bytes for type_ in self._function.types)
        lanes = _SELECTION_VECTORS * graph.machine.vector_bytes // widest
        loads = graph.summaries.of(stage.func, stage.index, frozenset()).loads
        runs_along_rows = any(load.coords[0].slope(rvar) for load in loads if load.coords)
        is_long = extent(stage.rvars[rvar]) >= 2 * lanes > 0
        return SplitSelection(*self._place, rvar, lanes) if runs_along_rows and is_long else None

    def packing(self) -> Rewrite | None:
        """Each factor must be used for several results, or copying it would cost more than it saves."""
        stage, update = self._stage, self._update()
        rvar = max(stage.serial, key=lambda name: extent(stage.rvars[name]))
        for row in self._graph.machine.dot_products:
            is_fit = row.result.bits == 32 and not row.saturates and extent(stage.rvars[rvar]) >= _LONG
            factors = narrow_factors(update, row.group) if is_fit else None
            if factors and {type_ for _, type_ in factors} == set(row.operands[1:]):
                is_reused = all(rvar in e.free and not e.free.issuperset(stage.loops.values()) for e, _ in factors)
                inner = update.fresh_var(fresh_name(f"{rvar}_member", ()))
                return PackProducts(*self._place, rvar, inner, row.group, self._across) if is_reused else None
        return None

    def copy(self) -> Rewrite | None:
        """A long sum stays in registers only within the blocks of a Func that just takes its results."""
        graph, function = self._graph, self._function
        own = tuple(map(var, function.args))
        places = (e.args for e in nodes(function.exprs()) if e.op is Op.CALL and e.name == function.name)
        if volume(self._stage.rvars.values()) < _LONG or {*places, *(stage.args for stage in function.stages)} != {own}:
            return None
        users = [other for name, other in graph.functions.items() if function.name in graph.callees[name]]
        is_taken_whole = function.name not in graph.at_root and len(users) == 1 and len(users[0].stages) == 1
        return None if is_taken_whole or not own else CacheWrite(*self._place)
