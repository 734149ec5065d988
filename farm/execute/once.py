"""Calls a built library once, for its outputs."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from farm.compiler.errors import HalideError
from farm.compiler.reference.conversions import from_storage
from farm.execute.arguments.given import GivenCall
from farm.plugins.contracts import Library, RunError
from farm.plugins.discovery import runner_for


class CannotRun(HalideError):
    """Nothing is wrong with the library, but this machine cannot call it."""


@dataclass(frozen=True)
class Called:
    outputs: dict[str, NDArray[Any]]  # numbers, so a bfloat16 is a float32
    printed: str
    runner: str


def call_once(library: Library, given: GivenCall) -> Called:
    """Raises HalideError if the call fails."""
    if (runner := runner_for(library.target)) is None:
        raise CannotRun(f"nothing on this machine can run {library.options.target_name}")
    if missing := runner.missing(library.target):
        raise CannotRun(missing)
    if symbols := library.extern_symbols():
        raise CannotRun(f"it calls the C function {symbols[0]}, which only your program can supply")
    try:
        with closing(runner.open_session(library)) as session:
            result = session.run(given.arguments)
    except RunError as error:
        raise HalideError(f"{error} The call had {given.call}.") from None
    if result.code:
        raise HalideError(f"it returned error {result.code} for {given.call}: {result.message.strip()}")
    outputs = zip(library.algorithm.output_buffers, result.outputs, strict=True)
    return Called({each.name: from_storage(array, each.type) for each, array in outputs}, result.printed, runner.name)
