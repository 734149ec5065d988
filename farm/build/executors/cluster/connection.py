"""The driver's side of the relay."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from farm.build.executors.cluster.channel import Channel
from farm.build.executors.cluster.environment import MANY_HOSTS, QUIET, TUNED, private_environment
from farm.build.executors.cluster.messages import Admitted, Failed, Reply, Request
from farm.plugins.credentials import environment_without_credentials
from farm.plugins.remote import DEVICES_VARIABLE
from farm.project import UsageError

_CONNECT_S, _LEAVE_S = 5.0, 10.0
_MOST_AT_ONCE = 32


def _reach(address: str) -> dict[str, str]:
    """Fails in seconds where Ray would retry for minutes. Gives the variables for joining that cluster."""
    if address == "auto":
        return {}
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname is None or parts.port is None or parts.path:
            raise ValueError
        with socket.create_connection((parts.hostname, parts.port), timeout=_CONNECT_S) as connection:
            is_loopback = connection.getpeername()[0] in ("127.0.0.1", "::1")
    except ValueError:
        fix = "Give the HOST:PORT that its nodes join (the port is usually 6379), `auto` or `local`."
        raise UsageError(f"`{address}` is not a cluster's address. {fix}") from None
    except OSError as error:
        raise UsageError(
            f"no Ray cluster answers at {address}: {error.strerror or error}. "
            "Check --cluster and RAY_ADDRESS, or use `--cluster local`."
        ) from None
    return {MANY_HOSTS: os.environ.get(MANY_HOSTS, "0") if is_loopback else "1"}


class Connection:
    """`address` is a running cluster's, or `local` for a private Ray that lasts until `close`."""

    def __init__(self, address: str) -> None:
        """Returns once the head has admitted us, while the relay goes on to join. Raises UsageError."""
        self.is_lost = False
        self.address, is_private = address, address == "local"
        self.job_environment = {"HOME": str(Path.home())} if is_private else {}
        variables = {} if is_private else {**QUIET, **_reach(address)}
        with contextlib.ExitStack() as cleanup:
            # Ray's sockets lie in here, and a socket's path may hold about a hundred bytes.
            parent = None if len(tempfile.gettempdir()) < 16 else "/tmp"
            folder = cleanup.enter_context(tempfile.TemporaryDirectory("", "farm-", parent, ignore_cleanup_errors=True))
            if is_private:
                # Its jobs share GPUs as local ones do.
                variables = private_environment(Path(folder)) | {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
            self._start(folder, variables)
            cleanup.callback(self._stop)
            if not isinstance(reply := self._receive(), Admitted):
                raise UsageError(f"cannot use the Ray cluster `{address}`: {getattr(reply, 'cause', '')}")
            self._cleanup = cleanup.pop_all()

    def _start(self, folder: str, variables: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        inherited = environment_without_credentials()
        for ours_alone in ("RAY_ADDRESS", DEVICES_VARIABLE):
            inherited.pop(ours_alone, None)
        relay = [sys.executable, "-P", "-m", "farm.build.executors.cluster.relay"]
        with theirs:
            self._process = subprocess.Popen(
                [*relay, str(theirs.fileno()), self.address, folder],
                env={**TUNED, **inherited, **variables},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the driver, which then stops it in order
            )
        self._pipe = Channel(ours)
        self._arrivals = select.poll()
        self._arrivals.register(self._pipe, select.POLLIN)

    def fileno(self) -> int:
        return self._pipe.fileno()

    def send(self, request: Request) -> None:
        with contextlib.suppress(OSError):  # `replies` tells of a relay that has gone
            self._pipe.send(request)

    def replies(self) -> Iterator[Reply]:
        """Some of those that have arrived."""
        for _ in range(_MOST_AT_ONCE):
            if not self._arrivals.poll(0):
                return
            yield (reply := self._receive())
            if isinstance(reply, Failed):
                return

    def _receive(self) -> Reply:
        try:
            reply: Reply = self._pipe.receive()
        except (EOFError, OSError):
            return Failed("Ray ended our connection. The head must be running, and able to reach this machine.")
        return reply

    def _stop(self) -> None:
        """The relay leaves when we hang up."""
        self._pipe.close()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0 if self.is_lost else _LEAVE_S)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        self._cleanup.close()
