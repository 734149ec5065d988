"""How the built-in runners stop a call that hangs, and the words in which they report a failure."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from farm.plugins.contracts import RunError

TIMEOUT_S = 120.0


@contextmanager
def time_limit(seconds: float, stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` if the block takes too long, and explains the RunError that follows."""
    is_late = threading.Event()
    timer = threading.Timer(seconds, lambda: [step() for step in (is_late.set, stop)])
    timer.start()
    try:
        yield
    except RunError:
        if is_late.is_set():
            raise RunError(stopped_after(seconds)) from None
        raise
    finally:
        timer.cancel()
        timer.join()


def stopped_after(seconds: float) -> str:
    return f"The pipeline was stopped after running for {seconds:g} s."


def require_success(code: int, message: str, what: str = "pipeline") -> None:
    if code:
        raise RunError(f"The {what} returned error {code}: {message.strip()}", code)


def require_defined(undefined: Sequence[str]) -> None:
    if undefined:
        raise RunError(f"The pipeline calls {', '.join(undefined)}, which only your program defines.")
