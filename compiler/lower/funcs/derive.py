"""Adds the Funcs that a schedule asks for: wrappers, clones, the slices of an rfactor, and the parts of a rewrite."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, Definition, Function
from farm.compiler.ir.expr import Expr, Op, make, var
from farm.compiler.ir.schedule import (
    FuncSchedule,
    Fuse,
    Rename,
    Rewrite,
    RFactor,
    Schedule,
    Split,
    Tail,
    Wrapper,
    source_of,
)
from farm.compiler.ir.stmt import ExprMap
from farm.compiler.ir.walk import transformer
from farm.compiler.lower.funcs.rewrites import as_recorded
from farm.compiler.lower.funcs.rfactor import factor
from farm.compiler.lower.funcs.specialized_updates import separate_branches


def _redirecting(names: Mapping[str, str], origin: object = None) -> ExprMap:
    def redirect(e: Expr) -> Expr:
        is_moved = e.op is Op.CALL and e.name in names
        return make(Op.CALL, e.type, e.args, names[e.name], e.value, origin=origin) if is_moved else e

    return transformer(redirect)


def redirect_calls(stage: Definition, names: Mapping[str, str], origin: object = None) -> Definition:
    """Gives the definition, calling `names[f]` wherever it called `f`."""
    return replace(stage.map(_redirecting(names, origin)), rvars=stage.rvars)


def _calling(function: Function, names: Mapping[str, str]) -> Function:
    if not names:
        return function
    if extern := function.extern:
        args = (names.get(arg, arg) if isinstance(arg, str) else _redirecting(names)(arg) for arg in extern.args)
        extern = replace(extern, args=tuple(args))
    return replace(function, stages=tuple(redirect_calls(stage, names) for stage in function.stages), extern=extern)


def _may_overrun(record: RFactor, schedule: FuncSchedule) -> bool:
    """Tells whether this schedule may update the slices at more values of the new Vars than the merge reads."""
    new_vars = {name for _, name in record.preserved}
    for stage in schedule.stage(1).variants():
        loops = set(new_vars)
        for step in stage.directives:
            if isinstance(step, Split) and step.old in loops:
                if step.tail not in (Tail.GuardWithIf, Tail.Predicate):
                    return True
                loops |= {step.inner, step.outer}
            elif isinstance(step, Fuse) and loops & {step.inner, step.outer}:
                loops.add(step.fused)
            elif isinstance(step, Rename) and step.old in loops:
                loops.add(step.new)
    return any(bound.var in new_vars for bound in schedule.bounds)


class _Deriver:
    def __init__(self, algorithm: Algorithm, schedule: Schedule) -> None:
        self.functions = dict(algorithm.by_name)
        self._schedule = schedule
        self._buffers = algorithm.input_buffers
        self._for_one: dict[tuple[str, str], Wrapper] = {}  # by (wrapped, consumer)
        self._for_all: dict[str, Wrapper] = {}
        self._wraps: dict[str, str] = {}

    def add_slices(self, record: RFactor) -> None:
        if (function := self.functions.get(record.func)) is None:
            raise HalideError(f"Cannot rfactor {record.func}: the pipeline has no such Func.", record.where)
        # A consumer of the slices other than the merge, such as their own rfactor or wrapper, may ask for more.
        rederived = record.name in map(source_of, self._schedule.derived)
        overruns = rederived or record.name in self.functions or _may_overrun(record, self._schedule.of(record.name))
        factored = factor(function, record, overruns)
        stages = (*function.stages[: record.stage], factored.merge, *function.stages[record.stage + 1 :])
        self.functions[function.name] = replace(function, stages=stages)
        self.functions.update({each.name: each for each in (factored.slices, *factored.winner_funcs)})
        self._pass_wrappers_on(function.name, (record.name,))

    def rewrite(self, record: Rewrite) -> None:
        if (function := self.functions.get(record.func)) is None:
            raise HalideError(f"Cannot {record.method} {record.func}: the pipeline has no such Func.", record.where)
        if taken := [name for name in record.names if name in self.functions or name in self._buffers]:
            raise HalideError(f"Cannot {record.method} {record.func}: the name {taken[0]} is in use.", record.where)
        self.functions.update({each.name: each for each in as_recorded(function, record)})
        self._pass_wrappers_on(function.name, record.names)

    def _pass_wrappers_on(self, func: str, heirs: tuple[str, ...]) -> None:
        for (wrapped, consumer), wrapper in list(self._for_one.items()):
            if consumer == func:
                self._for_one |= {(wrapped, heir): wrapper for heir in heirs}

    def add_wrapper(self, record: Wrapper) -> None:
        name, source = record.name, self.functions.get(record.wrapped)
        if source is not None and record.clone:
            self.functions[name] = replace(_calling(source, {source.name: name}), name=name, estimates=())
        else:
            if source is not None:
                names, types = source.args, source.types
            elif (buffer := self._buffers.get(record.wrapped)) is not None:
                names, types = tuple(f"_{d}" for d in range(len(buffer.dims))), (buffer.type,)
            else:
                raise HalideError(f"Cannot wrap {record.wrapped}: the pipeline has no such Func.", record.where)
            args = tuple(map(var, names))
            values = tuple(make(Op.CALL, type_, args, record.wrapped, at) for at, type_ in enumerate(types))
            copy = Definition(args, values, where=record.where)
            self.functions[name] = Function(name, names, types, (copy,), where=record.where)
            self._wraps[name] = record.wrapped
        self._for_one.update({(record.wrapped, consumer): record for consumer in record.consumers})
        if not record.consumers:
            self._for_all[record.wrapped] = record

    def _stand_in(self, callee: str, consumer: str, used: set[tuple[str, str]]) -> str:
        """Gives what `consumer` calls in the place of `callee`, following wrappers of wrappers."""
        while True:
            wrapper = self._for_one.get((callee, consumer))
            if wrapper is None and self._wraps.get(consumer) != callee:
                wrapper = self._for_all.get(callee)
            if wrapper is None or wrapper.name == consumer:
                return callee
            used.add((wrapper.name, consumer))
            callee = wrapper.name

    def redirect(self) -> None:
        used: set[tuple[str, str]] = set()
        called = {name: sorted(function.callees()) for name, function in self.functions.items()}
        for name, callees in called.items():
            stand_ins = {callee: self._stand_in(callee, name, used) for callee in callees}
            changes = {old: new for old, new in stand_ins.items() if old != new}
            self.functions[name] = _calling(self.functions[name], changes)
        serving = {wrapper for wrapper, _ in used}
        factored = {record.func for record in self._schedule.derived if not isinstance(record, Wrapper)}
        for (wrapped, consumer), wrapper in self._for_one.items():
            idle = (wrapper.name, consumer) not in used and not (consumer in factored and wrapper.name in serving)
            if idle and consumer in wrapper.consumers and wrapper.name not in called.get(consumer, ()):
                raise HalideError(
                    f"Cannot {'clone' if wrapper.clone else 'wrap'} {wrapped} in {consumer}, because {consumer} does "
                    f"not call {wrapped}. It calls: {', '.join(called.get(consumer, ())) or 'nothing'}.",
                    wrapper.where,
                )


def _in_dependency_order(functions: Mapping[str, Function], outputs: list[str]) -> list[Function]:
    """Lists the Funcs that the outputs need, producers first, and otherwise in the order that they were made."""
    rank = {name: at for at, name in enumerate(functions)}
    ordered: list[Function] = []
    seen: set[str] = set()
    stack = [(name, False) for name in reversed(outputs)]
    while stack:
        name, ready = stack.pop()
        if ready:
            ordered.append(functions[name])
        elif name not in seen:
            seen.add(name)
            stack.append((name, True))
            callees = functions[name].callees() & functions.keys()
            stack += [(callee, False) for callee in sorted(callees, key=rank.__getitem__, reverse=True)]
    return ordered


def apply_derived(algorithm: Algorithm, schedule: Schedule) -> tuple[Algorithm, Schedule]:
    """Writes out each Func that the schedule's `derived` asks for, and drops those that nothing calls any more.

        g(x) = f(x), with f.in_(g)   ->   f_in_g(x) = f(x); g(x) = f_in_g(x)

    It expects the pipeline as written, and leaves a schedule with nothing in `derived`. Calls are redirected only once
    all the new Funcs exist, so the order of a wrapper for all consumers and a wrapper for one does not matter.
    """
    if not schedule.derived:
        return algorithm, schedule
    algorithm, schedule = separate_branches(algorithm, schedule)
    deriver = _Deriver(algorithm, schedule)
    for record in schedule.derived:
        if isinstance(record, RFactor):
            deriver.add_slices(record)
        elif isinstance(record, Wrapper):
            deriver.add_wrapper(record)
        else:
            deriver.rewrite(record)
    deriver.redirect()
    functions = _in_dependency_order(deriver.functions, [output.func for output in algorithm.outputs])
    dropped = deriver.functions.keys() - {function.name for function in functions}
    funcs = {name: each for name, each in schedule.funcs.items() if name not in dropped}
    return replace(algorithm, functions=tuple(functions)), Schedule(funcs)
