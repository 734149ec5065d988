"""Turns a scatter into a gather, in each dimension whose coordinate can be solved for a variable.

for x, r: d[2 * x + r] += v(x, r)   ->   for k: d[u] += v(u / 2 - k, u % 2 + 2 * k)
for x: d[x / 4] += v(x)             ->   for s in range(4): d[u] += v(4 * u + s)
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from farm.compiler.analysis.intervals import Bounds, span_of
from farm.compiler.autodiff.program import inside, unused
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import ReductionVar
from farm.compiler.ir.expr import ONE, ZERO, Expr, Op, counter_var, i32, var
from farm.compiler.ir.linear import split
from farm.compiler.ir.walk import nodes

_IMAGE, _WINDOW = 1 << 20, 32  # the lengths that a Var and an RVar are taken to have, unless they are constant
_MOST_SPLITS = 3


@dataclass(frozen=True)
class Flow:
    """`adjoint[place] += value`, at each point of the domain."""

    domain: Mapping[str, Bounds]  # innermost first
    place: tuple[Expr, ...]
    value: Expr
    vanishing: frozenset[str] = frozenset()  # the variables beyond whose bounds the value is zero anyway
    windows: frozenset[str] = frozenset()  # those that were RVars


@dataclass(frozen=True)
class Gather:
    """The same sum, in the adjoint's own Vars and some RVars. A dimension that was solved has its Var as its place."""

    rvars: tuple[ReductionVar, ...]
    place: tuple[Expr, ...]
    value: Expr
    limits: tuple[Expr, ...]  # conditions that hold away from the borders
    tests: tuple[Expr, ...]  # and the others


class _Unknown(NamedTuple):
    span: Bounds
    size: int


def inverted(flow: Flow, args: Sequence[str]) -> Gather:
    state, solved = _Equations(flow), set[int]()
    while found := next(_steps(state, args, solved), None):
        dim, state = found
        solved.add(dim)
    names = list(state.unknowns)
    if any(not state.place[dim].free.isdisjoint(names) for dim in range(len(args)) if dim not in solved):
        names.sort(key=lambda name: state.unknowns[name].size > _WINDOW)  # neighbouring stores come together
    rvars = {name: unused(f"r{at}", args) for at, name in enumerate(names)}
    named = arith.Substitution({name: var(new) for name, new in rvars.items()})
    values = arith.Substitution({name: named(state.values[name]) for name in flow.domain})
    limits = [
        inside(value, state.spans[name])
        for name, value in state.values.items()
        if name not in flow.vanishing and not (value.op is Op.VAR and state.is_whole(value.name, state.spans[name]))
    ]
    return Gather(
        tuple(ReductionVar(new, (span := state.unknowns[name].span).low, span.extent) for name, new in rvars.items()),
        tuple(var(arg) if dim in solved else values(flow.place[dim]) for dim, arg in enumerate(args)),
        values(flow.value),
        tuple(arith.conjuncts(named(arith.all_of(limits)))),
        tuple(map(named, state.tests)),
    )


def _steps(state: _Equations, args: Sequence[str], solved: set[int]) -> Iterator[tuple[int, _Equations]]:
    """Gives each dimension that can be solved next. The simplest come first, since they help with the others."""
    for dim in sorted(set(range(len(args))) - solved, key=lambda dim: (len(state.moving(dim)), dim)):
        trial = state.copy()
        if not state.place[dim].reads and trial.solve(dim, var(args[dim])):
            yield dim, trial


