"""Hands tasks to Ray in batches, keeps enough of them waiting there, and tries again what is lost."""

from __future__ import annotations

import asyncio
import itertools
import pickle
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from farm.build.blobs import Blobs
from farm.build.executors.attaching import Hold, Offer, private_folder
from farm.build.executors.cluster import messages
from farm.build.executors.cluster.assessing import Assessor
from farm.build.executors.cluster.blob_store import BlobStore
from farm.build.executors.cluster.connection import Connection
from farm.build.executors.cluster.messages import Answer, Call, Kind, Needs, NoAnswer, Reply
from farm.build.executors.cluster.node import Batch
from farm.build.executors.cluster.placement import Demand, Placement, Specs
from farm.build.executors.cluster.queues import Queue, Sent, Work, load_of
from farm.build.executors.contract import MOST_ATTEMPTS, Load, Node, Place, Unplaceable, given_up
from farm.build.job import FrozenJob
from farm.build.tasks import OpenJob, Outcome, Result, Task, brought_home
from farm.plugins.remote import RemoteDevice
from farm.project import UsageError

# A call costs Ray some milliseconds, but a lost node loses a batch for each core. So batches grow with the cluster.
_CALLS_A_SECOND, _SHORTEST_BATCH_S, _LONGEST_BATCH_S, _LARGEST_BATCH = 40, 1.0, 10.0, 32
_SHOWN_TO_AUTOSCALER = 512  # calls for each kind of node, beyond those that keep today's cores busy
_MOST_LOST_NODES = 8  # for one task. It is seldom the task's doing, and machines that are cheap go often
_LOOK_S, _JOINING_S, _SILENCE_S, _NO_NODE_S = 0.5, 90.0, 30.0, 600.0
_OFFER_S = 300.0


