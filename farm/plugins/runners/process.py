"""A linked harness, and the process that runs it on this machine."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from enum import IntEnum
from pathlib import Path
from typing import IO, Protocol

from farm.host_system import enlarge_pipe
from farm.plugins.runners.failures import time_limit

Record = IntEnum(
    "Record", "STARTED BUFFER MESSAGE PRINTED NANOSECONDS EXECUTED NAME FIGURES DSP_CALLS DSP_PACKETS SERVED", start=0
)
Request = Sequence[bytes | memoryview]


class HarnessProcess(Protocol):
    def ask(self, request: Request, limit_s: float | None) -> AbstractContextManager[IO[bytes]]:
        """Gives the records that answer it, which stop short if the process has ended."""

    def ending(self) -> tuple[int, str]:
        """Its exit status, or a signal negated, and what it wrote as errors."""

    def stop(self) -> None: ...


class HarnessProgram(Protocol):
    def start(self, options: Sequence[str], variables: Mapping[str, str]) -> HarnessProcess:
        """The options are an emulator's."""

    def close(self) -> None: ...


class LocalProgram:
    def __init__(
        self, name: str, contents: bytes, command: Callable[[Path], Sequence[str]], environment: Mapping[str, str]
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="farm-")
        self.folder = Path(self._scratch.name)
        (path := self.folder / name).write_bytes(contents)
        path.chmod(0o700)
        self.command, self.environment = command(path), dict(environment)

    def start(self, options: Sequence[str], variables: Mapping[str, str]) -> HarnessProcess:
        command = self.command[0], *options, *self.command[1:]
        return _LocalProcess(command, self.folder, {**self.environment, **variables})

    def close(self) -> None:
        self._scratch.cleanup()


class _LocalProcess:
    def __init__(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        self._errors = folder / "errors"
        # A server that the command starts, as Wine does, would hold a pipe for errors open.
        with self._errors.open("wb") as errors:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=folder,  # where a core dump would go
                env=environment,
            )
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            enlarge_pipe(pipe.fileno())

    @contextmanager
    def ask(self, request: Request, limit_s: float | None) -> Iterator[IO[bytes]]:
        process = self._process
        assert process.stdin and process.stdout
        with nullcontext() if limit_s is None else time_limit(limit_s, process.kill):
            with suppress(BrokenPipeError):
                process.stdin.writelines(request)
                process.stdin.flush()
            yield process.stdout

    def ending(self) -> tuple[int, str]:
        return self._process.wait(), self._errors.read_text(errors="replace")

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
