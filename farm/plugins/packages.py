"""What a package format's plugins supply. The core owns the order of steps, the files on disk and all output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from farm.plugins.contracts import Artifact


class PackageError(Exception):
    """One line that says what is wrong and how to mend it. It never holds a credential or a URL's path.

    `said` is the registry's or a tool's own account, whole. The core takes secrets out of it, and shortens it.
    """

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


@dataclass(frozen=True)
class Built:
    """One job's library."""

    name: str
    target: str  # as the manifest spells it, made safe for a file's name
    spec: TargetSpec  # of several versions, the last: what a processor must have
    artifacts: Mapping[str, Artifact]  # by kind; a second of one kind is under `KIND1`
    arguments: Sequence[Mapping[str, Any]]  # see `farm.plugins.wrappers.signature`
    provenance: Mapping[str, Any]
    symbols: Sequence[str]  # of the function, its `_argv` and its `_metadata`
    doc: str = ""  # the generator's docstring
    gradient_of: str | None = None  # the library whose gradient this is
    family: str | None = None  # the name that it shares with the builds of its matrix for other types


@dataclass(frozen=True)
class Release:
    """The manifest's `package`, and the libraries that go in it."""

    name: str
    version: str
    libraries: Sequence[Built]
    description: str | None = None
    license: str | None = None
    license_text: bytes | None = None
    group: str | None = None
    scope: str | None = None
    access: str | None = None
    url: str | None = None
    scm: str | None = None
    developers: Sequence[str] = ()


@dataclass(frozen=True)
class PackageFile:
    name: str  # with no folder
    contents: bytes = field(repr=False)
    facts: Mapping[str, str] = field(default_factory=dict)  # from a packager to its publisher
    notes: tuple[str, ...] = ()  # for the user, such as a name that the format spells otherwise


class Standing(StrEnum):
    ABSENT = "absent"
    SAME = "same"
    DIFFERENT = "different"


class Packager(Protocol):
    """Entry point group: `farm.packagers`, named for the manifest's `type`."""

    wants: str  # which targets it takes, in words

    def takes(self, target: TargetSpec) -> bool:
        """Whether that target's libraries belong in this format."""

    def pack(self, release: Release) -> Sequence[PackageFile]:
        """In the order of upload, from libraries that it `takes`, and always the same bytes. Raises PackageError."""


@runtime_checkable
class PerPlatform(Protocol):
    """A packager whose files each stand alone, as wheels do. Any other makes one package for all its targets."""

    def platform(self, target: TargetSpec) -> str:
        """The same for targets that share a file."""


class Registry(Protocol):
    """One release's place in one registry. Its methods raise PackageError."""

    def standing(self, file: PackageFile) -> Standing:
        """It changes nothing. A file whose upload was cut short is absent, and one that cannot be seen is not."""

    def upload(self, file: PackageFile) -> None:
        """Of one that is absent."""


class Publisher(Protocol):
    """Entry point group: `farm.publishers`, named as its packager is."""

    def open(self, url: str, release: Release, project: Path) -> Registry:
        """Finds the credentials, perhaps in the project's folder. Raises PackageError if there are none.

        Where the manifest gives the registry an `index`, that is passed too, by keyword.
        """
