"""What passes between the driver of `farm run` and its worker."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Port:
    name: str
    kind: Literal["scalar", "input", "output"]
    type: str
    rank: int = 0
    stated: float | None = None  # a scalar's estimate or default


@dataclass(frozen=True)
class Interface:
    ports: tuple[Port, ...]
    funcs: Mapping[str, tuple[Port, ...]]  # what each would write as the output, one for each element of a Tuple
    debug_files: Mapping[str, str]  # by Func


@dataclass(frozen=True)
class Arguments:
    """Paths are as the user typed them."""

    inputs: Mapping[str, str]  # those that replace the manifest's
    outputs: Mapping[str, str]
    sizes: Mapping[str, tuple[int, ...]]
    func: str | None


@dataclass(frozen=True)
class OutputFile:
    name: str
    path: str
    type: str
    mins: tuple[int, ...]
    extents: tuple[int, ...]
    note: str | None
    contents: bytes = field(repr=False)


@dataclass(frozen=True)
class Computed:
    files: tuple[OutputFile, ...]
    runner: str
    notes: tuple[str, ...] = ()
    printed: str = ""


@dataclass(frozen=True)
class Unsuitable:
    """The fault lies with an argument, not with the job."""

    reason: str
