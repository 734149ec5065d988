"""Gives each event a key while a shadowed algorithm is evaluated, and tells afterwards what a key stood for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.expr import ZERO, Expr, Op, make
from farm.compiler.ir.types import I32
from farm.compiler.reference.conversions import Values
from farm.compiler.reference.effort import OverBudget
from farm.compiler.reference.observers import Observer
from farm.execute.findings.events import half_turn, happened, is_narrowing

# Keys count down from just below this, so the greatest is the earliest. It is added to that of an event which is a
# mistake even if the value only goes to an output.
VISIBLE = 1 << 30
_MUTED = 1  # the key of each event that is not to be reported, which still explains what follows from it
_EVENT, _USE = "event", "use by "


class Site(NamedTuple):
    func: str
    stage: int
    operation: Expr
    is_total: bool  # of a whole sum or product, so that its operands are only the true result


@dataclass
class Event:
    site: Site
    at: list[int]
    value: Any
    operands: list[Any]
    use: str | None = None  # what first needed the bits that it lost


def event_probe(site: int, values: Sequence[Expr], at: Sequence[Expr]) -> Expr:
    """`values` are the result and then its operands. The evaluator shows its observer all of a tag's."""
    return make(Op.MEMOIZE_TAG, I32, (ZERO, *values, *at), _EVENT, site, (len(values),))


def use_probe(use: str, key: Expr) -> Expr:
    return make(Op.MEMOIZE_TAG, I32, (key,), _USE + use)


class Probes(Observer):
    """Keys are the same on each evaluation, so a second one can describe the few that are `wanted`."""

    def __init__(self, sites: Sequence[Site], muted: Collection[Site], wanted: Collection[int] = ()) -> None:
        self._sites, self._muted, self._wanted = sites, muted, wanted
        self._count = 0
        self._runs: list[tuple[int, int]] = []  # how many events came before each run of them, and its site
        self.events: dict[int, Event] = {}

    def result(self, e: Expr, operands: Sequence[Values], value: Values) -> Values:
        if e.op is Op.MEMOIZE_TAG and e.name == _EVENT:
            return self._keys(e.value, operands[1 : 1 + e.ints[0]], operands[1 + e.ints[0] :])
        if e.op is Op.MEMOIZE_TAG and e.name.startswith(_USE):
            for key, event in self.events.items():
                if event.use is None and np.any(value == key):
                    event.use = e.name.removeprefix(_USE)
        return value

    def _keys(self, number: int, values: Sequence[Values], at: Sequence[Values]) -> Values:
        site = self._sites[number]
        e, (value, *operands) = site.operation, values
        if not site.is_total:
            marks = happened(e, operands, value)
        elif e.type.is_float:
            marks = np.isfinite(operands[0]) & ~np.isfinite(value)
        else:
            marks = np.abs(operands[0] - value) >= half_turn(e.type)
        if site in self._muted or not marks.any():
            return np.int32(_MUTED) * marks if marks.any() else np.int32(0)
        marks, *spread = np.broadcast_arrays(marks, *values, *at)
        places = np.flatnonzero(marks)
        if self._count + places.size >= VISIBLE - 1 - _MUTED:
            raise OverBudget("There are too many events to number.")
        top = VISIBLE - 1 - self._count + VISIBLE * (e.type.is_float or is_narrowing(e))
        keys = np.zeros(marks.size, np.int32)
        keys[places] = top - np.arange(places.size)
        self._runs.append((self._count, number))
        self._count += places.size
        for key in self._wanted:
            if 0 <= top - key < places.size:
                first, *rest = (each.flat[places[top - key]] for each in spread)
                self.events[key] = Event(site, list(map(int, rest[len(operands) :])), first, rest[: len(operands)])
        return keys.reshape(marks.shape)

    def earliest(self, keys: NDArray[Any]) -> list[int]:
        """Gives one of these keys for each site that has any."""
        keys = np.sort(keys[keys > _MUTED])[::-1]
        if not keys.size:
            return []
        starts, sites = np.array(self._runs).T
        numbers = sites[np.searchsorted(starts, VISIBLE - 1 - keys % VISIBLE, side="right") - 1]
        return [int(key) for key in keys[np.unique(numbers, return_index=True)[1]]]
