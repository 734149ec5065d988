"""Checks, times and profiles code on a device."""

from __future__ import annotations

import copy
import io
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO
from weakref import WeakValueDictionary

from farm.digests import digest
from farm.plugins.contracts import CallArguments, DeviceConnection, Library, RunError, Stopwatch
from farm.plugins.discovery import gpu_features
from farm.plugins.remote import RemoteDevice
from farm.plugins.runners.devices.client import LinkClient, off_the_clock
from farm.plugins.runners.devices.transport import Transport, split_url
from farm.plugins.runners.failures import TIMEOUT_S, stopped_after
from farm.plugins.runners.harness import TimedHarnessSession
from farm.plugins.runners.hosted import harness_files
from farm.plugins.runners.process import HarnessProcess, HarnessProgram, Request
from farm.plugins.target_spec import TargetSpec

_WORTH_KEEPING = 1 << 14
_IDLE_S, _WARM_UP_S = 0.05, 0.1  # a governor lowers the clock within the one, and has raised it after the other


_clients: WeakValueDictionary[tuple[RemoteDevice, int], LinkClient] = WeakValueDictionary()


def _client(device: RemoteDevice) -> LinkClient:
    """All of a process's sessions share one, so that they can take turns within one lease."""
    key = device, os.getpid()
    return _clients.get(key) or _clients.setdefault(key, LinkClient(device.url, device.folder))


class DeviceRunner:
    """By itself it handles nothing. `on` gives a copy that runs what one device can."""

    emulated = reaches_gpus = False
    timeout_s = TIMEOUT_S

    def __init__(self, scheme: str, transport: Transport) -> None:
        self.name, self.transport = scheme, transport
        self._device: RemoteDevice | None = None

    def urls(self, url: str) -> Sequence[str]:
        query = "".join(url.partition("?")[1:])
        return [f"{self.name}://{address}{query}" for address in self.transport.addresses(split_url(url)[0])]

    def connect(self, url: str, folder: str, is_owner: bool) -> DeviceConnection:
        return LinkClient(url, folder, is_owner)

    def on(self, device: RemoteDevice) -> DeviceRunner:
        bound = copy.copy(self)
        bound._device, bound.emulated = device, device.is_emulated
        return bound

    def handles(self, target: TargetSpec) -> bool:
        return self._device is not None and self._device.runs(target) and not gpu_features(target)

    def missing(self, target: TargetSpec) -> str | None:
        return None

    def open_session(self, library: Library) -> _DeviceSession:
        assert self._device
        return _DeviceSession(self, library, _client(self._device))

    def install(self, library: Library) -> HarnessProgram:
        system = self._device and self._device.system_for(library.target)
        assert self._device and system
        return _DeviceProgram(_client(self._device), harness_files(system, library))


class _DeviceSession(TimedHarnessSession):
    """From its first stopwatch until it closes, it has the device to itself."""

    def __init__(self, runner: DeviceRunner, library: Library, client: LinkClient) -> None:
        self._client, self._lease = client, ExitStack()
        super().__init__(runner, library, client.device.name)

    def stopwatch(self, arguments: CallArguments) -> Stopwatch:
        self._lease.enter_context(self._client.turn(is_alone=True))
        return self._steadied(super().stopwatch(arguments))

    def copy_stopwatch(self, size: int) -> Stopwatch | None:
        self._lease.enter_context(self._client.turn(is_alone=True))
        return (stopwatch := super().copy_stopwatch(size)) and self._steadied(stopwatch)

    def close(self) -> None:
        with self._lease:
            super().close()

    def _steadied(self, stopwatch: Stopwatch) -> Stopwatch:
        """Calls that ended on a throttled device are timed once more, for less long."""
        client = self._client

        def on_a_cool_device(calls: int, seconds: float) -> list[float]:
            with off_the_clock():
                client.call("cool")
            if client.device.needs_warming and time.monotonic() > client.last_timed + _IDLE_S:
                stopwatch(calls, _WARM_UP_S)
            times, client.last_timed = stopwatch(calls, seconds), time.monotonic()
            return times

        def steady(calls: int, seconds: float) -> list[float]:
            times = on_a_cool_device(calls, seconds)
            return on_a_cool_device(calls, seconds / 2) if client.call("is_throttled") else times

        return steady


class _DeviceProgram:
    def __init__(self, client: LinkClient, files: Mapping[str, bytes]) -> None:
        self._client, self._files = client, files

    def start(self, options: Sequence[str], variables: Mapping[str, str]) -> HarnessProcess:
        asked = {name: os.environ[name] for name in ("HL_NUM_THREADS",) if name in os.environ}
        return _DeviceProcess(self._client, self._files, {**asked, **variables})

    def close(self) -> None:
        """Its files go as soon as it has started."""


class _DeviceProcess:
    def __init__(self, client: LinkClient, files: Mapping[str, bytes], variables: Mapping[str, str]) -> None:
        self._client, self._files, self._variables = client, files, variables
        self._number, self._ending = 0, (0, "")

    @contextmanager
    def ask(self, request: Request, limit_s: float | None) -> Iterator[IO[bytes]]:
        call = self._client.call
        with self._client.turn():
            self._number = self._number or call("start", self._files, self._variables)
            for is_large, parts in itertools.groupby(request, lambda part: len(part) >= _WORTH_KEEPING):
                for part in parts if is_large else [b"".join(parts)]:
                    if not is_large:
                        call("feed", self._number, part)
                    elif not call("feed_kept", self._number, sha256 := digest(part), None):
                        call("feed_kept", self._number, sha256, bytes(part))
            records, ending, is_late = call("reply", self._number, limit_s)
        if is_late:
            raise RunError(stopped_after(limit_s or 0))
        self._ending = ending or self._ending
        yield io.BytesIO(records)

    def ending(self) -> tuple[int, str]:
        return self._ending

    def stop(self) -> None:
        if self._number:
            self._client.tell("stop", self._number)
