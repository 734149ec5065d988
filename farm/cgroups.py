"""How many cores and how much memory this process may use. In a container that is less than the machine has."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from farm.host_system import allowed_cores

_MOUNT = "/sys/fs/cgroup"


def _limits(controller: str, in_version_2: tuple[str, ...], in_version_1: tuple[str, ...]) -> Iterator[list[int]]:
    """Yields the numbers in those files, for our group and each above it that sets a limit."""
    try:
        lines = Path("/proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):
            continue
        mount, names = (f"{_MOUNT}/{controller}", in_version_1) if controllers else (_MOUNT, in_version_2)
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):  # `max` is no limit
                numbers = [int(word) for name in names for word in Path(f"{mount}{folder}/{name}").read_text().split()]
                if numbers and min(numbers) > 0:
                    yield numbers


@cache
def usable_cores() -> int:
    """A quota is rounded down, since threads that exceed it are all stopped in turns."""
    quotas = _limits("cpu", ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return max(min([allowed_cores(), *(quota // period for quota, period in quotas)]), 1)


@cache
def usable_memory() -> int:
    limits = _limits("memory", ("memory.max",), ("memory.limit_in_bytes",))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])
