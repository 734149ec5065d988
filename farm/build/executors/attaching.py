"""Connects to the devices that a machine has been given, on the driver or on a cluster's node."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic

from farm.build.tasks import Result, Task
from farm.plugins.discovery import device_runner
from farm.plugins.remote import DEVICES_VARIABLE, DeviceError, RemoteDevice, urls_in, using

if TYPE_CHECKING:
    from farm.build.worker.loaded_job import LoadedJob
    from farm.plugins.contracts import DeviceConnection


def private_folder() -> str:
    """Its maker does not create it. It is short, since a socket's path may hold about a hundred bytes."""
    return f"/tmp/farm-{os.urandom(12).hex()}"


def attach(urls: Sequence[str], folder: str, is_owner: bool) -> tuple[list[DeviceConnection], list[str]]:
    """Also says why each of the rest failed. It takes one at a time, since each may ask for a password."""
    connections: dict[str, DeviceConnection] = {}
    faults = []
    for given in urls:
        try:
            each = device_runner(given).urls(given)
        except DeviceError as error:
            faults.append(error.message)
            continue
        for url in each:
            try:
                connections[url] = connections.get(url) or device_runner(url).connect(url, folder, is_owner)
            except DeviceError as error:
                faults.append(error.message)
    return list(connections.values()), faults


@dataclass(frozen=True)
class Offer:
    """Asks a node for the devices that its own environment names."""

    folder: str

    def __call__(self) -> tuple[list[RemoteDevice], list[str]]:
        connections, faults = attach(urls_in(os.environ.get(DEVICES_VARIABLE, "")), self.folder, is_owner=False)
        for connection in connections:
            connection.close()
        return [connection.device for connection in connections], faults


def _connected(device: RemoteDevice) -> closing[DeviceConnection]:
    return closing(device_runner(device.url).connect(device.url, device.folder, is_owner=False))


@dataclass(frozen=True)
class Hold:
    """Keeps a node's connections open between tasks, until it is cancelled or the driver goes."""

    devices: Sequence[RemoteDevice]

    def __call__(self) -> None:
        with ExitStack() as connections:
            for device in self.devices:
                with suppress(DeviceError):  # its next task says why
                    connections.enter_context(_connected(device))
            threading.Event().wait()


@dataclass(frozen=True)
class OnDevice(Generic[Result]):
    """Performs a task with a device, and fails at once if that is known to have gone."""

    task: Task[Result]
    device: RemoteDevice

    @property
    def modules(self) -> tuple[str, ...]:
        return getattr(self.task, "modules", ())

    def perform(self, job: LoadedJob) -> Result:
        with _connected(self.device), using(self.device):
            return self.task.perform(job)


@dataclass(frozen=True)
class Examine:
    """Says why a device does not answer, or gives nothing."""

    device: RemoteDevice

    def perform(self, job: LoadedJob) -> str:
        try:
            with _connected(self.device) as connection:
                return connection.trouble(is_asked=True)
        except DeviceError as error:
            return error.message
