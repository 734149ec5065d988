"""Repeats a call until its time is known."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_SHORTEST_SAMPLE = 50e-6  # quicker calls are timed in batches
_WARM_UP, _LEAST_TIME = 0.05, 0.5  # seconds
_FEWEST_SAMPLES, _FEWEST_WHEN_STABLE = 3, 10
_AGREEMENT = 0.01


@dataclass(frozen=True)
class Timing:
    """Of one call."""

    min_s: float
    median_s: float
    spread: float  # the interquartile range, over the median
    calls: int
    stable: bool  # the earlier and later halves of the samples agreed


def time_until_stable(stopwatch: Callable[[int], float], seconds: float) -> Timing:
    """`stopwatch` gives the time of so many calls. It gets about `seconds`, but at least four calls."""
    warming, batch = stopwatch(1), 1
    while warming < min(_WARM_UP, seconds / 10):
        taken = max(stopwatch(batch), 1e-9)
        warming += taken
        batch = math.ceil(_SHORTEST_SAMPLE * batch / taken)
    samples: list[float] = []
    spent, next_look, stable = 0.0, min(_LEAST_TIME, seconds), False
    while len(samples) < _FEWEST_SAMPLES or not (stable or spent >= seconds):
        taken = max(stopwatch(batch), 1e-9)
        samples.append(taken / batch)
        spent += taken
        if spent >= min(next_look, seconds):
            stable, next_look = _has_settled(samples), spent * 1.2
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(min(samples), median, (high - low) / median, len(samples) * batch, stable)


def _has_settled(samples: Sequence[float]) -> bool:
    early, late = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    return len(samples) >= _FEWEST_WHEN_STABLE and all(
        math.isclose(figure(early), figure(late), rel_tol=_AGREEMENT) for figure in (min, statistics.median)
    )
