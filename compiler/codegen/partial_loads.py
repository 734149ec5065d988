"""Loads of part of a register, for a back end that would read a whole one and so run past the end of a buffer."""

from __future__ import annotations

from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.spelling import shaped
from farm.compiler.ir.types import Type


def overreads(code: Builder, type_: Type, lanes: int) -> bool:
    """Up to a quarter of a register is read with scalar loads, as are the types that it cannot hold."""
    machine, total = code.machine, type_.bytes * lanes
    if not machine.realign or type_.bytes == 8 or (type_.is_float and not machine.float_vectors):
        return False
    return total > machine.vector_bytes // 4 and total % machine.vector_bytes != 0


def load_exactly(code: Builder, pointer: Value, element: str, lanes: int, element_bytes: int, tag: str) -> Value:
    """The last part comes from the aligned lines that hold its first and last bytes, which are in mapped pages."""
    register, size_type = code.machine.vector_bytes, code.size_type
    words, total = register // 4, lanes * element_bytes

    def load(address: Value, alignment: int) -> Value:
        return code.here("i32", words, f"load {shaped('i32', words)}, {address}, align {alignment}, {tag}")

    def line_of(offset: int) -> Value:
        inside = code.offset(pointer, "i8", offset)
        return load(code.intrinsic(f"llvm.ptrmask.p0.{size_type}", "ptr", 0, inside, code.size(-register)), register)

    whole = total - total % register
    parts = [load(code.offset(pointer, "i8", at), element_bytes) for at in range(0, whole, register)]
    address = code.convert("ptrtoint", pointer, size_type)
    parts.append(code.intrinsic(code.machine.realign, "i32", words, line_of(total - 1), line_of(whole), address))
    each = register // element_bytes
    typed = [code.pure(element, each, f"bitcast {part} to {shaped(element, each)}", part) for part in parts]
    return vectors.part(code, vectors.concatenate(code, typed), 0, lanes)
