"""Runs a measurement in a new process, so that it starts cold and a crash or a hang fails it alone."""

from __future__ import annotations

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Result = TypeVar("Result")

LIMIT_SECONDS = 600


class MeasurementError(Exception):
    """A measurement raised, crashed or hung."""


def in_new_process(measure: Callable[..., Result], *args: Any, cold: bool = True) -> Result:
    """Unless `cold`, the process is a fork, which need not import anything again."""
    context = multiprocessing.get_context("spawn") if cold else multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_reply, args=(sender, measure, args))
    process.start()
    sender.close()
    try:
        if not receiver.poll(LIMIT_SECONDS):
            raise MeasurementError(f"no result after {LIMIT_SECONDS} s")
        reply: Result | MeasurementError = receiver.recv()
    except EOFError:
        process.join()
        raise MeasurementError(f"the process ended with status {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
        receiver.close()
    if isinstance(reply, MeasurementError):
        raise reply
    return reply


def _reply(sender: Connection, measure: Callable[..., object], args: tuple[Any, ...]) -> None:
    try:
        sender.send(measure(*args))
    except Exception as error:
        traceback.print_exc()
        sender.send(MeasurementError(f"{type(error).__name__}: {error}"))
