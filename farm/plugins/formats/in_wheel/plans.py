"""Describes a pipeline to the extension module, which then calls it with no Python. See native/plan.h for the form."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import numpy as np

from .arrays import ArgumentInfo
from .formulas import Formula, mentions
from .values import is_float

Plan = tuple[Any, ...]
_CODES = (
    *("unknown", "constant", "scalar", "extent", "stride", "cast", "floor", "ceil"),
    *("add", "sub", "mul", "div", "mod", "min", "max", "same", "above"),
)
_TYPES = ("int32", "float32", "float64")
_HEADER_WORDS, _PARAMETER_WORDS, _AXIS_WORDS = 5, 7, 4
_INTEGERS = (int, np.integer)


def _has_stable_abi() -> bool:
    """PyPy and free-threaded CPython lack it. A later NumPy might lay its arrays out otherwise."""
    is_free_threaded = any(re.search(r"\dt-", suffix) for suffix in EXTENSION_SUFFIXES)
    return sys.implementation.name == "cpython" and not is_free_threaded and np.__version__.startswith(("1.", "2."))


def _decline(*_: object) -> None:
    return None


# Takes a list of plans, each argument and `shape`. It gives the outputs, or None if it leaves the call to Python.
call_natively: Callable[..., Any] = import_module(".native", __package__).call if _has_stable_abi() else _decline


def plan(arguments: Sequence[ArgumentInfo], entry: int, takes_context: bool, fail: Callable[[int], object]) -> Plan:
    """`entry` is the address of the pipeline's `_argv`, and `fail` raises the error for a code that it returns."""
    dims = [(place, dim) for place, argument in enumerate(arguments) for dim in argument.get("dims", ())]
    words = [*struct.unpack("<2i", struct.pack("<Q", entry)), takes_context, len(arguments), len(dims)]
    funcs = [argument.get("func") for argument in arguments]
    for argument in arguments:
        words += [("dims" in argument) + argument["output"], *argument["type"], len(argument.get("dims", ()))]
        words += [argument.get("alignment", 0), funcs.index(argument.get("func")), argument.get("filled", False)]
    formulas: list[int] = []
    start = _HEADER_WORDS + _PARAMETER_WORDS * len(arguments) + _AXIS_WORDS * len(dims)
    for place, dim in dims:
        for formula in (dim["min_is"] or None, dim["stride_is"], _agreed(dim.get("length"))):
            words.append(0 if formula is None else start + len(formulas))
            formulas += [] if formula is None else _encoded(formula)
        words.append(dim["stride_is"] is None or mentions(dim["stride_is"], "stride", place))
    packed = struct.pack(f"<{len(words) + len(formulas)}i", *words, *formulas)
    tools = (np.ndarray, np.empty, np.zeros, np.dtype(np.uint8), ..., None, (tuple, list), _INTEGERS)
    return (packed, fail, *tools, *map(_kind, arguments))


def _kind(argument: ArgumentInfo) -> object:
    if "dims" in argument:
        return np.dtype(argument["dtype"])
    if is_float(argument):
        return (float, np.floating, *_INTEGERS)
    return (*_INTEGERS, np.bool_) if argument["dtype"] == "bool" else _INTEGERS


def _agreed(length: dict[str, Any] | None) -> Formula:
    return length and ["above", "int32", ["same", "int32", *length["sizes"]], length["above"]]


def _encoded(formula: Formula) -> list[int]:
    if not isinstance(formula, list):
        return [_CODES.index("constant"), *struct.unpack("<2i", struct.pack("<d", formula))]
    name, type_, *operands = formula
    if not isinstance(type_, str):
        return [_CODES.index(name), type_, *(operands or [0])] if name in ("scalar", "extent", "stride") else [0]
    if name not in _CODES or type_ not in _TYPES or (name == "mod" and type_ != "int32"):
        return [0]
    head = [_CODES.index(name), _TYPES.index(type_)]
    if name in ("cast", "floor", "ceil"):
        return head + _encoded(operands[0])
    return reduce(lambda first, second: head + first + second, map(_encoded, operands))
