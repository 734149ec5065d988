"""The update that is being rewritten, and what all the rewrites ask of it.

They build plain nodes, as the language does, since simplifying floats here would undo `strict_float`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from farm.compiler.analysis.loop_order import stage_name
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, Definition, Function, ReductionVar
from farm.compiler.ir.expr import EFFECTS, REDUCIBLE, TRUE, ZERO, Expr, Op, i32, make, var
from farm.compiler.ir.schedule import Rewrite
from farm.compiler.ir.types import I32
from farm.compiler.ir.walk import nodes, transformer
from farm.compiler.lower.funcs.normalise import Normaliser
from farm.compiler.options import Options


def plus(a: Expr, b: Expr | int, scale: int = 1) -> Expr:
    """Gives the index `a + scale * b`."""
    b = i32(b * scale) if isinstance(b, int) else b if scale == 1 else make(Op.MUL, I32, (b, i32(scale)))
    return a if b is ZERO else make(Op.ADD, I32, (a, b))


def call(function: Function, at: Mapping[str, Expr] | None = None, element: int = 0) -> Expr:
    """Calls it at its own Vars, but for those in `at`."""
    args = tuple((at or {}).get(name, var(name)) for name in function.args)
    return make(Op.CALL, function.types[element], args, function.name, element)


class Update:
    def __init__(self, function: Function, record: Rewrite, name_for: Callable[[str], str]) -> None:
        self.function, self._record, self._name_for = function, record, name_for
        self.added: list[Function] = []
        self.normalise = Normaliser(Algorithm((), (), ()), Options(strict_float=True), assume=False)
        self.index = record.stage
        if not 0 < self.index < len(function.stages):
            self.refuse("it is no update")
        self.stage = function.stages[self.index]
        if any(EFFECTS in e.reads or e.op is Op.UNDEF for e in nodes(function.exprs())):
            self.refuse("the Func prints, checks, calls out or uses undef")

    def refuse(self, reason: str) -> NoReturn:
        record = self._record
        raise HalideError(f"Cannot {record.method} {stage_name(record.func, self.index)}: {reason}.", record.where)

    def rvar(self, name: str) -> ReductionVar:
        found = [rvar for rvar in self.stage.rvars if rvar.name == name]
        return found[0] if found else self.refuse(f"{name} is not one of its RVars")

    def constant(self, e: Expr) -> int | None:
        return found.value if (found := self.normalise(e)).op is Op.CONST else None

    def require_pure_point(self) -> None:
        if self.stage.args != tuple(map(var, self.function.args)):
            self.refuse("it stores at other coordinates than its own Vars")

    def operator_and_term(self) -> tuple[Op, Expr]:
        """Reads it as `f[x, y] = f[x, y] op term`."""
        self.require_pure_point()
        if self.stage.predicate is not TRUE:
            self.refuse("its RDom has a condition")
        if any(e.op is Op.STRICT_FLOAT for e in nodes(self.stage.values)):
            self.refuse("strict_float keeps its order")
        value, held = self.stage.values[0], call(self.function)
        if len(self.stage.values) == 1 and value.op in REDUCIBLE and held in value.args:
            term = value.args[1 - value.args.index(held)]
            if self.function.name not in term.reads:
                return value.op, term
        self.refuse("it is no sum, product, minimum, maximum or bitwise reduction of one value")

    def fresh_var(self, wanted: str) -> str:
        while wanted in (*self.function.args, *(rvar.name for rvar in self.stage.rvars)):
            wanted += "_"
        return wanted

    def vars_in(self, exprs: Iterable[Expr]) -> tuple[str, ...]:
        free = frozenset[str]().union(*[e.free for e in exprs])
        return tuple(name for name in self.function.args if name in free)

    def add(self, role: str, args: Sequence[str], *values: Expr) -> Function:
        first = Definition(tuple(map(var, args)), values, where=self.stage.where)
        types = tuple(value.type for value in values)
        self.added.append(Function(self._name_for(role), tuple(args), types, (first,), where=self.stage.where))
        return self.added[-1]

    def extend(self, rvars: Sequence[ReductionVar], *values: Expr) -> Function:
        """Gives the newest Func an update."""
        newest = self.added[-1]
        stage = Definition(newest.stages[0].args, values, tuple(rvars), where=self.stage.where)
        self.added[-1] = replace(newest, stages=(*newest.stages, stage))
        return self.added[-1]

    def replaced_by(self, rvars: Sequence[ReductionVar], *values: Expr) -> Function:
        """Gives the Func with this update instead. Alone and with no RVars, it joins the pure definition."""
        function, stage = self.function, replace(self.stage, values=values, rvars=tuple(rvars), predicate=TRUE)
        if rvars or len(function.stages) > 2:
            stages = (*function.stages[: self.index], stage, *function.stages[self.index + 1 :])
            return replace(function, stages=stages)
        start = function.stages[0].values
        joined = transformer(lambda e: start[e.value] if e.op is Op.CALL and e.name == function.name else e)
        return replace(function, stages=(stage.map(joined),))
