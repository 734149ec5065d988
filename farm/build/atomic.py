"""Writes that leave either the old files or the new ones."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path


def write_files(files: Mapping[Path, bytes]) -> None:
    """Nothing is replaced until all are written, so a full disk leaves no mixture of old and new."""
    staged = {path: path.with_name(f".{os.urandom(8).hex()}.tmp") for path in files}
    try:
        for path, temporary in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(files[path])
        for path, temporary in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged.values():
            if os.path.exists(temporary):
                temporary.unlink()
