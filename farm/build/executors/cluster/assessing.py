"""Asks each node, once for each target, what it has installed and how it would run that target's code."""

from __future__ import annotations

import pickle
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from farm.build.executors.cluster.messages import Answer, Call, Cancel, Needs, NoAnswer, Request
from farm.build.executors.cluster.node import Assess, Fitness
from farm.build.executors.cluster.placement import Placement, Specs
from farm.build.executors.contract import Node
from farm.build.toolchain import toolchain_for

_STRAGGLER_S, _LIMIT_S, _UNSEEN_S = 5.0, 120.0, 5.0
_MOST_LOSSES = 2  # a worker may be lost while its node is well


class _Question(NamedTuple):
    node: Node
    targets: tuple[Specs, ...]
    asked: float


class Assessor:
    def __init__(self, placement: Placement, send: Callable[[Request], None], numbers: Iterator[int]) -> None:
        self._placement, self._send, self._numbers = placement, send, numbers
        self._questions: dict[int, _Question] = {}
        self._asked: set[tuple[str, Specs]] = set()
        self._losses: Counter[str] = Counter()
        self._first_answers: dict[Specs, float] = {}
        self._missed_since: dict[str, float] = {}

    def assess(self, targets: Collection[Specs]) -> None:
        for node in self._placement.view.nodes:
            if new := tuple(specs for specs in targets if (node.id, specs) not in self._asked):
                self._asked.update((node.id, specs) for specs in new)
                request = Assess(new, {specs[0].arch: toolchain_for(specs[0].arch) for specs in new})
                self._questions[number := next(self._numbers)] = _Question(node, new, time.monotonic())
                self._send(Call(number, Needs(0, only=node.id), pickle.dumps(request)))

    def is_settled(self, specs: Specs) -> bool:
        """Whether enough is known to start. The best node may be the last to answer, but one may also hang."""
        if time.monotonic() > self._first_answers.get(specs, float("inf")) + _STRAGGLER_S:
            return True
        return all(self._placement.knows(node.id, specs) for node in self._placement.view.nodes)

    def has_gone(self, node_id: str) -> bool:
        """A node can answer a call before it is in our view."""
        if any(node.id == node_id for node in self._placement.view.nodes):
            return False
        return time.monotonic() > self._missed_since.setdefault(node_id, time.monotonic()) + _UNSEEN_S

    def receive(self, reply: Answer | NoAnswer) -> bool:
        """False if it answers none of our questions."""
        if (question := self._questions.pop(reply.number, None)) is None:
            return False
        if isinstance(reply, NoAnswer):
            self._losses[question.node.id] += 1
            if self._losses[question.node.id] < _MOST_LOSSES:
                self._asked -= {(question.node.id, specs) for specs in question.targets}
            else:
                self._leave_out(question, f"it did not answer: {reply.cause}")
        elif reply.error:
            self._leave_out(
                question, f"farm is missing there, or is another version ({reply.error}). Install the same."
            )
        else:
            self._learn(question, pickle.loads(reply.answer))
        return True

    def end_overdue(self) -> None:
        alive = {node.id for node in self._placement.view.nodes}
        for number, question in list(self._questions.items()):
            if question.node.id not in alive or time.monotonic() > question.asked + _LIMIT_S:
                del self._questions[number]
                self._send(Cancel(number))
                if question.node.id in alive:
                    self._leave_out(
                        question, "it did not answer. It and this machine must be able to reach each other."
                    )

    def _leave_out(self, question: _Question, reason: str) -> None:
        self._learn(question, [Fitness(reason)] * len(question.targets))

    def _learn(self, question: _Question, findings: list[Fitness]) -> None:
        for specs, fitness in zip(question.targets, findings, strict=True):
            self._placement.learn(question.node, specs, fitness)
            self._first_answers.setdefault(specs, time.monotonic())
