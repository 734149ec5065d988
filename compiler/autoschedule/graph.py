"""The pipeline as the search sees it: which Funcs it may decide, their stages, and the region of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from farm.compiler.analysis.associativity import is_commutative
from farm.compiler.analysis.by_hand import is_by_hand
from farm.compiler.analysis.hazards import independent_rvars
from farm.compiler.analysis.loop_order import pure_vars
from farm.compiler.analysis.recurrences import scanned_rvar, slides_with, summed_term
from farm.compiler.autoschedule.affine import FAR, Affine, AffineAnalysis, IntBox, IntRange, VarRanges, extent, hull
from farm.compiler.autoschedule.estimates import Estimates
from farm.compiler.autoschedule.must_inline import funcs_to_keep_inlined
from farm.compiler.autoschedule.summaries import StageSummary, Summaries
from farm.compiler.ir.algorithm import Algorithm, Definition, Function
from farm.compiler.ir.expr import EFFECTS, Op
from farm.compiler.ir.schedule import INLINE, ROOT, PackProducts, RFactor, Schedule, made_by
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.funcs.derive import apply_derived
from farm.compiler.lower.funcs.normalise import Normaliser
from farm.compiler.machine import Machine
from farm.compiler.options import Options

_MOST_TURNS = 16


@dataclass(frozen=True, eq=False)
class StageDomain:
    func: str
    index: int
    rvars: Mapping[str, IntRange]
    loops: Mapping[int, str]  # by dimension: the Var, or the RVar, whose points are independent of each other
    serial: tuple[str, ...]  # the other RVars, innermost first
    fixed: frozenset[str]  # RVars of constant extent
    written: tuple[Affine, ...]
    is_scan: bool  # along its first RVar, which vectors can run along
    running: frozenset[str]  # the Vars along which `keep_running_sums` could carry its sum
    turns: int  # the extent of a first RVar that only picks among a few stores, or else 0

    @property
    def is_scatter(self) -> bool:
        """Tells whether data decides where it stores."""
        return any(coord.irregular.intersection(self.serial[bool(self.turns) :]) for coord in self.written)

    def scope(self, box: IntBox) -> dict[str, IntRange]:
        return {**{var: box[dim] for dim, var in self.loops.items()}, **self.rvars}


class Graph:
    def __init__(
        self, algorithm: Algorithm, given: Schedule, estimates: Estimates, machine: Machine, options: Options
    ) -> None:
        self.given, self.machine, self.options, self.cores = given, machine, options, machine.cores
        self.written, self.estimates = algorithm, estimates
        self.algorithm, self.schedule = algorithm, schedule = apply_derived(algorithm, given)
        self.normalise = normalise = Normaliser(algorithm, options)
        self.functions = {function.name: function.map(normalise) for function in algorithm.functions}
        self.buffers = algorithm.input_buffers
        self.outputs = {output.func: output.buffers[0] for output in algorithm.outputs}
        self.names = {*self.functions, *(each.name for each in (*algorithm.arguments, *algorithm.embedded))}
        self.affine = AffineAnalysis(estimates, list(self.functions.values()))
        self.summaries = Summaries(self.functions, self.affine)
        self.stages = {name: tuple(self._stages(function)) for name, function in self.functions.items()}
        self.callees = {name: function.callees() for name, function in self.functions.items()}
        self.harmless: dict[tuple[str, frozenset[tuple[str, int]]], bool] = {}  # kept for `may_overrun`
        self.regions: dict[str, IntBox] = {}
        self._find_regions(estimates)
        self.element_bytes = {name: buffer.type.bytes for name, buffer in self.buffers.items()}
        self.element_bytes |= {name: sum(t.bytes for t in f.types) for name, f in self.functions.items()}

        passed = {name for function in algorithm.functions for name in function.extern_inputs}
        rooted = {name for name in self.functions if schedule.of(name).compute == ROOT}
        self.at_root = rooted | passed | self.outputs.keys()
        self.placed = {name for name in self.functions if schedule.of(name).compute not in (INLINE, ROOT)}
        self.kept = self._kept(passed)
        self.free = [name for name in reversed(self.functions) if name not in self.kept]  # consumers first
        single = {name for name, function in self.functions.items() if len(function.stages) == 1}
        packed = {name for each in given.derived if isinstance(each, PackProducts) for name in each.names}
        self.inlinable = {
            name for name in single - self.at_root - self.placed - packed if not self.functions[name].extern
        }

    def _stages(self, function: Function) -> Iterator[StageDomain]:
        for index, stage in enumerate(() if function.extern else function.stages):
            rvars = {}
            for rvar in stage.rvars:
                start, count = int(self.affine(rvar.min).low), int(self.affine(rvar.extent).high)
                rvars[rvar.name] = (start, start + max(count, 1) - 1)
            independent = independent_rvars(function, stage) if rvars else set()
            usable, loops = {*pure_vars(function, stage), *independent}, dict[int, str]()
            written = tuple(map(self.affine, stage.args))
            for dim, coord in enumerate(written):
                if len(coord.slopes) == 1 and (var := coord.slopes[0][0]) in usable and not coord.irregular:
                    is_own = var in independent or var == function.args[dim]
                    loops |= {dim: var} if is_own and var not in loops.values() else {}
            serial = tuple(name for name in rvars if name not in loops.values())
            fixed = frozenset(rvar.name for rvar in stage.rvars if rvar.extent.op is Op.CONST)
            term = summed_term(function.name, stage.args, stage.values) if len(serial) == 1 else None
            running = frozenset(var for var in loops.values() if term and slides_with(term, var, serial[0]))
            is_scan = serial[:1] == (scanned_rvar(function.name, stage),)
            turns = _turns(stage) if serial and serial[0] == stage.rvars[0].name else 0
            yield StageDomain(function.name, index, rvars, loops, serial, fixed, written, is_scan, running, turns)

    def stage_scopes(
        self, name: str, box: IntBox, summaries: Mapping[StageDomain, StageSummary]
    ) -> Iterator[tuple[StageDomain, VarRanges]]:
        """Gives the ranges of each stage's variables, last stage first. Each also computes what later ones read."""
        for stage in reversed(self.stages[name]):
            scope = stage.scope(box)
            yield stage, scope
            if name in summaries[stage].reads:
                box = hull(box, summaries[stage].needs(scope)[name])

    def _find_regions(self, estimates: Estimates) -> None:
        regions = self.regions
        whole = {name: tuple((low, low + n - 1) for low, n in region) for name, region in estimates.buffers.items()}
        regions |= {name: whole[buffer.name] for name, buffer in self.outputs.items()}
        for name, function in reversed(self.functions.items()):
            box = regions.setdefault(name, ((0, 0),) * len(function.args))
            for callee in self.callees[name] if function.extern else ():
                if callee in self.functions and len(self.functions[callee].args) == len(box):
                    regions[callee] = hull(regions.get(callee), box)
            summaries = {stage: self.summaries.of(name, stage.index, frozenset()) for stage in self.stages[name]}
            for stage, scope in self.stage_scopes(name, box, summaries):
                for callee, needed in summaries[stage].needs(scope).items():
                    regions[callee] = hull(regions.get(callee), needed)

    def _kept(self, passed: Set[str]) -> set[str]:
        """Gives the Funcs that stay as they are written, with those that such a schedule relies on."""
        kept = {name for name, function in self.functions.items() if function.extern}
        for name, own in self.schedule.funcs.items():
            partners = [stage.compute_with for stage in own.stages]
            kept |= {name} if is_by_hand(own) else set()
            kept |= {level.func for level in (own.compute, own.store, own.hoist, *partners) if level}
        rfactors = [record for record in self.given.derived if isinstance(record, RFactor)]
        kept |= {name for r in rfactors if r.spared or r.specialization is not None for name in (r.name, r.func)}
        # The Funcs that an rfactor makes for itself have no schedule.
        made_inside = {name for name in self.functions if name.startswith(tuple(f"{r.name}." for r in rfactors))}
        kept |= made_inside - {name for each in self.given.derived for name in made_by(each)}
        kept |= funcs_to_keep_inlined(self.functions, self.outputs, self.at_root | self.placed, self.normalise)
        confined, delicate = set(self.placed), set[str]()
        for name, function in self.functions.items():
            is_inline = name not in self.at_root and name not in self.placed
            # Computed apart, it would fall outside the loop that holds what it reads.
            if not confined.isdisjoint(self.callees[name]):
                kept.add(name)
                confined |= {name} if is_inline else set()
            # Computed over a box, it would print, fail or be left undefined at points that nothing reads.
            if EFFECTS in self.callees[name] or self.callees[name] & delicate or _may_be_undefined(function):
                kept |= {name} if is_inline or EFFECTS in self.callees[name] else set()
                delicate |= {name} if is_inline else set()
            if is_inline and name not in passed and any(extent(span) > FAR / 4 for span in self.regions[name]):
                kept.add(name)
        return kept & self.functions.keys()

    def may_reorder(self, stage: StageDomain) -> bool:
        """Tells whether the update's points can be combined in any order, with no more harm than rounding."""
        function = self.algorithm.by_name[stage.func]
        is_strict = self.options.strict_float or any(e.op is Op.STRICT_FLOAT for e in nodes(function.exprs()))
        if not stage.rvars or any(t.is_float and (is_strict or t.bits < 32) for t in function.types):
            return False
        return is_commutative(function, stage.index)


def _turns(stage: Definition) -> int:
    """Rolled, such a loop would work out every place and value in each of its turns."""
    first = stage.rvars[0]
    tests = (e.args[0] for e in nodes(stage.args) if e.op is Op.SELECT)
    picks = any(test.free == {first.name} and not test.reads for test in tests)
    is_short = first.min.op is first.extent.op is Op.CONST and 1 < first.extent.value <= _MOST_TURNS
    return first.extent.value if picks and is_short else 0


def _may_be_undefined(function: Function) -> bool:
    return len(function.stages) == 1 and any(e.op is Op.UNDEF for e in nodes(function.exprs()))
