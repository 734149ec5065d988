"""The driver's side of a warm process, which runs each call in a child of its own."""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection

from farm.build.job import Limits, Origin
from farm.build.tasks import Outcome, Result, SandboxCall, with_printed
from farm.host_system import FORKING_ENVIRONMENT
from farm.plugins.cache_root import cache_root
from farm.plugins.credentials import environment_without_credentials

# One hash seed, so that a generator that walks a set gives the same bytes each time.
_ENVIRONMENT = {**FORKING_ENVIRONMENT, "PYTHONHASHSEED": "0"}


class Sandbox:
    """A warm process (`farm.build.executors.warm`) that forks a child for each call, one at a time."""

    def __init__(self, environment: Mapping[str, str] | None = None, modules: Sequence[str] = ()) -> None:
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        inherited = environment_without_credentials()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "farm.build.executors.warm", str(theirs.fileno()), *modules],
                env={**inherited, **_ENVIRONMENT, "FARM_CACHE": str(cache_root()), **(environment or {})},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is for the driver, which then stops us in order
            )
        self._connection = Connection(ours.detach())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, call: SandboxCall[Result], limits: Limits, origin: Origin) -> Outcome[Result]:
        started = time.perf_counter()
        try:
            self._connection.send((call, limits, origin))
            outcome: Outcome[Result] = self._connection.recv().outcome(limits, origin)
        except (EOFError, OSError):
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            outcome = Outcome(error=f"farm's worker process ended with status {status}. {last_words}".strip())
            outcome = replace(outcome, fault="lost")
        if outcome.error is not None:
            outcome = replace(outcome, error=with_printed(outcome.error, outcome.printed), printed="")
        ended = time.perf_counter()
        return replace(outcome, node=socket.gethostname(), seconds=ended - started, ended=ended)

    def stop(self) -> None:
        """Ends the running call too. Any thread may call it."""
        self._process.terminate()

    def close(self) -> None:
        self.stop()
        self._process.wait()
        self._connection.close()
        self._log.close()
