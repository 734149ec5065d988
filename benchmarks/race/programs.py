"""The programs of a race, and what farm's front ends make of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.isolation import in_new_process
from benchmarks.kept import kept
from farm.frontends import SOURCE_SUFFIXES, load_source
from farm.frontends.contracts import Instance, Invocation
from farm.frontends.reads import Reads
from farm.plugins.target_spec import TargetSpec
from farm.project import SourceFile


@dataclass(frozen=True)
class Program:
    label: str
    path: Path
    generator: str

    def instance(self, target: TargetSpec, autoschedule: bool = False) -> Instance:
        source = load_source(SourceFile(str(self.path)), Reads())
        return source.instantiate(Invocation(self.generator, {}, target, autoschedule, {}))


def identity(path: Path) -> list[bytes]:
    """Gives the file's text, and that of the headers beside it."""
    return [file.read_bytes() for file in (path, *sorted(path.parent.glob("*.h")))]


def programs_in(paths: Sequence[Path]) -> list[Program]:
    """Lists every generator in these files, and in the files below these folders, with its default params."""
    files = [
        Path(os.path.abspath(file))
        for path in paths
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.suffix.lower() in SOURCE_SUFFIXES
    ]
    found = [(file, name) for file in files for name in _generators(file)]
    names = [name for _, name in found]
    return [
        Program(name if names.count(name) == 1 else f"{file.parent.name}.{name}", file, name) for file, name in found
    ]


def _generators(file: Path) -> list[str]:
    return kept("generators", [file.name, *identity(file)], lambda: in_new_process(_names, file, cold=False))


def _names(file: Path) -> list[str]:
    return [each.name for each in load_source(SourceFile(str(file)), Reads()).generators()]
