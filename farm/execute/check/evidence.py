"""The values behind a check's verdict, for the report to draw."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.reference.conversions import from_storage
from farm.execute.arguments.calls import CallSpec
from farm.execute.check.compare import Difference
from farm.execute.check.expected import Expected


class SampleRun(NamedTuple):
    call: CallSpec
    outputs: tuple[NDArray[Any], ...]  # as the library gave them


class Mismatch(NamedTuple):
    """Every array has the output's shape."""

    got: NDArray[Any]
    right: NDArray[Any]  # `got`, where nothing was compared
    is_wrong: NDArray[Any]
    is_compared: NDArray[Any]
    worst: tuple[int, ...]  # the offsets of the point that the message names, width first


def mismatch_of(
    expected: Expected, output: int, element: int, param: BufferParam, array: NDArray[Any], found: Difference
) -> Mismatch:
    """Puts what was `found` in the compared windows back where it lies in the whole `array`."""
    assert found.worst is not None and found.beyond is not None
    places, got = expected.places(output, array.shape), np.array(from_storage(array, param.type), order="C")
    right, is_wrong, is_compared = got.copy(), np.zeros(got.shape, bool), np.zeros(got.shape, bool)
    right.flat[places], is_compared.flat[places] = expected.right(output, element), True
    is_wrong.flat[places[found.beyond]] = True
    worst = tuple(map(int, reversed(np.unravel_index(places[found.worst], got.shape))))
    return Mismatch(got, right, is_wrong, is_compared, worst)
