"""Checking a request for output files, and writing them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from farm.hl.drivers.output_kinds import SUFFIXES, OutputFileType
from farm.hl.location import mistake
from farm.plugins.target_spec import TargetSpec

FileName = str | os.PathLike[str]
_ON_WINDOWS = {OutputFileType.object: ".obj", OutputFileType.static_library: ".lib"}


def require_writable_kinds(kinds: Iterable[OutputFileType]) -> None:
    for kind in kinds:
        if not isinstance(kind, OutputFileType):
            raise TypeError(f"Expected a member of hl.OutputFileType, not {kind!r}.")
        if kind not in SUFFIXES:
            known = ", ".join(known.name for known in SUFFIXES)
            raise mistake(f"The output {kind.name} is not supported. These are: {known}.")


def suffix_of(kind: OutputFileType, spec: TargetSpec) -> str:
    return _ON_WINDOWS.get(kind, SUFFIXES[kind]) if spec.os == "windows" else SUFFIXES[kind]


def named_after(prefix: FileName, kinds: Iterable[OutputFileType], spec: TargetSpec) -> dict[OutputFileType, FileName]:
    return {kind: os.fspath(prefix) + suffix_of(kind, spec) for kind in kinds}


def write_files(files: Mapping[FileName, bytes]) -> None:
    """Call it only once everything is compiled, so that a mistake in the pipeline leaves earlier files alone."""
    for name, contents in files.items():
        try:
            Path(name).write_bytes(contents)
        except OSError as error:
            raise mistake(f"Cannot write {os.fspath(name)!r}: {error.strerror}.") from None
