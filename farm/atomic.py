"""Writes that leave either the old files or the new ones."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

_STAGED = "." + "[0-9a-f]" * 16 + ".tmp"
_ABANDONED_AFTER_S = 60


def write_files(files: Mapping[Path, bytes] | Mapping[str, bytes], durable: bool = False) -> None:
    """Nothing is replaced until all are written, so a full disk leaves no mixture of old and new.

    A file keeps its permissions.
    A `durable` file survives a power cut too. That is slow, so it is for what cannot be made again.
    """
    staged: dict[str, str] = {}
    try:
        for name, contents in files.items():
            folder, slash, _ = (path := os.fspath(name)).rpartition(os.sep)
            staged[path] = temporary = f"{folder}{slash}.{os.urandom(8).hex()}.tmp"
            try:
                _write(temporary, contents, durable, path)
            except (FileNotFoundError, NotADirectoryError):
                os.makedirs(folder, exist_ok=True)
                _write(temporary, contents, durable, path)
        for path, temporary in staged.items():
            os.replace(temporary, path)
    except BaseException as error:
        for temporary in staged.values():
            with contextlib.suppress(OSError):
                os.unlink(temporary)
        if isinstance(error, OSError):
            error.filename = path
        raise


def _write(path: str, contents: bytes, durable: bool, replaced: str) -> None:
    """With no file object, which would double the system calls. A build may write thousands a second."""
    descriptor, left = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), memoryview(contents)
    try:
        with contextlib.suppress(OSError):  # there may be none to replace, or no modes on this file system
            os.fchmod(descriptor, os.stat(replaced).st_mode & 0o777)
        while left:
            left = left[os.write(descriptor, left) :]
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sweep(folder: Path) -> None:
    """Removes what a writer left in a folder when it was killed."""
    for path in folder.glob(_STAGED):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                path.unlink()
