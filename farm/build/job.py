"""A job as the manifest names it, and as it is once its generator has run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from farm.build.lock import LockEntry
from farm.build.toolchain import toolchain_digest
from farm.compiler.errors import Location
from farm.digests import digest_of_json
from farm.plugins.target_spec import TargetSpec
from farm.project import Entry, ManifestTarget, Tolerance

ScheduleKind = Literal["manual", "auto", "tuned"]


@dataclass(frozen=True)
class Origin:
    """Where a job comes from, for messages."""

    manifest: str  # as the user named it
    source: str
    lines: Mapping[str, int]  # as in an Entry

    def place(self, key: str) -> str:
        """Gives `pipeline.yaml:12`, for a key of the entry such as `inputs.src`."""
        return self.at(self.lines.get(key) or self.lines.get(""))

    def at(self, line: int | None) -> str:
        return f"{self.manifest}:{line}" if line else self.manifest


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int | None  # in bytes; None for half the machine's
    waiting_s: float = 0  # more, for which the job may stop its clock


@dataclass(frozen=True)
class Job:
    """One generator, with one choice of params, for one target."""

    manifest: str
    root: str  # the manifest's folder, absolute
    entry: Entry
    generator: str
    name: str
    params: Mapping[str, str]
    target: ManifestTarget
    locked: Mapping[str, LockEntry] = field(default_factory=dict)  # its entries in `farm.lock`, by target
    autoscheduler: Mapping[str, str] = field(default_factory=dict)  # as in an Invocation
    namespaces: tuple[str, ...] = ()  # of its function, if that has C++ linkage
    gradient_of: str | None = None  # it builds the gradient of its generator, whose own job has this name
    doc: str = ""  # its generator's docstring

    @property
    def origin(self) -> Origin:
        return Origin(self.manifest, self.entry.source, self.entry.lines)

    @property
    def limits(self) -> Limits:
        return Limits(self.entry.timeout, self.entry.memory)


@dataclass(frozen=True)
class LibraryVersion:
    """What a library holds for one of its targets. Pipelines are named by the digest of their serialised form."""

    target: TargetSpec
    kind: ScheduleKind
    pipeline: str
    tuned: LockEntry | None = None  # whose schedule replaces the pipeline's
    interface: str | None = None  # another pipeline, whose constraints on the arguments replace this one's
    forward: str | None = None  # the pipeline that this one is the gradient of


@dataclass(frozen=True)
class FrozenJob:
    """All that is needed to build a job, on a machine with none of the user's files or variables."""

    name: str
    target: ManifestTarget
    versions: tuple[LibraryVersion, ...]
    inputs: Mapping[str, str]  # as in the manifest
    sample_files: Mapping[str, str]  # the digest of each file that `inputs` names
    shapes: Mapping[str, list[int]]
    tolerance: Tolerance
    blobs: tuple[str, ...]  # the digests of its pipelines, their embedded buffers and its samples
    locations: Mapping[str, tuple[Location, ...]]  # the source lines of each pipeline
    limits: Limits
    origin: Origin
    namespaces: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # the names of those that may check it
    table_lines: Mapping[str, tuple[Location, ...]] = field(default_factory=dict)  # `locations`, as `debug` ships them

    @property
    def full_name(self) -> str:
        return "::".join((*self.namespaces, self.name))

    @property
    def key_parts(self) -> Mapping[str, object]:
        """All that a build depends on besides the tools, by the words that name each part when it has changed."""
        return {
            "its name": self.full_name,
            "its target": [vars(spec) for spec in self.target.specs],
            "its pipeline": [(each.kind, each.pipeline, each.interface, each.forward) for each in self.versions],
            "its entry in farm.lock": [version.tuned and version.tuned.schedule for version in self.versions],
            "its shapes": self.shapes,
            "its inputs": {name: self.sample_files.get(text, text) for name, text in self.inputs.items()},
            "its tolerance": vars(self.tolerance),
            "its devices": self.devices,
            "its source lines": {sha256: list(map(str, lines)) for sha256, lines in self.table_lines.items()},
        }

    @cached_property
    def key(self) -> str:
        """In the cache."""
        return digest_of_json([toolchain_digest(self.target.spec.arch), self.key_parts])
