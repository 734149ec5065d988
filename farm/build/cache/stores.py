"""Where cache entries lie: a folder, or an object store.

    entries/KEY           a job that was checked as far as it can be
    partly/KEY/VARIANT    one for each lesser extent to which it was checked

An entry is one file: the digest of its record, the record as a line of JSON, and then the artifacts that it lists.
It may end with a private part, after that part's digest. A copy to another store leaves that behind.
Everything is verified as it is read, so damage costs a rebuild and never gives a wrong result.
"""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from farm.atomic import write_files
from farm.digests import digest, digest_of_json

Record = dict[str, Any]
WHOLE = "whole"  # the variant that needs no other


def _name_of(record: Record) -> str:
    key, variant = record["key"], record["variant"]
    return f"entries/{key}" if variant == WHOLE else f"partly/{key}/{digest_of_json(variant)}"


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, frozenset | set) else vars(value)


_as_json = json.JSONEncoder(default=_plain, check_circular=False).encode


class Entry(NamedTuple):
    name: str
    sha256: str  # of its record
    record: Record
    start: bytes = b""  # of its file, or all of that


class CacheStore(ABC):
    @abstractmethod
    def get(self, name: str) -> bytes | None:
        """None if it is not there."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Of what lies directly in a folder."""

    @abstractmethod
    def put(self, files: Mapping[str, bytes]) -> None:
        """Each appears whole or not at all."""

    def _start_of(self, name: str) -> bytes | None:
        """At least two lines."""
        return self.get(name)

    def entry(self, name: str) -> Entry | None:
        if (start := self._start_of(name)) is None:
            return None
        try:
            sha256, line, _ = start.split(b"\n", 2)
            record = json.loads(line) if digest(line) == sha256.decode() else None
            return Entry(name, sha256.decode(), record, start) if record and _name_of(record) == name else None
        except (ValueError, KeyError, TypeError):
            return None

    def entries(self, key: str) -> Iterator[Entry]:
        """The whole one comes first, and the rest are looked for only if they are asked for."""
        if entry := self.entry(f"entries/{key}"):
            yield entry
        for name in sorted(self.names(f"partly/{key}")):
            if entry := self.entry(f"partly/{key}/{name}"):
                yield entry

    def artifacts(self, entry: Entry) -> list[bytes] | None:
        """None if any is damaged."""
        listed = entry.record.get("files", ())
        packed = entry.start.split(b"\n", 2)[2] if entry.start else b""
        if listed and not packed:
            packed = (self.get(entry.name) or b"").split(b"\n", 2)[-1]
        found, at = [], 0
        for _, _, sha256, size in listed:
            found.append(packed[at : (at := at + size)])
            if digest(found[-1]) != sha256:
                return None
        return found

    def private_part(self, name: str, artifact_bytes: int) -> bytes:
        """Empty if the entry has none, or it is damaged."""
        sha256, _, part = (self.get(name) or b"").split(b"\n", 2)[-1][artifact_bytes:].partition(b"\n")
        return part if digest(part).encode() == sha256 else b""

    def add(self, record: Record, artifacts: Sequence[bytes] = (), private: bytes = b"") -> Entry:
        tail = [f"{digest(private)}\n".encode(), private] if private else []
        line = _as_json(record).encode()
        entry = Entry(_name_of(record), digest(line), record)
        self.put({entry.name: b"".join([f"{entry.sha256}\n".encode(), line, b"\n", *artifacts, *tail])})
        return entry

    def copy(self, entry: Entry, to: CacheStore) -> bool:
        """False if the entry is damaged here."""
        return (artifacts := self.artifacts(entry)) is not None and bool(to.add(entry.record, artifacts))


class FolderStore(CacheStore):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, name: str) -> bytes | None:
        try:
            with open(f"{self.folder}/{name}", "rb") as file:
                return file.read()
        except OSError:
            return None

    def _start_of(self, name: str) -> bytes | None:
        try:
            with open(f"{self.folder}/{name}", "rb") as file:
                return file.readline() + file.readline()
        except OSError:
            return None

    def names(self, folder: str) -> list[str]:
        try:
            return [name for name in os.listdir(f"{self.folder}/{folder}") if name[0] != "."]
        except OSError:
            return []

    def put(self, files: Mapping[str, bytes]) -> None:
        write_files({f"{self.folder}/{name}": contents for name, contents in files.items()})


class ObjectStore(CacheStore):
    """Whatever fsspec can reach. Its errors are those of the store's own client library."""

    def __init__(self, url: str) -> None:
        from fsspec.core import url_to_fs

        # Left alone, the S3 client takes minutes to give up on a server that is down.
        impatient = {"config_kwargs": {"connect_timeout": 5, "read_timeout": 20, "retries": {"max_attempts": 1}}}
        self._system, self._root = url_to_fs(url, use_listings_cache=False, **impatient if url[:3] == "s3:" else {})

    def get(self, name: str) -> bytes | None:
        try:
            return bytes(self._system.cat_file(f"{self._root}/{name}"))
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        try:
            return [path.rpartition("/")[2] for path in self._system.ls(f"{self._root}/{folder}", detail=False)]
        except FileNotFoundError:
            return []

    def put(self, files: Mapping[str, bytes]) -> None:
        for name, contents in files.items():
            if not self._system.async_impl:  # the rest have no folders, and would make a bucket of a misspelt name
                self._system.makedirs(f"{self._root}/{name.rpartition('/')[0]}", exist_ok=True)
            self._system.pipe_file(f"{self._root}/{name}", contents)
