"""The pipeline's C function: unpack the arguments, answer a bounds query or check them, then compute."""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.codegen import abi
from farm.compiler.codegen.builder import Builder, LlvmFunction, Value, int32
from farm.compiler.codegen.effects import BUFFER_STRUCT, DIM_FIELD, HOST_FIELD
from farm.compiler.codegen.launches import FALL_BACK, DeviceCode
from farm.compiler.codegen.line_table import LineTable
from farm.compiler.codegen.memory.arguments import argument_info, embed
from farm.compiler.codegen.profiling import Profiler
from farm.compiler.codegen.spelling import element, symbol
from farm.compiler.codegen.statements import StmtEmitter
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import BUFFER_FIELDS, Op
from farm.compiler.ir.stmt import branch
from farm.compiler.lower.arguments.in_place import overwritable_by
from farm.compiler.lower.gpu.transfers import keeps_some_values
from farm.compiler.lower.passes import Lowered
from farm.compiler.lower.routines import plain_bounds

_SPEC = "{ ptr, i8, i8, i8, i8, i32, i32 }"  # farm_buffer_spec
_CONTEXT = Value("%context", "ptr")


def generate(lowered: Lowered, device_code: DeviceCode) -> str:
    """Writes the module, without the triple and data layout, which are the target's to add."""
    return _PipelineEmitter(lowered, device_code).module()


