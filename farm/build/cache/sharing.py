"""A team's cache. Entries are copied between it and this machine's, which is the only one that a build reads."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farm.build.cache.results import Cache
from farm.build.cache.stores import CacheStore, Entry, FolderStore, ObjectStore
from farm.build.job import FrozenJob
from farm.digests import digest, digest_of_json
from farm.plugins.cache_root import is_url

_TRANSFERS = 16


def shown(location: str) -> str:
    """Gives what may be printed of a store's location. Any part of a URL after its scheme could hold a secret."""
    if re.fullmatch(r"[^:@?#=&]*", location):
        return location
    return f"{scheme[0]}..." if (scheme := re.match(r"[A-Za-z][A-Za-z0-9+]{0,15}://", location)) else "..."


def _cause(error: Exception, location: str) -> str:
    """A client's own message may quote the URL, whole, in part or encoded, so none of that text is used."""
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno > 0:
        return os.strerror(error.errno)
    if isinstance(error, PermissionError):
        return "it refused access. Check the credentials"
    if isinstance(error, FileNotFoundError):
        return "there is no such bucket or folder"
    if isinstance(error, ImportError) or str(error).startswith("Protocol not known"):
        package = "pipefarm[s3]" if location.startswith("s3:") else "the fsspec package for it, if there is one"
        return f"nothing installed knows that kind of URL. Install {package}"
    status = getattr(error, "status", None)
    return f"its client raised {type(error).__name__}" + f" with status {status}" * isinstance(status, int)


class SharedCache:
    """With no `location` it does nothing. Its first failure ends the transfers, and is kept in `trouble`."""

    def __init__(self, location: str | None, cache: Cache) -> None:
        self._location = location if cache.local else None
        self._cache = cache
        self._store: CacheStore | None = None
        self._lock = threading.Lock()
        self._uploads = ThreadPoolExecutor(_TRANSFERS)
        self.trouble: str | None = None

    def fetch(self, jobs: Sequence[FrozenJob]) -> bool:
        """Whether it had any of them."""
        if not self._location:
            return False
        threads = ThreadPoolExecutor(_TRANSFERS)
        try:
            return sum(threads.map(self._fetch, jobs)) > 0
        finally:
            threads.shutdown(cancel_futures=True)

    def offer(self, entry: Entry | None) -> None:
        """Uploads one of the local cache's entries in the background, unless that has been done before."""
        if self._location and entry and self._local.get(self._receipt(entry)) is None:
            self._uploads.submit(self._upload, entry)

    @property
    def is_in_use(self) -> bool:
        return bool(self._location) and not self.trouble

    def documents(self, folder: str, known: Collection[str]) -> dict[str, bytes]:
        """Those in a folder that are whole, by their digests, apart from the `known`."""
        with self._attempt("read"), ThreadPoolExecutor(_TRANSFERS) as threads:
            names = [name for name in self._opened().names(folder) if name not in known]
            found = threads.map(lambda name: self._opened().get(f"{folder}/{name}"), names)
            return {name: text for name, text in zip(names, found, strict=True) if text and digest(text) == name}
        return {}

    def add_document(self, folder: str, text: bytes) -> None:
        with self._attempt("write to"):
            self._opened().put({f"{folder}/{digest(text)}": text})

    def finish(self) -> None:
        self._uploads.shutdown()

    def close(self) -> None:
        self._uploads.shutdown(cancel_futures=True)

    @property
    def _local(self) -> CacheStore:
        assert self._cache.local is not None
        return self._cache.local

    def _receipt(self, entry: Entry) -> str:
        return f"shared/{digest_of_json([self._location, entry.sha256])}"

    def _fetch(self, job: FrozenJob) -> bool:
        with self._attempt("read"):
            for entry in () if self.trouble else self._cache.entries(self._opened(), job):
                if self._opened().copy(entry, self._local):
                    self._local.put({self._receipt(entry): b""})
                    return True
        return False

    def _upload(self, entry: Entry) -> None:
        with self._attempt("write to"):
            if not self.trouble and self._local.copy(entry, self._opened()):
                self._local.put({self._receipt(entry): b""})

    def _opened(self) -> CacheStore:
        assert self._location is not None
        with self._lock:
            if self._store is None and is_url(self._location):
                if "://" not in self._location:
                    raise ValueError("Protocol not known")  # fsspec would take it for a folder
                self._store = ObjectStore(f"{self._location.rstrip('/')}/builds")
            self._store = self._store or FolderStore(Path(self._location).expanduser() / "builds")
            return self._store

    @contextlib.contextmanager
    def _attempt(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each store's client has its own kinds
            assert self._location is not None
            where, cause = shown(self._location), _cause(error, self._location)
            self.trouble = (
                self.trouble or f"cannot {verb} the shared cache {where}: {cause}. The build went on without it."
            )
