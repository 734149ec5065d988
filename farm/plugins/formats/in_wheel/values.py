"""Turns what a caller passes into NumPy's arrays and scalars, or says what is wrong with it."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import ArgumentInfo

_FLOAT, BFLOAT = 2, 4  # the C interface's codes
# DLPack's codes: the CPU, and memory that a GPU's driver has pinned or manages.
_READABLE_DEVICES = (1, 3, 11, 13)
_DEVICE_NAMES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI"}


def is_float(argument: ArgumentInfo) -> bool:
    return argument["type"][0] in (_FLOAT, BFLOAT)


def scalar(argument: ArgumentInfo, value: Any) -> Any:
    if argument["type"][0] == BFLOAT:
        # NumPy has no such type. It is the high half of a float32, rounded to even.
        bits = int(scalar({**argument, "type": [2, 32], "dtype": "float32"}, value).view(np.uint32))
        return np.array((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF, np.uint16)
    dtype = np.dtype(argument["dtype"])
    kinds: tuple[type, ...] = (numbers.Real if dtype.kind == "f" else numbers.Integral, np.bool_)
    if not issubclass(type(value), kinds):
        raise TypeError(f"{argument['name']} must be a {dtype} number, not a {type(value).__name__}.")
    if dtype.kind in "iu" and not (limits := np.iinfo(argument["dtype"])).min <= int(value) <= limits.max:
        raise OverflowError(f"{argument['name']} is a {dtype}, which cannot hold {value}.")
    return np.array(value, dtype)


def as_array(argument: ArgumentInfo, value: Any) -> Any:
    """Copies nothing that DLPack or the buffer protocol can share. An output that is left out stays None."""
    if value is None and argument["output"]:
        return None
    name, is_foreign = argument["name"], hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    array = _through_dlpack(name, value) if is_foreign else np.asarray(value)
    return array if array is value or not (argument["output"] and array.flags.owndata) else _read_only(array)


def _read_only(array: Any) -> Any:
    """What is written to a copy would be lost."""
    view = array.view()
    view.flags.writeable = False
    return view


def _through_dlpack(name: str, value: Any) -> Any:
    try:
        device = int(value.__dlpack_device__()[0])
        if device in _READABLE_DEVICES:
            return np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        if hasattr(value, "__array__"):
            return np.asarray(value)
        raise TypeError(f"{name} cannot be read through DLPack: {error}. Pass a NumPy array.") from error
    where = f"a {_DEVICE_NAMES[device]} device" if device in _DEVICE_NAMES else f"DLPack's device type {device}"
    raise TypeError(f"{name} must be on the CPU, not on {where}. Copy it there first.")


def require_fit(argument: ArgumentInfo, array: Any) -> None:
    name, rank = argument["name"], len(argument["dims"])
    if array.dtype != argument["dtype"] or array.ndim != rank:
        raise TypeError(f"{name} must be a {rank}-D array of {argument['dtype']}, not {array.ndim}-D of {array.dtype}.")
    if argument["output"] and not array.flags.writeable:
        raise TypeError(f"{name} is an output, so it must be an array that can be written.")


def choose(names: Sequence[str], wanted: Sequence[Sequence[str]], given: Sequence[str]) -> int:
    """Gives the build whose dtypes for those inputs are the `given` ones."""
    fitting = list(range(len(wanted)))
    for at, dtype in enumerate(given):
        choices = list(dict.fromkeys([wanted[build][at] for build in fitting]))
        if dtype not in choices:
            since = [names[before] for before in range(at) if len({each[before] for each in wanted}) > 1]
            reason = f", to go with {' and '.join(since)}" if since else ""
            raise TypeError(f"{names[at]} must be of {' or '.join(choices)}{reason}, not of {dtype}.")
        fitting = [build for build in fitting if wanted[build][at] == dtype]
    return fitting[0]
