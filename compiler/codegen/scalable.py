"""Keeps code for one length of scalable vectors off the threads that have another."""

from __future__ import annotations

from farm.compiler.codegen.builder import Builder, Value, int32
from farm.compiler.machine import Machine


def length_test(machine: Machine) -> list[str]:
    """Branches to %same or %other. In a function that assumes a length, LLVM would take the answer for granted."""
    return [
        "%vscale = call i64 @llvm.vscale.i64()",
        "%bytes = shl i64 %vscale, 4",
        f"%is_same = icmp eq i64 %bytes, {16 * machine.vscale}",
        "br i1 %is_same, label %same, label %other",
    ]


def for_any_thread(code: Builder, task: Value) -> Value:
    """Gives a task that has the runtime change its thread's vector length for the while, if that is another."""
    if task.name not in code.tied_to_length:
        return task
    name, arguments = f"{task.name}.checked", [Value("%context", "ptr"), Value("%at", "i32"), Value("%closure", "ptr")]
    listed = ", ".join(map(str, arguments))
    detour = code.call_text("i32", "@farm_run_at_vector_length", [*arguments, task, int32(16 * code.machine.vscale)])
    lines = [
        *length_test(code.machine),
        *("same:", f"%direct = tail call i32 {task.name}({listed}) noinline", "ret i32 %direct"),
        *("other:", f"%changed = tail {detour} cold", "ret i32 %changed"),
    ]
    code.define(f"internal i32 {name}({listed})", lines, any_length=True)
    return Value(name, "ptr")
