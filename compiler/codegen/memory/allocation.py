"""Memory for Funcs: on the stack if it is small, and otherwise in one of the function's heap slots."""

from __future__ import annotations

from farm.compiler.analysis.intervals import Bounds
from farm.compiler.codegen.builder import NULL, LlvmFunction, Value, int32
from farm.compiler.codegen.effects import BUFFER_STRUCT, Effects
from farm.compiler.codegen.memory.buffers import PADDING_BYTES, BufferInfo
from farm.compiler.codegen.memory.scratchpad import LANDING, helper
from farm.compiler.codegen.profiling import Profiler
from farm.compiler.ir import arith
from farm.compiler.ir.expr import ZERO, Op, i32
from farm.compiler.ir.schedule import Memory
from farm.compiler.ir.stmt import Allocate, Failure, Free

_HEAP_ALIGNMENT = 128
_NO_MEMORY = int32(Failure.OUT_OF_MEMORY)


class Allocator:
    def __init__(self, effects: Effects, profiler: Profiler) -> None:
        self.profiler = profiler
        self.effects, self.code, self.buffers = effects, effects.code, effects.buffers
        self._on_stack: dict[str, int] = {}
        self._holders: dict[str, Value] = {}
        self._slots: dict[str, Value] = {}
        self._slot_numbers: dict[tuple[LlvmFunction, str], int] = {}

    def allocate(self, stmt: Allocate) -> None:
        code, function, name = self.code, self.code.scope.function, stmt.buffer
        size = arith.mul(stmt.size, stmt.type.bytes)
        fits = size.op is Op.CONST and function.stack_bytes + size.value <= code.machine.stack_bytes
        length = None
        if stmt.memory is Memory.VTCM:
            length = code.resize(self.effects.values.value(arith.add(size, PADDING_BYTES)), "i32", False)
            start, alignment = self._in_scratchpad(name, length), code.machine.vector_bytes
        elif fits and stmt.memory is not Memory.Heap:
            alignment = max(min(code.machine.vector_bytes, 1 << size.value.bit_length() - 1 if size.value else 0), 8)
            start = code.alloca(f"[{size.value + PADDING_BYTES} x i8]", alignment)
            code.perform("llvm.lifetime.start.p0", start)
            self._on_stack[name] = size.value
            self.profiler.on_stack(name, size.value)
            function.stack_bytes += size.value
        else:
            number = self._slot_numbers.setdefault((function, name), function.heap_slots)
            function.heap_slots = max(function.heap_slots, number + 1)
            slot = self._slots[name] = code.offset(Value("%slots", "ptr"), "ptr", 2 * number)
            wanted = code.resize(self.effects.values.value(size), code.size_type, False)
            start, alignment = code.call("ptr", "farm_reserve", self.effects.context, slot, wanted), _HEAP_ALIGNMENT
            with code.only_if(code.binary("icmp eq", start, NULL), rarely=True):
                self.effects.leave(_NO_MEMORY)
            self.profiler.heap_changed(name, number)
        readable = Bounds(ZERO, i32(stmt.size.value - 1)) if stmt.size.op is Op.CONST else None
        self.buffers.named[name] = BufferInfo(name, stmt.type, start, alignment, True, readable, length)
        self.effects.values.changed(name)

    def _in_scratchpad(self, name: str, length: Value) -> Value:
        code = self.code
        holder = self._holders[name] = code.alloca("ptr")
        code.scope.function.in_scratchpad.append(holder)
        start = code.here("ptr", 0, helper(code, "take", "ptr", length))
        code.line(f"store {start}, {holder}")
        with code.only_if(code.binary("icmp eq", start, NULL), rarely=True):
            text = code.string(f"VTCM has no room for the %u bytes of {name.replace('%', '%%')}.")
            words = code.array("i64", [code.resize(length, "i64", False)])
            self.effects.leave(code.call("i32", "farm_fail", self.effects.context, _NO_MEMORY, text, words))
        return start

    def new_slots(self, count: int) -> Value:
        """Reserves heap slots for the runtime to fill, and gives the first. They are freed with the function."""
        function = self.code.scope.function
        function.heap_slots += count
        return self.code.offset(Value("%slots", "ptr"), "ptr", 2 * (function.heap_slots - count))

    def free(self, stmt: Free, in_loop: bool) -> None:
        buffer = self.buffers.named.pop(stmt.buffer)
        if buffer.scratchpad_bytes:
            holder = self._holders.pop(stmt.buffer)
            self.code.line(helper(self.code, "give_back", "void", buffer.start), f"store ptr null, {holder}")
        elif stmt.buffer in self._on_stack:
            self.code.perform("llvm.lifetime.end.p0", buffer.start)
            self.code.scope.function.stack_bytes -= self._on_stack.pop(stmt.buffer)
        else:
            self.code.perform("farm_release", self.effects.context, self._slots.pop(stmt.buffer), int32(in_loop))
            self.profiler.heap_changed(stmt.buffer, self._slot_numbers[self.code.scope.function, stmt.buffer])

    def _landing(self) -> list[str]:
        code = self.code
        failing = self.effects.context, _NO_MEMORY, code.string("VTCM has no room for a gather or a scatter."), NULL
        return [
            f"{LANDING.name} = {helper(code, 'take', 'ptr', int32(code.machine.vector_bytes))}",
            *(f"%has.landing = icmp ne {LANDING}, null", "br i1 %has.landing, label %landed, label %no.landing"),
            *("no.landing:", f"%no.room = {code.call_text('i32', '@farm_fail', failing)}"),
            *("store i32 %no.room, ptr %result", "br label %leave", "landed:"),
        ]

    def framed(self, function: LlvmFunction, body: list[str]) -> list[str]:
        """Gives a whole function's lines. It returns 0 unless it leaves early, and frees its heap slots either way."""
        opening, closing = ["%result = alloca i32", *function.allocas, "store i32 0, ptr %result"], []
        if function.streams:
            closing.append(self.code.call_text("void", f"@{self.code.machine.streaming_fence}", ()))
        if count := function.heap_slots:
            slots = f"[{2 * count} x ptr]"
            opening += [f"%slots = alloca {slots}", f"store {slots} zeroinitializer, ptr %slots"]
            args = (self.effects.context, Value("%slots", "ptr"), int32(count))
            closing.append(self.code.call_text("void", "@farm_release_all", args))
        for description in function.on_device:
            opening.append(f"store {BUFFER_STRUCT} zeroinitializer, {description}")
            closing.append(self.code.call_text("i32", "@halide_device_free", (self.effects.context, description)))
        for at, holder in enumerate(function.in_scratchpad):
            opening.append(f"store ptr null, {holder}")
            closing += [
                f"%held{at} = load ptr, {holder}",
                helper(self.code, "give_back", "void", Value(f"%held{at}", "ptr")),
            ]
        if function.has_landing:
            opening += self._landing()
            closing.append(helper(self.code, "give_back", "void", LANDING))
        profiled_opening, profiled_closing = self.profiler.around(function, self.effects.context)
        leaving = ["br label %leave", "leave:", *closing, *profiled_closing]
        return [*opening, *profiled_opening, *body, *leaving, "%code = load i32, ptr %result", "ret i32 %code"]
