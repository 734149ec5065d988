"""Prices a trace: each hot stretch of code by LLVM's model of the core, and each miss by `cores`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from farm.compiler.machine import Machine
from farm.plugins.runners.cycles import mca
from farm.plugins.runners.cycles.cores import Core
from farm.plugins.runners.cycles.trace import Block, Stretch, Trace, stretches

_COVERED, _MOST_ANALYSED = 0.99, 6000  # a share of the instructions that are executed, and a count of those in the code


class Weights(NamedTuple):
    """What no core's description gives. `python -m benchmarks.devices fit` judges them."""

    cold: float = 0.5  # cycles for each instruction that is not analysed
    modelled: float = 0.8  # of llvm-mca's figure
    instruction: float = 0.08  # cycles for each, since no front end is as free as llvm-mca takes it to be
    window: float = 100.0  # the instructions that a core looks ahead, past the end of a short loop
    loop_entry: float = 4.0
    exposed: float = 0.5  # of the lesser of computing and streaming, which partly overlap
    parallel_loop: float = 2000.0
    task: float = 50.0


def analysed(trace: Trace, machine: Machine, core: str) -> list[tuple[Stretch, mca.Speed | None]]:
    """Raises RunError if llvm-mca is missing or does not know the core."""
    found, hot, size = stretches(trace.blocks), 0, 0
    left = _COVERED * sum(each.executed for each in found)
    while left > 0 and size < _MOST_ANALYSED:
        left, size = left - found[hot].executed, size + sum(block.instructions for block in found[hot].blocks)
        hot += 1
    speeds = mca.speeds([b"".join(block.code for block in each.blocks) for each in found[:hot]], machine, core)
    return [*zip(found, speeds, strict=False), *((each, None) for each in found[hot:])]


def cycles(trace: Trace, parts: Sequence[tuple[Stretch, mca.Speed | None]], core: Core, weights: Weights) -> float:
    own = weights.parallel_loop * trace.loops + weights.task * trace.tasks
    for stretch, speed in parts:
        computing = _computing(stretch, speed, core, weights)
        streaming, waiting = (sum(cost(block, core) for block in stretch.blocks) for cost in (_streaming, _waiting))
        own += max(computing, streaming) + weights.exposed * min(computing, streaming) + waiting
    # A smooth maximum, so that where memory is the limit, less work still ranks higher.
    return float((own**4 + (core.shared_fetch * trace.fetched) ** 4) ** 0.25)


def _computing(stretch: Stretch, speed: mca.Speed | None, core: Core, weights: Weights) -> float:
    if speed is None:
        return weights.cold * (1 + core.is_in_order) * stretch.executed
    runs = stretch.executed / sum(block.instructions for block in stretch.blocks)
    if core.is_in_order:
        return runs * speed.repeated
    modelled, entering = runs * speed.repeated, 0.0
    if stretch.is_loop:  # a short one's chains overlap with those of its next entry
        overlap = weights.window * stretch.entries / (stretch.executed + weights.window * stretch.entries)
        modelled -= overlap * runs * (speed.repeated - speed.overlapped)
        entering = weights.loop_entry * stretch.entries
    return weights.modelled * modelled + weights.instruction * stretch.executed + entering


def _streaming(block: Block, core: Core) -> float:
    fetching = block.first_streamed * core.first_streamed + block.second_streamed * core.second_streamed
    return fetching + block.stored * core.stored


def _waiting(block: Block, core: Core) -> float:
    return block.first_scattered * core.first_scattered + block.second_scattered * core.second_scattered
