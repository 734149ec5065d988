"""Compares an output with the reference: exactly, unless floats feed it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.algorithm import Algorithm, Function
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.types import BF16, F16, F32, F64, Type
from farm.compiler.ir.walk import nodes
from farm.compiler.reference.conversions import from_storage
from farm.project import Tolerance

_RELATIVE = {F64: 1e-9, F32: 1e-4, F16: 4e-3, BF16: 3e-2}
_RELATIVE_WITH_FAST_MATHS = 5e-3
_OUTLIERS = 1e-3
_SMALLEST_SCALE = 1e-30  # some processors flush denormals to zero
_COMPARISONS = (Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE)
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_CONVERSIONS = (Op.CAST, Op.SATURATING_CAST, Op.REINTERPRET)


@dataclass(frozen=True)
class Allowance:
    relative: float = 0.0  # of the larger of the right value and the output's mean magnitude
    steps: int = 0  # that an integer may be off, having been rounded from a float
    outliers: float = 0.0  # the share of points that may be further off, having fallen the other way at a threshold


EXACT = Allowance()


@dataclass(frozen=True)
class Difference:
    max_error: float  # absolute
    max_relative_error: float
    outliers: int  # points beyond the allowance
    mismatch: str | None  # None if the output is right


def _roots(function: Function) -> list[Expr]:
    return [e for stage in function.stages for e in (*stage.args, *stage.values, stage.predicate)]


def _feeding(algorithm: Algorithm, func: str) -> list[Expr]:
    wanted, roots = {func}, []
    for function in reversed(algorithm.functions):
        if function.name in wanted:
            roots += (own := _roots(function))
            wanted.update(name for root in own for name in root.reads)
    return list(nodes(roots))


def _is_step(e: Expr) -> bool:
    """Whether the least change in a float operand can make a large one here."""
    if not e.args or not e.args[0].type.is_float:
        return False
    is_rounding = e.op is Op.MATH and e.name in _ROUNDINGS
    return is_rounding or e.op in (*_COMPARISONS, Op.MOD) or (e.op in _CONVERSIONS and not e.type.is_float)


def allowance_for(algorithm: Algorithm, func: str, type_: Type, asked: Tolerance) -> Allowance | None:
    """None where no float feeds the Func, so that it must match exactly."""
    feeding = _feeding(algorithm, func)
    floats = [e for e in feeding if e.type.is_float]
    if not floats:
        return None
    relative = max(_RELATIVE[e.type] for e in floats)
    if any(e.op is Op.MATH and e.name.startswith("fast_") for e in floats):
        relative = max(relative, _RELATIVE_WITH_FAST_MATHS)
    # The rounding that makes an integer result is what `steps` is for.
    final: set[Expr] = set()
    if not type_.is_float:
        values = [value for stage in algorithm.by_name[func].stages for value in stage.values]
        passes_through = (Op.CAST, Op.SATURATING_CAST, Op.MIN, Op.MAX)
        final = set(nodes(values, lambda e: e.op in passes_through or (e.op is Op.MATH and e.name in _ROUNDINGS)))
    has_threshold = any(_is_step(e) and e not in final for e in feeding) or type_.is_bool
    return Allowance(
        relative if asked.relative is None else asked.relative,
        (0 if type_.is_float or type_.is_bool else 1) if asked.steps is None else asked.steps,
        (_OUTLIERS if has_threshold else 0.0) if asked.outliers is None else asked.outliers,
    )


def compare(
    got: NDArray[Any], right: NDArray[Any], type_: Type, mins: tuple[int, ...], allowance: Allowance
) -> Difference:
    got, right = np.asarray(from_storage(got, type_)), np.asarray(from_storage(right, type_))
    with np.errstate(all="ignore"):
        same = (got == right) | ((got != got) & (right != right))
        wide = right.astype(np.float64)
        # Differing 64-bit integers can round to the same double.
        error = np.maximum(np.abs(got.astype(np.float64) - wide), 0.0 if type_.is_float else 1.0)
        error = np.where(same, 0.0, np.where(np.isfinite(error), error, np.inf))
        size = np.where(np.isfinite(wide), np.abs(wide), 0.0)
        scale = np.maximum(size, max(float(size.mean()), _SMALLEST_SCALE))
        beyond = error > np.maximum(allowance.relative * scale, allowance.steps)
        relative = error / scale
    count, mismatch = int(beyond.sum()), None
    if count > allowance.outliers * right.size:
        worst = np.unravel_index(np.argmax(np.where(beyond, error, -1.0)), right.shape)
        point = ", ".join(str(start + int(offset)) for start, offset in zip(mins, reversed(worst), strict=True))
        mismatch = (
            f"{count} of {right.size} values differ; at ({point}) it is {got[worst]} and should be {right[worst]}"
        )
    largest = float(np.finfo(np.float64).max)  # JSON has no infinity
    return Difference(min(float(error.max()), largest), min(float(relative.max()), largest), count, mismatch)
