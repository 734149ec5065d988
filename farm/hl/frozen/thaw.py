"""The inverse of freezing, for definitions alone: makes Funcs from the compiler's records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import Op, make
from farm.compiler.ir.walk import nodes, transformer
from farm.hl.buffers.buffer import buffer_call
from farm.hl.expressions.variables import ReductionDomain
from farm.hl.frozen.freeze import FrozenDefinitions
from farm.hl.frozen.reachable import NAMES_A_SOURCE
from farm.hl.functions.definitions import add_stage, func_call, new_func
from farm.hl.functions.params import image_call
from farm.hl.functions.state import FuncState, ParameterState


class Thawer:
    """Makes each Func when it is first needed. They read the inputs and extern Funcs that `frozen` came from."""

    def __init__(self, functions: Sequence[Function], frozen: FrozenDefinitions) -> None:
        self._functions = {function.name: function for function in functions}
        self._sources, self._loops = {name: each for each, name in frozen.names.items()}, frozen.loops
        self._made: dict[str, FuncState] = {f.name: self._sources[f.name] for f in functions if f.extern}
        calls = [e for function in functions for e in nodes(function.exprs(), lambda e: e.reads) if e.op is Op.CALL]
        # Inlined, a chain of such Funcs would take time that grows exponentially with its length.
        self._shared = {name for name, count in Counter(e.name for e in set(calls)).items() if count > 1}
        indices = {name for e in calls for arg in e.args for name in arg.reads}
        for function in reversed(functions):  # the limits of a stored value are less well known
            indices |= function.callees() if function.name in indices else set()
        self._shared -= indices

    def __call__(self, name: str) -> FuncState:
        wanted = {name}
        for function in reversed(self._functions.values()):
            wanted |= function.callees() if function.name in wanted and function.name not in self._made else set()
        for function in self._functions.values():
            if function.name in wanted and function.name not in self._made:
                self._make(function)
        return self._made[name]

    def _make(self, function: Function) -> None:
        state = self._made[function.name] = new_func(function.name.replace(".", "_"))
        state.args, state.types = tuple(self._loops.get(arg, arg) for arg in function.args), function.types
        state.where, state.allows_updates = function.where, False
        state.wants_storage = len(function.stages) > 1 or function.name in self._shared
        for stage in function.stages:
            add_stage(state, self._stage(stage))

    def _stage(self, stage: Definition) -> Definition:
        domain, rvars = ReductionDomain("r", (), used=True), {rvar.name for rvar in stage.rvars}

        def linked(e: Node) -> Node:
            if e.op is Op.VAR:
                return make(
                    Op.VAR, e.type, name=self._loops.get(e.name, e.name), origin=domain if e.name in rvars else None
                )
            if e.op not in NAMES_A_SOURCE:
                return e
            if e.op is Op.CALL and e.name in self._made:
                return func_call(self._made[e.name], e.args, e.value)
            source = self._sources[e.name]
            if not isinstance(source, ParameterState):
                return buffer_call(source, e.args)
            return (
                image_call(source, e.args)
                if e.op is Op.CALL
                else make(e.op, e.type, (), source.name, e.value, origin=source)
            )

        stage = stage.map(transformer(linked))
        domain.rvars = tuple(replace(rvar, name=self._loops.get(rvar.name, rvar.name)) for rvar in stage.rvars)
        domain.predicate = stage.predicate
        return replace(stage, rvars=domain.rvars)
