"""Makes sure that a timed pipeline computed the right thing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOAT_TOLERANCE = 1e-4  # of the largest expected magnitude


class MismatchError(Exception):
    """Two runs of one algorithm gave different results."""


def poison(outputs: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> None:
    """Makes every element wrong, so that one that a pipeline fails to write cannot pass."""
    for output, wanted in zip(outputs, expected, strict=True):
        output[...] = np.nan if output.dtype.kind == "f" else wanted ^ wanted.dtype.type(64)


def compare(actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]], integer_tolerance: int = 0) -> float:
    """The largest absolute difference. Raises MismatchError, naming the first bad element, if that is too large."""
    largest = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        allowed = FLOAT_TOLERANCE * np.abs(wanted).max() if wanted.dtype.kind == "f" else integer_tolerance
        difference = np.maximum(got, wanted) - np.minimum(got, wanted)
        if difference.dtype.kind == "i":
            difference = difference.view(f"u{difference.itemsize}")  # the subtraction may have wrapped
        wrong = ~(difference <= allowed)
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            count = np.count_nonzero(wrong)
            raise MismatchError(f"{count} of {wrong.size} values differ, first {got[at]} for {wanted[at]} at {at}")
        largest = max(largest, float(difference.max()))
    return largest
