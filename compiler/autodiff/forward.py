"""The pipeline that is differentiated: which values vary with its sources, and what a Func held after each stage."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from farm.compiler.analysis.footprint import box_around
from farm.compiler.analysis.intervals import Bounder, Bounds, Box, span_of
from farm.compiler.autodiff.preparation import Inliner, with_repeatable_roundings, without_effects, without_undef
from farm.compiler.autodiff.program import Program, call, pure_function
from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Algorithm, Function
from farm.compiler.ir.constants import ROUNDINGS
from farm.compiler.ir.expr import Expr, Op, buffer_field, make
from farm.compiler.ir.walk import fold
from farm.compiler.lower.funcs.normalise import Normaliser
from farm.compiler.options import Options

_ALWAYS_FINITE = frozenset(("sin", "cos", "fast_sin", "fast_cos", "atan", "atan2", "tanh", "asinh", "erf", *ROUNDINGS))


class NotDifferentiable(Exception):
    """The caller knows the Func and its line."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}.")


class Forward:
    """`sources` names the inputs whose adjoints are wanted. With `every_func`, those of the Funcs are wanted too."""

    def __init__(self, algorithm: Algorithm, sources: Collection[str], every_func: bool) -> None:
        self.algorithm, self.normalise = algorithm, Normaliser(algorithm, Options())
        self.program = Program([*algorithm.by_name, *(p.name for p in (*algorithm.arguments, *algorithm.embedded))])
        self.inliner, plain = Inliner(is_thorough=not every_func), arith.Rewrite(without_effects)
        functions = {f.name: without_undef(f.map(self.normalise).map(plain)) for f in algorithm.functions}
        self.functions = {name: self.inliner(f) for name, f in with_repeatable_roundings(functions).items()}
        self.program.functions |= self.functions
        self.winners: dict[tuple[str, int], Function] = {}  # a stage's results, and which of its steps gave them
        self._every_func = every_func
        self._versions: dict[str, tuple[str, int]] = {}
        self._active = {(name, 0) for name in sources}
        self._is_active: dict[Expr, bool] = {}
        self._singular: set[str] = set()
        self._is_singular: dict[Expr, bool] = {}
        for function in self.functions.values():
            self._learn(function, every_func)

    def _learn(self, function: Function, every_func: bool) -> None:
        name, floats = function.name, [at for at, type_ in enumerate(function.types) if type_.is_float]
        if every_func or (function.extern and self.feeds_extern(function)):
            self._active |= {(name, at) for at in floats}
        for _ in floats:  # each round may carry it to one more element of a Tuple
            memo: dict[Expr, bool] = {}
            values = [(at, stage.values[at]) for stage in function.stages for at in floats]
            self._active |= {(name, at) for at, value in values if fold(value, self._varies, memo)}
        if any(fold(value, self._overflows, {}) for stage in function.stages for value in stage.values):
            self._singular.add(name)

    def feeds_extern(self, function: Function) -> bool:
        """Tells whether an extern Func is given anything that varies."""
        passed = function.extern_inputs
        return any(name in passed for name, _ in self._active) or any(map(self.is_active, function.exprs()))

    def is_active(self, e: Expr) -> bool:
        """Tells whether it varies smoothly with a source. An integer or a rounded value does not."""
        return fold(e, self._varies, self._is_active)

    def active_elements(self, function: Function) -> list[int]:
        return [at for at in range(len(function.types)) if (function.name, at) in self._active]

    def _varies(self, e: Expr, below: list[bool]) -> bool:
        if not e.type.is_float or e.op is Op.DIV_TO_ZERO or (e.op is Op.MATH and e.name in ROUNDINGS):
            return False
        return (e.name, e.value) in self._active if e.op in (Op.CALL, Op.PARAM) else any(below)

    def may_be_infinite(self, e: Expr) -> bool:
        """Tells whether finite inputs could make it infinite or NaN."""
        return fold(e, self._overflows, self._is_singular)

    def _overflows(self, e: Expr, below: list[bool]) -> bool:
        if not e.type.is_float or e.op is Op.CALL:
            return e.type.is_float and e.name in self._singular
        if e.op is Op.CONST:
            return not math.isfinite(e.number)
        divides = e.op in (Op.DIV, Op.MOD) and e.args[1].op is not Op.CONST
        return divides or any(below) or (e.op is Op.MATH and e.name not in _ALWAYS_FINITE)

    def reach(self, name: str, place: Sequence[Expr], domain: Mapping[str, Bounds], where: Location | None) -> Box:
        """Bounds a place in the Func or input `name` while the variables cover the domain."""
        coordinates = [(self.inliner.for_bounds(coordinate),) for coordinate in place]
        return box_around(coordinates, Bounder(domain, trusting=True), name, "The gradient", where)

    def vars_of(self, source: str, rank: int) -> list[str]:
        """Names the Vars of an input's adjoint. The check sizes a dimension by the tiles of every Var of its name."""
        stem = "" if self._every_func else re.sub(r"\W", "_", source)
        return [f"{stem}_{dim}" for dim in range(rank)]

    def box_of(self, buffer: str) -> Box:
        fields = (Op.BUFFER_MIN, Op.BUFFER_EXTENT)
        dims = range(len(self.algorithm.input_buffers[buffer].dims))
        return tuple(span_of(*(self.normalise(buffer_field(op, buffer, dim)) for op in fields)) for dim in dims)

    def after(self, stage: int, read: Expr) -> Expr:
        """Turns a read of a Func into one of what it held after that stage."""
        if stage == len(self.functions[read.name].stages) - 1:
            return read
        name = next((name for name, version in self._versions.items() if version == (read.name, stage)), None)
        self._versions[name := name or self.program.claim(f"{read.name}_stage{stage}")] = read.name, stage
        return make(Op.CALL, read.type, read.args, name, read.value)

    def owner_of(self, name: str) -> str:
        """Names the Func that this one is an earlier state of, if it is that."""
        return self._versions[name][0] if name in self._versions else name

    def needed_for(self, names: Iterable[str]) -> list[Function]:
        """Lists the Funcs that these need, producers first. One is cut in parts where an earlier state is read."""
        needed = self.program.needed_for(names := list(names))
        cuts: dict[str, dict[int, str]] = {}
        for name in sorted({callee for function in needed for callee in function.callees()} & self._versions.keys()):
            owner, stage = self._versions[name]
            cuts.setdefault(owner, {})[stage] = name
        for owner, own in cuts.items():
            self._cut(self.functions[owner], own, {function.name for function in needed})
        return self.program.needed_for(names)

    def _cut(self, function: Function, cuts: Mapping[int, str], needed: set[str]) -> None:
        previous, start, elements = None, 0, range(len(function.types))
        for stop, name in sorted({**cuts, len(function.stages) - 1: function.name}.items()):
            stages = function.stages[start : stop + 1]
            if (winners := self.winners.get((function.name, start))) and winners.name in needed:
                previous, stages = winners, stages[1:]
            if previous:
                copy = pure_function(name, function.args, [call(previous, None, at) for at in elements], function.where)
                stages = (*copy.stages, *stages)
            previous = self.program.add(replace(function, name=name, stages=stages).map(renaming(function.name, name)))
            start = stop + 1


def renaming(old: str, new: str) -> arith.Rewrite:
    return arith.Rewrite(lambda e: make(e.op, e.type, e.args, new, e.value) if is_read_of(old, e) else e)


def is_read_of(name: str, e: Expr) -> bool:
    return e.op is Op.CALL and e.name == name
