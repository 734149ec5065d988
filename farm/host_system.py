"""All that farm's own processes ask of Linux or macOS in different ways."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
import sys
import threading
import time
from functools import cache
from pathlib import Path

IS_MAC = sys.platform == "darwin"
# One BLAS thread, because a process with threads cannot fork safely. Apple's libraries would abort a forked child.
FORKING_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"} | (
    {"VECLIB_MAXIMUM_THREADS": "1", "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"} if IS_MAC else {}
)
_WATCH_S = 0.1

_memory_limit: int | None = None


def sysctl(name: str) -> bytes:
    """On a Mac, the value of that name, or nothing."""
    value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


@cache
def processor_facts() -> dict[str, str]:
    """Of the first processor, under the names that Linux gives them."""
    if IS_MAC:
        return {"model name": sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode(errors="replace")}
    try:
        with Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as listing:
            text = listing.read(16384)
    except OSError:
        return {}
    fields = (line.partition(":") for line in text.partition("\n\n")[0].splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def allowed_cores() -> int:
    return (os.cpu_count() or 1) if IS_MAC else len(os.sched_getaffinity(0))


def threads_and_files() -> tuple[int, int] | None:
    """Counts this process's. A Mac tells only of Python's threads."""
    try:
        threads = threading.active_count() if IS_MAC else len(os.listdir("/proc/self/task"))
        return threads, len(os.listdir("/dev/fd"))
    except OSError:
        return None


def enlarge_pipe(descriptor: int) -> None:
    """A larger one is only quicker."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def end_group_with(lifeline: int) -> None:
    """Kills the process group that we lead when the pipe's other end closes, even if its holder was killed."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    if IS_MAC:
        threading.Thread(target=watch, daemon=True).start()
        return
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def limit_memory(most: int) -> None:
    """Past that many bytes, this process gets a MemoryError. macOS enforces no limit, so there a thread watches."""
    global _memory_limit

    def watch() -> None:
        while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss <= most:
            time.sleep(_WATCH_S)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(limited), ctypes.py_object(MemoryError))

    if IS_MAC:
        _memory_limit, limited = most, threading.get_ident()
        threading.Thread(target=watch, daemon=True).start()
        return
    with contextlib.suppress(ValueError):  # a lower limit is already set
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def memory_limit() -> int | None:
    limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    return _memory_limit if limit == resource.RLIM_INFINITY else limit
