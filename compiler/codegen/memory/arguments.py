"""What is known of the buffers that a pipeline does not allocate: its arguments, and those compiled into it."""

from __future__ import annotations

from farm.compiler.analysis.intervals import Bounds
from farm.compiler.codegen.builder import Value
from farm.compiler.codegen.expressions import ExprEmitter
from farm.compiler.codegen.memory.buffers import BufferInfo
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import ONE, ZERO, i32
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.storage.layout import given_layout


def alignment_of(buffer: BufferParam, most: int | None = None) -> int:
    """A copy of the buffer may keep only so much of the alignment that the caller promises."""
    return max(min(buffer.host_alignment, most or buffer.host_alignment), buffer.type.bytes)


def argument_info(ctx: Lowering, buffer: BufferParam, start: Value, most_aligned: int | None = None) -> BufferInfo:
    layout, touched, readable = given_layout(ctx, buffer), ctx.touched.get(buffer.name), None
    if touched and layout.strides == (ONE,):
        readable = Bounds(*[layout.index((end,)) for end in touched[0]])
    return BufferInfo(buffer.name, buffer.type, start, alignment_of(buffer, most_aligned), False, readable)


def embed(values: ExprEmitter, buffer: BufferParam) -> BufferInfo:
    assert buffer.contents is not None
    for index, dim in enumerate(buffer.dims):
        for op, stated in dim.constraints().items():
            assert stated is not None
            values.inputs[op, buffer.name, index] = values.value(stated)
    alignment = max(values.code.machine.vector_bytes, 16)
    start = values.code.data(buffer.contents, alignment)
    readable = Bounds(ZERO, i32(len(buffer.contents) // buffer.type.bytes - 1))
    return BufferInfo(buffer.name, buffer.type, start, alignment, False, readable)
