"""Remembers the line on which each operation was written, while a generator runs, so that findings can name it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from farm.compiler.errors import Location
from farm.compiler.ir.algorithm import FALLIBLE
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.walk import nodes
from farm.hl.location import user_line


@dataclass
class _Record:
    lines: dict[Node, Location] = field(default_factory=dict)
    # Equal expressions are one node. One that a definition has taken gets a new line if it is written again.
    taken: set[Node] = field(default_factory=set)
    shared: dict[Location, Location] = field(default_factory=dict)  # one object for each line, to pickle once


_record: ContextVar[_Record | None] = ContextVar("source_lines", default=None)


@contextmanager
def recording_lines() -> Iterator[None]:
    token = _record.set(_Record())
    try:
        yield
    finally:
        _record.reset(token)


def note_line(node: Node) -> None:
    """Gives the user's current line to a node, and to those below it that have none, such as implicit casts."""
    if (record := _record.get()) is None or (node in record.lines and node not in record.taken):
        return
    record.taken.discard(node)
    record.lines[node] = where = record.shared.setdefault(line := user_line(), line)
    for below in list(nodes(node.args, lambda each: each not in record.lines)):
        record.lines[below] = where


def lines_of(roots: Iterable[Node], where: Location) -> list[tuple[Node, Location]]:
    """Which nodes are listed depends on no line, so moving code about leaves a cached job as it is."""
    if (record := _record.get()) is None:
        return []
    fallible = [node for node in nodes(roots) if node.op in FALLIBLE]
    record.taken.update(fallible)
    return [(node, record.lines.get(node, where)) for node in fallible]
