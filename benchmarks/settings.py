"""What the command line chose."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    target: str
    threads: int
    seconds: float  # spent timing one group of rivals
    scale: float = 1.0  # of each pipeline's example
    cpu_clock: bool = False

    @property
    def clock(self) -> Callable[[], float]:
        return time.process_time if self.cpu_clock else time.perf_counter
