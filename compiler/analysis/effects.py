"""Finds what a GPU or a DSP would have to do beyond computing values, so that it can be refused by name."""

from __future__ import annotations

from collections.abc import Iterator, Set

from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, Op
from farm.compiler.ir.walk import nodes

_WORDS = {Op.PRINT: "print", Op.REQUIRE: "require", Op.TRACE: "tracing", Op.EXTERN: "a call of a C function"}


def unsupported_effects(stmt: s.Stmt, func: str, supported: Set[Op] = frozenset()) -> Iterator[tuple[str, str]]:
    """Gives each as the Func that has it and the user's word for it. `stmt` lies within the loops of `func`."""
    func = stmt.func if isinstance(stmt, s.Produce) else func
    for e in nodes(stmt.exprs(), lambda e: EFFECTS in e.reads):
        if e.op in _WORDS and e.op not in supported:
            yield func, _WORDS[e.op]
    if isinstance(stmt, s.CallExtern | s.Memoized):
        yield func, "memoize" if isinstance(stmt, s.Memoized) else "an extern stage"
    for inner in stmt.children():
        yield from unsupported_effects(inner, func, supported)
