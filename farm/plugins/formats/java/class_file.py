"""Writes a Java class as a class file, which needs no JDK, and as the source that says the same.

Such a class has no logic: it loads a library, its constructor stores its fields, and its other methods are native.
"""

from __future__ import annotations

import struct
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

Variable = tuple[str, str]  # a type as Java spells it, with its package, and a name

_VERSION = 52  # Java 8: the first with parameters' names, and one that every D8 reads
_FLAGS = {"public": 0x1, "private": 0x2, "static": 0x8, "final": 0x10, "super": 0x20, "varargs": 0x80, "native": 0x100}
_PRIMITIVES = {"void": "V", "boolean": "Z", "int": "I", "long": "J", "float": "F", "double": "D"}
_PRIMITIVES |= {"int[]": "[I", "int...": "[I"}
_UTF8, _CLASS, _STRING, _FIELD, _METHOD, _NAME_AND_TYPE = 1, 7, 8, 9, 10, 12
_LDC_W, _ILOAD, _ALOAD, _RETURN, _PUTFIELD, _INVOKESPECIAL, _INVOKESTATIC = 0x13, 0x15, 0x19, 0xB1, 0xB5, 0xB7, 0xB8


@dataclass(frozen=True)
class NativeMethod:
    result: str
    name: str
    parameters: Sequence[Variable]
    doc: str
    modifiers: str = "public static native"


@dataclass(frozen=True)
class JavaClass:
    name: str  # with its package
    doc: str
    access: str = "private"  # of the fields, and of the constructor
    fields: Sequence[Variable] = ()  # each an int or a reference
    methods: Sequence[NativeMethod] = ()
    library: str | None = None
    parent: str = "java.lang.Object"
    passed_up: Sequence[Variable] = ()  # to the parent's constructor


def internal_name(name: str) -> str:
    return name.replace(".", "/")


def _descriptor(type_: str) -> str:
    return _PRIMITIVES.get(type_) or f"L{internal_name(type_)};"


def _method_descriptor(parameters: Sequence[Variable], result: str = "void") -> str:
    return f"({''.join(_descriptor(type_) for type_, _ in parameters)}){_descriptor(result)}"


def _u2(number: int) -> bytes:
    return number.to_bytes(2, "big")


def _flags(words: str) -> bytes:
    return _u2(sum(_FLAGS[word] for word in words.split()))


def _table(entries: Sequence[bytes]) -> bytes:
    return _u2(len(entries)) + b"".join(entries)


class _Pool:
    """The constants. `add`, `text`, `class_` and `reference` give an entry's index."""

    def __init__(self) -> None:
        self.entries: dict[bytes, int] = {}

    def add(self, tag: int, *parts: bytes) -> bytes:
        return _u2(self.entries.setdefault(bytes([tag]) + b"".join(parts), len(self.entries) + 1))

    def text(self, text: str) -> bytes:
        return self.add(_UTF8, _u2(len(text)), text.encode("ascii"))

    def class_(self, name: str) -> bytes:
        return self.add(_CLASS, self.text(internal_name(name)))

    def reference(self, tag: int, owner: str, name: str, descriptor: str) -> bytes:
        return self.add(tag, self.class_(owner), self.add(_NAME_AND_TYPE, self.text(name), self.text(descriptor)))

    def attribute(self, name: str, contents: bytes) -> bytes:
        return self.text(name) + struct.pack(">I", len(contents)) + contents

    def member(self, modifiers: str, name: str, descriptor: str, *attributes: bytes) -> bytes:
        return _flags(modifiers) + self.text(name) + self.text(descriptor) + _table(attributes)

    def method(self, modifiers: str, name: str, parameters: Sequence[Variable], result: str, code: bytes) -> bytes:
        """Code has no branches, so it needs no stack map, and its stack is no deeper than its variables are many."""
        names = b"".join(self.text(name) + _u2(0) for _, name in parameters)
        attributes = [self.attribute("MethodParameters", bytes([len(parameters)]) + names)] if parameters else []
        if code:
            sizes = struct.pack(">HHI", len(parameters) + 1, len(parameters) + 1, len(code) + 1)
            attributes.insert(0, self.attribute("Code", sizes + code + bytes([_RETURN]) + _table([]) + _table([])))
        modifiers += " varargs" * any(type_.endswith("...") for type_, _ in parameters)
        return self.member(modifiers, name, _method_descriptor(parameters, result), *attributes)


def _constructor(java: JavaClass, pool: _Pool) -> bytes:
    parameters, this = [*java.passed_up, *java.fields], bytes([_ALOAD, 0])
    loads = {each: bytes([_ILOAD if each[0] == "int" else _ALOAD, at]) for at, each in enumerate(parameters, 1)}
    code = this + b"".join(loads[each] for each in java.passed_up) + bytes([_INVOKESPECIAL])
    code += pool.reference(_METHOD, java.parent, "<init>", _method_descriptor(java.passed_up))
    for type_, name in java.fields:
        field = pool.reference(_FIELD, java.name, name, _descriptor(type_))
        code += this + loads[type_, name] + bytes([_PUTFIELD]) + field
    return pool.method(java.access, "<init>", parameters, "void", code)


def class_file(java: JavaClass) -> bytes:
    pool = _Pool()
    fields = [pool.member(f"{java.access} final", name, _descriptor(type_)) for type_, name in java.fields]
    methods = [_constructor(java, pool)]
    methods += [pool.method(each.modifiers, each.name, each.parameters, each.result, b"") for each in java.methods]
    if java.library:
        load = pool.reference(_METHOD, "java.lang.System", "loadLibrary", "(Ljava/lang/String;)V")
        code = bytes([_LDC_W]) + pool.add(_STRING, pool.text(java.library)) + bytes([_INVOKESTATIC]) + load
        methods.append(pool.method("static", "<clinit>", (), "void", code))
    body = _flags("public final super") + pool.class_(java.name) + pool.class_(java.parent) + _table([])
    body += _table(fields) + _table(methods) + _table([])
    return struct.pack(">IHHH", 0xCAFEBABE, 0, _VERSION, len(pool.entries) + 1) + b"".join(pool.entries) + body


def source_file(java: JavaClass) -> bytes:
    package, _, simple = java.name.rpartition(".")

    def comment(doc: str) -> str:
        lines = [line for paragraph in doc.split("\n") for line in textwrap.wrap(paragraph, 100)]
        return "/**\n" + "".join(f" * {line}\n" for line in lines) + " */\n"

    def short(type_: str) -> str:
        return type_.removeprefix(f"{package}.") if type_.rpartition(".")[0] == package else type_

    def listed(parameters: Sequence[Variable]) -> str:
        return ", ".join(f"{short(type_)} {name}" for type_, name in parameters)

    steps = [f"super({', '.join(name for _, name in java.passed_up)});"]
    steps += [f"this.{name} = {name};" for _, name in java.fields]
    members = [f'static {{ java.lang.System.loadLibrary("{java.library}"); }}'] if java.library else []
    members += [f"{java.access} final {listed([field])};" for field in java.fields]
    members.append(f"{java.access} {simple}({listed([*java.passed_up, *java.fields])}) {{ {' '.join(steps)} }}")
    for each in java.methods:
        members.append(
            f"{comment(each.doc)}{each.modifiers} {short(each.result)} {each.name}({listed(each.parameters)});"
        )
    body = textwrap.indent("\n\n".join(members), "    ")
    head = f"package {package};\n\n{comment(java.doc)}public final class {simple} extends {java.parent}"
    return f"{head} {{\n{body}\n}}\n".encode()
