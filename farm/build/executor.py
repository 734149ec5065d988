"""Where jobs run. The build loop calls `run` from as many threads as there are slots."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

from farm.build.job import Job, Outcome, Task
from farm.build.sandbox import Sandbox


class Executor(Protocol):
    slots: int

    def run(self, task: Task, job: Job) -> Outcome:
        """Blocks until the job ends. A failure is an Outcome, never an exception."""

    def cancel(self) -> None:
        """Make every `run` return soon."""


CANCELLED = Outcome(error="the build was stopped")
MOST_ATTEMPTS = 3


def retried(attempt: Callable[[], Outcome]) -> Outcome:
    """Tries again if a process or a node was lost. A job's own failure would only happen again."""
    for number in range(1, MOST_ATTEMPTS + 1):
        if (outcome := attempt()).fault != "lost":
            return replace(outcome, attempts=number)
    return replace(outcome, attempts=MOST_ATTEMPTS, error=f"{outcome.error}\nIt was tried {MOST_ATTEMPTS} times.")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalExecutor:
    """One sandbox for each busy core, started when first needed."""

    def __init__(self) -> None:
        self.slots = usable_cores()
        self._free = threading.Semaphore(self.slots)
        self._lock = threading.Lock()
        self._started: list[Sandbox] = []
        self._idle: list[Sandbox] = []
        self._cancelled = False

    def warm_up(self, count: int) -> None:
        """Start sandboxes now, so that their imports overlap."""
        with self._lock:
            while len(self._started) < min(count, self.slots):
                self._started.append(Sandbox())
                self._idle.insert(0, self._started[-1])

    def run(self, task: Task, job: Job) -> Outcome:
        return retried(partial(self._attempt, task, job))

    def _attempt(self, task: Task, job: Job) -> Outcome:
        with self._free:
            with self._lock:
                if self._cancelled:
                    return CANCELLED
                if not self._idle:
                    self._started.append(Sandbox())
                    self._idle.append(self._started[-1])
                sandbox = self._idle.pop()
            outcome = sandbox.run(task, job)
            if sandbox.alive:
                with self._lock:
                    self._idle.append(sandbox)
            return outcome

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for sandbox in self._started:
                sandbox.stop()

    def close(self) -> None:
        """Called once no `run` is left."""
        self.cancel()
        for sandbox in self._started:
            sandbox.close()
