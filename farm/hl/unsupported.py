"""The parts of Halide's API that exist here only to refuse by name. docs/language.md lists them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from farm.compiler.ir.schedule import Memory
from farm.hl.expressions.enums import MemoryType
from farm.hl.location import mistake


def refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise mistake(f"{name} is not supported: {reason}.")

    refuse.__name__ = name
    refuse.__doc__ = f"Not supported: {reason}."
    return refuse


def known_memory(memory_type: MemoryType, owner: str) -> Memory:
    if memory_type.name not in Memory.__members__:
        known = ", ".join(Memory.__members__)
        raise mistake(f"Cannot store {owner} in {memory_type}, which is not supported. Use one of {known}.")
    return Memory[memory_type.name]
