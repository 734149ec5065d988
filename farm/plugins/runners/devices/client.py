"""A process's way to a device's link, which it starts if there is none."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from farm.digests import digest
from farm.plugins.credentials import environment_without_credentials
from farm.plugins.remote import DeviceError, RemoteDevice

LINGER_S = 10.0  # on a cluster's node, from its offer until the driver holds it
_ATTEMPTS = 3  # a link may be leaving just as we come


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Waiting for a device does not count towards a job's time limit."""
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, left)


class LinkClient:
    """Its methods raise DeviceError. The owner's link can prompt on the terminal, and ends when the owner closes."""

    def __init__(self, url: str, folder: str, is_owner: bool = False) -> None:
        self._url, self._folder, self._is_owner = url, folder, is_owner
        self._started: subprocess.Popen[bytes] | None = None
        self._turns = 0
        self.last_timed = 0.0
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._connection = self._connect()
                with off_the_clock():
                    self.device: RemoteDevice = self._exchange("describe")
                return
            except (EOFError, OSError) as error:
                if attempt == _ATTEMPTS:
                    raise DeviceError(f"farm cannot hold a connection to the device {url}: {error!r}.") from None
            except BaseException:
                self.close()
                raise

    def call(self, *request: object) -> Any:
        """Of one of `Service`'s methods, by name."""
        try:
            return self._exchange(*request)
        except (EOFError, OSError):
            raise DeviceError(f"the connection to the device {self._url} was ended. Run the command again.") from None

    def tell(self, *request: object) -> None:
        """For tidying, which the link also does for a client that has gone."""
        with suppress(DeviceError):
            self.call(*request)

    @contextmanager
    def turn(self, is_alone: bool = False) -> Iterator[None]:
        if not self._turns:
            with off_the_clock():
                self.call("take_turn", is_alone)
        self._turns += 1
        try:
            yield
        finally:
            self._turns -= 1
            if not self._turns:
                self.tell("end_turn")

    def trouble(self, is_asked: bool) -> str:
        try:
            if is_asked:
                with self.turn():
                    return ""
            return str(self.call("warning"))
        except DeviceError as error:
            return error.message

    def close(self) -> None:
        self._connection.close()
        if self._started:
            self._started.wait()

    def _exchange(self, *request: object) -> Any:
        try:
            self._connection.send(request)
            answer = self._connection.recv()
        except BaseException:
            self._connection.close()  # its answer would be taken for the next one's
            raise
        if isinstance(answer, DeviceError):
            raise answer
        return answer

    def _connect(self) -> Connection:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        path, folder = f"{self._folder}/{digest(self._url.encode())[:12]}", os.open(self._folder, os.O_RDONLY)
        try:
            if os.fstat(folder).st_uid != os.geteuid():
                raise PermissionError(f"{self._folder} is another user's")
            fcntl.flock(folder, fcntl.LOCK_EX)
            with socket.socket(socket.AF_UNIX) as ours:
                if ours.connect_ex(path):
                    self._start_link(path, ours)
                return Connection(ours.detach())
        finally:
            os.close(folder)

    def _start_link(self, path: str, first_client: socket.socket) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            listener.listen(1024)
            first_client.connect(path)
            link = [sys.executable, "-P", "-m", "farm.plugins.runners.devices"]
            self._started = subprocess.Popen(
                [*link, str(listener.fileno()), self._url, str(0 if self._is_owner else LINGER_S)],
                env={name: value for name, value in environment_without_credentials().items() if name != "TMPDIR"},
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=not self._is_owner,
            )
