"""The process behind a Sandbox. It imports the compiler once, runs no user code, and forks a child for each job."""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import signal
import sys
import tempfile
import time
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from farm.build import worker
from farm.build.job import Job, Outcome, Task

KEPT_OUTPUT = 8000  # bytes, from the end of what a job printed
GRACE = 2.0  # seconds past the time limit, in which the child can still say where it was


def serve(driver: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    worker.preload()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            task, job = driver.recv()
            with tempfile.TemporaryDirectory(prefix="farm-job-", ignore_cleanup_errors=True) as scratch:
                outcome = _supervise(task, job, os.path.realpath(scratch), driver)
            driver.send(outcome)


def _end_with(lifeline: int) -> None:
    """Has the kernel signal our whole group when the pipe's other end closes, even if its holder was killed."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _child(task: Task, job: Job, scratch: str, results: Connection, output: int, lifeline: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _end_with(lifeline)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        tempfile.tempdir = os.environ["TMPDIR"] = scratch
        outcome = worker.perform(task, job)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        results.send(outcome)
    finally:
        os._exit(0)


def _supervise(task: Task, job: Job, scratch: str, driver: Connection) -> Outcome:
    results, results_end = Pipe(duplex=False)
    output, output_end = os.pipe()
    lifeline, our_end = os.pipe()
    if (child := os.fork()) == 0:
        driver.close()
        os.close(our_end)
        _child(task, job, scratch, results_end, output_end, lifeline)
    try:
        with contextlib.suppress(OSError):
            os.setpgid(child, child)  # as the child does; whichever is first, the group exists before it is needed
        results_end.close()
        os.close(output_end)
        outcome, printed = _collect(results, output, driver, time.monotonic() + job.entry.timeout + GRACE)
    finally:
        # The group holds the child and whatever it started, such as an emulator.
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        results.close()
        for pipe in (output, lifeline, our_end):
            os.close(pipe)
    if outcome is None and status == -signal.SIGKILL:
        error = f"{job.entry.source}: the job's process was killed, by someone or by a system that is short of memory."
        outcome = Outcome(error=error, fault="lost")
    elif outcome is None:
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        outcome = Outcome(error=f"{job.entry.source}: the job's process {how} before it finished.")
    elif outcome == _TIMED_OUT:
        outcome = Outcome(error=f"{job.entry.source}: {worker.too_slow(job)}")
    text = printed.decode(errors="replace").strip()
    if outcome.error is not None and text:
        return replace(outcome, error=f"{outcome.error}\nIt printed:\n{text}")
    return replace(outcome, printed=text)


_TIMED_OUT = Outcome(error="timed out")


def _collect(results: Connection, output: int, driver: Connection, deadline: float) -> tuple[Outcome | None, bytes]:
    """The child's outcome, or None if it died, and the end of what it printed."""
    printed = b""
    watched: list[Connection | int] = [results, output, driver]
    while (left := deadline - time.monotonic()) > 0:
        ready = wait(watched, left)
        if driver in ready:
            raise EOFError  # the driver sends nothing during a job, so it has gone
        if output in ready:
            chunk = os.read(output, 1 << 20)
            printed = (printed + chunk)[-KEPT_OUTPUT:]
            if not chunk:
                watched.remove(output)
        if results in ready:
            try:
                return results.recv(), printed
            except (EOFError, OSError):
                return None, printed
    return _TIMED_OUT, printed


if __name__ == "__main__":
    serve(Connection(int(sys.argv.pop())))
