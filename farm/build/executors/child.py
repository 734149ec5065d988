"""Runs a function in a forked child, within limits, since LLVM can abort and a generator can do anything."""

from __future__ import annotations

import contextlib
import os
import pickle
import resource
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from farm.build.job import Limits, Origin
from farm.build.tasks import Outcome
from farm.cgroups import usable_memory
from farm.compiler.errors import HalideError
from farm.host_system import end_group_with, limit_memory
from farm.installed import is_users
from farm.plugins.discovery import plugin_among
from farm.units import scaled

_LENGTH_BYTES = 8
_KEPT_OUTPUT = 8000  # bytes, from the end of what a child printed
_GRACE_S = 2.0  # past the time limit, in which the child can still say where it was


class _OutOfTime(BaseException):
    """Not an Exception, so that a generator's own `except Exception` lets it pass."""


class ChildExit(NamedTuple):
    """How a child ended. Only the driver opens its answer, which spares each process between them the work."""

    answer: bytes | None  # a pickled Outcome; empty if it died, and None if it was stopped at its time limit
    status: int  # as from `os.waitpid`
    printed: bytes

    def outcome(self, limits: Limits, origin: Origin) -> Outcome[Any]:
        printed, status = self.printed.decode(errors="replace").strip(), os.waitstatus_to_exitcode(self.status)
        if self.answer:
            answer: Outcome[Any] = pickle.loads(self.answer)
            return replace(answer, printed=printed)
        if self.answer is None:
            return Outcome(error=f"{origin.source}: {_too_slow(limits)}", printed=printed)
        if status == -signal.SIGKILL:
            error = f"{origin.source}: the job's process was killed, by someone or by a system that is short of memory."
            return Outcome(error=error, printed=printed, fault="lost")
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return Outcome(error=f"{origin.source}: the job's process {how} before it finished.", printed=printed)


def prepare_to_fork() -> None:
    """Sets up, once, what every child inherits. A child pays a page fault for nearly each object that it touches."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGALRM, stop)
    usable_memory()  # it is cached
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def run_in_child(
    function: Callable[[], object], limits: Limits, origin: Origin, driver: int | None = None
) -> ChildExit:
    """If the `driver`, a socket's descriptor, hangs up meanwhile, this raises EOFError."""
    (answers, answers_end), (output, output_end), (lifeline, our_end) = os.pipe(), os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            for descriptor in (our_end, driver) if driver else (our_end,):
                os.close(descriptor)
            os.setpgid(0, 0)
            end_group_with(lifeline)
            os.dup2(output_end, 1)
            os.dup2(output_end, 2)
            answer = _answer(function, limits, origin)
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            with open(answers_end, "wb") as pipe:
                pipe.write(len(answer).to_bytes(_LENGTH_BYTES))
                pipe.write(answer)
        finally:
            os._exit(0)
    try:
        with contextlib.suppress(OSError):
            os.setpgid(child, child)  # as the child does; whichever is first, the group exists before it is needed
        os.close(answers_end)
        os.close(output_end)
        deadline = time.monotonic() + limits.seconds + limits.waiting_s + _GRACE_S
        collected, printed = _collect(answers, output, driver, deadline)
    finally:
        # The group holds the child and whatever it started, such as an emulator.
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        for descriptor in (answers, output, lifeline, our_end):
            os.close(descriptor)
    return ChildExit(collected, status, printed)


def _collect(answers: int, output: int, driver: int | None, deadline: float) -> tuple[bytes | None, bytes]:
    """Gives the `answer` of a ChildExit, and the end of what the child printed."""
    answer, printed, watched = bytearray(), b"", select.poll()
    for descriptor in (output, answers, driver) if driver else (output, answers):
        watched.register(descriptor, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0:
        for descriptor, _ in watched.poll(1000 * min(left, 3600)):
            if descriptor == driver:
                raise EOFError  # the driver sends nothing during a call, so it has gone
            chunk = os.read(descriptor, 1 << 16)
            if descriptor == output:
                printed = (printed + chunk)[-_KEPT_OUTPUT:]
                if not chunk:
                    watched.unregister(output)
                continue
            answer += chunk
            if not chunk or len(answer) - _LENGTH_BYTES == int.from_bytes(answer[:_LENGTH_BYTES]):
                return bytes(answer[_LENGTH_BYTES:]) if chunk else b"", printed
    return None, printed


def _answer(function: Callable[[], object], limits: Limits, origin: Origin) -> bytes:
    signal.setitimer(signal.ITIMER_REAL, limits.seconds)
    try:
        limit_memory(_memory_limit(limits))
        return pickle.dumps(Outcome(function()))
    except BaseException as error:
        return pickle.dumps(Outcome(error=describe(error, limits, origin)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _too_slow(limits: Limits) -> str:
    return f"the job was stopped at its limit of {limits.seconds:g} s. If it needs longer, set `timeout`."


def _memory_limit(limits: Limits) -> int:
    """Half the machine's by default, so that a greedy job fails before the system has to choose what to kill."""
    return limits.memory or usable_memory() // 2


def describe(error: BaseException, limits: Limits, origin: Origin) -> str:
    """Gives one message, which starts with the user's own file and line wherever there is one."""
    if isinstance(error, HalideError) and (error.where or error.message.startswith(f"{origin.manifest}:")):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename and is_users(error.filename):
        return f"{error.filename}:{error.lineno or 1}: {type(error).__name__}: {error.msg}"
    frames = list(traceback.walk_tb(error.__traceback__))
    users = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames if is_users(frame.f_code.co_filename)]
    if isinstance(error, HalideError):
        text = str(error)
    elif isinstance(error, _OutOfTime):
        text = _too_slow(limits)
    elif isinstance(error, MemoryError):
        most = scaled(_memory_limit(limits))
        text = f"the job reached its limit of {most}B of memory. If it needs more, set `memory`."
    elif isinstance(error, SystemExit):
        text = (
            f'the generator called sys.exit({error.code!r}). Put a script\'s code under `if __name__ == "__main__":`.'
        )
    else:
        text = f"{type(error).__name__}: {error}"
        if not users and not isinstance(error, OSError | SyntaxError):
            culprit = plugin_among(frame.f_globals.get("__name__", "") for frame, _ in frames) or "farm itself"
            last, line = frames[-1]
            file = "/".join(Path(last.f_code.co_filename).parts[-2:])
            text = f"{culprit} failed, at {file}:{line}: {text}. Please report it."
    return f"{users[-1] if users else origin.place('params' if 'GeneratorParam' in text else '')}: {text}"
