"""SHA-256 digests, by which files and cache entries are named."""

from __future__ import annotations

import hashlib
import json
import os
import stat

_as_json = json.JSONEncoder(sort_keys=True, default=sorted, check_circular=False).encode


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of_json(value: object) -> str:
    """Sets count as sorted lists."""
    return digest(_as_json(value).encode())


def digest_of_file(path: str | os.PathLike[str]) -> str | None:
    """The result is None unless the path names a regular file that can be read."""
    try:
        status = os.stat(path)
        # Opening a named pipe or a device could block, or consume what someone else came for.
        if not stat.S_ISREG(status.st_mode):
            return None
        with open(path, "rb", buffering=0) as file:
            # `file_digest` takes longer to clear its buffer than a small file takes to read.
            return digest(file.read()) if status.st_size < 1 << 20 else hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None
