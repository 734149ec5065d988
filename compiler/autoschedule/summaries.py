"""What a stage does at one point once some Funcs are inlined into it: its operations, and what it reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from farm.compiler.analysis.monotonic import Trend, trend
from farm.compiler.autoschedule.affine import Affine, AffineAnalysis, IntBox, VarRanges, joined
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import DIVISIONS, LIKELY_FALSE, LIKELY_TRUE, Expr, Op, i32, var
from farm.compiler.ir.ranges import typed_range
from farm.compiler.lower.funcs.inline import expand_call

MOST_OPERATIONS = 2500  # past this a body is not worth finishing
_LONGEST_PERIOD = 4

# Cycles for one register. Products and sums are cheap because they fuse, and several start in each cycle.
_PLAIN = 0.25
_CYCLES = {Op.LERP: 0.6, Op.SELECT: 0.3, Op.MUL_SHIFT_RIGHT: 1.5, Op.ROUNDING_MUL_SHIFT_RIGHT: 2.0}
_MATHS = {"sqrt": 5.0, "exp": 5.0, "log": 6.0, "pow": 13.0, "fast_exp": 3.0, "fast_log": 4.0, "fast_pow": 8.0}
_MATHS |= dict.fromkeys(("floor", "ceil", "round", "trunc", "is_nan", "is_inf", "is_finite"), 0.5)
_MATHS |= dict.fromkeys(("fast_inverse", "fast_inverse_sqrt"), 1.0)
_OTHER_MATHS = 12.0


class Unrolling(NamedTuple):
    """A Var that is unrolled, so that each copy sees a constant for it, or at least for its remainder."""

    var: str
    times: int
    start: int | None  # None: the copies are `times * var + k`


class OpClass(NamedTuple):
    """Operations that cost alike."""

    free: frozenset[str]
    bytes: int
    is_float: bool
    reads: bool  # they depend on data


class LoadInfo(NamedTuple):
    source: str
    coords: tuple[Affine, ...]
    bytes: int
    free: frozenset[str]
    is_indirect: bool = False  # its place depends on data


@dataclass(eq=False)
class StageSummary:
    cycles: dict[OpClass, float] = field(default_factory=dict)
    loads: list[LoadInfo] = field(default_factory=list)
    reads: dict[str, list[list[Affine]]] = field(default_factory=dict)  # by source and dimension; itself too
    periods: dict[str, int] = field(default_factory=dict)  # of the Vars that it takes a remainder or quotient of
    scattered: Counter[str] = field(default_factory=Counter)  # the loads at computed places, by source
    unsteady: set[tuple[str, int]] = field(default_factory=set)  # dimensions of sources along which nothing can slide
    inlined: set[str] = field(default_factory=set)
    size: int = 0

    def needs(self, scope: VarRanges) -> dict[str, IntBox]:
        boxes = {}
        for source, dims in self.reads.items():
            box = []
            for first, *others in dims:
                low, high = first.over(scope)
                for coord in others:
                    span = coord.over(scope)
                    low, high = min(low, span[0]), max(high, span[1])
                box.append((low, high))
            boxes[source] = tuple(box)
        return boxes


class Summaries:
    def __init__(self, functions: Mapping[str, Function], coords: AffineAnalysis) -> None:
        self._functions, self._affine = functions, coords
        self._known: dict[tuple[str, int, tuple[Unrolling, ...]], list[StageSummary]] = {}
        self._expansions: dict[Expr, Expr] = {}
        self._costs: dict[Expr, tuple[OpClass, float]] = {}
        self.work = 0  # nodes visited, which the search counts against its allowance

    def of(self, func: str, stage: int, inlined: Set[str], copies: tuple[Unrolling, ...] = ()) -> StageSummary:
        known = self._known.setdefault((func, stage, copies), [])
        for summary in reversed(known):
            if summary.inlined <= inlined and inlined.isdisjoint(summary.reads):
                return summary
        known.append(self._walk(self._roots(func, stage, copies), inlined))
        return known[-1]

    def _roots(self, func: str, index: int, copies: tuple[Unrolling, ...]) -> list[Expr]:
        stage = self._functions[func].stages[index]
        roots = [*stage.values, stage.predicate, *(arg for arg in stage.args if arg.reads)]
        if not copies:
            return roots
        starts = [arith.mul(var(each.var), each.times) if each.start is None else i32(each.start) for each in copies]
        result: list[Expr] = []
        for offsets in product(*(range(each.times) for each in copies)):
            values = {each.var: arith.add(start, k) for each, start, k in zip(copies, starts, offsets, strict=True)}
            result += map(arith.Substitution(values), roots)
        return result

    def _expanded(self, call: Expr) -> Expr:
        if call not in self._expansions:
            self._expansions[call] = expand_call(self._functions[call.name], call)
            self.work += 20
        return self._expansions[call]

    def _walk(self, stack: list[Expr], inlined: Set[str]) -> StageSummary:
        summary, seen = StageSummary(), set()
        while stack:
            e = stack.pop()
            if e in seen or not (e.free or e.reads):
                continue
            seen.add(e)
            if e.op is Op.CALL and e.name in inlined and len(seen) <= MOST_OPERATIONS:
                summary.inlined.add(e.name)
                stack.append(self._expanded(e))
            elif e.op is Op.CALL:
                coords = tuple(map(self._affine, e.args))
                summary.loads.append(LoadInfo(e.name, coords, e.type.bytes, e.free, any(arg.reads for arg in e.args)))
                stack += [arg for arg, coord in zip(e.args, coords, strict=True) if arg.reads or coord.irregular]
                _note_read(summary, e.name, coords)
                for dim, (arg, coord) in enumerate(zip(e.args, coords, strict=True)):
                    if any(trend(arg, name, is_coordinate=True) is Trend.UNKNOWN for name in coord.irregular):
                        summary.unsteady.add((e.name, dim))
            elif e.op is Op.SELECT and e.value in (LIKELY_TRUE, LIKELY_FALSE) and not e.args[0].reads:
                stack += [arg for at, arg in enumerate(e.args) if at == e.value or arg.reads]  # it is partitioned
            elif e.args:
                kind, cycles = self._costs.get(e) or self._costs.setdefault(e, _cost(e))
                summary.cycles[kind] = summary.cycles.get(kind, 0) + cycles
                stack += e.args
                if e.op is Op.MOD and not e.reads and len(e.free) == 1 and 1 < _divisor(e) <= _LONGEST_PERIOD:
                    summary.periods[min(e.free)] = _divisor(e)
        for load in summary.loads:  # reads that move apart, such as a frame's two planes, touch little of their box
            if any(coord.irregular for coord in load.coords) or any(
                coords[1:] for coords in summary.reads[load.source]
            ):
                summary.scattered[load.source] += 1
        summary.size = len(seen)
        self.work += len(seen)
        return summary


def _divisor(e: Expr) -> int:
    return e.args[1].value if e.args[1].op is Op.CONST and e.type.is_integer else 0


def _note_read(summary: StageSummary, source: str, coords: tuple[Affine, ...]) -> None:
    for known, coord in zip(summary.reads.setdefault(source, [[] for _ in coords]), coords, strict=True):
        at = next((at for at, other in enumerate(known) if other.slopes == coord.slopes), None)
        if at is None:
            known.append(coord)
        else:
            known[at] = joined(known[at], coord)


def _bytes(e: Expr) -> int:
    """Gives the size in which it is computed, since the compiler narrows integers to what their values need."""
    if e.type.is_bool:
        return max((arg.type.bytes for arg in e.args), default=1)
    if not e.type.is_integer or e.type.bytes == 1:
        return e.type.bytes
    low, high = typed_range(e)
    return next((size for size in (1, 2, 4) if high - low < 1 << 8 * size and size < e.type.bytes), e.type.bytes)


def _cost(e: Expr) -> tuple[OpClass, float]:
    size, cycles = _bytes(e), _CYCLES.get(e.op, _PLAIN)
    if e.op is Op.MATH:
        cycles = _MATHS.get(e.name, _OTHER_MATHS) * (10 if size == 8 else 1)
    elif e.op in DIVISIONS and e.type.is_float:
        cycles = 3.0
    elif e.op in DIVISIONS:
        divisor, size = abs(_divisor(e)), _bytes(e.args[0])
        cycles = 20.0 if not divisor else 1.0 if divisor & divisor - 1 else _PLAIN
    elif e.op is Op.MUL and e.type.is_integer and size >= 4:
        cycles = 0.5
    elif e.op is Op.CAST and e.type.bytes != e.args[0].type.bytes:
        size, cycles = max(e.type.bytes if e.type.is_float else min(e.type.bytes, 2), _bytes(e.args[0])), 0.4
    return OpClass(e.free, size, e.type.is_float, bool(e.reads)), cycles
