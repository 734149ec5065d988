"""The pipelines, embedded buffers and samples of one command, by digest."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterable
from typing import IO

from farm.digests import digest

_KEPT_IN_MEMORY = 16 << 10


class Blobs:
    """Any thread may use it. Large ones wait in a file with no name, so that thousands of jobs take little memory."""

    def __init__(self) -> None:
        self._held: dict[str, bytes | tuple[int, int]] = {}  # the contents, or their offset and size in the file
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def add(self, contents: bytes, sha256: str | None = None) -> str:
        sha256 = sha256 or digest(contents)
        with self._lock:
            if sha256 not in self._held:
                self._held[sha256] = contents if len(contents) <= _KEPT_IN_MEMORY else self._spill(contents)
        return sha256

    def hold(self, sha256: str, contents: bytes) -> None:
        """In memory whatever its size, since `discard` will follow."""
        self._held[sha256] = contents

    def discard(self, sha256: str) -> None:
        self._held.pop(sha256, None)

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._held

    def _spill(self, contents: bytes) -> tuple[int, int]:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(contents)
        return offset, len(contents)

    def get(self, sha256: str) -> bytes:
        with self._lock:
            if isinstance(held := self._held[sha256], bytes):
                return held
            assert self._file is not None
            self._file.seek(held[0])
            return self._file.read(held[1])

    def select(self, digests: Iterable[str]) -> dict[str, bytes]:
        return {sha256: self.get(sha256) for sha256 in digests}

    def clear(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._held, self._file = {}, None
