"""The build cache. A job's key is its frozen pipelines, with its samples, its target and the tools."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path

from farm.build.cache.stores import WHOLE, CacheStore, Entry, FolderStore, Record
from farm.build.job import FrozenJob
from farm.build.worker.build_task import BuildResult, BuiltFile
from farm.execute.check.result import NOT_CHECKED, Check
from farm.plugins.discovery import runnable_among
from farm.plugins.target_spec import TargetSpec


class Cache:
    """With no folder it holds nothing. A failure to write is kept in `trouble`, since the build itself is good.

    `checks` says whether this build wants them. `checks_here` is False if they run on other nodes, which may have
    gained an emulator unseen.
    """

    def __init__(self, folder: Path | None, checks: bool = True, checks_here: bool = True) -> None:
        self.local = FolderStore(folder) if folder else None
        self.trouble: str | None = None
        self._checks, self._checks_here = checks, checks_here
        self._runnable: dict[tuple[TargetSpec, ...], set[str]] = {}

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self.local and self.local.folder
            self.trouble = f"cannot write to the cache in {folder}: {error.strerror}. Set FARM_CACHE to move it."

    def entries(self, store: CacheStore, job: FrozenJob) -> Iterator[Entry]:
        """Yields a store's entries of a job whose checks went as far as one would now, the most thorough first."""
        partly = []
        for entry in store.entries(job.key):
            if entry.record["variant"] == WHOLE:
                yield entry
            elif self._suits(entry.record, job):
                partly.append(entry)
        yield from sorted(partly, key=lambda entry: entry.record["check"]["status"] != "passed")

    def _suits(self, record: Record, job: FrozenJob) -> bool:
        if not self._checks:
            return True
        if record["runnable"] is None or not self._checks_here:
            return False
        if (specs := job.target.specs) not in self._runnable:
            self._runnable[specs] = set(runnable_among(specs))
        return self._runnable[specs] <= set(record["runnable"])

    def find(
        self, job: FrozenJob, is_delivered: Callable[[str, str], bool] = lambda *_: False
    ) -> tuple[BuildResult, Entry] | None:
        """The files come without their contents if `is_delivered`, given a suffix and digest, says all are in place."""
        if self.local is None:
            return None
        for entry in self.entries(self.local, job):
            record, listed = entry.record, entry.record["files"]
            are_in_place = all(is_delivered(suffix, sha256) for _, suffix, sha256, _ in listed)
            if contents := [b""] * len(listed) if are_in_place else self.local.artifacts(entry):
                with contextlib.suppress(OSError):
                    os.utime(f"{self.local.folder}/{entry.name}")  # trimming goes by last use
                pairs = zip(listed, contents, strict=True)
                stored = {each.name: record[each.name] for each in fields(BuildResult)}
                stored["files"] = tuple(
                    BuiltFile(kind, suffix, sha256, size, held) for (kind, suffix, sha256, size), held in pairs
                )
                stored["check"] = Check(**record["check"]) if self._checks else NOT_CHECKED
                stored["pictures"] = self.pictures_in(entry)
                return BuildResult(**stored), entry
        return None

    def pictures_in(self, entry: Entry) -> Callable[[], bytes] | None:
        """They are read only for the few jobs that the page has room for."""
        if not (self.local and entry.record["pictures"]):
            return None
        return partial(self.local.private_part, entry.name, sum(size for *_, size in entry.record["files"]))

    def keep(self, job: FrozenJob, built: BuildResult, node: str) -> Entry | None:
        if self.local is None:
            return None
        record = vars(built) | {"key": job.key, "node": node, "pictures": built.pictures is not None}
        record["files"] = [(file.kind, file.suffix, file.sha256, file.size) for file in built.files]
        # A machine that could check less must not replace what another checked in a shared cache.
        record["variant"] = WHOLE if self._checks and built.runnable is None else ["ran", built.runnable]
        with self.writing():
            private = built.pictures() if built.pictures else b""  # since they show the user's samples
            return self.local.add(record, [file.contents for file in built.files], private)
        return None
