"""Makes the tables of a whole pipeline. Wrappers, clones and rfactors become plain Funcs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from farm.compiler.analysis.hazards import check_order
from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Definition, DimSpec, Function
from farm.compiler.ir.expr import Expr, Op, make, var
from farm.compiler.ir.schedule import FuncSchedule, Schedule, StageSchedule, StorageDim
from farm.compiler.lower.funcs.derive import apply_derived
from farm.compiler.lower.funcs.normalise import Normaliser
from farm.compiler.options import Options
from farm.hl.hlpipe.exporting.expressions import Expressions, type_table
from farm.hl.hlpipe.exporting.parameters import buffer_table, external_table, parameter_table
from farm.hl.hlpipe.exporting.stages import StageExport, level_table
from farm.hl.hlpipe.format import tables
from farm.hl.hlpipe.signature import Note, as_requirement
from farm.hl.location import mistake

_MANGLINGS: dict[bool | None, Any] = {None: "Default", False: "C", True: "CPlusPlus"}


def export_pipeline(algorithm: Algorithm, schedule: Schedule, is_cxx: Mapping[str, bool | None]) -> tables.Pipeline:
    """`is_cxx` says of each extern Func's symbol whether it has C++ linkage. None leaves that to the target."""
    algorithm, schedule = apply_derived(algorithm, schedule)
    _check_races(algorithm, schedule)
    if traced := [name for name in algorithm.input_buffers if schedule.of(name).is_traced]:
        raise mistake(f"Cannot serialise trace_loads on the input {traced[0]}. Trace a wrapper from in_() instead.")
    return _Exporter(algorithm, schedule, is_cxx).run()


def _check_races(algorithm: Algorithm, schedule: Schedule) -> None:
    """Halide looks for races as a schedule is written, and so would run a file that had one."""
    normalise = Normaliser(algorithm, Options())
    for function in algorithm.functions:
        for index, stage in enumerate(function.stages):
            for variant in schedule.of(function.name).stage(index).variants() if stage.rvars else ():
                order = LoopOrder(function, index, variant.directives)
                check_order(function, function.map(normalise), index, order)


class _Exporter:
    def __init__(self, algorithm: Algorithm, schedule: Schedule, is_cxx: Mapping[str, bool | None]) -> None:
        self._is_cxx = is_cxx
        self._algorithm, self._schedule, self._expressions = algorithm, schedule, Expressions(algorithm)
        self._outputs = {output.func: output.buffers for output in algorithm.outputs}

    def run(self) -> tables.Pipeline:
        algorithm, expressions = self._algorithm, self._expressions
        funcs = list(map(self._func, algorithm.functions))
        notes = [Note(each.name, False, parameter_table(each, expressions)) for each in algorithm.inputs]
        for name, buffers in self._outputs.items():
            notes += [Note(expressions.func_name(name), True, parameter_table(each, expressions)) for each in buffers]
        requirements = [expressions.requirement(each.condition, each.message) for each in algorithm.requirements]
        buffers_of_funcs = [buffer for function in algorithm.functions for buffer in self._buffers(function)]
        return tables.Pipeline(
            funcs,
            list(map(expressions.func_name, self._outputs)),
            [*requirements, *map(as_requirement, notes)],
            [func.name for func in funcs],
            [parameter_table(buffer, expressions, by_name_alone=True) for buffer in buffers_of_funcs],
            list(map(external_table, algorithm.inputs)),
            list(map(buffer_table, algorithm.embedded)),
        )

    def _buffers(self, function: Function) -> tuple[BufferParam, ...]:
        """In Halide each Func has output buffers, in case it becomes an output."""
        name, dims = self._expressions.func_name(function.name), (DimSpec(),) * len(function.args)
        names = [f"{name}.{at}" for at in range(len(function.types))] if len(function.types) > 1 else [name]
        unused = tuple(BufferParam(each, type_, dims) for each, type_ in zip(names, function.types, strict=True))
        return self._outputs.get(function.name, unused)

    def _func(self, function: Function) -> tables.Func:
        name, schedule, extern = (
            self._expressions.func_name(function.name),
            self._schedule.of(function.name),
            function.extern,
        )
        undefined = Definition(tuple(map(var, function.args)), tuple(make(Op.UNDEF, each) for each in function.types))
        init, *updates = (
            self._definition(function, index, stage, schedule.stage(index))
            for index, stage in enumerate(function.stages or [undefined])
        )
        return tables.Func(
            name=name,
            origin_name=name,
            output_types=list(map(type_table, function.types)),
            required_types=[],
            required_dims=-1,
            args=list(map(self._expressions.loop_name, function.args)),
            schedule=self._func_schedule(function, schedule),
            init=init,
            updates=updates,
            debug_file=function.debug_file,
            output_buffer_names=[buffer.name for buffer in self._buffers(function)],
            extern_arguments=list(map(self._extern_argument, extern.args if extern else ())),
            extern_function_name=extern.symbol if extern else "",
            extern_mangling=_MANGLINGS[self._is_cxx[extern.symbol] if extern else None],
            extern_device_api="Host",
            extern_proxy_expr=None,
            trace_loads=schedule.trace_loads,
            trace_stores=schedule.trace_stores,
            trace_realizations=schedule.trace_realizations,
            trace_tags=list(schedule.trace_tags),
        )

    def _definition(
        self, function: Function, index: int, stage: Definition, schedule: StageSchedule
    ) -> tables.Definition:
        table = self._expressions.table
        specializations = [
            tables.Specialization(
                table(each.condition), self._definition(function, index, stage, each.schedule), each.failure or ""
            )
            for each in schedule.specializations
        ]
        loops = StageExport(function, index, self._expressions).table(schedule)
        values, args = list(map(table, stage.values)), list(map(table, stage.args))
        return tables.Definition(index == 0, table(stage.predicate), values, args, loops, specializations)

    def _extern_argument(self, argument: Expr | str) -> tables.ExternArgument:
        if isinstance(argument, Expr):
            return tables.ExternArgument("Expr", expr=self._expressions.table(argument))
        if argument in self._expressions.func_index:
            return tables.ExternArgument("Func", func_index=self._expressions.func_index[argument])
        if argument in self._expressions.embedded:
            return tables.ExternArgument("Buffer", buffer_name=argument)
        return tables.ExternArgument("ImageParam", param_name=argument)

    def _func_schedule(self, function: Function, schedule: FuncSchedule) -> tables.FuncSchedule:
        loop, optional = self._expressions.loop_name, self._expressions.optional
        return tables.FuncSchedule(
            store_level=level_table(schedule.store, self._expressions),
            compute_level=level_table(schedule.compute, self._expressions),
            hoist_level=level_table(schedule.hoist, self._expressions),
            storage_dims=[
                tables.StorageDim(
                    loop(dim.var), optional(dim.alignment), optional(dim.bound), optional(dim.fold), dim.fold_forward
                )
                for dim in schedule.storage or map(StorageDim, function.args)
            ],
            bounds=[
                tables.Bound(loop(bound.var), *map(optional, (bound.min, bound.extent, bound.modulus, bound.remainder)))
                for bound in schedule.bounds
            ],
            estimates=[
                tables.Bound(loop(name), optional(low), optional(size)) for name, low, size in function.estimates
            ],
            wrappers=[],
            memory_type=cast(Any, schedule.memory.name),
            memoized=schedule.memoized,
            asynchronous=schedule.asynchronous,
            ring_buffer=optional(schedule.ring_buffer),
            eviction_key=optional(schedule.eviction_key),
        )
