"""The tasks that a cluster has yet to finish, and what holds them up."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.build.executors.cluster.messages import Answer, Call
from farm.build.executors.cluster.placement import Demand, Route
from farm.build.executors.contract import Load, Node
from farm.build.job import FrozenJob
from farm.build.tasks import Outcome, Task

_BUSY = 0.9


@dataclass
class Work:
    task: Task[Any]
    job: FrozenJob
    done: asyncio.Future[Outcome[Any]]
    lost_processes: int = 0
    lost_nodes: int = 0

    @property
    def attempts(self) -> int:
        return 1 + self.lost_processes + self.lost_nodes

    def end(self, outcome: Outcome[Any]) -> None:
        if not self.done.done():
            self.done.set_result(outcome)


@dataclass
class Queue:
    """The unfinished tasks of one demand."""

    demand: Demand
    target: str
    waiting: deque[Work] = field(default_factory=deque)
    sent: dict[int, Sent] = field(default_factory=dict)
    unfinished: int = 0
    route: Route | None = None
    slots: int = 0
    is_routed: bool = False
    without_nodes_since: float | None = None
    mean_s: float = 1.0  # of its recent tasks


@dataclass
class Sent:
    queue: Queue
    call: Call
    work: list[Work]
    early: Answer | None = None  # from a node that is not known yet


def load_of(queues: Sequence[Queue], nodes: Sequence[Node]) -> Load:
    """Only Ray knows which calls have started, so this goes by the cores that it says are busy."""
    unfinished, sent = sum(queue.unfinished for queue in queues), sum(len(queue.sent) for queue in queues)
    running = min(sum(node.busy for node in nodes), sent, unfinished)
    return Load(tuple(nodes), unfinished - running, running, *_limit(queues, nodes))


def _limit(queues: Sequence[Queue], nodes: Sequence[Node]) -> tuple[str, str]:
    busy = {node.id: node.busy for node in nodes}

    def are_busy(some: Sequence[Node]) -> bool:
        return bool(some) and sum(busy.get(node.id, 0) for node in some) >= _BUSY * sum(node.cores for node in some)

    if not queues:
        return "few jobs", ""
    if not any(queue.route or queue.sent for queue in queues):
        return "joining", ""
    if all(queue.route and not queue.slots for queue in queues):
        return "no nodes", ""
    if all(queue.demand.place.is_alone for queue in queues):
        return "timing", ""
    if are_busy(nodes) and sum(queue.unfinished for queue in queues) >= sum(busy.values()):
        return "cores", ""
    long = [queue for queue in queues if queue.unfinished > queue.slots]
    if held := [queue for queue in long if queue.route and (not queue.slots or are_busy(queue.route.nodes))]:
        return "some nodes", held[0].target
    return "ray" if long else "few jobs", ""
