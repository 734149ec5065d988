"""The DSP's side of a pipeline: its routines, as a module of their own."""

from __future__ import annotations

from farm.compiler.analysis.intervals import Bounds
from farm.compiler.codegen.builder import Builder, LlvmFunction, Value
from farm.compiler.codegen.launches import DSP_ALIGNMENT, DeviceCode, pipeline_inputs
from farm.compiler.codegen.line_table import LineTable
from farm.compiler.codegen.memory.arguments import argument_info, embed
from farm.compiler.codegen.memory.buffers import BufferInfo
from farm.compiler.codegen.profiling import Profiler
from farm.compiler.codegen.spelling import element
from farm.compiler.codegen.statements import StmtEmitter
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import ZERO, Op, i32
from farm.compiler.ir.kernel import loaded_by
from farm.compiler.ir.offload import Routine
from farm.compiler.lower.context import Lowering


def routines_module(ctx: Lowering, routines: list[Routine]) -> str:
    """Defines `farm_routines`, a table of functions that take a context, the buffers' addresses and the scalars."""
    ctx = ctx.on_dsp()
    code = Builder(ctx.machine, LineTable(ctx) if ctx.options.debug else None)
    table = ", ".join(f"ptr {_define(code, ctx, routine)}" for routine in routines)
    return f"{code.text()}@farm_routines = constant [{len(routines)} x ptr] [{table}]\n"


def _define(code: Builder, ctx: Lowering, routine: Routine) -> str:
    emitter, function = StmtEmitter(code, ctx.options, Profiler(code, ctx), DeviceCode()), LlvmFunction()
    emitter.effects.context = Value("%context", "ptr")
    values, named = emitter.values, emitter.buffers.named
    arguments = {each.name: each for each in ctx.algorithm.arguments if isinstance(each, BufferParam)}
    with code.nested(function=function) as scope:
        for at, e in enumerate((*routine.scalars, *pipeline_inputs(routine))):
            word = code.load(f"i{8 * e.type.bytes}", code.offset(Value("%words", "ptr"), "i64", at))
            value = code.convert("trunc" if e.type.is_bool else "bitcast", word, element(e.type))
            if e.op is Op.VAR:
                values.counters[e.name] = code.resize(value, code.size_type, True)
            else:
                values.inputs[e.op, e.name, e.value] = value
        for at, buffer in enumerate(routine.buffers):
            name, start = buffer.name, code.load("ptr", code.offset(Value("%buffers", "ptr"), "ptr", at))
            if name in arguments:
                named[name] = argument_info(ctx, arguments[name], start, DSP_ALIGNMENT)
            else:
                size = routine.sizes[name]
                readable = Bounds(ZERO, i32(size.value - 1)) if size.op is Op.CONST else None
                named[name] = BufferInfo(name, buffer.type, start, DSP_ALIGNMENT, True, readable)
        loaded = loaded_by(routine.body)
        named |= {each.name: embed(values, each) for each in ctx.algorithm.embedded if each.name in loaded}
        emitter.emit_apart(routine.body, routine.bounds)
    name = code.label("@routine")
    head = f"internal i32 {name}(ptr %context, ptr %buffers, ptr %words)"
    code.define(head, emitter.allocator.framed(function, scope.lines))
    return name
