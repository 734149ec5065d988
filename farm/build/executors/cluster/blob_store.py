"""Which blobs the relay holds in Ray's object store."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable

from farm.build.blobs import Blobs
from farm.build.executors.cluster.messages import Forget, Request, Store

_MOST_SENT_INLINE, _MOST_STORED = 32 << 10, 64


class BlobStore:
    def __init__(self, blobs: Blobs, send: Callable[[Request], None]) -> None:
        self._blobs, self._send = blobs, send
        self._stored: OrderedDict[str, None] = OrderedDict()  # the driver's own, by last use
        self._left: dict[str, str] = {}  # the name of each that a task left on its node

    def for_call(self, digests: Iterable[str]) -> tuple[dict[str, bytes], dict[str, str]]:
        """Gives the contents of the small ones, and the names of the rest. Jobs often share weights and samples."""
        while len(self._stored) > _MOST_STORED:
            self._send(Forget(self._stored.popitem(last=False)[0]))  # Ray keeps it while a call needs it
        small, names = {}, {}
        for sha256 in digests:
            if sha256 in self._left or sha256 not in self._blobs:
                names[sha256] = self._left.get(sha256, sha256)
            elif sha256 in self._stored:
                self._stored.move_to_end(sha256)
                names[sha256] = sha256
            elif len(contents := self._blobs.get(sha256)) <= _MOST_SENT_INLINE:
                small[sha256] = contents
            else:
                self._send(Store(sha256, contents))
                self._stored[sha256], names[sha256] = None, sha256
        return small, names

    def note_left(self, sha256: str, name: str) -> None:
        self.forget(sha256)
        self._left[sha256] = name

    def forget(self, sha256: str) -> None:
        if name := self._left.pop(sha256, None):
            self._send(Forget(name))
        self._blobs.discard(sha256)
