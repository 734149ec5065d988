"""What the cache holds, and trimming it. Only files that farm itself names are ever removed."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from farm.atomic import sweep
from farm.build.cache.history import History
from farm.build.executors.pool import Executors
from farm.build.run import BuildRequest, open_cache, prepare

_HEX = "[0-9a-f]"
_DIGEST = _HEX * 64
# Each of these files stands alone, and is made again when it is needed.
_PARTS = {
    "builds": (f"builds/entries/{_DIGEST}", f"builds/partly/{_DIGEST}/{_DIGEST}"),
    "toolchain": (f"toolchain/*-{_HEX * 24}",),
    "jit": (f"jit/?/{_DIGEST}",),
    "cxx": (f"cxx/[a-z]*-{_HEX * 32}",),
}
_NOTES = (f"builds/last/{_DIGEST}", f"builds/shared/{_DIGEST}")
# Earlier versions' entries, and the locks that killed jobs leave.
_USELESS = (f"builds/blobs/{_DIGEST}", f"builds/results/{_DIGEST}/{_DIGEST}", f"cxx/.*-{_HEX * 32}.lock")


@dataclass(frozen=True)
class CachePart:
    name: str
    entries: int
    bytes: int


def _statuses(root: Path, patterns: Iterable[str]) -> Iterator[tuple[Path, os.stat_result]]:
    for path in (path for pattern in patterns for path in root.glob(pattern)):
        with contextlib.suppress(OSError):  # another farm has just removed it
            yield path, path.stat()


def parts(root: Path) -> list[CachePart]:
    every = {**_PARTS, "builds": (*_PARTS["builds"], *_USELESS[:1]), "trials": ("trials.sqlite",)}
    sizes = {name: [status.st_size for _, status in _statuses(root, each)] for name, each in every.items()}
    return [CachePart(name, len(each), sum(each)) for name, each in sizes.items()]


def trim(root: Path, most_bytes: float = math.inf, most_age_s: float = math.inf) -> None:
    """Keeps what was used last. Tuning's trials always stay, since they took measuring."""
    files = _statuses(root, (pattern for patterns in _PARTS.values() for pattern in patterns))
    doomed, total, oldest = [path for path, _ in _statuses(root, _USELESS)], 0, math.inf
    for path, status in sorted(files, key=lambda each: -each[1].st_mtime):
        total += status.st_size
        if total > most_bytes or time.time() - status.st_mtime > most_age_s:
            doomed.append(path)
        else:
            oldest = status.st_mtime
    _remove([*doomed, *(path for path, status in _statuses(root, _NOTES) if status.st_mtime < oldest - 1)])
    for folder in (root / "cxx", root / "builds/entries", *root.glob(f"builds/*/{_DIGEST}/")):
        sweep(folder)
        with contextlib.suppress(OSError):
            folder.rmdir()


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class CacheStatus:
    name: str
    target: str
    cached: bool
    why: str | None  # it would be built


def cache_statuses(request: BuildRequest, forget: bool = False) -> list[CacheStatus]:
    """Of each of a manifest's jobs. With `forget`, their entries are removed first."""
    with contextlib.closing(Executors(None)) as executors:
        prepared = prepare(executors, request)
    history, found = History(cache := open_cache(request), request.root), []
    for each in prepared:
        if forget and cache.local and each.frozen:
            _remove([cache.local.folder / entry.name for entry in cache.local.entries(each.frozen.key)])
        is_cached = each.frozen is not None and cache.find(each.frozen) is not None
        why = None if is_cached else history.why_not_cached(each)
        found.append(CacheStatus(each.job.name, each.job.target.text, is_cached, why))
    return found
