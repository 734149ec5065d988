"""Other ways to compute a reduction, which a schedule may ask for. Each adds Funcs and changes one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from farm.compiler.errors import HalideError
from farm.compiler.ir import schedule as s
from farm.compiler.ir.algorithm import Function
from farm.compiler.lower.funcs.rewrites.cache_write import cache_write
from farm.compiler.lower.funcs.rewrites.packing import pack_products
from farm.compiler.lower.funcs.rewrites.selections import split_selection
from farm.compiler.lower.funcs.rewrites.update import Update
from farm.compiler.lower.funcs.rewrites.windows import split_window


def rewritten(function: Function, record: s.Rewrite, name_for: Callable[[str], str]) -> Sequence[Function]:
    """Gives the new Funcs, producers first, and then the changed one. `name_for` names each, given its role."""
    update = Update(function, record, name_for)
    match record:
        case s.SplitWindow():
            changed = split_window(update, record)
        case s.SplitSelection():
            changed = split_selection(update, record)
        case s.PackProducts():
            changed = pack_products(update, record)
        case s.CacheWrite():
            changed = cache_write(update)
    return [*update.added, changed]


def as_recorded(function: Function, record: s.Rewrite) -> Sequence[Function]:
    """Likewise, with the names that the record holds."""
    names = iter(record.names)
    made = rewritten(function, record, lambda role: next(names, role))
    if len(made) - 1 != len(record.names):
        text = f"{record.method} of {record.func} makes {len(made) - 1} Funcs, but {len(record.names)} are named."
        raise HalideError(text, record.where)
    return made
