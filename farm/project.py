"""What a manifest says, once it has been validated. Light to import, so that a cached build can skip the reader."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from farm.compiler.errors import HalideError
from farm.compiler.ir.types import F32, U8
from farm.plugins.features import check_versions
from farm.plugins.target_names import natural_vector_size, parse_target
from farm.plugins.target_spec import TargetSpec

CXX_SUFFIXES = (".cpp", ".cc", ".cxx")


class UsageError(Exception):
    """A mistake in the manifest or on the command line, found before anything was built."""


def suggest(word: str, choices: Iterable[str], plural: str) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists them."""
    by_folded: dict[str, str] = {}
    for choice in choices:
        by_folded.setdefault(choice.casefold(), choice)
    if near := difflib.get_close_matches(word[:100].casefold(), by_folded, n=1):
        return f"Did you mean `{by_folded[near[0]]}`?"
    listed = list(by_folded.values())
    if not listed:
        return f"There are no {plural}."
    return f"The {plural} are {', '.join(listed[:20])}{', ...' if len(listed) > 20 else ''}."


def scalar_sample(text: str) -> float | None:
    """The number or truth value that an entry of `inputs` holds, or None if it names a file."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return None


@dataclass(frozen=True)
class ManifestTarget:
    text: str  # as the manifest spells it
    spec: TargetSpec  # `host` is already resolved, so a job means the same on any node
    preferred: tuple[TargetSpec, ...] = ()  # versions that the same library tries first, best first
    line: int = 0

    @property
    def specs(self) -> tuple[TargetSpec, ...]:
        return (*self.preferred, self.spec)

    @staticmethod
    def parse(text: str) -> ManifestTarget:
        """One target, or several between commas that share a library. Raises HalideError."""
        parts = [part.strip() for part in text.lower().split(",")]
        if len(parts) > 1 and not all(parts):
            raise HalideError(f"the target `{text}` has a stray comma. Remove it.")
        *preferred, spec = specs = [parse_target(part) for part in parts]
        if preferred:
            check_versions(specs)
        for (first, earlier), (second, later) in pairwise(zip(parts, specs, strict=True)):
            widens = any(natural_vector_size(later, type_) > natural_vector_size(earlier, type_) for type_ in (U8, F32))
            is_other_length = earlier.vector_bits not in (0, later.vector_bits)  # SVE code runs at its own alone
            if not is_other_length and (widens or earlier.features <= later.features):
                raise HalideError(f"`{second}` would never run, since `{first}` comes first. List the best first.")
        return ManifestTarget(text, spec, tuple(preferred))


@dataclass(frozen=True)
class Tolerance:
    """How far a result that floats feed may lie from the reference. None leaves the choice to the check."""

    relative: float | None = None
    steps: int | None = None
    outliers: float | None = None


@dataclass(frozen=True)
class CxxOptions:
    """How a C++ generator is compiled. Each flag is one word of the compiler's command."""

    sources: tuple[str, ...] = ()  # beside the generator's own
    include_dirs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class SourceFile:
    """A file of generators, and how to load it. Jobs that have the same one can share a load."""

    path: str
    cxx: CxxOptions = CxxOptions()

    @property
    def is_cxx(self) -> bool:
        return os.path.splitext(self.path)[1].lower() in CXX_SUFFIXES


@dataclass(frozen=True)
class Entry:
    """One item of `generators`. Values are kept as they were typed: only the generator knows their types."""

    source: str
    generator: str | None
    name: str | None
    params: Mapping[str, str]
    matrix: Mapping[str, list[str]]
    targets: tuple[ManifestTarget, ...]
    inputs: Mapping[str, str]
    shapes: Mapping[str, list[int]]
    depends: list[str]
    tolerance: Tolerance
    timeout: float
    lines: Mapping[str, int]  # of "" (the entry), "name", "params.radius" and so on
    schedule: str | None = None  # manual, auto or tuned; None takes the best that there is
    memory: int | None = None  # bytes
    cxx: CxxOptions = CxxOptions()
    gradient: bool = False

    @property
    def source_file(self) -> SourceFile:
        return SourceFile(self.source, self.cxx)

    @property
    def files(self) -> list[str]:
        """Every file that the entry names."""
        samples = (text for text in self.inputs.values() if scalar_sample(text) is None)
        return [self.source, *self.cxx.sources, *samples, *self.depends]


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    license: str | None
    description: str | None
    group: str | None = None  # Maven's
    scope: str | None = None  # npm's
    access: str | None = None  # likewise
    url: str | None = None  # the home page
    scm: str | None = None  # the source's repository
    developers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RegistrySettings:
    type: str
    url: str
    line: int = field(default=0, compare=False)
    index: str | None = None  # where its packages are read from, if farm cannot find that from `url`


@dataclass(frozen=True)
class Project:
    entries: tuple[Entry, ...]
    package: Package | None
    publish: tuple[RegistrySettings, ...]

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Project:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""

        def target_spec(fields: dict[str, Any]) -> TargetSpec:
            return TargetSpec(**{**fields, "features": frozenset(fields["features"])})

        def target(text: str, spec: dict[str, Any], preferred: list[dict[str, Any]], line: int) -> ManifestTarget:
            return ManifestTarget(text, target_spec(spec), tuple(map(target_spec, preferred)), line)

        def entry(targets: list[dict[str, Any]], tolerance: dict[str, Any], cxx: dict[str, Any], **rest: Any) -> Entry:
            rest["cxx"] = CxxOptions(**{key: tuple(words) for key, words in cxx.items()})
            return Entry(targets=tuple(target(**each) for each in targets), tolerance=Tolerance(**tolerance), **rest)

        return Project(
            tuple(entry(**each) for each in data["entries"]),
            Package(**data["package"]) if data["package"] else None,
            tuple(RegistrySettings(**each) for each in data["publish"]),
        )
