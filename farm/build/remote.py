"""Runs jobs on a cluster whose nodes share no files with the driver.

The driver runs a generator in a sandbox of its own to learn what it reads, and sends exactly that with the job. An
entry's jobs mostly read the same, so the rest try the first one's bundle, and are traced only if that falls short.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from farm.build.cluster import Cluster, Lost, Node
from farm.build.executor import CANCELLED, LocalExecutor, retried
from farm.build.job import Job, Outcome, Task
from farm.build.node import run_on_node
from farm.build.placement import Placement, Unplaceable, wants_gpu
from farm.build.reads import ABSENT, PACKAGES, World

MOST_IN_FLIGHT = 2048  # each has a thread on the driver


@dataclass(frozen=True)
class _Sent:
    reads: Mapping[str, str]
    bundle: object


class ClusterExecutor:
    def __init__(
        self, cluster: Cluster, placement: Placement, local: LocalExecutor, world: World, cancelled: threading.Event
    ) -> None:
        self._cluster, self._placement, self._local, self._world = cluster, placement, local, world
        self._cancelled = cancelled
        self._sent: dict[tuple[str, ...], _Sent] = {}
        self._tracing: dict[tuple[str, ...], threading.Lock] = {}
        self.slots = min(int(sum(node.cores for node in placement.nodes())), MOST_IN_FLIGHT) or 1

    def run(self, task: Task, job: Job) -> Outcome:
        """A build goes where it can best be checked. A study can compile anywhere."""
        choose = self._placement.best if task == "build" and job.check else self._placement.fit
        return self._with_files(task, job, choose, is_alone=False)

    def run_alone(self, task: Task, job: Job, on: Node | None = None) -> Outcome:
        """It waits until it can have all the cores of a node: the one given, or else one that best runs its code."""

        def choose(job: Job) -> list[Node]:
            nodes = [node for node in self._placement.fit(job) if node.id == on.id] if on else self._placement.best(job)
            if on and not nodes:
                raise Unplaceable(f"the node {on.name} has left the cluster, or cannot take the job.")
            return nodes[:1]

        return self._with_files(task, job, choose, is_alone=True)

    def nodes(self) -> list[Node]:
        return sorted(self._placement.nodes(), key=lambda node: node.name)

    def cancel(self) -> None:
        self._cancelled.set()
        self._local.cancel()

    def _with_files(self, task: Task, job: Job, choose: Callable[[Job], list[Node]], is_alone: bool) -> Outcome:
        def send(sent: _Sent) -> Outcome:
            return retried(partial(self._attempt, task, job, sent, choose, is_alone))

        key, traced = tuple(job.entry.files), None
        with self._tracing.setdefault(key, threading.Lock()):
            if key not in self._sent and (traced := self._local.run("trace", job)).error is None:
                self._sent[key] = self._share(traced.reads)
        if traced and traced.error is not None:
            return traced
        sent = self._sent[key]
        outcome = send(sent)
        if traced is None:
            if outcome.fault or (outcome.error is None and self._saw_the_same(outcome.reads)):
                # With the places where the driver's Python looked for a module in vain.
                reads = [*outcome.reads, *(read for read, state in sent.reads.items() if state == ABSENT)]
                return replace(outcome, reads={read: self._world.state(read) for read in reads})
            if (traced := self._local.run("trace", job)).error is not None:
                return traced
            if traced.reads != sent.reads:
                outcome = send(self._share(traced.reads))
        differing = [
            read.partition(":")[2]
            for read, state in outcome.reads.items()
            if read != PACKAGES and traced.reads.get(read, state) != state
        ]
        if differing and outcome.error is None:
            fix = "Name files relative to the manifest or to the generator's `__file__`, so that they travel."
            return Outcome(error=f"on {outcome.node} the generator saw another {differing[-1]}. {fix}")
        return replace(outcome, reads=traced.reads)

    def _share(self, reads: Mapping[str, str]) -> _Sent:
        return _Sent(reads, self._cluster.share(self._world.bundle(reads)))

    def _saw_the_same(self, reads: Mapping[str, str]) -> bool:
        return self._world.matches({read: state for read, state in reads.items() if read != PACKAGES})

    def _attempt(
        self, task: Task, job: Job, sent: _Sent, choose: Callable[[Job], list[Node]], is_alone: bool
    ) -> Outcome:
        if self._cancelled.is_set():
            return CANCELLED
        try:
            nodes = choose(job)
            outcome: Outcome = self._cluster.call(
                run_on_node,
                (task, job, sent.bundle, self._cluster.job_environment),
                nodes,
                (nodes[0].cores if is_alone else 1, job.entry.memory),
                lambda: not self._cancelled.is_set() and self._placement.any_alive(nodes),
                gpus=int((is_alone or (task == "build" and job.check)) and wants_gpu(job, nodes)),
            )
        except Unplaceable as error:
            return Outcome(error=str(error), fault="unplaced")
        except Lost as error:
            if error.is_node:
                self._placement.await_news(nodes)
            return Outcome(error=f"the job's worker or node was lost: {error}", fault="lost")
        return replace(outcome, node=next(node.name for node in nodes if node.id == outcome.node))
