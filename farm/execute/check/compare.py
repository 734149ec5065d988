"""Compares an output with the reference: exactly, unless floats feed it.

A value that floats feed may be off by a small share of itself. Any that is further off must be one that rounding
alone can move that far, as where terms cancel or where a float lies right at a threshold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.types import BF16, F16, F32, F64, Type
from farm.compiler.ir.walk import nodes
from farm.project import Tolerance

_RELATIVE = {F64: 1e-9, F32: 1e-4, F16: 4e-3, BF16: 3e-2}
_RELATIVE_WITH_FAST_MATHS = 5e-3
_NEARLY_CONSTANT = {F64: 1e-12, F32: 2**-16, F16: 2**-8, BF16: 2**-5}  # values this close differ only by rounding
_SMALLEST_ERROR = 1e-34  # some processors flush denormals to zero
_SHARE_OF_RANGE = 1 / 8  # no tolerance is wider than this
_MOST_UNDECIDED, _FEW = 1 / 4, 2  # of an output's telling points, that may be far off through rounding
_SURVEYED = 1 << 16

# Of the points at these indices, those whose errors rounding does not account for. It may look at only some of them.
Unexplained = Callable[[NDArray[Any], NDArray[Any], float], NDArray[Any]]


@dataclass(frozen=True)
class Allowance:
    relative: float = 0.0  # of the right value
    steps: int = 0  # that any integer may be off
    outliers: float = 0.0  # the share of telling points that may be wrong altogether
    rounding: float = 0.0  # how strongly to disturb the reference, to find what rounding accounts for
    rounding_may_jump: bool = True  # across a good part of the output's range, as at a threshold


EXACT = Allowance()


@dataclass(frozen=True)
class Difference:
    max_error: float = 0.0  # absolute
    max_relative_error: float = 0.0  # as a share of the larger of the right value and the output's mean magnitude
    outliers: int = 0  # points beyond `relative` and `steps`
    worst: int | None = None  # the index of a wrong point, if the output is wrong
    is_undecided: bool = False  # rounding accounts for it all, but for so much that the output shows nothing
    beyond: NDArray[Any] | None = field(default=None, compare=False)  # with `worst`, the indices of the outliers


def _floats_feeding(algorithm: Algorithm, func: str, element: int) -> list[Expr]:
    seen: set[tuple[str, int]] = set()
    waiting, floats = [(func, element)], []
    while waiting:
        name, at = wanted = waiting.pop()
        if wanted not in seen and name in algorithm.by_name:
            seen.add(wanted)
            stages = algorithm.by_name[name].stages
            found = list(nodes(e for stage in stages for e in (*stage.args, stage.values[at], stage.predicate)))
            floats += [e for e in found if e.type.is_float]
            waiting += [(e.name, e.value) for e in found if e.op is Op.CALL]
    return floats


def allowance_for(algorithm: Algorithm, func: str, element: int, asked: Tolerance) -> Allowance | None:
    """Says how far an element of a Func may be off. Gives None if no float feeds it, since it must then be exact."""
    if not (floats := _floats_feeding(algorithm, func, element)):
        return None
    usual = max(_RELATIVE[e.type] for e in floats)
    if any(e.op is Op.MATH and e.name.startswith("fast_") for e in floats):
        usual = max(usual, _RELATIVE_WITH_FAST_MATHS)
    is_float = algorithm.by_name[func].types[element].is_float
    relative = usual if asked.relative is None else asked.relative
    return Allowance(
        relative if is_float else asked.relative or 0.0,
        0 if is_float else asked.steps or 0,
        asked.outliers or 0.0,
        0.0 if asked.steps == 0 and not is_float else relative / usual,
        asked.outliers != 0,
    )


def telling_share(values: NDArray[Any], type_: Type) -> float:
    """Gives the share of values that are numbers and differ from the middle one. A constant output tells nothing."""
    values = values.ravel()
    if values.size > _SURVEYED:
        values = values[np.random.default_rng(0).integers(0, values.size, _SURVEYED)]
    if not (finite := np.sort(values[np.isfinite(values)])).size:
        return 0.0
    middle = finite[finite.size // 2]
    if not type_.is_float:
        return int(np.count_nonzero(finite != middle)) / values.size
    distances = np.abs(finite.astype(np.float64) - float(middle))
    return int(np.count_nonzero(distances > _NEARLY_CONSTANT[type_] * abs(float(middle)))) / values.size


def _width(right: NDArray[Any], type_: Type) -> float:
    """Says how far apart the right values lie, or how large they are if they are all the same."""
    if not (finite := right[np.isfinite(right)]).size:
        return 0.0
    low, high = float(finite.min()), float(finite.max())
    size = max(abs(low), abs(high))
    return high - low if high - low > _NEARLY_CONSTANT.get(type_, 0) * size else size


def errors_between(got: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Gives the absolute error of each value, which is infinite where just one of the two is a number."""
    with np.errstate(all="ignore"):
        # Differing 64-bit integers can round to the same double.
        error = np.maximum(np.abs(got.astype(np.float64) - right.astype(np.float64)), got.dtype.kind != "f")
        is_same = (got == right) | ((got != got) & (right != right))
        return np.where(is_same, 0.0, np.where(np.isfinite(error), error, np.inf))


def compare(
    got: NDArray[Any], right: NDArray[Any], type_: Type, allowance: Allowance, unexplained: Unexplained
) -> Difference:
    """Both arrays are flat, and hold numbers rather than the bits that a buffer stores."""
    (differing,) = np.nonzero(got != right)
    errors = errors_between(got[differing], right[differing])
    if not errors.any():
        return Difference()
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs(right[differing].astype(np.float64)), posinf=0)
        mean = np.nan_to_num(np.abs(right[:: -(-right.size // _SURVEYED)].astype(np.float64)), posinf=0).mean()
        relative = errors / np.maximum(sizes, max(mean, _SMALLEST_ERROR))
    widest = _width(right, type_) * _SHARE_OF_RANGE
    allowed = np.minimum(np.maximum(allowance.relative * sizes, allowance.steps), widest)
    is_beyond = errors > np.maximum(allowed, _SMALLEST_ERROR if allowance.relative else 0)
    largest = float(np.finfo(np.float64).max)  # JSON has no infinity
    figures = min(float(errors.max()), largest), min(float(relative.max()), largest), int(is_beyond.sum())
    beyond, errors = differing[is_beyond], errors[is_beyond]
    telling = telling_share(right, type_) * right.size if beyond.size else 0
    if beyond.size <= allowance.outliers * telling:
        return Difference(*figures)

    is_far = errors > widest
    if not allowance.rounding or (is_far.any() and not allowance.rounding_may_jump):
        return Difference(*figures, worst=int(beyond[np.argmax(errors)]), beyond=beyond)
    wrong = unexplained(beyond, errors, allowance.rounding)
    if wrong.size > allowance.outliers * telling:
        return Difference(*figures, worst=int(wrong[0]), beyond=beyond)
    return Difference(
        *figures, is_undecided=is_far.sum() > max(_FEW, max(_MOST_UNDECIDED, allowance.outliers) * telling)
    )
