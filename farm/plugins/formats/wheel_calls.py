"""Calls the pipelines beside this file on NumPy arrays. Each wheel holds a copy, so it needs only NumPy."""

from __future__ import annotations

import ctypes
import json
import numbers
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

_HERE = os.path.dirname(os.path.abspath(__file__))
_ALIGNMENT = 128
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
Argument = dict[str, Any]


class PipelineError(RuntimeError):
    """The pipeline refused its arguments, or failed. `code` is Halide's error code."""

    def __init__(self, message: str, code: int = -1) -> None:
        super().__init__(message)
        self.code = code


class _Buffer(ctypes.Structure):
    _fields_ = (
        *(("device", ctypes.c_uint64), ("device_interface", ctypes.c_void_p), ("host", ctypes.c_void_p)),
        *(("flags", ctypes.c_uint64), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *(("dimensions", ctypes.c_int32), ("dim", ctypes.POINTER(ctypes.c_int32)), ("padding", ctypes.c_void_p)),
    )


class _Pipeline:
    def __init__(self, name: str, build: dict[str, Any], library: ctypes.CDLL) -> None:
        self.arguments: list[Argument] = build["arguments"]
        self._name, self._takes_context = name, build["user_context"]
        self._library, self._gpu, self._entry = library, build.get("gpu"), library[f"{name}_argv"]
        self._messages: dict[int, str] = {}  # by thread
        self._handler = _Handler(self._note)  # the default one aborts
        library.halide_set_error_handler(self._handler)

    def _note(self, _context: int, message: bytes) -> None:
        self._messages[threading.get_ident()] = self._messages[0] = message.decode(errors="replace").strip()

    def lack(self) -> str | None:
        """Why its GPU, if it has one, cannot be used."""
        describe = self._gpu and ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(
            (f"farm_{self._gpu}_describe", self._library)
        )
        return self._messages.pop(threading.get_ident()) if describe and not describe(None) else None

    def run(self, values: Sequence[Any]) -> None:
        """ctypes lets go of the GIL for the call."""
        held = [_for_c(argument, value) for argument, value in zip(self.arguments, values, strict=True)]
        held = [ctypes.c_void_p()] * self._takes_context + held
        code = self._entry((ctypes.c_void_p * len(held))(*map(ctypes.addressof, held)))
        for buffer in (each for each in held if isinstance(each, _Buffer) and each.device) if self._gpu else ():
            code = code or self._library.halide_copy_to_host(None, ctypes.byref(buffer))
            self._library.halide_device_free(None, ctypes.byref(buffer))
        if code:
            # A failure inside a parallel loop is reported from one of the pool's threads.
            message = self._messages.pop(threading.get_ident(), None) or self._messages.get(0, "it failed")
            raise PipelineError(f"{self._name}: {message} (dimension 0 is an array's last axis)", code)


@cache
def _loaded(name: str) -> _Pipeline:
    """The best build that this machine can run."""
    with open(os.path.join(_HERE, "_pipelines.json"), encoding="utf-8") as file:
        builds = json.load(file)[name]
    lack: str | None = "This processor lacks some of that."
    for build in builds:
        library = ctypes.CDLL(os.path.join(_HERE, build["file"]))
        if library.halide_can_use_target_features(2, (ctypes.c_uint64 * 2)(*build["features"])):
            pipeline = _Pipeline(name, build, library)
            if (lack := pipeline.lack()) is None:
                return pipeline
    raise PipelineError(f"{name} was built for {builds[-1]['target']}. {lack}")


def _for_c(argument: Argument, value: Any) -> Any:
    if "dims" not in argument:
        return ctypes.create_string_buffer(value.tobytes(), 8)
    fields = [
        field
        for dim, extent, stride in zip(argument["dims"], value.shape[::-1], _strides(argument, value), strict=True)
        for field in (dim["min"] or 0, extent, stride, 0)
    ]
    if not all(abs(field) < 2**31 for field in fields):
        raise ValueError(f"{argument['name']} is too large: extents and strides must be under 2**31 elements.")
    dims = (ctypes.c_int32 * len(fields))(*fields)
    return _Buffer(0, None, value.ctypes.data, 0, *argument["type"], 1, value.ndim, dims, None)


def _strides(argument: Argument, array: Any) -> list[int]:
    """In elements, from dimension 0. NumPy's stride for an axis of one element means nothing."""
    return [
        dim["stride"] if extent <= 1 and dim["stride"] is not None else stride // array.itemsize
        for dim, extent, stride in zip(argument["dims"], array.shape[::-1], array.strides[::-1], strict=True)
    ]


def _suits(argument: Argument, array: Any) -> bool:
    pairs = zip(argument["dims"], _strides(argument, array), strict=True)
    is_aligned = array.flags.aligned and array.ctypes.data % (argument["alignment"] or 1) == 0
    return is_aligned and all(dim["stride"] in (None, stride) for dim, stride in pairs)


def _allocate(argument: Argument, shape: Sequence[int]) -> Any:
    """Zeroed, and with the strides that the pipeline insists on."""
    dtype, extents = np.dtype(argument["dtype"]), list(shape)[::-1]
    strides = [dim["stride"] for dim in argument["dims"]]
    size = max([1, *(abs(stride) * extent for stride, extent in zip(strides, extents, strict=True) if stride)])
    for at, extent in enumerate(extents):
        if strides[at] is None:
            strides[at], size = size, size * extent
    steps = [stride * dtype.itemsize for stride in strides]
    reaches = [step * max(extent - 1, 0) for step, extent in zip(steps, extents, strict=True)]
    before, alignment = -sum(min(reach, 0) for reach in reaches), max(_ALIGNMENT, argument["alignment"])
    memory = np.zeros(sum(map(abs, reaches)) + dtype.itemsize + alignment, np.uint8)
    return np.ndarray(tuple(shape), dtype, memory, before + -(memory.ctypes.data + before) % alignment, steps[::-1])


def _scalar(argument: Argument, value: Any) -> Any:
    dtype = np.dtype(argument["dtype"])
    kinds: tuple[type, ...] = (numbers.Real if dtype.kind == "f" else numbers.Integral, np.bool_)
    if not issubclass(type(value), kinds):
        raise TypeError(f"{argument['name']} must be a {dtype} number, not a {type(value).__name__}.")
    if dtype.kind in "iu" and not (limits := np.iinfo(argument["dtype"])).min <= int(value) <= limits.max:
        raise OverflowError(f"{argument['name']} is a {dtype}, which cannot hold {value}.")
    return np.array(value, dtype)


def _array(argument: Argument, value: Any) -> Any:
    name, rank, array = argument["name"], len(argument["dims"]), np.asarray(value)
    if array.dtype != argument["dtype"] or array.ndim != rank:
        raise TypeError(f"{name} must be a {rank}-D array of {argument['dtype']}, not {array.ndim}-D of {array.dtype}.")
    if argument["output"] and (not array.flags.writeable or (array.flags.owndata and array is not value)):
        raise TypeError(f"{name} is an output, so it must be an array that can be written.")
    return array


def _shape_of(argument: Argument, inputs: Sequence[Any], shape: Sequence[int] | None) -> Sequence[int]:
    name, dims = argument["name"], argument["dims"]
    if shape is None:
        if any(dim["extent"] is None and dim["like"] is None for dim in dims):
            raise TypeError(f"Pass an array for {name}, or shape=(...) to have one made.")
        return [dim["extent"] or inputs[dim["like"]].shape[-1 - at] for at, dim in enumerate(dims)][::-1]
    if len(shape) != len(dims):
        raise TypeError(f"{name} has {len(dims)} axes, and shape has {len(shape)}.")
    return shape


def call(name: str, given: Sequence[Any], shape: Sequence[int] | None) -> Any:
    """Gives the output, or a tuple of them. One that is None is made."""
    pipeline = _loaded(name)
    values: list[Any] = []
    for argument, value in zip(pipeline.arguments, given, strict=True):
        if argument["output"] and value is None:
            values.append(_allocate(argument, _shape_of(argument, values, shape)))
        else:
            values.append(_array(argument, value) if "dims" in argument else _scalar(argument, value))
    outputs = [value for argument, value in zip(pipeline.arguments, values, strict=True) if argument["output"]]
    if shape is not None and all(value is not None for value in given[-len(outputs) :]):
        raise TypeError("shape is for outputs that are left out. Pass one or the other.")

    passed = list(values)
    for at, (argument, value) in enumerate(zip(pipeline.arguments, values, strict=True)):
        if "dims" not in argument:
            continue
        is_overwritten = not argument["output"] and any(np.may_share_memory(value, output) for output in outputs)
        if is_overwritten or not _suits(argument, value):
            passed[at] = _allocate(argument, value.shape)
            passed[at][...] = value
    pipeline.run(passed)
    for output, written in zip(outputs, passed[-len(outputs) :], strict=True):
        if written is not output:
            output[...] = written
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
