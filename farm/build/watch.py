"""Builds again whenever something that the last build was seen to read has changed."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Generator, Iterator

from farm.build.executors.pool import Executors
from farm.build.lock import LOCK_NAME
from farm.build.report.records import Report
from farm.build.run import BuildProgress, BuildRequest, build_prepared, prepare
from farm.frontends import SOURCE_SUFFIXES
from farm.frontends.reads import Reads, state_of
from farm.project import UsageError

_POLL_S = 0.2


def watch(request: BuildRequest, progress: BuildProgress) -> Generator[Report | UsageError, None, None]:
    """Yields the result of each build, for ever. A mistake in the manifest is one too, since a save may mend it."""
    with contextlib.closing(Executors(request.cluster)) as executors:
        while True:
            executors.start_afresh()
            reads = Reads()
            for name in (request.manifest.name, LOCK_NAME):
                reads.note("file", os.path.join(request.root, name))
            try:
                prepared = prepare(executors, request)
                for each in prepared:
                    reads.paths.update(each.reads.paths)
                yield build_prepared(executors, request, prepared, progress)
            except UsageError as mistake:
                # It may lie in a source, or name a file that is yet to be made.
                for folder, names in _folders_near(request.root):
                    reads.note("listing", folder)
                    for name in names:
                        reads.note("lookup", os.path.join(folder, name))
                yield mistake
            _wait_for_change(reads)


def _folders_near(root: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each with the names of its source files."""
    for path, below, names in os.walk(root):
        below[:] = [name for name in below if name[0] not in "._" and path.count(os.sep) < root.count(os.sep) + 2]
        yield path, [name for name in names if name.endswith((".h", *SOURCE_SUFFIXES))]


def _wait_for_change(reads: Reads) -> None:
    """Dates only say when to look again: contents decide."""
    stamps: dict[tuple[str, str], object] = {}
    while True:
        for (kind, path), state in reads.paths.items():
            try:
                status = os.stat(path)
                stamp: object = (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
            except OSError:
                stamp = "absent"
            if stamps.get((kind, path)) != stamp and state_of(kind, path) != state:
                time.sleep(_POLL_S)  # an editor may take several steps to save
                return
            stamps[kind, path] = stamp
        time.sleep(_POLL_S)
