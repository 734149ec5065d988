"""Collects the text of an LLVM module.

A pure instruction goes in the outermost loop that has its operands, and is written only once. So code is hoisted
and shared as it is made, which leaves LLVM less to read, and serves back ends whose optimiser cannot be trusted.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from farm.compiler.codegen.spelling import escaped, shaped
from farm.compiler.machine import Machine

_LOCAL_NAME = re.compile(r"%v\d+")
_CALLED = re.compile(r"(@[\w.]+)\(")
UNPIPELINED = "!1000000"  # the metadata of a loop whose iterations must not overlap


class LlvmFunction:
    def __init__(self) -> None:
        self.allocas: list[str] = []
        self.shared: dict[str, Value] = {}  # by the text of the instruction
        self.stack_bytes = 0  # of the buffers that are alive
        self.heap_slots = 0
        self.in_scratchpad: list[Value] = []  # where it keeps each block of that memory, or null
        self.has_landing = False  # see memory/scratchpad.py
        self.streams = False  # it has stores that bypass the cache, which need a fence
        self.on_device: list[Value] = []  # buffers that may still have a GPU's memory when it leaves early


class LexicalScope:
    """Straight-line code. Its lines join its parent's when it closes, so until then the parent's end lies before it."""

    __slots__ = ("depth", "floor", "function", "is_open", "lines")

    def __init__(self, parent: LexicalScope | None, function: LlvmFunction, hoists: bool) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        # Nothing that is made here is placed outside this scope.
        self.floor: LexicalScope = parent.floor if parent and hoists else self
        self.function, self.is_open = function, True
        self.lines: list[str] = []


_EVERYWHERE = LexicalScope(None, LlvmFunction(), False)


class Value:
    """An LLVM value. Its `str` is an operand with its type."""

    __slots__ = ("element", "lanes", "name", "picks", "scope", "sources", "splat_of", "type")

    def __init__(self, name: str, element: str, lanes: int = 0, scope: LexicalScope = _EVERYWHERE) -> None:
        self.name, self.element, self.lanes, self.scope = name, element, lanes, scope
        self.type = shaped(element, lanes)
        # Of a shuffle: the vectors that it draws on, and for each lane its number in their concatenation.
        self.sources: tuple[Value, ...] = ()
        self.picks: Sequence[int] = ()
        self.splat_of: Value | None = None

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_constant(self) -> bool:
        return self.name[0] != "%"


def int32(value: int) -> Value:
    return Value(str(int(value)), "i32")


NULL = Value("null", "ptr")


class Builder:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.size_type = f"i{machine.pointer_bits}"
        self.scope = _EVERYWHERE
        self.tied_to_length: set[str] = set()  # the functions that are right at one length of scalable vectors alone
        self.defined: set[str] = set()  # helpers with effects, each of which is written once
        self._count = 0
        self._values: dict[str, Value] = {}
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._globals: dict[str, str] = {}
        self._tags: dict[str, int] = {}

    def text(self) -> str:
        constants = [f"{name} = private unnamed_addr constant {value}" for value, name in self._globals.items()]
        metadata = ['!0 = !{!"buffers"}', "!1 = !{i32 1}", '!2 = !{!"branch_weights", i32 0, i32 1000000}']
        if self.machine.careless_pipeliner:
            metadata.append(f'{UNPIPELINED} = distinct !{{{UNPIPELINED}, !{{!"llvm.loop.pipeline.disable", i1 true}}}}')
        for number in self._tags.values():
            metadata.append(f'!{number + 1} = !{{!"{number}", !0, i64 0}}')
            metadata.append(f"!{number} = !{{!{number + 1}, !{number + 1}, i64 0}}")
        return "\n".join([*constants, *self._declarations.values(), *self._definitions, *metadata, ""])

    def label(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def fresh(self, element: str, lanes: int = 0, scope: LexicalScope | None = None) -> Value:
        value = Value(self.label("%v"), element, lanes, scope or self.scope)
        self._values[value.name] = value
        return value

    def line(self, *lines: str) -> None:
        self.scope.lines += lines

    def here(self, element: str, lanes: int, instruction: str) -> Value:
        value = self.fresh(element, lanes)
        self.scope.lines.append(f"{value.name} = {instruction}")
        return value

    def pure(self, element: str, lanes: int, instruction: str, *operands: Value) -> Value:
        shared = self.scope.function.shared
        if (known := shared.get(instruction)) is not None and known.scope.is_open:
            return known
        scope = self.scope.floor
        for operand in operands:
            if operand.scope.depth > scope.depth:
                scope = operand.scope
        value = shared[instruction] = self.fresh(element, lanes, scope)
        scope.lines.append(f"{value.name} = {instruction}")
        return value

    def binary(self, operation: str, a: Value, b: Value) -> Value:
        element = "i1" if operation[1:4] == "cmp" else a.element
        return self.pure(element, a.lanes, f"{operation} {a}, {b.name}", a, b)

    def convert(self, operation: str, value: Value, element: str) -> Value:
        if value.element == element:
            return value
        return self.pure(element, value.lanes, f"{operation} {value} to {shaped(element, value.lanes)}", value)

    def resize(self, value: Value, element: str, is_signed: bool) -> Value:
        grows = int(element[1:]) > int(value.element[1:])
        return self.convert(("sext" if is_signed else "zext") if grows else "trunc", value, element)

    def opaque(self, word: Value) -> Value:
        """Passes a word through empty assembly, so that LLVM knows nothing of it."""
        call = f'call {word.type} asm "", "=r,0"({word}) memory(none) nounwind willreturn'
        return self.pure(word.element, 0, call, word)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.pure(a.element, a.lanes, f"select {condition}, {a}, {b}", condition, a, b)

    def offset(self, pointer: Value, element: str, count: Value | int) -> Value:
        if isinstance(count, int):
            if count == 0:
                return pointer
            count = self.size(count)
        return self.pure("ptr", count.lanes, f"getelementptr {element}, {pointer}, {count}", pointer, count)

    def field(self, pointer: Value, struct: str, index: int) -> Value:
        return self.pure("ptr", 0, f"getelementptr {struct}, {pointer}, i32 0, i32 {index}", pointer)

    def size(self, value: int) -> Value:
        half = 1 << (self.machine.pointer_bits - 1)
        return Value(str((value + half) % (2 * half) - half), self.size_type)

    def call_text(self, result: str, name: str, args: Sequence[Value]) -> str:
        if name not in self._declarations:
            self.declare(name, f"declare {result} {name}({', '.join([arg.type for arg in args])}) nounwind")
        return f"call {result} {name}({', '.join(map(str, args))})"

    def declare(self, name: str, declaration: str) -> None:
        self._declarations.setdefault(name, declaration)

    def intrinsic(self, name: str, element: str, lanes: int, *args: Value) -> Value:
        return self.pure(element, lanes, self.call_text(shaped(element, lanes), f"@{name}", args), *args)

    def inlined(self, name: str, body: Sequence[str], element: str, lanes: int, *args: Value) -> Value:
        """Calls a pure function whose lines make %result from %a, %b and %c."""
        result = shaped(element, lanes)
        if f"@{name}" not in self._declarations:
            self._declarations[f"@{name}"] = ""
            parameters = ", ".join(f"{arg.type} %{letter}" for arg, letter in zip(args, "abc", strict=False))
            lines = [*body, f"ret {result} %result"]
            self.define(f"internal {result} @{name}({parameters})", lines, "alwaysinline memory(none) willreturn")
        return self.intrinsic(name, element, lanes, *args)

    def load(self, element: str, pointer: Value, lanes: int = 0, notes: str = "") -> Value:
        """`notes` are the alignment and metadata, each after a comma."""
        return self.here(element, lanes, f"load {shaped(element, lanes)}, {pointer}{notes}")

    def call(self, result: str, name: str, *args: Value) -> Value:
        return self.here(result, 0, self.call_text(result, f"@{name}", args))

    def perform(self, name: str, *args: Value) -> None:
        self.line(self.call_text("void", f"@{name}", args))

    def constant(self, initialiser: str) -> Value:
        return Value(self._globals.setdefault(initialiser, f"@constant.{len(self._globals)}"), "ptr")

    def data(self, raw: bytes, alignment: int) -> Value:
        return self.constant(f'[{len(raw)} x i8] c"{escaped(raw)}", align {alignment}')

    def string(self, text: str) -> Value:
        return self.data(text.encode(errors="replace") + b"\0", 1)

    def alloca(self, type_: str, alignment: int = 8) -> Value:
        value = self.fresh("ptr")
        self.scope.function.allocas.append(f"{value.name} = alloca {type_}, align {alignment}")
        return value

    def array(self, element: str, values: Sequence[Value]) -> Value:
        """Makes an array on the stack, and fills it at this point of the code."""
        if not values:
            return NULL
        start = self.alloca(f"[{len(values)} x {element}]")
        for index, value in enumerate(values):
            self.line(f"store {value}, {self.offset(start, element, index)}")
        return start

    def tag(self, buffer: str) -> str:
        """Tells LLVM that no other buffer shares its memory."""
        return f"!tbaa !{self._tags.setdefault(buffer, 3 + 2 * len(self._tags))}"

    @contextmanager
    def nested(self, hoists: bool = False, function: LlvmFunction | None = None) -> Iterator[LexicalScope]:
        """Opens a scope. The caller places its lines once it has closed."""
        parent = self.scope
        self.scope = inner = LexicalScope(parent, function or parent.function, hoists)
        yield inner
        inner.is_open, self.scope = False, parent

    @contextmanager
    def only_if(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        with self.nested() as inner:
            yield
        self.branch(condition, inner.lines, [], rarely)

    def branch(self, condition: Value, then: list[str], otherwise: list[str], rarely: bool = False) -> str:
        """Returns the stem of the labels. Each arm ends in the block `stem.then.end` or `stem.else.end`."""
        stem = self.label("if")
        self.line(f"br {condition}, label %{stem}.then, label %{stem}.else{', !prof !2' if rarely else ''}")
        for arm, lines in ((f"{stem}.then", then), (f"{stem}.else", otherwise)):
            self.line(f"{arm}:", *lines, f"br label %{arm}.end", f"{arm}.end:", f"br label %{stem}")
        self.line(f"{stem}:")
        return stem

    def captured(self, body: LexicalScope) -> list[Value]:
        """Gives the values of other functions that a function's body uses. It loads them under the same names."""
        used = [self._values[name] for name in dict.fromkeys(_LOCAL_NAME.findall("\n".join(body.lines)))]
        return [value for value in used if value.scope.function is not body.function]

    def _length_attributes(self, head: str, lines: Sequence[str]) -> str:
        machine, called = self.machine, _CALLED.findall("\n".join(lines))
        has_use = any(name.startswith("@llvm.masked.") or name in self.tied_to_length for name in called)
        if machine.unscaled_attributes and not has_use:
            return machine.unscaled_attributes
        self.tied_to_length.update(_CALLED.findall(head))
        return f"vscale_range({machine.vscale},{machine.vscale})"

    def define(self, head: str, lines: Sequence[str], attributes: str = "", any_length: bool = False) -> None:
        """With `any_length` the function assumes nothing of the length of scalable vectors."""
        attributes += f" {self.machine.function_attributes}"
        if self.machine.vscale and not any_length:
            attributes += f" {self._length_attributes(head, lines)}"
        opening = f"define {head} nounwind {attributes} {{"
        self._definitions.append("\n".join([opening, *lines, "}"]))
