"""Phones and boards as nodes. A task for one runs on the machine that it is attached to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from farm.build.executors.attaching import Examine, OnDevice, attach, private_folder
from farm.build.executors.contract import HERE, Executor, Load, Node, Place, Unplaceable
from farm.build.job import FrozenJob
from farm.build.tasks import Outcome, Result, Task
from farm.plugins.discovery import device_runner
from farm.plugins.remote import LONGEST_WAIT_S, RemoteDevice
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec
from farm.project import ManifestTarget, UsageError

if TYPE_CHECKING:
    from farm.plugins.contracts import DeviceConnection


class DeviceRequest(NamedTuple):
    urls: Sequence[str] = ()
    must_fit: bool = False  # they were named for this command, so it is a mistake if none runs any job


NO_DEVICES = DeviceRequest()


@dataclass
class _Attached:
    device: RemoteDevice
    node: Node
    host: Executor
    host_id: str
    tasks: int = 0
    has_measured: bool = False
    lost: str = ""

    def runs(self, spec: TargetSpec) -> bool:
        return device_runner(self.device.url).on(self.device).handles(spec)

    def fit(self, specs: Sequence[TargetSpec]) -> tuple[int, ...]:
        """The user's own are best, then real hardware, then what runs most versions, then the target's own system."""
        is_own = self.device.systems[0].target.os == specs[0].os
        return self.host_id == HERE, not self.device.is_emulated, sum(map(self.runs, specs)), is_own


class DeviceExecutor:
    def __init__(self) -> None:
        self._attached: list[_Attached] = []
        self._connections: list[DeviceConnection] = []
        self._best: dict[tuple[TargetSpec, ...], list[_Attached]] = {}
        self._warnings: list[str] = []

    def attach(self, request: DeviceRequest, local: Executor, targets: Collection[ManifestTarget]) -> None:
        """Connects to this machine's, once. Raises UsageError if none can serve, and otherwise only warns."""
        if not request.urls or self._connections:
            return
        self._connections, faults = attach(request.urls, private_folder(), is_owner=True)
        self.add([each.device for each in self._connections], faults, local, local.nodes()[0])
        specs = [spec for target in targets for spec in target.specs]
        idle = [_unfit(each.device, specs) for each in self._attached if specs and not any(map(each.runs, specs))]
        if (faults or request.must_fit) and len(idle) == len(self._attached):
            raise UsageError("\n".join(faults + idle))
        self._warnings += idle

    def add(self, devices: Iterable[RemoteDevice], faults: Iterable[str], host: Executor, node: Node) -> None:
        suffix = "" if node.id == HERE else f" on {node.name}"
        for device in devices:
            cores, shared = (node.cores, node.id) if device.is_its_host else (1, "")
            own = Node(f"{node.id} {device.url}", device.url + suffix, cores, cores_of=shared)
            self._attached.append(_Attached(device, own, host, node.id))
        self._warnings += [f"on {node.name}, {fault}" if suffix else fault for fault in faults]
        self._best.clear()

    @property
    def attached(self) -> list[RemoteDevice]:
        return [each.device for each in self._attached]

    def best_for(self, target: ManifestTarget, is_local: bool = False) -> list[RemoteDevice]:
        """Lost ones count, so that their work never passes unseen to an emulator."""
        return [each.device for each in self._fittest(target.specs) if each.host_id == HERE or not is_local]

    @property
    def warnings(self) -> list[str]:
        told = (each.trouble(is_asked=False) for each in self._connections)
        return list(dict.fromkeys(filter(None, (*self._warnings, *(each.lost for each in self._attached), *told))))

    def nodes(self) -> list[Node]:
        return [
            replace(each.node, busy=min(each.tasks, 1) * each.node.cores) for each in self._attached if not each.lost
        ]

    async def best_nodes(self, job: FrozenJob) -> list[Node]:
        return [each.node for each in self._usable(job, None)]

    async def run(self, task: Task[Result], job: FrozenJob, place: Place) -> Outcome[Result]:
        """A task that fails on a device that has gone moves to another, unless it asked for that one."""
        job = replace(job, limits=replace(job.limits, waiting_s=LONGEST_WAIT_S))
        while True:
            try:
                chosen = min(self._usable(job, place.node), key=lambda each: each.tasks)
            except Unplaceable as error:
                return Outcome(error=str(error), fault="unplaced")
            is_shared = place.is_alone and chosen.device.is_its_host
            at = Place(node=chosen.host_id, is_alone=is_shared, only_waits=place.is_alone and not is_shared)
            chosen.tasks, chosen.has_measured = chosen.tasks + 1, chosen.has_measured or place.is_alone
            try:
                outcome = await chosen.host.run(OnDevice(task, chosen.device), job, at)
                if outcome.error and not chosen.lost:
                    chosen.lost = await self._why_lost(chosen, job)
            finally:
                chosen.tasks -= 1
            if not (outcome.error and chosen.lost):
                return replace(outcome, node=chosen.node.name) if place.is_alone else outcome

    def forget(self, sha256: str) -> None:
        """Blobs stay with the executor that made them."""

    def ask_for(self, like: Node, count: int) -> None:
        """There are no more."""

    def load(self) -> Load:
        """A check counts as its host's work."""
        measuring = {each.node for each in self._attached if each.has_measured}
        nodes = [node for node in self.nodes() if node in measuring]
        return Load(tuple(nodes), 0, sum(node.busy > 0 for node in nodes), "devices")

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def _fittest(self, specs: tuple[TargetSpec, ...]) -> list[_Attached]:
        if specs not in self._best:
            able = [each for each in self._attached if any(map(each.runs, specs))]
            top = max((each.fit(specs) for each in able), default=None)
            self._best[specs] = [each for each in able if each.fit(specs) == top]
        return self._best[specs]

    def _usable(self, job: FrozenJob, node_id: str | None) -> list[_Attached]:
        chosen = [each for each in self._fittest(job.target.specs) if node_id in (None, each.node.id)]
        if usable := [each for each in chosen if not each.lost]:
            return usable
        raise Unplaceable("\n".join(each.lost for each in chosen))

    async def _why_lost(self, attached: _Attached, job: FrozenJob) -> str:
        patient = replace(job, limits=replace(job.limits, seconds=LONGEST_WAIT_S))
        found = await attached.host.run(
            Examine(attached.device), patient, Place(node=attached.host_id, only_waits=True)
        )
        if found.fault == "unplaced":
            return f"the device {attached.node.name} was lost: {found.error}"
        return found.result or ""


def _unfit(device: RemoteDevice, specs: Iterable[TargetSpec]) -> str:
    own = format_target(device.systems[0].target)
    lacks = next((device.lacks(spec) for spec in specs if device.system_for(spec)), None)
    cause = f"it lacks {', '.join(lacks)}" if lacks else f"it is {own}"
    fix = f"Add the target {format_target(device.best_target)}, or choose another device."
    return f"the device {device.url} runs none of the targets: {cause}. {fix}"
