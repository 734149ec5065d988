"""Looks through one call for findings, a band of the output at a time, within bounds on time and memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.walk import nodes
from farm.compiler.reference.effort import Budget, OverBudget
from farm.compiler.reference.evaluator import Region, evaluate, forecast
from farm.execute.arguments.given import GivenCall
from farm.execute.check.result import Finding
from farm.execute.findings.events import Suspects, is_undefined
from farm.execute.findings.intent import Intent
from farm.execute.findings.probes import VISIBLE, Probes, Site
from farm.execute.findings.shadows import ShadowedAlgorithm
from farm.execute.findings.wording import finding_of

# Efforts, as the reference counts them: of the first look at all the bands, and of a band that is quick.
_EFFORT, _QUICK_BAND = 6e9, 5e7
_FOLLOWING_UP = 3  # times as much may go on tracing what the first look finds
_MOST_POINTS = 1 << 25  # of one Func at once
_MOST_ROUNDS = 6  # in each band. One event can hide another at the same points, until it is muted
_THINNEST = 8


@dataclass(frozen=True)
class Searched:
    findings: list[Finding]
    note: str | None = None  # if some of the call was not looked at


def search(given: GivenCall, effort: float = _EFFORT) -> Searched:
    """Reports nothing that depends on an input which farm made up."""
    searcher, shares = _Searcher(given, effort), []
    try:
        for output, region in enumerate(given.regions):
            shares.append(0.0)
            for band in _bands(given, output, effort / len(given.regions)):
                searcher.look(output, band)
                shares[-1] += _volume(band) / _volume(region)
        share = min(shares)
    except (OverBudget, MemoryError):
        share = sum(shares) / len(given.regions)
    except HalideError as error:
        return Searched(searcher.findings, f"farm could not look for findings: {error}")
    fix = "as the rest would take too long or too much memory. A smaller input is searched whole."
    note = f"farm looked for findings in {math.floor(share * 100)}% of the output, {fix}"
    return Searched(searcher.findings, note if share < 1 - 1e-9 else None)


class _Searcher:
    def __init__(self, given: GivenCall, effort: float) -> None:
        self._given, self._budget = given, Budget(effort * (1 + _FOLLOWING_UP))
        self._intent = Intent(given.algorithm)
        self._made_up = _depending_on(given.algorithm, given.made_up)
        self._muted: set[Site] = set()
        self.findings: list[Finding] = []

    def look(self, output: int, band: Region) -> None:
        given, suspects = self._given, Suspects()
        windows = [band if at == output else None for at in range(len(given.regions))]
        evaluate(given.algorithm, given.inputs, given.regions, windows=windows, budget=self._budget, observer=suspects)
        if not suspects.found:
            return
        shadowed = ShadowedAlgorithm(given.algorithm, suspects.found, self._intent)
        self._muted.update(site for site in shadowed.sites if site.operation in self._made_up)

        def keys_at_the_output(probes: Probes) -> list[int]:
            arrays = evaluate(
                shadowed.algorithm, given.inputs, given.regions, windows=windows, budget=self._budget, observer=probes
            )
            slots = shadowed.keys[output]
            faults = [arrays[fault].ravel() for fault, _ in slots if fault is not None]
            faults += [arrays[at][arrays[at] >= VISIBLE] for _, at in slots if at is not None]
            return probes.earliest(np.concatenate(faults)) if faults else []

        can_arrive = any(slot is not None for slots in shadowed.keys[output] for slot in slots)
        for rounds in range((_MOST_ROUNDS + 1) * can_arrive):
            # However many lesser events lie in front of an overflow, the last round sees past them.
            muted = self._muted | {
                s for s in shadowed.sites if rounds == _MOST_ROUNDS and not is_undefined(s.operation)
            }
            if muted.issuperset(shadowed.sites) or not (keys := keys_at_the_output(Probes(shadowed.sites, muted))):
                return
            keys_at_the_output(probes := Probes(shadowed.sites, muted, keys))
            self._muted.update(event.site for event in probes.events.values())
            self.findings += [finding_of(given.algorithm, event) for event in probes.events.values()]


def _depending_on(algorithm: Algorithm, inputs: Collection[str]) -> set[Expr]:
    names, found = set(inputs), set[Expr]()
    for function in algorithm.functions if inputs else ():
        for _ in range(2):  # the second time for its updates' reads of itself
            for e in nodes(function.exprs()):
                if (e.op in (Op.CALL, Op.PARAM) and e.name in names) or not found.isdisjoint(e.args):
                    found.add(e)
                    names.add(function.name)
    return found


def _volume(region: Region) -> int:
    return math.prod(extent for _, extent in region)


def _bands(given: GivenCall, output: int, effort: float) -> Iterator[Region]:
    """Cuts an output where that saves work, into rows if it can. If there is no time for all, they are spread out."""
    whole = given.regions[output]

    def cost(extents: list[int]) -> tuple[float, int]:
        middle = [(start + (extent - own) // 2, own) for (start, extent), own in zip(whole, extents, strict=True)]
        return forecast(given.algorithm, given.inputs, given.regions, output, middle)

    extents = [extent for _, extent in whole]
    each, points = cost(extents)
    while each > _QUICK_BAND or points > _MOST_POINTS:
        # A cut that does not nearly halve the work adds to the total, so it is made only for a band that is too large.
        worth = 0.9 if each > effort / 2 or points > _MOST_POINTS else 0.53
        dims = [dim for dim in reversed(range(len(extents))) if extents[dim] >= 2 * _THINNEST]
        halves = ([-(-extent // 2) if at == dim else extent for at, extent in enumerate(extents)] for dim in dims)
        if not (cut := next(((half, less) for half in halves if (less := cost(half))[0] <= each * worth), None)):
            break
        extents, (each, points) = cut
    sides = [
        [(at, min(own, start + extent - at)) for at in range(start, start + extent, own)]
        for (start, extent), own in zip(whole, extents, strict=True)
    ]
    bands = [band[::-1] for band in itertools.product(*reversed(sides))]
    count = min(len(bands), int(effort // max(each, 1))) if points <= 2 * _MOST_POINTS else 0
    return (bands[(2 * at + 1) * len(bands) // (2 * count)] for at in range(count))
