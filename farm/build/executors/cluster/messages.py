"""What the driver and its relay tell each other."""

from __future__ import annotations

from typing import Literal, NamedTuple

from farm.build.executors.contract import Node

ARCH_LABEL = "farm/arch"


class Kind(NamedTuple):
    """A kind of node, in the terms in which an autoscaler chooses one."""

    arch_labels: frozenset[str] = frozenset()  # any of them; or anything, if there are none
    gpus: int = 0
    memory: int = 0

    def includes(self, node: Node) -> bool:
        is_labelled = not self.arch_labels or node.arch_label in self.arch_labels
        return is_labelled and node.gpus >= self.gpus and node.memory >= self.memory


class Needs(NamedTuple):
    """Nodes are ruled out rather than named, so that one which joins or is yet to be made can take the call."""

    cores: int
    kind: Kind = Kind()
    excluded: frozenset[str] = frozenset()
    only: str | None = None

    def are_met_by(self, node: Node) -> bool:
        return self.only in (None, node.id) and node.id not in self.excluded and self.kind.includes(node)


class Call(NamedTuple):
    number: int
    needs: Needs
    request: bytes  # for `node.serve`
    blobs: tuple[str, ...] = ()  # by the names that they are stored under
    store_as: str | None = None  # the blob that it leaves


class Cancel(NamedTuple):
    number: int


class Store(NamedTuple):
    """In Ray's object store, from which each node fetches it once."""

    name: str
    contents: bytes


class Forget(NamedTuple):
    name: str


class Look(NamedTuple):
    """It is answered by a View."""


class Admitted(NamedTuple):
    """The head has answered and accepted us."""


class Failed(NamedTuple):
    cause: str


class View(NamedTuple):
    nodes: tuple[Node, ...]  # those that are alive and have a core
    can_grow: bool = False
    refused: frozenset[Kind] = frozenset()  # asked for, and not to be had from the autoscaler


class Answer(NamedTuple):
    number: int
    node: str
    answer: bytes | memoryview
    error: str = ""  # that kept the node from giving one


class NoAnswer(NamedTuple):
    number: int
    cause: str
    lost: Literal["worker", "node", "blob", "room"]


Request = Call | Cancel | Store | Forget | Look
Reply = Admitted | Failed | View | Answer | NoAnswer
