"""Divides the nodes between compiling and timing. A node that times does nothing else meanwhile."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from farm.build.executors.activity import Activity
from farm.build.executors.contract import Executor, Load, Node, Place, Unplaceable
from farm.build.executors.devices import DeviceExecutor
from farm.build.job import FrozenJob
from farm.build.tasks import Outcome, Result, Task
from farm.plugins.target_spec import TargetSpec
from farm.tune.ranking import MEASURES, Capabilities, Probe

_LEAST_BACKLOG = 6  # of candidates that await timing, before compiling pauses
_WATCH_S, _NO_NODE_S = 0.5, 120.0


class NothingRuns(Exception):
    """No node can run the job's code."""


@dataclass
class _Measurement:
    task: Task[Any]
    job: Callable[[], FrozenJob | None]  # as it is when its turn comes, or None if that is too late
    done: asyncio.Future[Outcome[Any]]


@dataclass
class Meter:
    """The nodes that measure one target. If they time it, they all have the same processor."""

    executor: Executor
    kind: Capabilities
    nodes: list[Node]
    waiting: deque[_Measurement] = field(default_factory=deque)


def _owner(node: Node) -> str:
    return node.cores_of or node.id


class TuningNodes:
    def __init__(
        self, pool: Executor, local: Executor, devices: DeviceExecutor, activity: Activity, probe: Probe
    ) -> None:
        """`pool` is the cluster, or `local` again."""
        self.pool, self._local, self._devices, self._activity = pool, local, devices, activity
        self.probe = probe
        self._meters: dict[TargetSpec, Meter] = {}
        self._choosing: dict[TargetSpec, asyncio.Task[Meter]] = {}
        self._probes: dict[tuple[str, TargetSpec], Capabilities | None] = {}
        self._timing: set[str] = set()  # the ids of the nodes whose cores are taken
        self._on_cores = 0  # tasks that take one core
        self._has_cores, self._changed = asyncio.Event(), asyncio.Event()
        self._has_cores.set()
        self._background: set[asyncio.Task[None]] = set()
        self._fault: BaseException | None = None

    def has_room(self) -> bool:
        """For another candidate. A few more than there are cores wait in the pool, where an autoscaler sees them."""
        cores = self._compiling_cores()
        return self._has_cores.is_set() and self._on_cores <= cores + cores // 4 and not self._is_backlogged()

    async def change(self) -> None:
        """Returns when there may be room, or after a moment."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_S):
                await self._changed.wait()
        self._changed.clear()
        if self._fault:
            raise self._fault

    def load(self) -> Load:
        load, backlog = self.pool.load(), sum(len(meter.waiting) for meter in self._meters.values())
        load = load._replace(waiting=load.waiting + backlog)
        return load._replace(limit="timing", detail="") if self._timing and self._is_backlogged() else load

    async def on_a_core(self, task: Task[Result], job: FrozenJob, place: Place) -> Outcome[Result]:
        while not self._has_cores.is_set():
            await self._has_cores.wait()
        self._on_cores += 1
        outcome = await self.pool.run(task, job, place._replace(avoids=place.avoids.union(self._timing)))
        self._on_cores -= 1
        # Whoever awaits this may have something to time, which counts in the choice.
        asyncio.get_running_loop().call_soon(self._assign)
        self._activity.note(outcome)
        return outcome

    async def measure(self, meter: Meter, task: Task[Result], job: Callable[[], FrozenJob | None]) -> Outcome[Result]:
        """Only timing needs quiet. The outcome is empty if the job gives None."""
        if meter.executor is self.pool and meter.kind.by != "time" and meter.nodes:
            unlike = frozenset(node.id for node in self.pool.nodes() if node not in meter.nodes)
            return (
                await self.on_a_core(task, now, Place(runs_code=True, avoids=unlike)) if (now := job()) else Outcome()
            )
        meter.waiting.append(measurement := _Measurement(task, job, asyncio.get_running_loop().create_future()))
        self._assign()
        return await measurement.done

    async def meter_for(self, job: FrozenJob) -> Meter:
        """Raises NothingRuns and Unplaceable."""
        if job.target.spec not in self._choosing:
            self._choosing[job.target.spec] = asyncio.create_task(self._choose_meter(job))
        return await self._choosing[job.target.spec]

    async def _choose_meter(self, job: FrozenJob) -> Meter:
        """A real device is best. Then the best measure, the cluster before this machine, and many like nodes."""
        is_real = any(not each.is_emulated for each in self._devices.best_for(job.target))
        first = self._devices if is_real and self.probe.by in (None, "time") else self.pool
        found = [(first, *each) for each in await self._probe(first, job)]
        if first not in (self._local, self._devices) and not any(
            kind.by == (self.probe.by or "time") and not kind.lack for *_, kind in found
        ):
            found += [(self._local, *each) for each in await self._probe(self._local, job)]
        counts = Counter((executor, kind) for executor, _, kind in found if not kind.lack)
        if not counts:
            await first.best_nodes(job)  # which says why, if they have gone
            raise NothingRuns(found[-1][2].lack) if found else Unplaceable("its nodes were lost as they were probed.")
        executor, kind = min(
            counts,
            key=lambda each: (MEASURES.index(each[1].by), each[0] is not self.pool, -counts[each], each[1].processor),
        )
        meter = Meter(executor, kind, [node for own, node, its in found if (own, its) == (executor, kind)])
        self._meters[job.target.spec] = meter
        self._in_background(self._watch(meter, job))
        return meter

    async def _probe(self, executor: Executor, job: FrozenJob) -> list[tuple[Node, Capabilities]]:
        async def probe(node: Node) -> None:
            run = self.on_a_core if executor is self.pool else executor.run
            outcome = await run(self.probe, job, Place(runs_code=True, node=node.id))
            self._probes[node.id, spec] = outcome.result or (None if outcome.fault else Capabilities(outcome.error))

        spec, nodes = job.target.spec, await executor.best_nodes(job)
        await asyncio.gather(*(probe(node) for node in nodes if (node.id, spec) not in self._probes))
        return [(node, kind) for node in nodes if (kind := self._probes[node.id, spec])]

    async def _watch(self, meter: Meter, job: FrozenJob) -> None:
        """Nodes come and go."""
        last_had = time.monotonic()
        while True:
            await asyncio.sleep(_WATCH_S)
            try:
                meter.nodes = [node for node, kind in await self._probe(meter.executor, job) if kind == meter.kind]
            except Unplaceable as error:
                meter.nodes, last_had, lack = [], 0.0, str(error)
            else:
                lack = (
                    f"no node is left that measures it as the others did, by {meter.kind.processor or meter.kind.unit}."
                )
            last_had = time.monotonic() if meter.nodes else 0.0 if meter.executor is self._devices else last_had
            while meter.waiting and time.monotonic() > last_had + _NO_NODE_S:
                meter.waiting.pop().done.set_result(Outcome(error=lack, fault="unplaced"))
            if meter.nodes and len(meter.waiting) > 2 * len(meter.nodes) and self._is_backlogged():
                meter.executor.ask_for(meter.nodes[0], len(meter.nodes))
            self._assign()

    def _compiling_cores(self) -> int:
        return sum(node.cores for node in self.pool.nodes() if node.id not in self._timing)

    def _is_backlogged(self) -> bool:
        largest = max((node.cores for meter in self._meters.values() for node in meter.nodes), default=0)
        backlog = sum(len(meter.waiting) for meter in self._meters.values())
        return backlog >= max(_LEAST_BACKLOG, largest) + 3 * len(self._timing)

    def _assign(self) -> None:
        """A node turns to timing once enough waits to repay the cores that idle while its other tasks end."""
        compilers = {node.id for node in self.pool.nodes()}
        for meter in self._meters.values():
            starting = 0
            timing = sum(_owner(node) in self._timing for node in meter.nodes)
            for node in meter.nodes:
                if _owner(node) in self._timing:
                    continue
                is_last = _owner(node) in compilers and self._compiling_cores() <= node.cores
                least = max(node.cores, 2 * timing + 1) if self._on_cores else 2 * timing + 1
                least = least if _owner(node) in compilers else 1 + starting  # it has nothing better to do
                if len(meter.waiting) < least or (is_last and self._on_cores):
                    break
                self._timing.add(_owner(node))
                self._in_background(self._time_on(node))
                timing, starting = timing + 1, starting + 1
        is_all_timing = bool(self._timing) and bool(self.pool.nodes()) and not self._compiling_cores()
        (self._has_cores.clear if is_all_timing else self._has_cores.set)()
        self._changed.set()

    async def _time_on(self, node: Node) -> None:
        while meters := [each for each in self._meters.values() if each.waiting and node in each.nodes]:
            meter = max(meters, key=lambda each: len(each.waiting))
            if not self._has_cores.is_set() and len(meter.waiting) < len(self._timing) > 1:
                break  # someone has to compile, before the others run out
            if not await self._time_next(meter, node):
                break
            self._changed.set()
        self._timing.remove(_owner(node))
        self._assign()

    async def _time_next(self, meter: Meter, node: Node) -> bool:
        """False if the node has gone."""
        measurement = meter.waiting.popleft()
        outcome: Outcome[Any] = Outcome()
        if job := measurement.job():
            outcome = await meter.executor.run(measurement.task, job, Place(True, node.id, is_alone=True))
        if outcome.fault == "unplaced" and (node not in meter.executor.nodes() or len(meter.nodes) > 1):
            meter.nodes = [each for each in meter.nodes if each != node]
            meter.waiting.appendleft(measurement)
            return False
        self._activity.note(outcome, is_alone=True)
        if not measurement.done.done():
            measurement.done.set_result(outcome)
        return True

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._background.remove(task)
            self._fault = self._fault or (None if task.cancelled() else task.exception())

        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
