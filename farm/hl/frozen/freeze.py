"""Turns the user's mutable Funcs into the compiler's frozen Algorithm and Schedule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar, cast

from farm.compiler.analysis.by_hand import is_scheduled
from farm.compiler.errors import HalideError, Location
from farm.compiler.ir import types as ir
from farm.compiler.ir.algorithm import (
    Algorithm,
    BufferParam,
    DimSpec,
    ExternDefinition,
    Function,
    Output,
    Requirement,
    ScalarParam,
)
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import Op, i32, make
from farm.compiler.ir.schedule import (
    INLINE,
    OUTERMOST,
    ROOT,
    Derived,
    FuncSchedule,
    Level,
    Offload,
    RFactor,
    Schedule,
    Specialization,
    StageSchedule,
    Wrapper,
)
from farm.compiler.ir.walk import fold
from farm.hl.buffers.buffer import Buffer
from farm.hl.expressions.coercion import constant_value
from farm.hl.expressions.operators import SCATTER, SUGAR, TARGET_QUERY
from farm.hl.frozen.extern_symbols import extern_symbol
from farm.hl.frozen.reachable import NAMES_A_SOURCE, Reachable, expressions_in
from farm.hl.frozen.scatter import expand_scatters
from farm.hl.functions.definitions import require_defined
from farm.hl.functions.func import FuncBase
from farm.hl.functions.params import ParameterHandle
from farm.hl.functions.state import Derivation, FuncState, InputState, LevelUse, ParameterState, StageState
from farm.hl.location import mistake, user_line
from farm.hl.naming import GeneratedName, StableNames
from farm.hl.target.queries import answer_target_query
from farm.hl.target.target import Target, chosen_target

T = TypeVar("T")

COMPILED_TYPES = frozenset(
    (ir.BOOL, ir.I8, ir.I16, ir.I32, ir.I64, ir.U8, ir.U16, ir.U32, ir.U64, ir.F16, ir.BF16, ir.F32, ir.F64, ir.HANDLE)
)
_TRACE_FLAGS = ("trace_loads", "trace_stores", "trace_realizations")  # of a FuncSchedule, and of a target


@dataclass(frozen=True)
class FrozenPipeline:
    algorithm: Algorithm
    schedule: Schedule
    inputs: tuple[InputState, ...]  # what holds the value of each of `algorithm.inputs`

    @property
    def is_traced(self) -> bool:
        return any(getattr(own, flag) for own in self.schedule.funcs.values() for flag in _TRACE_FLAGS)


@dataclass(frozen=True)
class FrozenDefinitions:
    algorithm: Algorithm  # it has no outputs
    extras: Any
    names: Mapping[Any, str]  # that each Func and input has in it
    loops: Mapping[str, str]  # the user's own name for each Var and RVar


def freeze_definitions(funcs: Sequence[FuncState], extras: tuple[Any, ...]) -> FrozenDefinitions:
    """Records what some Funcs compute and nothing of their schedules, along with the expressions in `extras`."""
    reachable = Reachable(funcs, (), expressions_in(extras))
    inputs = list(reachable.sources)
    translator = _Translator(reachable, [], inputs, chosen_target(None, jit=True), visible_names=False)
    algorithm = Algorithm(tuple(map(translator.function, reachable.funcs)), tuple(map(translator.argument, inputs)), ())
    for func in reachable.funcs:
        func.allows_updates = False
    algorithm = expand_scatters(algorithm, Schedule())[0] if translator.scatters else algorithm
    names = {each: translator.name(each) for each in (*reachable.funcs, *inputs)}
    return FrozenDefinitions(algorithm, translator.record(extras), names, translator.written_loops())


def freeze(
    outputs: Sequence[FuncBase],
    inputs: Sequence[ParameterHandle | InputState] | None,
    target: Target,
    requirements: Iterable[Requirement] = (),
    embed: bool = False,
    visible_names: bool = False,
    for_any_target: bool = False,
) -> FrozenPipeline:
    """Record the pipeline as it stands. Its Funcs can still be rescheduled, but take no more updates.

    With `inputs` None they are inferred: ImageParams and then Params, each by name. Other Buffers that the pipeline
    reads follow as inputs of fixed shape, or with `embed` become part of the algorithm. With `visible_names`
    things keep the names that `name()` gives, though those depend on what the process made before.
    With `for_any_target` an expression that asks about the target is refused, and no symbol is mangled.
    """
    results = [func.state for func in outputs]
    for at, func in enumerate(results):
        require_defined(func, "compile")
        if func in results[:at]:
            raise mistake(f"Func {func.name} is listed twice among the outputs. Use a copy for the second.")
        outputs[at].output_buffers()
    given = None if inputs is None else [getattr(each, "state", each) for each in inputs]
    conditions = tuple(requirements)
    reachable = Reachable(results, given or (), expressions_in(conditions))
    arguments = _arguments(reachable, results, given)
    constants = [each for each in reachable.sources if not isinstance(each, ParameterState) and each not in arguments]
    passed = arguments if embed else arguments + constants

    translator = _Translator(reachable, results, [*arguments, *constants], target, visible_names)
    translator.is_for_any_target = for_any_target
    algorithm = Algorithm(
        functions=tuple(map(translator.function, reachable.funcs)),
        inputs=tuple(map(translator.argument, passed)),
        outputs=tuple(map(translator.output, results)),
        embedded=tuple(map(translator.embedded, constants)) if embed else (),
        requirements=translator.record(conditions),
    )
    schedule = translator.schedule()
    for func in reachable.funcs:
        func.allows_updates = False
    if translator.scatters:
        algorithm, schedule = expand_scatters(algorithm, schedule)
    if autoscheduler := next(filter(None, (func.autoscheduler for func in results)), None):
        schedule = autoscheduler(algorithm, schedule, target)
    # A generator with no schedule must still look like one, or a build would not give it the autoscheduler's.
    elif not embed or is_scheduled(algorithm, schedule):
        stored = (translator.name(func) for func in reachable.funcs if func.wants_storage and func not in results)
        rooted = {name: replace(own, compute=ROOT) for name in stored if (own := schedule.of(name)).compute == INLINE}
        schedule = replace(schedule, funcs={**schedule.funcs, **rooted})
    return FrozenPipeline(algorithm, schedule, tuple(passed))


def _arguments(reachable: Reachable, outputs: list[FuncState], given: list[Any] | None) -> list[Any]:
    parameters = [each for each in reachable.sources if isinstance(each, ParameterState)]
    for each in parameters:
        if each.output_of and each.output_of not in outputs:
            raise mistake(f"The pipeline uses the output buffer of {each.output_of.name}, which is not its output.")
    used = [each for each in parameters if not each.output_of]
    if given is None:
        return sorted(used, key=lambda each: (not each.is_buffer, each.name))
    for each in used:
        if each not in given:
            raise mistake(f"The pipeline uses the parameter {each.name}, which is not in its argument list. Add it.")
        if given.count(each) > 1:
            raise mistake(f"The parameter {each.name} is in the argument list twice.")
    return given


def _wanted_name(source: Any) -> str:
    if isinstance(source, FuncState):
        return source.wanted_name
    if isinstance(source, ParameterState):
        return source.name
    return cast(str, source.name()) if source._has_own_name else GeneratedName.of("", "b{}")


def _visible_name(source: Any) -> str:
    return str(source.name if isinstance(source, FuncState | ParameterState) else source.name())


def _is_no_size(extent: Node | None) -> bool:
    """An estimate is only a hint, so one that no buffer could match counts as missing."""
    return (known := constant_value(extent)) is not None and known <= 0


class _Translator:
    """Copies the states into records, giving them stable names and nodes with no `origin`.

    The algorithm is named first and then the schedule, so that a change of schedule renames nothing in the algorithm.
    """

    def __init__(
        self, reachable: Reachable, outputs: list[FuncState], inputs: list[Any], target: Target, visible_names: bool
    ) -> None:
        self._reachable, self._outputs, self._target = reachable, outputs, target
        self._visible_names = visible_names
        self._object_names, self._loop_names = StableNames(), StableNames()
        self._names: dict[Any, str] = {}
        self._loops = {OUTERMOST: self._loop_names.claim(OUTERMOST)}
        self._nodes: dict[Node, Node] = {}
        self._owner: FuncState | None = None
        self._where: Location | None = None
        self.scatters = False
        self.is_for_any_target = False
        for each in sorted([*inputs, *outputs], key=lambda each: isinstance(_wanted_name(each), GeneratedName)):
            self.name(each)
        for func in outputs:
            for at, buffer in enumerate(func.output_buffers):
                several = len(func.types) > 1
                self._names[buffer] = (
                    self._object_names.claim(f"{self.name(func)}.{at}") if several else self.name(func)
                )
        for func in sorted(reachable.funcs, key=lambda func: isinstance(func.wanted_name, GeneratedName)):
            self.name(func)

    def name(self, source: Any) -> str:
        if source not in self._names:
            wanted = _visible_name(source) if self._visible_names else _wanted_name(source)
            self._names[source] = self._object_names.claim(wanted)
        return self._names[source]

    def loop(self, name: str) -> str:
        if name not in self._loops:
            self._loops[name] = self._loop_names.claim(str(name) if self._visible_names else name)
        return self._loops[name]

    def written_loops(self) -> dict[str, str]:
        return {frozen: written for written, frozen in self._loops.items()}

    def _refuse(self, problem: str) -> HalideError:
        return HalideError(f"In {self._owner.name}: {problem}" if self._owner else problem, self._where or user_line())

    def _plain(self, node: Node, below: list[Node]) -> Node:
        op, name = node.op, node.name
        if node.type not in COMPILED_TYPES:
            raise self._refuse(f"the type {node.type} is not supported. Types have 8, 16, 32 or 64 bits.")
        if op is Op.VAR:
            name = self.loop(name)
        elif op in NAMES_A_SOURCE and node.origin is not None:
            name = self.name(node.origin)
        elif op is Op.SHL or op is Op.SHR:
            if below[1].op is Op.CONST and abs(below[1].value) >= node.type.bits:
                raise self._refuse(f"a {node.type} is shifted by {below[1].value} bits. Cast it to a wider type first.")
        elif op is Op.PLACEHOLDER:
            if node.value == SUGAR:
                return below[0]
            if node.value == TARGET_QUERY:
                if self.is_for_any_target:
                    raise self._refuse(f"{name} cannot be serialised. Ask a Target in Python instead.")
                return answer_target_query(node, self._target)
            if node.value != SCATTER:
                raise self._refuse(f"{name} may be used only in the definition of a Func.")
            self.scatters = True
        return make(op, node.type, tuple(below), name, node.value)

    def record(self, record: T) -> T:
        """Gives a frozen copy of a node, or of a record or tuple in which every string names a loop."""
        result: Any = record
        if isinstance(record, Node):
            result = fold(record, self._plain, self._nodes)
        elif isinstance(record, str):
            result = self.loop(record)
        elif isinstance(record, tuple):
            result = tuple(map(self.record, record))
        elif is_dataclass(record) and not isinstance(record, Location | type):
            self._where = getattr(record, "where", self._where)
            result = replace(record, **{field: self.record(value) for field, value in vars(record).items()})
        return cast(T, result)

    # The algorithm.

    def function(self, func: FuncState) -> Function:
        self._owner, self._where = func, func.where
        args = self.record(func.args)
        for stage in func.written:
            self.record(stage.rvars)
        extern = None
        if func.extern:
            passed = (self.record(arg) if isinstance(arg, Node) else self.name(arg) for arg in func.extern.args)
            symbol = func.extern.symbol if self.is_for_any_target else extern_symbol(func, self._target.spec)
            extern = ExternDefinition(symbol, tuple(passed))
        estimates = self.record(tuple((name, *ends) for name, ends in self._estimates(func).items()))
        stages = self.record(tuple(func.written))
        return Function(self.name(func), args, func.types, stages, extern, estimates, func.where, func.debug_file)

    def _estimates(self, func: FuncState) -> dict[str, tuple[Node, Node]]:
        """An output may have estimates on the Func or on its buffer, and a constant bound fills a gap in them."""
        known = dict(func.estimates)
        if func in self._outputs:
            for name, dim in zip(func.args, func.output_buffers[0].dims, strict=True):
                if dim.min_estimate and dim.extent_estimate:
                    known.setdefault(name, (dim.min_estimate, dim.extent_estimate))
            for bound in func.schedule.bounds if known else ():
                if bound.min and bound.extent and bound.min.op is bound.extent.op is Op.CONST:
                    known.setdefault(bound.var, (bound.min, bound.extent))
        return {name: known[name] for name in func.args if name in known and not _is_no_size(known[name][1])}

    def _number(self, node: Node | None) -> Any:
        return constant_value(self.record(node))

    def _buffer(self, buffer: ParameterState, estimates: Sequence[tuple[Node, Node] | None] = ()) -> BufferParam:
        dims = []
        for d, dim in enumerate(buffer.dims):
            guess = (estimates[d] if estimates else None) or (dim.min_estimate, dim.extent_estimate)
            guess = (None, None) if _is_no_size(guess[1]) else guess
            dims.append(DimSpec(*self.record((dim.min, dim.extent, dim.stride)), *map(self._number, guess)))
        return BufferParam(self.name(buffer), buffer.type, tuple(dims), buffer.host_alignment)

    def argument(self, source: InputState) -> BufferParam | ScalarParam:
        self._owner = self._where = None
        if not isinstance(source, ParameterState):
            return self._fixed_shape(source, [dim.stride for dim in source.memref.dims])
        if source.type not in COMPILED_TYPES:
            raise self._refuse(f"The type {source.type} of {source.name} is not supported.")
        if source.is_buffer:
            return self._buffer(source)
        low, high = self.record((source.min, source.max))
        default, estimate = self._number(source.default), self._number(source.estimate)
        return ScalarParam(self.name(source), source.type, default, low, high, estimate)

    def _fixed_shape(self, buffer: Buffer, strides: Sequence[int]) -> BufferParam:
        dims = (
            DimSpec(i32(dim.min), i32(dim.extent), i32(stride), dim.min, dim.extent)
            for dim, stride in zip(buffer.memref.dims, strides, strict=True)
        )
        return BufferParam(self.name(buffer), buffer.memref.type, tuple(dims))

    def embedded(self, buffer: Buffer) -> BufferParam:
        strides = [1]
        for dim in buffer.memref.dims:
            strides.append(strides[-1] * dim.extent)
        return replace(self._fixed_shape(buffer, strides[:-1]), contents=buffer.on_host().array.tobytes())

    def output(self, func: FuncState) -> Output:
        estimates = list(map(self._estimates(func).get, func.args))
        return Output(self.name(func), tuple(self._buffer(buffer, estimates) for buffer in func.output_buffers))

    # The schedule.

    def schedule(self) -> Schedule:
        scheduled = self._reachable.scheduled
        present = set(scheduled)
        derived = tuple(
            self._derivation(owner, each, present)
            for owner, each in self._reachable.derivations
            if each.siblings[:1] in ((), (each.func,))
        )
        stages = {func: tuple(self._stage(func, stage) for stage in func.stage_schedules) for func in scheduled}
        funcs = {self.name(func): self._func_schedule(func, stages[func]) for func in scheduled}
        for source in self._reachable.sources:
            if getattr(source, "is_buffer", True) and not getattr(source, "output_of", None):
                is_traced = getattr(source, "trace_loads", False) or "trace_loads" in self._target.spec.features
                funcs[self.name(source)] = FuncSchedule(trace_loads=is_traced)
        return Schedule({name: each for name, each in funcs.items() if each != FuncSchedule()}, derived)

    def _derivation(self, owner: FuncState | ParameterState, made: Derivation, present: set[Any]) -> Derived:
        name, source = self.name(made.func), self.name(owner)
        if made.rewrite:
            record = self.record(replace(made.rewrite, func=OUTERMOST))  # every other string in it names a loop
            return replace(record, names=tuple(map(self.name, made.siblings)), func=source)
        if made.stage:
            steps = self.record((made.directives, made.preserved))
            return RFactor(name, source, made.stage, *steps, made.specialization, made.spared, where=made.where)
        consumers = tuple(self.name(consumer) for consumer in made.consumers if consumer in present)
        return Wrapper(name, source, consumers, made.clone, where=made.where)

    def _level(self, func: FuncState, use: LevelUse) -> Level:
        level = use.level
        if level.loop is None:
            raise HalideError(f"{func.name} is scheduled at a LoopLevel that was never set.", use.where)
        if level.func is None:
            return Level("", level.loop, where=use.where)
        return Level(self.name(level.func), self.loop(level.loop), level.stage, where=use.where)

    def _func_schedule(self, func: FuncState, stages: tuple[StageSchedule, ...]) -> FuncSchedule:
        self._owner = func
        levels = {field: self._level(func, use) for field, use in func.levels.items()}
        levels = {field: level for field, level in levels.items() if level != INLINE}
        if func in self._outputs:  # it may have been placed for a larger pipeline
            levels = {"compute": ROOT} if "compute" in levels else {}
        while stages and stages[-1] == StageSchedule():
            stages = stages[:-1]
        frozen = self.record(replace(func.schedule, trace_tags=()))
        traces = {flag: True for flag in _TRACE_FLAGS if flag in self._target.spec.features}
        if traces:  # as in Halide, each of the features brings this one
            traces["trace_realizations"] = True
        return replace(frozen, stages=stages, trace_tags=func.schedule.trace_tags, **cast(Any, levels | traces))

    def _stage(self, func: FuncState, stage: StageState) -> StageSchedule:
        self._owner = func
        for step in () if self.is_for_any_target or "hvx" in self._target.spec.features else stage.directives:
            if isinstance(step, Offload):
                raise HalideError(
                    f"{func.name} is scheduled with hexagon(), but the target has no DSP. Build for one such as "
                    "arm-64-android-hvx, or offload only if target.has_feature(TargetFeature.HVX).",
                    step.where,
                )
        directives = self.record(tuple(stage.directives))
        specializations = tuple(
            Specialization(self.record(each.condition), self._stage(func, each), each.failure, where=each.where)
            for each in stage.specializations
            if each.condition
        )
        prefetches = tuple(replace(self.record(each), source=self.name(source)) for source, each in stage.prefetches)
        partner = stage.compute_with and self._level(func, stage.compute_with)
        partner = replace(partner, stage=partner.stage or 0) if partner and partner.func else None
        return StageSchedule(directives, specializations, prefetches, partner)
