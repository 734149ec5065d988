"""What a generator saw of the world, so that a later build can tell whether it would see the same.

A read is named `KIND:SUBJECT` and has a state:

    file:PATH     the digest of its contents, or FOLDER or ABSENT
    list:PATH     the digest of the names in a folder
    env:NAME      the digest of a variable's value, or ABSENT
    packages:     the digest of the installed distributions' names and versions

A relative path starts at the manifest's folder.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from farm.build.job import Bundle, digest, digest_of_json
from farm.plugins.credentials import job_variable

ABSENT = "absent"
FOLDER = "folder"
PACKAGES = "packages:"
_IMPORT_PATH = tuple(sys.path)  # before Ray adds its own copies of packages


def file_state(path: str) -> str:
    try:
        status = os.stat(path)
        # Opening a named pipe or a device could block, or consume what the generator came for.
        if not stat.S_ISREG(status.st_mode):
            return FOLDER if stat.S_ISDIR(status.st_mode) else ABSENT
        with open(path, "rb", buffering=0) as file:
            # `file_digest` takes longer to clear its buffer than a small file takes to read.
            return digest(file.read()) if status.st_size < 1 << 20 else hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return ABSENT


def _names(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name != "__pycache__")
    except OSError:
        return []


def state_of(kind: str, subject: str) -> str:
    if kind == "file":
        return file_state(subject)
    if kind == "list":
        return digest_of_json(_names(subject))
    if kind == "env":
        return ABSENT if (value := job_variable(subject)) is None else digest(os.fsencode(value))
    return digest_of_json(
        sorted({name for path in _IMPORT_PATH for name in _names(path) if name.endswith(".dist-info")})
    )


def files_read(reads: Mapping[str, str]) -> dict[str, str]:
    """The digest of each, by its path from the manifest's folder."""
    files = {read[5:]: state for read, state in reads.items() if read[:5] == "file:" and state not in (ABSENT, FOLDER)}
    return {path: state for path, state in sorted(files.items()) if not os.path.isabs(path)}


def describe(read: str) -> str:
    kind, _, subject = read.partition(":")
    words = {"file": subject, "list": f"the folder {subject}", "env": f"the variable {subject}"}
    return words.get(kind, "the installed packages")


class World:
    """The state of things as the driver finds them. Each is looked at once in a build."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._states: dict[str, str] = {}
        self._seen_by_jobs: dict[str, str] = {}

    @property
    def seen(self) -> dict[str, str]:
        """All that the build depended on."""
        return self._seen_by_jobs | self._states

    def note(self, reads: Mapping[str, str]) -> None:
        self._seen_by_jobs.update(reads)

    def locate(self, read: str) -> tuple[str, str]:
        kind, _, subject = read.partition(":")
        return kind, os.path.normpath(os.path.join(self.root, subject)) if kind in ("file", "list") else subject

    def state(self, read: str) -> str:
        if read not in self._states:
            self._states[read] = state_of(*self.locate(read))
        return self._states[read]

    def matches(self, reads: Mapping[str, str]) -> bool:
        return all(self.state(read) == state for read, state in reads.items())

    def bundle(self, reads: Mapping[str, str]) -> Bundle:
        """All that was read. Files that were only listed travel empty."""
        files: dict[str, bytes] = {}
        folders = {self.root}
        environment: dict[str, str | None] = {}
        for read, state in reads.items():
            kind, subject = self.locate(read)
            if kind == "env":
                environment[subject] = job_variable(subject)
            elif kind == "list":
                for path in (os.path.join(subject, name) for name in _names(subject)):
                    folders.add(path if os.path.isdir(path) else subject)
                    if not os.path.isdir(path):
                        files.setdefault(path, b"")
            elif kind == "file" and state == FOLDER:
                folders.add(subject)
            elif kind == "file" and state != ABSENT:
                files[subject] = Path(subject).read_bytes()
        return Bundle(files, tuple(sorted(folders)), environment)