class _PipelineEmitter:
    def __init__(self, lowered: Lowered, device_code: DeviceCode) -> None:
        self.lowered, self.ctx = lowered, lowered.ctx
        self.code = Builder(self.ctx.machine, LineTable(self.ctx) if self.ctx.options.debug else None)
        self.has_device = bool(self.ctx.machine.gpu or self.ctx.machine.dsp)
        self.statements = StmtEmitter(self.code, self.ctx.options, Profiler(self.code, self.ctx), device_code)
        self.statements.effects.context = _CONTEXT
        self.values, self.named = self.statements.values, self.statements.buffers.named

    def module(self) -> str:
        code, options, function = self.code, self.ctx.options, LlvmFunction()
        parameters = ["ptr %context"] if options.user_context else []
        buffers: list[tuple[BufferParam, Value]] = []
        with code.nested(function=function) as scope:
            if not options.user_context:
                function.allocas.append("%context = getelementptr i8, ptr null, i32 0")
            self.values.inputs[Op.PARAM, "__user_context", 0] = code.here("i64", 0, f"ptrtoint {_CONTEXT} to i64")
            for argument in self.ctx.algorithm.arguments:
                # Not marked as extended: on arm64 Linux a caller may leave junk above a narrow scalar.
                passed = "ptr" if isinstance(argument, BufferParam) else abi.passed_as(argument.type)[0]
                value = code.fresh(passed)
                parameters.append(f"{passed} {value.name}")
                if isinstance(argument, BufferParam):
                    buffers.append((argument, value))
                else:
                    scalar = code.convert("ptrtoint", value, element(argument.type))
                    self.values.inputs[Op.PARAM, argument.name, 0] = scalar
            self._body(buffers)
        head = f"i32 {symbol(options.name)}({', '.join(parameters)})"
        code.define(head, self.statements.allocator.framed(function, scope.lines))
        return code.text()

    def _body(self, buffers: list[tuple[BufferParam, Value]]) -> None:
        code, options, entry = self.code, self.ctx.options, self.lowered.entry
        emit, effects = self.statements.emit, self.statements.effects
        launches = self.statements.launches
        if options.has_fallback and launches.device_code.library:
            # It comes first, so that the version which answers a bounds query is the one that will run.
            is_ready = code.call("i32", "farm_dsp_is_ready", launches.dsp_library)
            with code.only_if(code.binary("icmp eq", is_ready, int32(0)), rarely=True):
                effects.leave(int32(FALL_BACK))
        table = self._specs([buffer for buffer, _ in buffers]), code.array("ptr", [value for _, value in buffers])
        count, status = int32(len(buffers)), int32(0)
        if options.asserts or options.bounds_query:
            status = code.call("i32", "farm_check_arguments", _CONTEXT, *table, count)
            with code.only_if(code.binary("icmp slt", status, int32(0)), rarely=True):
                effects.leave(status)
        for buffer, value in buffers:
            self._unpack(buffer, value)
        for buffer in self.ctx.algorithm.embedded:
            self._embed(buffer)
        emit(entry.scalar_checks)
        # The answer to a query shares nearly all its arithmetic with these.
        needed = [self.values.value(e) for e in entry.needed] if options.asserts else []
        if options.bounds_query:
            with code.only_if(code.binary("icmp ne", status, int32(0)), rarely=True):
                emit(entry.query_checks)
                shapes = code.array("i32", [self.values.value(e) for e in entry.query_answer])
                code.perform("farm_answer_query", *table, count, shapes)
                effects.leave(int32(0))
        regions = code.array("i32", needed)
        if options.asserts:
            is_large = int32(options.large_buffers)
            effects.leave_on_error(code.call("i32", "farm_check_regions", _CONTEXT, *table, count, regions, is_large))
        emit(entry.constraint_checks)
        loans = self._borrow([buffer for buffer, _ in buffers], table[1]) if self.ctx.machine.dsp else None
        self._separate_inputs([buffer for buffer, _ in buffers], *table, regions)
        self.statements.profiler.begin()
        if self.ctx.machine.lends_vector_unit:  # as the same loops are when they are offloaded to it
            with code.only_if(self.values.value(entry.has_work)):
                self.statements.emit_apart(self.lowered.body, plain_bounds(self.ctx, self.ctx.touched))
        else:
            emit(branch(entry.has_work, self.lowered.body))
        if loans:
            first = len(buffers) - len(self.ctx.algorithm.output_buffers)
            for at, (_, given) in list(enumerate(buffers))[first:]:
                loan = code.offset(loans, BUFFER_STRUCT, at)
                effects.leave_on_error(code.call("i32", "farm_dsp_repay", effects.context, given, loan))

    def _borrow(self, buffers: list[BufferParam], passed: Value) -> Value:
        """Puts a twin in the place of each buffer that has no memory on the DSP, to hold some for this call alone."""
        code, effects, launches = self.code, self.statements.effects, self.statements.launches
        loans, is_apart = self._held_on_device(len(buffers)), code.alloca("i32")
        args = passed, int32(len(buffers)), int32(len(self.ctx.algorithm.output_buffers)), loans, is_apart
        effects.leave_on_error(code.call("i32", "farm_dsp_borrow", effects.context, *args))
        for at, buffer in enumerate(buffers):
            launches.described[buffer.name] = code.load("ptr", code.offset(passed, "ptr", at))
        if self.ctx.options.has_fallback and not any(keeps_some_values(self.ctx, name) for name in self.ctx.outputs):
            launches.may_fall_back = code.load("i32", is_apart)
        return loans

    def _held_on_device(self, count: int) -> Value:
        """Makes room for so many buffers, whose memory on the device is freed when the function returns."""
        code, function = self.code, self.code.scope.function
        start = code.alloca(f"[{count} x {BUFFER_STRUCT}]")
        for at in range(count) if self.has_device else ():
            each = code.fresh("ptr")
            function.allocas.append(f"{each.name} = getelementptr {BUFFER_STRUCT}, {start}, i32 {at}")
            function.on_device.append(each)
        return start

    def _separate_inputs(self, buffers: list[BufferParam], specs: Value, passed: Value, needed: Value) -> None:
        """Has the runtime copy each input that overlaps an output, and reads the copy. See runtime/overlap.c.

        The three tables are those that the buffers were checked with. `needed` may be null.
        """
        code, effects, named = self.code, self.statements.effects, self.named
        inputs = buffers[: -len(self.ctx.algorithm.output_buffers)]
        if not inputs:
            return
        partners = [overwritable_by(self.ctx, each) for each in inputs]
        numbers = ", ".join(f"i32 {buffers.index(output) if output else -1}" for output in partners)
        slots = self.statements.allocator.new_slots(len(inputs))
        copies = self._held_on_device(len(inputs))
        args = specs, passed, int32(len(buffers)), needed, code.constant(f"[{len(inputs)} x i32] [{numbers}]")
        effects.leave_on_error(code.call("i32", "farm_separate_inputs", effects.context, *args, slots, copies))
        for at, buffer in enumerate(inputs):
            described = code.load("ptr", code.offset(passed, "ptr", at))
            self.statements.launches.described[buffer.name] = described
            host = code.load("ptr", code.field(described, BUFFER_STRUCT, HOST_FIELD))
            named[buffer.name] = replace(named[buffer.name], start=host)

    def _specs(self, buffers: list[BufferParam]) -> Value:
        outputs = {buffer.name for buffer in self.ctx.algorithm.output_buffers}
        rows = [
            f"{_SPEC} {{ {self.code.string(buffer.name)}, i8 {int(buffer.type.code)}, i8 {buffer.type.bits}, "
            f"i8 {int(buffer.name in outputs)}, i8 {int(self.has_device)}, "
            f"i32 {len(buffer.dims)}, i32 {buffer.host_alignment} }}"
            for buffer in buffers
        ]
        return self.code.constant(f"[{len(rows)} x {_SPEC}] [{', '.join(rows)}]")

    def _unpack(self, buffer: BufferParam, described: Value) -> None:
        code = self.code
        host, dims = (code.load("ptr", code.field(described, BUFFER_STRUCT, at)) for at in (HOST_FIELD, DIM_FIELD))
        for dim in range(len(buffer.dims)):
            for at, op in enumerate(BUFFER_FIELDS):
                self.values.inputs[op, buffer.name, dim] = code.load("i32", code.offset(dims, "i32", 4 * dim + at))
        self.named[buffer.name] = argument_info(self.ctx, buffer, host)
        self.statements.launches.described[buffer.name] = described

    def _embed(self, buffer: BufferParam) -> None:
        self.named[buffer.name] = embed(self.values, buffer)
        if self.ctx.machine.gpu:
            self.statements.launches.describe(buffer.name, int32(len(buffer.contents or b"")))
