"""Builds again whenever something that the last build read has changed."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Generator, Iterator

from farm.build.lock import LOCK_NAME
from farm.build.reads import World, state_of
from farm.build.report import Report
from farm.build.run import Progress, Request, build_at
from farm.build.site import Site
from farm.project import UsageError

_POLL_S = 0.2


def watch(request: Request, progress: Progress) -> Generator[Report | UsageError, None, None]:
    """The result of each build, for ever. A mistake in the manifest is one too, since the next save may mend it."""
    with contextlib.closing(Site(request.cluster)) as site:
        while True:
            world = request.world()
            for name in (request.manifest.name, LOCK_NAME):
                world.state(f"file:{name}")
            try:
                yield build_at(site, world, request, progress)
            except UsageError as mistake:
                # It may name a file that is yet to be made.
                for folder in _folders_near(world.root):
                    world.state(f"list:{folder}")
                yield mistake
            _wait_for_change(world)


def _folders_near(root: str) -> Iterator[str]:
    for path, below, _ in os.walk(root):
        below[:] = [name for name in below if name[0] not in "._" and path.count(os.sep) < root.count(os.sep) + 2]
        yield path


def _wait_for_change(world: World) -> None:
    """Dates only say when to look again: contents decide."""
    watched = {world.locate(read): state for read, state in world.seen.items() if read.startswith(("file:", "list:"))}
    stamps: dict[tuple[str, str], object] = {}
    while True:
        for (kind, path), state in watched.items():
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
