"""Works out shapes from PyTorch's symbolic integers, so that one compiled graph serves every size."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from .arrays import Arrays
from .formulas import Formula, Leaves, evaluate

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"add": lambda *terms: sum(terms), "sub": operator.sub, "mul": operator.mul},
    **{"min": torch.sym_min, "max": torch.sym_max},
}
_BY_A_POSITIVE_CONSTANT = {"div": operator.floordiv, "mod": operator.mod}


def _evaluate(formula: Formula, leaves: Leaves) -> Any:
    if not isinstance(formula, list) or not isinstance(formula[1], str):
        return evaluate(formula, leaves)
    name, type_, *below = formula
    operands = [_evaluate(operand, leaves) for operand in below]
    if type_ == "int32" and any(isinstance(operand, torch.SymInt) for operand in operands):
        if name in _OPERATIONS:
            return _OPERATIONS[name](*operands)
        if name in _BY_A_POSITIVE_CONSTANT and isinstance(operands[1], int) and operands[1] > 0:
            return _BY_A_POSITIVE_CONSTANT[name](*operands)
    # `int` ties the graph to this one size.
    return evaluate([name, type_, *(int(each) if isinstance(each, torch.SymInt) else each for each in operands)], {})


class SymbolicArrays(Arrays):
    _evaluate = staticmethod(_evaluate)
