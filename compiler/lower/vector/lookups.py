"""Fetching lanes that lie near one another by loading a window around them and shuffling it."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from farm.compiler.machine import Lookup, Machine

REACH_POINTS = 16  # a reach is how many of the source's points this many neighbouring points read across
_GATHER_COST = 2  # instructions for each lane


class Window(NamedTuple):
    """Each `group` of lanes comes from `entries` neighbouring elements. `cost` is in instructions, for all groups."""

    cost: float
    group: int
    entries: int


def cheapest_lookup(machine: Machine, element_bytes: int, entries: int, lanes: int) -> tuple[float, Lookup] | None:
    """Gives the cost too. A look-up of bytes serves for wider elements, each of whose bytes is then a lane."""
    found = []
    for lookup in machine.lookups:
        scale = element_bytes // lookup.element_bytes
        if lookup.element_bytes == element_bytes or (lookup.element_bytes == 1 and entries * scale <= 256):
            tables, pieces = -(-entries * scale // lookup.entries), -(-lanes * scale // lookup.lanes)
            loads = tables * -(-lookup.entries * lookup.element_bytes // machine.vector_bytes) + 2
            choosing = pieces * (2 * (scale > 1) + 2 * (tables > 1))
            found.append((loads + choosing + tables * pieces * lookup.cost + lookup.lanes / 1024, lookup))
    return min(found, key=lambda pair: pair[0], default=None)


def window_for(
    machine: Machine, element_bytes: int, lanes: int, reach: int, stride: int, channels: int
) -> Window | None:
    """The source's points lie `stride` elements apart, and lanes take `channels` neighbouring elements of each."""
    found, group = [], lanes
    while (
        group >= 2
        and lanes & (lanes - 1) == 0
        and element_bytes <= 4
        and (entries := _span(group, reach, stride, channels))
    ):
        if entries <= 256 and (best := cheapest_lookup(machine, element_bytes, entries, group)):
            cost, lookup = best
            each = lookup.entries * lookup.element_bytes // element_bytes
            found.append(Window((cost + (group < lanes)) * (lanes // group), group, -(-entries // each) * each))
        group //= 2
    return min((each for each in found if each.cost < _GATHER_COST * lanes and each.entries <= 256), default=None)


@cache
def _span(lanes: int, reach: int, stride: int, channels: int) -> int:
    """Counts the elements from the least to the greatest that these lanes may read, wherever they start."""
    spans = []
    for first in range(channels):
        places = [divmod(first + lane, channels) for lane in range(lanes)]
        high = max(-(-point * reach // REACH_POINTS) * stride + channel for point, channel in places)
        low = min(point * reach // REACH_POINTS * stride + channel for point, channel in places)
        spans.append(high - low + 1)
    return max(spans)
