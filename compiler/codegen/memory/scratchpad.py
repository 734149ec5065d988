"""A DSP's tightly coupled memory, which is the only kind that its vector unit can gather from and scatter to."""

from __future__ import annotations

from collections.abc import Sequence

from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Builder, Value, int32
from farm.compiler.codegen.memory.buffers import Buffers
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr

LANDING = Value("%landing", "ptr")  # one register's room there, through which a function's gathers pass


def helper(code: Builder, name: str, result: str, *args: Value) -> str:
    """Gives a call of one of the machine's `scratchpad` functions."""
    assert code.machine.scratchpad
    if (symbol := f"@scratchpad.{name}") not in code.defined:
        code.defined.add(symbol)
        for declared, declaration in code.machine.scratchpad.declarations.items():
            code.declare(declared, declaration)
        parameters = ", ".join(f"{arg.type} %{letter}" for arg, letter in zip(args, "abcde", strict=False))
        code.define(f"internal {result} {symbol}({parameters})", code.machine.scratchpad.bodies[name], "alwaysinline")
    return f"call {result} {symbol}({', '.join(map(str, args))})"


def is_indexed(buffers: Buffers, name: str, lanes: int) -> bool:
    """Tells whether the vector unit can reach any so many of the buffer's elements by itself."""
    buffer, machine = buffers.named[name], buffers.code.machine
    if not (buffer.scratchpad_bytes and machine.scratchpad) or buffers.mask or not buffer.type.is_integer:
        return False
    size = buffer.type.bytes
    return f"gather{size}" in machine.scratchpad.bodies and lanes * size % machine.vector_bytes == 0


def _registers(buffers: Buffers, name: str, index: Expr) -> Sequence[tuple[int, tuple[Value, ...]]]:
    """Gives the first lane of each register of elements, and the operands that say where they lie."""
    code, buffer, lanes = buffers.code, buffers.named[name], buffers.values.lanes_of(index)
    assert buffer.scratchpad_bytes
    code.scope.function.has_landing = True
    offsets, width = buffers.values.spread(arith.mul(index, buffer.type.bytes), lanes), code.machine.vector_bytes
    last, width = code.binary("sub", buffer.scratchpad_bytes, int32(1)), width // buffer.type.bytes
    return [
        (at, (LANDING, buffer.start, last, vectors.part(code, offsets, at, width))) for at in range(0, lanes, width)
    ]


def gather(buffers: Buffers, name: str, index: Expr) -> Value:
    code, buffer, parts = buffers.code, buffers.named[name], []
    for _, operands in _registers(buffers, name, index):
        lanes = operands[-1].lanes
        call = helper(code, f"gather{buffer.type.bytes}", f"<{lanes} x {buffer.element}>", *operands)
        parts.append(code.here(buffer.element, lanes, call))
    return vectors.part(code, vectors.concatenate(code, parts), 0, buffers.values.lanes_of(index))


def scatter(buffers: Buffers, name: str, index: Expr, value: Value) -> None:
    code = buffers.code
    for at, operands in _registers(buffers, name, index):
        part = vectors.part(code, value, at, operands[-1].lanes)
        code.line(helper(code, f"scatter{buffers.named[name].type.bytes}", "void", *operands, part))
