"""What to ask of Ray for a task, given what is known of the nodes. Ray then chooses among those that qualify."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from farm.build.executors.cluster.messages import Kind, Needs, View
from farm.build.executors.cluster.node import NATIVE, UNABLE, Fitness
from farm.build.executors.contract import Node, Place, Unplaceable
from farm.plugins.discovery import gpu_features
from farm.plugins.target_spec import TargetSpec
from farm.units import scaled

_ALIASES = {"arm-64": ("arm64", "aarch64"), "arm-32": ("armv7",), "x86-64": ("x86_64", "amd64")}
_MOST_REASONS, _MISSING_S = 10, 45.0

Specs = tuple[TargetSpec, ...]


class Demand(NamedTuple):
    """Tasks with the same one can go to the same nodes."""

    specs: Specs
    memory: int
    place: Place


class Route(NamedTuple):
    needs: Needs
    nodes: tuple[Node, ...]  # that are known to suit. With none, the task waits for one to be started


def labels_for(spec: TargetSpec) -> frozenset[str]:
    name = f"{spec.arch}-{spec.bits}"
    return frozenset((spec.arch, name, *_ALIASES.get(name, ())))


def rank(node: Node, specs: Specs, abilities: Sequence[str]) -> int:
    """Real hardware, then a node labelled for the target, then any emulator. A label alone proves nothing."""
    is_labelled = node.arch_label.lower() in labels_for(specs[0])
    return sum(0 if how == UNABLE else 3 if how == NATIVE else 1 + is_labelled for how in abilities)


class Placement:
    def __init__(self) -> None:
        self.view = View(())
        self.seen: dict[str, Node] = {}  # all that there have been
        self.left_out: dict[str, str] = {}  # why, by the node's name
        self.with_devices: dict[str, Node] = {}
        self._findings: dict[tuple[str, Specs], Fitness] = {}
        self._refused: set[Kind] = set()
        self._missing_until: dict[str, float] = {}

    def see(self, view: View) -> None:
        """A kind that there has been is only at its limit, or about to be replaced."""
        nodes = tuple(node for node in view.nodes if time.monotonic() > self._missing_until.get(node.id, 0))
        self.view = view._replace(nodes=nodes)
        self.seen |= {node.id: node for node in view.nodes}
        self._refused |= {kind for kind in view.refused if not any(map(kind.includes, self.seen.values()))}

    def miss(self, node_id: str) -> None:
        """Ray lists a node that has died for some seconds more."""
        self._missing_until[node_id] = time.monotonic() + _MISSING_S
        self.see(self.view)

    def learn(self, node: Node, specs: Specs, fitness: Fitness) -> None:
        self._findings[node.id, specs] = fitness
        if fitness.unfit:
            self.left_out[node.name] = fitness.unfit
        if fitness.has_devices:
            self.with_devices[node.id] = node

    def give_up_on(self, kind: Kind) -> None:
        self._refused.add(kind)

    def forget_refusals(self) -> None:
        self._refused.clear()

    def knows(self, node_id: str, specs: Specs) -> bool:
        return (node_id, specs) in self._findings

    def accepts(self, node_id: str, demand: Demand, route: Route | None) -> bool:
        """Of a node that took a task before it was known: is its work as good as that of the route's nodes?"""
        found = self._findings[node_id, demand.specs]
        if found.unfit or not (demand.place.runs_code and route and route.nodes):
            return not found.unfit
        return found.abilities.count(UNABLE) <= self._findings[route.nodes[0].id, demand.specs].abilities.count(UNABLE)

    def route(self, demand: Demand) -> Route | None:
        """None while it depends on nodes that have not answered yet. Raises Unplaceable."""
        nodes = [node for node in self.view.nodes if demand.place.node in (None, node.id)]
        known = [node for node in nodes if self.knows(node.id, demand.specs)]
        reasons = {node: self._findings[node.id, demand.specs].unfit or _too_small(node, demand) for node in known}
        fit = [node for node in known if not reasons[node]]
        if not fit and len(known) < len(nodes):
            return None
        # Nodes that are made from the same image would differ from the driver in the same way.
        could_gain = not known or any(not self._findings[node.id, demand.specs].unfit for node in known)
        if demand.place.node is None and could_gain and (wanted := self._kind_to_wait_for(demand, nodes, fit)):
            if any(wanted.includes(node) for node in nodes if node not in reasons):
                return None
            return Route(Needs(1, wanted, frozenset(node.id for node in known if wanted.includes(node))), ())
        if not fit:
            raise Unplaceable(_no_node(demand, reasons))
        return self._among(demand, fit, known)

    def _kind_to_wait_for(self, demand: Demand, nodes: Sequence[Node], fit: Sequence[Node]) -> Kind | None:
        plain = Kind(memory=demand.memory)
        if not self.view.can_grow:
            return None if nodes or plain in self._refused else plain  # someone may be about to start one
        for kind in (*self._preferred_kinds(demand, fit), plain):
            if any(map(kind.includes, fit)):
                return None
            if kind not in self._refused and not any(kind.includes(node) for node in nodes if self._is_out(node)):
                return kind
        return None

    def _is_out(self, node: Node) -> bool:
        return node.name in self.left_out

    def _preferred_kinds(self, demand: Demand, fit: Sequence[Node]) -> Iterator[Kind]:
        if demand.place.runs_code:
            if gpu_features(demand.specs[-1]):
                yield Kind(gpus=1, memory=demand.memory)
            if not any(NATIVE in self._findings[node.id, demand.specs].abilities for node in fit):
                yield Kind(labels_for(demand.specs[0]), memory=demand.memory)

    def _among(self, demand: Demand, fit: Sequence[Node], known: Sequence[Node]) -> Route:
        place, specs, gpus = demand.place, demand.specs, 0
        if place.runs_code:
            # Ray hides a node's GPUs from the call that assessed it. Where it counts none, a job uses what it finds.
            if gpu_features(specs[-1]) and (with_gpus := [node for node in fit if node.gpus >= 1]):
                fit, gpus = with_gpus, 1
            ranks = {node: rank(node, specs, self._findings[node.id, specs].abilities) for node in fit}
            top = max(ranks.values())
            fit = [node for node in fit if ranks[node] == top]
        fit = [node for node in fit if node.id not in place.avoids] or fit
        if place.node:
            cores = 0 if place.only_waits else fit[0].cores if place.is_alone else 1
            return Route(Needs(cores, Kind(gpus=gpus, memory=demand.memory), only=place.node), (fit[0],))
        # By their labels, an autoscaler knows which kind to make more of.
        labels = frozenset(node.arch_label for node in fit)
        kind = Kind(labels if place.runs_code and all(labels) else frozenset(), gpus, demand.memory)
        excluded = frozenset(node.id for node in known if kind.includes(node)) - {node.id for node in fit}
        return Route(Needs(1, kind, excluded), tuple(fit))


def _too_small(node: Node, demand: Demand) -> str | None:
    if demand.memory <= node.memory:
        return None
    return f"it has {scaled(node.memory)}B of memory, and the job's `memory` asks for more."


def _no_node(demand: Demand, reasons: dict[Node, str | None]) -> str:
    if reasons:
        listed = list(reasons.items())[:_MOST_REASONS]
        return "no node can take the job:" + "".join(f"\n  {node.name}: {reason}" for node, reason in listed)
    if demand.place.node:
        return "the job's node has left the cluster."
    memory = f" and {scaled(demand.memory)}B of memory" * bool(demand.memory)
    return f"the cluster has no node with a CPU{memory}, and none has come. Add one, or let its autoscaler."
