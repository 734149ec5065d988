"""Runs tasks on this machine's cores."""

from __future__ import annotations

import itertools
import socket
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from farm.build.blobs import Blobs
from farm.build.executors.contract import HERE, MOST_ATTEMPTS, Load, Node, Place, given_up
from farm.build.executors.sandbox import Sandbox
from farm.build.job import FrozenJob, Limits, Origin
from farm.build.tasks import Outcome, Result, SandboxCall, Task, TaskCall, brought_home
from farm.cgroups import usable_cores

if TYPE_CHECKING:
    import asyncio

Item = TypeVar("Item")

_MOST_DEVICES = 256
_CANCELLED: Outcome[Any] = Outcome(error="the build was stopped")


class LocalExecutor:
    """One sandbox for each busy core, started when first needed. A thread waits on each."""

    def __init__(self, blobs: Blobs) -> None:
        self.slots = usable_cores()
        self._blobs = blobs
        self._threads = ThreadPoolExecutor(self.slots)
        self._waiters = ThreadPoolExecutor(_MOST_DEVICES)
        self._lock = threading.Lock()
        self._started: list[Sandbox] = []
        self._idle: list[Sandbox] = []
        self._room: asyncio.Semaphore | None = None
        self._unfinished = self._alone = 0
        self._cancelled = False

    def warm_up(self, count: int, modules: Sequence[str]) -> None:
        """Starts sandboxes now, so that their imports of those modules overlap."""
        with self._lock:
            while len(self._started) < min(count, self.slots):
                self._started.append(Sandbox(modules=modules))
                self._idle.insert(0, self._started[-1])

    def nodes(self) -> list[Node]:
        busy = self.slots if self._alone else min(self._unfinished, self.slots)
        return [Node(HERE, socket.gethostname(), self.slots, busy=busy)]

    async def best_nodes(self, job: FrozenJob) -> list[Node]:
        return self.nodes()

    async def run(self, task: Task[Result], job: FrozenJob, place: Place) -> Outcome[Result]:
        """For a task to be alone, its caller must start no other."""
        import asyncio

        if place.only_waits:
            return await asyncio.wrap_future(self._waiters.submit(self.perform, task, job))
        # Enough to keep the cores busy. More would pile up their artifacts behind a slow disk.
        self._room = self._room or asyncio.Semaphore(2 * self.slots)
        self._unfinished, self._alone = self._unfinished + 1, self._alone + place.is_alone
        try:
            async with self._room:
                return await asyncio.wrap_future(self._threads.submit(self.perform, task, job))
        finally:
            self._unfinished, self._alone = self._unfinished - 1, self._alone - place.is_alone

    def forget(self, sha256: str) -> None:
        self._blobs.discard(sha256)

    def ask_for(self, like: Node, count: int) -> None:
        """There are no more."""

    def load(self) -> Load:
        running = min(self._unfinished, self.slots)
        limit = "timing" if self._alone else "cores" if running == self.slots else "few jobs"
        return Load(tuple(self.nodes()), self._unfinished - running, running, limit)

    def in_parallel(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[tuple[Item, Result], None, None]:
        """Yields each result as it arrives. The function may `perform` or `call`. Leaving early cancels the rest."""
        waiting = iter(items)
        pending: dict[Future[Result], Item] = {}
        try:
            while True:
                for item in itertools.islice(waiting, 2 * self.slots - len(pending)):
                    pending[self._threads.submit(function, item)] = item
                if not pending:
                    return
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    yield pending.pop(future), future.result()
        except BaseException:
            self.cancel()
            raise

    def perform(self, task: Task[Result], job: FrozenJob) -> Outcome[Result]:
        outcome = self.call(TaskCall(task, job, self._blobs.select(job.blobs)), job.limits, job.origin)
        return brought_home(outcome, self._blobs)

    def call(self, call: SandboxCall[Result], limits: Limits, origin: Origin) -> Outcome[Result]:
        """Tries again if a process was lost. A job's own failure would only happen again."""
        for number in range(1, MOST_ATTEMPTS + 1):
            if (outcome := self._attempt(call, limits, origin)).fault != "lost":
                return replace(outcome, attempts=number)
        return given_up(outcome, MOST_ATTEMPTS)

    def _attempt(self, call: SandboxCall[Result], limits: Limits, origin: Origin) -> Outcome[Result]:
        with self._lock:
            if self._cancelled:
                return _CANCELLED
            if not self._idle:
                self._started.append(Sandbox())
                self._idle.append(self._started[-1])
            sandbox = self._idle.pop()
        outcome = sandbox.run(call, limits, origin)
        if sandbox.alive:
            with self._lock:
                self._idle.append(sandbox)
        return outcome

    def cancel(self) -> None:
        """Makes every call return soon."""
        with self._lock:
            self._cancelled = True
            for sandbox in self._started:
                sandbox.stop()

    def close(self) -> None:
        self.cancel()
        for threads in (self._threads, self._waiters):
            threads.shutdown(cancel_futures=True)
        for sandbox in self._started:
            sandbox.close()
