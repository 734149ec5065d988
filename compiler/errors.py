"""The one error that a mistake in a user's pipeline raises."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    """A line of the user's own source."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def seen_from(self, folder: str) -> Location:
        """Gives a path that says nothing of this machine: a relative one, or the bare name of a file outside."""
        path = os.path.relpath(os.path.join(folder, self.file), folder)
        return Location(os.path.basename(path) if path.startswith(os.pardir + os.sep) else path, self.line)


@dataclass(frozen=True, slots=True)
class StandIn(Location):
    """Messages name it, so that they can be cached. A line table needs the `real` line."""

    real: Location


class HalideError(Exception):
    """A mistake in an algorithm, a schedule or a call. The text gives the place, the cause and the fix."""

    def __init__(self, message: str = "", where: Location | None = None) -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.where = where
