"""Source lines in what is cached. A build sees placeholders, and the driver puts in the lines as they are today."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from farm.compiler.errors import Location, StandIn

Value = TypeVar("Value")

_PLACEHOLDER = re.compile(r"<pipeline ([0-9a-f]{64})>:([0-9]+)")


def placeholder(pipeline: str, table_lines: Sequence[Location] | None, number: int) -> Location:
    name = f"<pipeline {pipeline}>"
    return StandIn(name, number, table_lines[number]) if table_lines else Location(name, number)


def with_lines(value: Value, locations: Mapping[str, Sequence[Location]]) -> Value:
    """Replaces the placeholders in a text, or in all the texts of a record."""

    def located(part: Any) -> Any:
        if isinstance(part, str):
            return _PLACEHOLDER.sub(lambda found: str(locations[found[1]][int(found[2])]), part)
        if isinstance(part, list | tuple):
            return type(part)(map(located, part))
        if isinstance(part, dict):
            return {key: located(each) for key, each in part.items()}
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{each.name: located(getattr(part, each.name)) for each in fields(part)})
        return part

    return located(value) if "<pipeline " in repr(value) else value