class _Equations:
    def __init__(self, flow: Flow) -> None:
        self.unknowns: dict[str, _Unknown] = {}
        self.spans = dict(flow.domain)  # of the flow's variables, and of the remainders that they are split into
        self.values: dict[str, Expr] = {}  # of the same
        self.tests: list[Expr] = []
        self._count = 0
        for name, span in flow.domain.items():
            self.values[name] = self._fresh(span, _WINDOW if name in flow.windows else _IMAGE)
        self.place = list(map(arith.Substitution(dict(self.values)), flow.place))

    def copy(self) -> _Equations:
        other = copy.copy(self)
        other.unknowns, other.spans, other.values = dict(self.unknowns), dict(self.spans), dict(self.values)
        return other

    def moving(self, dim: int) -> list[str]:
        return [name for name in self.unknowns if name in self.place[dim].free]

    def is_whole(self, name: str, span: Bounds) -> bool:
        return name in self.unknowns and self.unknowns[name].span == span

    def solve(self, dim: int, target: Expr) -> bool:
        for _ in range(_MOST_SPLITS):
            if division := self._division_in(dim):
                self._split(*division)
        coordinate, moving = self.place[dim], self.moving(dim)
        terms = split(coordinate)[0]
        buried = {name for atom in terms if atom.op is not Op.VAR for name in atom.free}
        plain = {
            e.name: (e, c) for e, c in terms.items() if e.op is Op.VAR and e.name in moving and e.name not in buried
        }
        if not plain:
            return False
        name = max((n for n in moving if n in plain), key=lambda n: abs(plain[n][1]) * self.unknowns[n].size)
        # Each point would search the whole range of a longer variable, to find the few steps that reach it.
        if any(self.unknowns[other].size >= self.unknowns[name].size for other in moving if other not in plain):
            return False
        variable, stride = plain.pop(name)
        wanted = arith.sub(target, arith.sub(coordinate, arith.mul(variable, stride)))  # stride * variable
        sign, stride = (1 if stride > 0 else -1), abs(stride)
        taps = [other for other in moving if other in plain and abs(plain[other][1]) == 1]
        if stride > 1 and taps:
            self._solve_with_tap(name, stride, sign, wanted, *plain[taps[0]])
        else:
            self.tests = [*self.tests, *arith.conjuncts(arith.eq(arith.mod(wanted, stride), 0))]
            self._assign(name, arith.mul(arith.div(wanted, stride), sign))
        return True

    def _solve_with_tap(self, name: str, stride: int, sign: int, wanted: Expr, tap: Expr, way: int) -> None:
        """Of the taps of a strided window, only every `stride`th can reach a given point."""
        span, size = self.unknowns[tap.name]
        offset = arith.sub(arith.add(arith.mul(wanted, way), tap), span.low)
        count = arith.ceil_div(span.extent, stride)
        step = ZERO if count is ONE else self._fresh(span_of(ZERO, count), -(-size // stride), beside=tap.name)
        self._assign(tap.name, arith.add(arith.add(span.low, arith.mod(offset, stride)), arith.mul(step, stride)))
        self._assign(name, arith.mul(arith.sub(arith.div(offset, stride), step), way * sign))

    def _division_in(self, dim: int) -> tuple[str, int, int] | None:
        """Finds a constant by which the longest variable of a coordinate is divided, and one that is added first."""
        name = max(self.moving(dim), key=lambda name: self.unknowns[name].size, default="")
        for e in nodes((self.place[dim],), lambda e: name in e.free):
            if e.op in (Op.DIV, Op.MOD) and e.args[1].op is Op.CONST and e.type.is_integer:
                terms, constant = split(e.args[0])
                factor = sum(c for atom, c in terms.items() if atom.op is Op.VAR and atom.name == name)
                if factor and 1 < e.args[1].value < self.unknowns[name].size:
                    return name, e.args[1].value, constant if factor == 1 else 0
        return None

    def _split(self, name: str, divisor: int, offset: int) -> None:
        span, size = self.unknowns[name]
        quotients = Bounds(*(arith.div(arith.add(end, offset), divisor) for end in span))
        remainder = self._fresh(digits := span_of(ZERO, i32(divisor)), divisor, beside=name)
        quotient = self._fresh(quotients, size // divisor, beside=name)
        self.spans[remainder.name], self.values[remainder.name] = digits, remainder
        self._assign(name, arith.add(arith.mul(quotient, divisor), arith.sub(remainder, offset)))

    def _fresh(self, span: Bounds, size: int, beside: str = "") -> Expr:
        """Makes an unknown, whose loop is the outermost or lies just inside that of `beside`."""
        self._count += 1
        name, extent, items = f"<{self._count}>", span.extent, list(self.unknowns.items())
        at = list(self.unknowns).index(beside) if beside else len(items)
        items.insert(at, (name, _Unknown(span, extent.value if extent.op is Op.CONST else size)))
        self.unknowns = dict(items)
        is_counter = beside and span.low is ZERO and extent.op is Op.CONST and extent.value > 0
        return counter_var(name, extent.value) if is_counter else var(name)

    def _assign(self, name: str, value: Expr) -> None:
        del self.unknowns[name]
        change = arith.Substitution({name: value})
        self.values = {each: change(e) for each, e in self.values.items()}
        self.place, self.tests = list(map(change, self.place)), list(map(change, self.tests))
