"""What each of a project's jobs was when it was last built, so that `--why` can say what changed.

It stays on this machine, and holds nothing of any variable.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from farm.build.cache.results import Cache
from farm.build.freeze.freezer import PreparedJob
from farm.build.job import Job
from farm.build.toolchain import toolchain_digest, toolchain_for
from farm.digests import digest_of_json
from farm.plugins.target_spec import TargetSpec

_PIPELINE = "its pipeline"
_MOST_NAMED = 5


class _Last(NamedTuple):
    key: str
    parts: Mapping[str, int]  # a checksum of each
    tools: str  # the digest of its table of tools, which most jobs share
    reads: str  # likewise
    failed: bool


class History:
    def __init__(self, cache: Cache, root: str) -> None:
        self._cache, self._root, self._file = cache, root, f"last/{digest_of_json(root)}"
        self._jobs: dict[str, _Last] = {}
        self._tables: dict[str, Mapping[str, str | None]] = {}
        self._is_changed = False
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads((cache.local and cache.local.get(self._file)) or b"")
            self._jobs, self._tables = {name: _Last(*last) for name, last in stored["jobs"].items()}, stored["tables"]

    def knows(self, job: Job) -> bool:
        return _name_of(job) in self._jobs

    def is_unchanged(self, prepared: PreparedJob) -> bool:
        return prepared.frozen is not None and self._jobs[_name_of(prepared.job)].key == prepared.frozen.key

    def note(self, prepared: PreparedJob, failed: bool = False) -> None:
        assert prepared.frozen is not None
        reads, last = _reads_of(prepared), self._jobs.get(name := _name_of(prepared.job))
        key, arch, sha256 = prepared.frozen.key, prepared.frozen.target.spec.arch, digest_of_json(reads)
        if last is None or (last.key, last.reads, last.failed) != (key, sha256, failed):
            self._jobs[name] = _Last(key, _parts_of(prepared), tools := toolchain_digest(arch), sha256, failed)
            self._tables |= {sha256: reads, tools: toolchain_for(arch)}
            self._is_changed = True

    def save(self) -> None:
        if self._is_changed and self._cache.local:
            tables = {
                each: self._tables.get(each, {}) for last in self._jobs.values() for each in (last.tools, last.reads)
            }
            with self._cache.writing():
                self._cache.local.put({self._file: json.dumps({"jobs": self._jobs, "tables": tables}).encode()})

    def why_not_cached(self, prepared: PreparedJob) -> str:
        if prepared.frozen is None:
            return "its generator fails"
        if (store := self._cache.local) is None:
            return "--no-cache was given"
        if any(store.entries(prepared.frozen.key)):
            would_serve = any(self._cache.entries(store, prepared.frozen))
            return "its cached files are damaged or gone" if would_serve else "its check has not run yet"
        if (last := self._jobs.get(_name_of(prepared.job))) is None:
            return "it has not been built here before"
        before = {**self._tables.get(last.tools, {}), **last.parts}
        now = {**toolchain_for(prepared.frozen.target.spec.arch), **_parts_of(prepared)}
        changed = [part for part, state in now.items() if before.get(part) != state]
        if _PIPELINE in changed:
            changed = [*(part for part in changed if part != _PIPELINE), *self._changed_reads(prepared, last)]
            if not changed:
                variables = sorted(prepared.reads.variables)[:_MOST_NAMED]
                return f"{_PIPELINE} changed" + f", perhaps with the variable {' or '.join(variables)}" * bool(
                    variables
                )
        if changed:
            more = f" and {len(changed) - _MOST_NAMED} more" * (len(changed) > _MOST_NAMED)
            return f"{', '.join(changed[:_MOST_NAMED])}{more} changed"
        return "it failed last time" if last.failed else "its cache entry is damaged or gone"

    def _changed_reads(self, prepared: PreparedJob, last: _Last) -> list[str]:
        """A file's contents decide where it was opened, since a lookup sees its date."""
        before, now = self._tables.get(last.reads, {}), _reads_of(prepared)
        names = []
        for read in {**before, **now}:
            kind, _, path = read.partition(" ")
            is_new = (
                read not in before and kind == "file" and (f"lookup {path}" in before or f"import {path}" in before)
            )
            has_changed = read in before and read in now and before[read] != now[read]
            if is_new or (has_changed and not (kind == "lookup" and f"file {path}" in now)):
                names.append("the folder " * (kind == "listing") + os.path.relpath(path, self._root))
        return list(dict.fromkeys(names))


def _name_of(job: Job) -> str:
    return f"{job.name} {job.target.text}"


def _reads_of(prepared: PreparedJob) -> dict[str, str | None]:
    return {f"{kind} {path}": state for (kind, path), state in prepared.reads.paths.items()}


@cache
def _digest_of_specs(specs: tuple[TargetSpec, ...]) -> str:
    return digest_of_json([vars(spec) for spec in specs])


def _parts_of(prepared: PreparedJob) -> dict[str, int]:
    """The manifest's keys that only reach the generator are no part of the cache's key, but they explain a change."""
    assert prepared.frozen is not None
    job = prepared.job
    asked = {"its source": job.entry.source, "its generator": job.generator, "its params": job.params}
    parts = {**prepared.frozen.key_parts, **asked, "its `schedule`": job.entry.schedule}
    parts["its target"] = _digest_of_specs(job.target.specs)  # a set's text differs from run to run
    return {part: zlib.crc32(ascii(value).encode()) for part, value in parts.items()}
