"""What every executor offers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from farm.build.job import FrozenJob
from farm.build.tasks import Outcome, Result, Task

MOST_ATTEMPTS = 3
HERE = "here"  # the id of the driver's machine, as a node


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cores: int
    memory: float = 0
    arch_label: str = ""
    gpus: float = 0
    busy: int = field(default=0, compare=False)  # cores, whoever uses them
    cores_of: str = ""  # for a device that is the very machine that it is attached to, the id of that node


class Place(NamedTuple):
    """Where a task should run. By default it takes one core of any node that would build the same bytes."""

    runs_code: bool = False  # so it goes where the job's target can best be run
    node: str | None = None  # the id of the only one that will do
    is_alone: bool = False  # it takes all of that node's cores
    avoids: frozenset[str] = frozenset()  # ids, unless no other node will do
    leaves_blob: bool = False  # its result is a WithBlob, which only tasks of the same executor will need
    only_waits: bool = False  # for a device, so it takes no core


class Load(NamedTuple):
    """What an executor is doing at one moment."""

    nodes: tuple[Node, ...]
    waiting: int
    running: int
    limit: str  # what keeps more from running: one of `activity.LIMITS`
    detail: str = ""


class Executor(Protocol):
    def nodes(self) -> list[Node]:
        """Those that may take tasks now, by name."""

    async def best_nodes(self, job: FrozenJob) -> list[Node]:
        """Those that best run the job's code, once there are any. Raises Unplaceable."""

    async def run(self, task: Task[Result], job: FrozenJob, place: Place) -> Outcome[Result]:
        """A failure is an Outcome, never an exception."""

    def forget(self, sha256: str) -> None:
        """No task will need that blob of a WithBlob again."""

    def ask_for(self, like: Node, count: int) -> None:
        """That many more such nodes would have work."""

    def load(self) -> Load: ...


class Unplaceable(Exception):
    """No node can take the job. The text says why."""


def given_up(outcome: Outcome[Result], attempts: int) -> Outcome[Result]:
    return replace(outcome, attempts=attempts, error=f"{outcome.error}\nIt was tried {attempts} times.")
