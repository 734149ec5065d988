"""Where a command's time went: each node's work, the queue, and what kept the run from being quicker."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from farm.build.executors.contract import Load
from farm.build.tasks import Outcome

LIMITS = {
    "generators": "the generators, which run on this machine",
    "joining": "joining the cluster",
    "no nodes": "waiting for a node",
    "cores": "the number of cores, which were all busy",
    "some nodes": "the nodes that suit a target, while others were idle",
    "timing": "the nodes that time, which take one measurement at a time",
    "devices": "the devices, which take one measurement at a time",
    "few jobs": "the longest jobs, with too few others to fill the cores",
    "driver": "this process, which writes the results",
    "ray": "Ray, in starting workers and handing out tasks",
}
_BUSY_DRIVER = 0.85
_MOST_SAMPLES = 400


@dataclass
class NodeWork:
    name: str
    cores: int = 0
    tasks: int = 0
    busy_s: float = 0  # summed over its cores
    present_s: float = 0  # while the command had tasks

    @property
    def busy_share(self) -> float:
        return min(self.busy_s / (self.present_s * self.cores), 1) if self.present_s and self.cores else 0


@dataclass(frozen=True)
class Summary:
    nodes: tuple[NodeWork, ...] = ()
    queue: tuple[tuple[float, int, int, int], ...] = ()  # the time, then tasks waiting and running, and cores
    limits: tuple[tuple[str, float], ...] = ()  # seconds for each, the longest first
    detail: str = ""  # of the first

    @property
    def limited_by(self) -> str:
        return described(self.limits[0][0], self.detail) if self.limits else ""

    def stated(self) -> dict[str, Any]:
        nodes = [
            {**vars(each), "busy_s": round(each.busy_s, 3), "present_s": round(each.present_s, 3)}
            for each in self.nodes
        ]
        return {"nodes": nodes, "queue": self.queue, "limits": dict(self.limits), "limited_by": self.limited_by}


def described(limit: str, detail: str) -> str:
    return LIMITS[limit] + f" ({detail})" * bool(detail)


class Activity:
    """Times count from its making."""

    def __init__(self) -> None:
        self.started = self._sampled = time.perf_counter()
        self.nodes: dict[str, NodeWork] = {}
        self._cpu_s = time.thread_time()
        self._queue: list[tuple[float, int, int, int]] = []
        self._spacing = 0.0
        self._limits: Counter[str] = Counter()  # in milliseconds
        self._details: dict[str, str] = {}

    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 3)

    def charge(self, limit: str) -> float:
        """With all the time since the last charge, which it gives."""
        now = time.perf_counter()
        passed, self._sampled, self._cpu_s = now - self._sampled, now, time.thread_time()
        self._limits[limit] += round(1000 * passed)
        return passed

    def sample(self, load: Load) -> Load:
        """Gives the load again, with the driver as its limit if that is so."""
        is_busy = time.thread_time() - self._cpu_s > _BUSY_DRIVER * (time.perf_counter() - self._sampled)
        load = load._replace(limit="driver", detail="") if is_busy else load
        passed, self._details[load.limit] = self.charge(load.limit), load.detail
        for node in load.nodes:
            work = self._work_of(node.name)
            work.cores, work.present_s = node.cores, work.present_s + passed
        at = round(self._sampled - self.started, 2)
        if not self._queue or at >= self._queue[-1][0] + self._spacing:
            self._queue.append((at, load.waiting, load.running, sum(node.cores for node in load.nodes)))
        if len(self._queue) > _MOST_SAMPLES:
            self._queue, self._spacing = self._queue[::2], 2 * (at - self._queue[0][0]) / _MOST_SAMPLES
        return load

    def note(self, outcome: Outcome[Any], is_alone: bool = False) -> None:
        if outcome.node:
            work = self._work_of(outcome.node)
            work.tasks += 1
            work.busy_s += outcome.seconds * (work.cores if is_alone else 1)

    def _work_of(self, name: str) -> NodeWork:
        return self.nodes.get(name) or self.nodes.setdefault(name, NodeWork(name))

    def summary(self) -> Summary:
        limits = tuple((limit, spent / 1000) for limit, spent in self._limits.most_common() if spent)
        nodes = tuple(replace(self.nodes[name]) for name in sorted(self.nodes))
        return Summary(nodes, tuple(self._queue), limits, self._details.get(limits[0][0], "") if limits else "")
