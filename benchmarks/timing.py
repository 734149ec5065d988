"""Times rival calls in turns, so that a slow spell of the machine falls on all of them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from benchmarks.settings import Settings

Key = TypeVar("Key")

TURN_SECONDS = 0.03
FEWEST_ROUNDS = 3


def elapsed(call: Callable[[], object], settings: Settings) -> float:
    start = settings.clock()
    call()
    return settings.clock() - start


def best_times(calls: Mapping[Key, Callable[[], object]], settings: Settings) -> dict[Key, float]:
    """The shortest time of each call. A turn repeats one call, so that its pool is awake and its data is cached."""
    best = dict.fromkeys(calls, math.inf)
    order = list(calls)
    deadline = time.perf_counter() + settings.seconds
    rounds = 0
    while rounds < FEWEST_ROUNDS or time.perf_counter() < deadline:
        for key in order:
            wait_until_idle()
            turn_end = time.perf_counter() + TURN_SECONDS
            while True:
                best[key] = min(best[key], elapsed(calls[key], settings))
                if time.perf_counter() >= turn_end:
                    break
        order.reverse()
        rounds += 1
    return best


def wait_until_idle() -> None:
    """Waits for the last call's worker threads to stop spinning, or they would take a core from the next."""
    pause = 0.01  # the kernel may account for running threads only this often
    for _ in range(200):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return
    raise RuntimeError("a thread pool is still spinning two seconds after its pipeline returned")
