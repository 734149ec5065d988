"""What a front end supplies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from farm.compiler.ir.algorithm import Algorithm
    from farm.compiler.ir.schedule import Schedule


@dataclass(frozen=True)
class GeneratorInfo:
    """A generator that a file holds."""

    name: str
    class_name: str
    is_alias: bool
    params: tuple[str, ...]
    doc: str = ""


@dataclass(frozen=True)
class Invocation:
    """What a generator is run with."""

    generator: str
    params: Mapping[str, str]
    target: TargetSpec
    autoschedule: bool  # it is told that an autoscheduler follows, so that it may skip its own schedule
    autoscheduler: Mapping[str, str]  # the `name` and the parameters of that autoscheduler, if the user gave them


@dataclass(frozen=True)
class Instance:
    """What one run of a generator produced."""

    algorithm: Algorithm
    schedule: Schedule
    depends_on_autoschedule: bool = True  # False if the generator never asked, so that another run would be the same


class Source(Protocol):
    """A file of generators, once it is loaded."""

    def generators(self) -> Sequence[GeneratorInfo]: ...

    def reload(self) -> None:
        """Forgets what earlier runs did, as far as that can be done within a process."""

    def instantiate(self, invocation: Invocation) -> Instance:
        """Runs a generator. A mistake raises HalideError, or whatever the user's own code raised."""
