"""Shares the time of `farm tune` among its jobs, by what each stands to gain."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Coroutine
from typing import Any, Protocol

from farm.tune.nodes import TuningNodes

_RACE_SHARE, _LONGEST_RACE = 0.12, 10.0
_HOPE, _MEMORY, _PATIENCE = 0.05, 0.97, 12


class Prospects:
    """What a search may yet gain, judged by what its last trials did. Gains are ratios, so any two compare."""

    def __init__(self) -> None:
        self._best = math.inf
        self._recent_gain = 0.0
        self._idle_trials = 0

    def note(self, cost: float | None) -> None:
        gain = math.log(self._best / cost) if cost and cost < self._best < math.inf else 0.0
        self._best = min(self._best, cost or math.inf)
        self._recent_gain = _MEMORY * self._recent_gain + min(gain, 0.5)
        self._idle_trials = 0 if gain > 0.01 else self._idle_trials + 1

    @property
    def weight(self) -> float:
        return (_HOPE + self._recent_gain) / (1 + self._idle_trials / _PATIENCE)


class Spender(Protocol):
    prospects: Prospects

    @property
    def step_s(self) -> float:
        """Of the nodes' time, for a recent task."""

    @property
    def can_step(self) -> bool: ...

    @property
    def racers(self) -> int:
        """The nodes that could hold its last race, or 0 if it needs none."""

    def step(self) -> Coroutine[Any, Any, None]: ...


class _Account:
    def __init__(self, spender: Spender, turn: float) -> None:
        self.spender, self.turn = spender, turn
        self.steps: set[asyncio.Task[None]] = set()
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def ended(self, step: asyncio.Task[None]) -> None:
        self.steps.remove(step)
        if not step.cancelled() and (error := step.exception()) and not self.done.done():
            self.done.set_exception(error)


class Budget:
    """It is `seconds` for each job that can be tuned, from when the first has a node."""

    def __init__(self, seconds: float, jobs: int, nodes: TuningNodes) -> None:
        self._each, self._jobs, self._unfinished, self._nodes = seconds, jobs, jobs, nodes
        self._started: float | None = None
        self._accounts: list[_Account] = []
        self._turn = 0.0
        self.race_s = min(_RACE_SHARE * seconds, _LONGEST_RACE)
        self.deadline = math.inf  # of the searches, by `time.monotonic`

    @property
    def total(self) -> float:
        return self._each * self._jobs

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started if self._started else 0.0

    def start(self) -> None:
        self._started = self._started or time.monotonic()

    def finish(self, was_tuned: bool) -> None:
        """Each job calls this once."""
        self._unfinished -= 1
        self._jobs -= not was_tuned

    async def spend(self, spender: Spender) -> None:
        """Takes its steps in its turns, until the time is up or it has none left."""
        self._accounts.append(account := _Account(spender, self._turn))
        await account.done

    async def serve(self) -> None:
        """Stride scheduling: a step puts a job's next turn back by its cost over its weight."""
        while self._unfinished:
            races = sum(1 / racers for each in self._accounts if (racers := each.spender.racers))
            self.deadline = (self._started or math.inf) + self.total - 1.5 * self.race_s * math.ceil(races - 1e-9)
            while self._nodes.has_room() and (ready := [each for each in self._accounts if self._may_step(each)]):
                account = min(ready, key=lambda each: each.turn)
                self._turn = max(self._turn, account.turn)  # a job earns nothing while it cannot step
                account.turn = self._turn + account.spender.step_s / account.spender.prospects.weight
                account.steps.add(step := asyncio.create_task(account.spender.step()))
                step.add_done_callback(account.ended)
                await asyncio.sleep(0)  # in which it takes its room
            for account in self._accounts:
                if not (account.steps or account.done.done() or self._may_step(account)):
                    account.done.set_result(None)
            self._accounts = [each for each in self._accounts if not each.done.done()]
            await self._nodes.change()

    def _may_step(self, account: _Account) -> bool:
        return account.spender.can_step and not account.done.done() and time.monotonic() < self.deadline