class ClusterExecutor:
    def __init__(self, connection: Connection, blobs: Blobs) -> None:
        self.failure: str | None = None  # of the cluster as a whole
        self._connection, self._blobs = connection, blobs
        self._numbers = itertools.count()
        self._placement = Placement()
        self._assessor = Assessor(self._placement, connection.send, self._numbers)
        self._store = BlobStore(blobs, connection.send)
        self._queues: dict[Demand, Queue] = {}
        self._sent: dict[int, Sent] = {}
        self._asks: set[int] = set()  # calls that only a new node can take
        self._offers: dict[int, Answer | NoAnswer | None] = {}
        self._holds: list[int] = []
        self._has_joined = self._is_looking = False
        self._looked = self._heard = 0.0
        self._news = asyncio.Event()

    @property
    def warnings(self) -> list[str]:
        return [f"the node {name} was left out: {reason}" for name, reason in sorted(self._placement.left_out.items())]

    def nodes(self) -> list[Node]:
        return [node for node in self._placement.view.nodes if node.name not in self._placement.left_out]

    async def best_nodes(self, job: FrozenJob) -> list[Node]:
        demand = _demand(job, Place(runs_code=True))
        while not (
            (route := self._assessor.is_settled(demand.specs) and self._placement.route(demand)) and route.nodes
        ):
            if (outcome := await self.run(OpenJob(), job, demand.place)).error:
                raise Unplaceable(outcome.error)
        return list(route.nodes)

    async def offers(self, targets: Collection[Specs]) -> list[tuple[Node, list[RemoteDevice], list[str]]]:
        """Gives each node that has devices, with those that answer and the faults of the rest."""
        while not (self._has_joined and (self.failure or all(map(self._assessor.is_settled, targets)))):
            self._assessor.assess(targets)
            await asyncio.sleep(_LOOK_S / 25)
        asked = {next(self._numbers): node for node in self._placement.with_devices.values()}
        self._offers, deadline = dict.fromkeys(asked), time.monotonic() + _OFFER_S
        for number, node in asked.items():
            self._connection.send(Call(number, Needs(0, only=node.id), pickle.dumps(Offer(private_folder()))))
        while not (all(self._offers.values()) or self.failure or time.monotonic() > deadline):
            await asyncio.sleep(_LOOK_S / 25)
        found = [(node, *_offered(self._offers[number])) for number, node in asked.items()]
        for node, devices, _ in found:
            if devices:
                self._holds.append(number := next(self._numbers))
                self._connection.send(Call(number, Needs(0, only=node.id), pickle.dumps(Hold(devices))))
        return found

    def release_devices(self) -> None:
        while self._holds:
            self._connection.send(messages.Cancel(self._holds.pop()))

    async def run(self, task: Task[Result], job: FrozenJob, place: Place) -> Outcome[Result]:
        if self.failure:
            return Outcome(error=self.failure, fault="unplaced")
        if (queue := self._queues.get(demand := _demand(job, place))) is None:
            queue = self._queues[demand] = Queue(demand, job.target.text)
        queue.waiting.append(work := Work(task, job, asyncio.get_running_loop().create_future()))
        queue.unfinished += 1
        self._news.set()
        try:
            return await work.done
        finally:
            queue.unfinished -= 1

    def forget(self, sha256: str) -> None:
        self._store.forget(sha256)

    def ask_for(self, like: Node, count: int) -> None:
        view, labels = self._placement.view, frozenset(filter(None, [like.arch_label]))
        needs = Needs(like.cores, Kind(labels, min(int(like.gpus), 1)), frozenset(node.id for node in view.nodes))
        while view.can_grow and len(self._asks) < count:
            self._asks.add(number := next(self._numbers))
            self._connection.send(Call(number, needs, pickle.dumps(Batch())))

    def load(self) -> Load:
        load = load_of([queue for queue in self._queues.values() if queue.unfinished], self.nodes())
        return load if self._has_joined else load._replace(limit="joining")

    async def serve(self) -> None:
        """The one loop, until it is cancelled. Raises UsageError if the cluster cannot be joined."""
        loop, self._heard = asyncio.get_running_loop(), time.monotonic()
        self._placement.forget_refusals()

        async def tick() -> None:
            while True:
                await asyncio.sleep(_LOOK_S / 2)
                self._news.set()

        loop.add_reader(self._connection.fileno(), self._news.set)
        ticking = asyncio.create_task(tick())
        try:
            while not self.failure:
                for reply in self._connection.replies():
                    self._heard = time.monotonic()
                    self._receive(reply)
                self._look()
                for queue in list(self._queues.values()):
                    self._feed(queue)
                self._news.clear()
                await self._news.wait()
        finally:
            ticking.cancel()
            loop.remove_reader(self._connection.fileno())
            while self._asks:
                self._connection.send(messages.Cancel(self._asks.pop()))
        if not self._has_joined:
            raise UsageError(self.failure)
        for queue in self._queues.values():
            self._fail(queue, self.failure)
        await asyncio.Future()

    def close(self) -> None:
        self._connection.is_lost = bool(self.failure and self._has_joined)
        self._connection.close()

    def _look(self) -> None:
        """The loop does this just after reading, so that a pause of our own is not taken for the head's."""
        now = time.monotonic()
        if not self._is_looking and now >= self._looked + _LOOK_S:
            self._is_looking, self._looked = True, now
            self._connection.send(messages.Look())
        elif (silence := now - max(self._looked, self._heard)) > (_SILENCE_S if self._has_joined else _JOINING_S):
            self._receive(messages.Failed(f"it has not answered for {silence:.0f} s. Check its head, and the network."))

    def _receive(self, reply: Reply) -> None:
        match reply:
            case messages.Failed(cause) if self._has_joined:
                kept = "Finished work is kept, and the next run does the rest."
                self.failure = f"the Ray cluster `{self._connection.address}` was lost: {cause} {kept}"
            case messages.Failed(cause):
                self.failure = f"cannot use the Ray cluster `{self._connection.address}`: {cause}"
            case messages.View():
                self._has_joined, self._is_looking = True, False
                self._placement.see(reply)
                self._assessor.end_overdue()
                self._reconsider()
            case Answer(number) | NoAnswer(number):
                self._asks.discard(number)
                if sent := self._sent.get(number):
                    self._settle(sent, reply)
                elif number in self._offers:
                    self._offers[number] = (
                        reply._replace(answer=bytes(reply.answer)) if isinstance(reply, Answer) else reply
                    )
                elif self._assessor.receive(reply):
                    self._reconsider()

    def _reconsider(self) -> None:
        """Something more is known of the nodes."""
        for queue in self._queues.values():
            queue.is_routed = False

    def _feed(self, queue: Queue) -> None:
        if not (queue.waiting or queue.sent):
            del self._queues[queue.demand]
        elif self._has_joined and not self.failure:
            if not queue.is_routed:
                self._route(queue)
            if queue.route and queue.waiting:
                self._top_up(queue, queue.route.needs)

    def _top_up(self, queue: Queue, needs: Needs) -> None:
        """As many calls wait as run, so that a worker always has its next. Targets on the same nodes share them."""
        rivals = [each for each in self._queues.values() if each.waiting and each.route and each.route.needs == needs]
        share = len(queue.waiting) / sum(len(each.waiting) for each in rivals)
        most = 2 * queue.slots + _SHOWN_TO_AUTOSCALER * (self._placement.view.can_grow or not queue.slots)
        while queue.waiting and len(queue.sent) < share * most:
            self._send(queue, needs, share * queue.slots)

    def _route(self, queue: Queue) -> None:
        demand, now, queue.is_routed = queue.demand, time.monotonic(), True
        self._assessor.assess({each.specs for each in self._queues})
        if queue.route and now > (queue.without_nodes_since or now) + _NO_NODE_S:
            self._placement.give_up_on(queue.route.needs.kind)
            queue.without_nodes_since = now
        try:
            queue.route = self._placement.route(demand) if self._assessor.is_settled(demand.specs) else None
        except Unplaceable as error:
            queue.route = None
            self._fail(queue, str(error))
        queue.slots = sum(node.cores for node in queue.route.nodes) if queue.route else 0
        queue.without_nodes_since = None if queue.slots else queue.without_nodes_since or now
        if not queue.route:
            return
        asked = {sent.call.needs for sent in queue.sent.values()} - {queue.route.needs}
        unmet = {needs for needs in asked if not any(map(needs.are_met_by, self._placement.view.nodes))}
        for sent in list(queue.sent.values()):
            if sent.early:
                self._settle(sent, sent.early)
            elif sent.call.needs in unmet:  # Ray would wait for ever
                self._withdraw(sent)
                queue.waiting.extendleft(reversed(sent.work))

    def _send(self, queue: Queue, needs: Needs, slots: float) -> None:
        """Batches shrink towards the end, so that the last cores finish together. What was lost goes alone."""
        place, work = queue.demand.place, [queue.waiting.popleft()]
        seconds = min(max(queue.slots / _CALLS_A_SECOND, _SHORTEST_BATCH_S), _LONGEST_BATCH_S)
        size = min(seconds / queue.mean_s, (len(queue.waiting) + 1) / max(slots, 1), _LARGEST_BATCH)
        if queue.slots and not (place.leaves_blob or place.node or work[0].attempts > 1):
            work += (queue.waiting.popleft() for _ in range(int(size) - 1))
        small, stored = self._store.for_call({sha256 for each in work for sha256 in each.job.blobs})
        tasks = tuple((each.task, each.job) for each in work)
        batch = Batch(tasks, self._connection.job_environment, small, tuple(stored), place.leaves_blob, seconds)
        number = next(self._numbers)
        call = Call(
            number, needs, pickle.dumps(batch), tuple(stored.values()), str(number) if place.leaves_blob else None
        )
        self._connection.send(call)
        self._sent[number] = queue.sent[number] = Sent(queue, call._replace(request=b""), work)

    def _withdraw(self, sent: Sent, is_answered: bool = False) -> None:
        del self._sent[sent.call.number], sent.queue.sent[sent.call.number]
        if not is_answered:
            self._connection.send(messages.Cancel(sent.call.number))
        if sent.call.store_as:
            self._connection.send(messages.Forget(sent.call.store_as))

    def _fail(self, queue: Queue, error: str) -> None:
        for sent in list(queue.sent.values()):
            self._withdraw(sent)
            queue.waiting += sent.work
        while queue.waiting:
            queue.waiting.pop().end(Outcome(error=error, fault="unplaced"))

    def _settle(self, sent: Sent, reply: Answer | NoAnswer) -> None:
        """A new node takes tasks at once, but its answers count only once it is known to be fit."""
        queue = sent.queue
        if isinstance(reply, Answer) and not self._placement.knows(reply.node, queue.demand.specs):
            if not self._assessor.has_gone(reply.node):
                sent.early = reply._replace(answer=bytes(reply.answer))
                return
            reply = NoAnswer(reply.number, "it left before it could be checked", "node")
        if isinstance(reply, Answer) and not self._placement.accepts(reply.node, queue.demand, queue.route):
            self._withdraw(sent, is_answered=True)
            queue.waiting.extendleft(reversed(sent.work))
        elif isinstance(reply, Answer) and not reply.error:
            self._deliver(sent, self._placement.seen[reply.node].name, pickle.loads(reply.answer))
        else:
            self._withdraw(sent, is_answered=True)
            no_answer = reply if isinstance(reply, NoAnswer) else NoAnswer(reply.number, reply.error, "worker")
            for work in sent.work:
                self._after_loss(queue, work, _outcome_of(no_answer), is_node=no_answer.lost == "node")

    def _deliver(self, sent: Sent, node: str, outcomes: list[Outcome[Any]]) -> None:
        queue, now = sent.queue, time.perf_counter()
        if (name := sent.call.store_as) and (left := outcomes[0].result):
            self._store.note_left(left.sha256, name)
            sent.call = sent.call._replace(store_as=None)
        self._withdraw(sent, is_answered=True)
        queue.waiting.extendleft(reversed(sent.work[len(outcomes) :]))
        for work, outcome in zip(sent.work, outcomes, strict=False):
            outcome = replace(outcome, node=node, ended=now + outcome.ended, attempts=work.attempts)
            if outcome.fault == "lost":
                self._after_loss(queue, work, outcome, is_node=False)
            else:
                queue.mean_s += (max(outcome.seconds, 1e-3) - queue.mean_s) / 4
                work.end(outcome if name else brought_home(outcome, self._blobs))

    def _after_loss(self, queue: Queue, work: Work, outcome: Outcome[Any], is_node: bool) -> None:
        attempts = work.attempts
        work.lost_nodes, work.lost_processes = work.lost_nodes + is_node, work.lost_processes + (not is_node)
        if is_node and queue.demand.place.node:
            self._placement.miss(queue.demand.place.node)
            self._reconsider()
        if outcome.fault == "no blob":
            work.end(outcome)
        elif work.lost_processes >= MOST_ATTEMPTS or work.lost_nodes >= _MOST_LOST_NODES:
            work.end(given_up(outcome, attempts))
        else:
            queue.waiting.appendleft(work)


def _offered(reply: Answer | NoAnswer | None) -> tuple[list[RemoteDevice], list[str]]:
    if isinstance(reply, Answer) and not reply.error:
        offer: tuple[list[RemoteDevice], list[str]] = pickle.loads(reply.answer)
        return offer
    cause = reply.error if isinstance(reply, Answer) else reply.cause if reply else "it did not answer"
    return [], [f"the devices could not be listed: {cause}"]


def _demand(job: FrozenJob, place: Place) -> Demand:
    return Demand(job.target.specs, job.limits.memory or 0, place)


def _outcome_of(reply: NoAnswer) -> Outcome[Any]:
    if reply.lost == "room":
        fix = "Free some of the disk that holds Ray's temporary folder, here and on the nodes."
        return Outcome(error=f"Ray's object store is full, and so is the disk that it spills to. {fix}", fault="lost")
    error = f"the job's worker or node was lost: {reply.cause}"
    return Outcome(error=error, fault="no blob" if reply.lost == "blob" else "lost")
