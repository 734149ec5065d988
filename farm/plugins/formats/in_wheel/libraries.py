"""Loads the best build of a pipeline that this machine can run. All of a package's builds share one thread pool."""

from __future__ import annotations

import ctypes
import json
import operator
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from .arrays import ArgumentInfo, Arrays
from .plans import plan

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
_SHARED_HOOKS = ("do_par_for", "malloc", "free")
_DEVICE_ERROR = -29
# Filled by `setdefault`, since a lock that another thread held would stay locked in a forked child.
_libraries: dict[str, Library] = {}


class PipelineError(RuntimeError):
    """The pipeline refused its arguments, or failed. `code` is Halide's error code."""

    def __init__(self, message: str, code: int = -1) -> None:
        super().__init__(message)
        self.code = code


class _RawBuffer(ctypes.Structure):
    _fields_ = (
        *(("device", ctypes.c_uint64), ("device_interface", ctypes.c_void_p), ("host", ctypes.c_void_p)),
        *(("flags", ctypes.c_uint64), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *(("dimensions", ctypes.c_int32), ("dim", ctypes.POINTER(ctypes.c_int32)), ("padding", ctypes.c_void_p)),
    )


class Library:
    def __init__(self, name: str, build: dict[str, Any]) -> None:
        self.arguments: list[ArgumentInfo] = build["arguments"]
        self._name, self._build, self._gpu = name, build, build.get("gpu")
        self._library = ctypes.CDLL(os.path.join(_PACKAGE, build["file"]))
        self._entry = self._library[build["entry"]]
        self._messages: dict[int, str] = {}  # by thread
        self._handler = _Handler(self._note)  # the default one aborts
        address = ctypes.cast(self._entry, ctypes.c_void_p).value or 0
        # Only `run` fetches results from a GPU.
        self.plan = None if self._gpu else plan(self.arguments, address, build["user_context"], self._fail)

    def _note(self, _context: int, message: bytes) -> None:
        self._messages[threading.get_ident()] = self._messages[0] = message.decode(errors="replace").strip()

    def _fail(self, code: int) -> NoReturn:
        # A failure inside a parallel loop is reported from one of the pool's threads.
        message = self._messages.pop(threading.get_ident(), None) or self._messages.get(0, "it failed")
        if code == _DEVICE_ERROR:
            _release_dsp()
            raise PipelineError(f"{self._name}: {message}", code)
        raise PipelineError(f"{self._name}: {message} (dimension 0 is an array's last axis)", code)

    def start(self) -> str | None:
        """Sets its hooks. Says why this machine cannot run it, if it cannot."""
        library = self._library
        if not library.halide_can_use_target_features(2, (ctypes.c_uint64 * 2)(*self._build["features"])):
            return "This processor lacks some of that."
        library.halide_set_error_handler(self._handler)
        for hook in _SHARED_HOOKS:
            library[f"halide_set_custom_{hook}"](_runtime()[f"halide_default_{hook}"])
        describe = self._gpu and ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(
            (f"farm_{self._gpu}_describe", library)
        )
        return self._messages.pop(threading.get_ident()) if describe and not describe(None) else None

    def run(self, arrays: Arrays, values: Sequence[Any]) -> None:
        """ctypes lets go of the GIL for the call."""
        held = [_for_c(self.arguments[place], value, arrays, place) for place, value in enumerate(values)]
        held = [ctypes.c_void_p()] * self._build["user_context"] + held
        code = self._entry((ctypes.c_void_p * len(held))(*map(ctypes.addressof, held)))
        for buffer in (each for each in held if isinstance(each, _RawBuffer) and each.device) if self._gpu else ():
            code = code or self._library.halide_copy_to_host(None, ctypes.byref(buffer))
            self._library.halide_device_free(None, ctypes.byref(buffer))
        if code:
            self._fail(code)


def _release_dsp() -> None:
    """A DSP that has restarted opens no new session until every library has let go of the old one."""
    for each in list(_libraries.values()):
        if release := getattr(each._library, "halide_hexagon_device_release", None):
            release(None)


def _for_c(argument: ArgumentInfo, value: Any, arrays: Arrays, place: int) -> Any:
    if "dims" not in argument:
        return ctypes.create_string_buffer(value.tobytes(), 8)
    shape = zip(arrays.mins(place), value.shape[::-1], arrays.strides(place), strict=True)
    fields = [field for dim in shape for field in (*dim, 0)]
    if not all(abs(field) < 2**31 for field in fields):
        raise ValueError(f"{argument['name']} is too large: extents and strides must be under 2**31 elements.")
    dims = (ctypes.c_int32 * len(fields))(*fields)
    return _RawBuffer(0, None, value.ctypes.data, 0, *argument["type"], 1, value.ndim, dims, None)


@cache
def builds() -> dict[str, list[dict[str, Any]]]:
    """Lists each pipeline's builds, best first."""
    with open(os.path.join(_PACKAGE, "_pipelines.json"), encoding="utf-8") as file:
        return dict(json.load(file))


@cache
def loaded(name: str) -> Library:
    for build in builds()[name]:
        library = _libraries.setdefault(build["file"], Library(name, build))
        if (problem := library.start()) is None:
            return library
    raise PipelineError(f"{name} was built for {build['target']}. {problem}")


@cache
def _runtime() -> ctypes.CDLL:
    """Every library has a runtime that any processor of its family can run. One of them serves the package."""
    return ctypes.CDLL(os.path.join(_PACKAGE, next(iter(builds().values()))[0]["file"]))


def get_num_threads() -> int:
    """Gives the number of threads that a call may use, its own included."""
    return int(_runtime().halide_get_num_threads())


def set_num_threads(count: int) -> int:
    """Sets that for all this package's functions, and gives the number before. 0 means HL_NUM_THREADS, or the cores."""
    if not hasattr(count, "__index__"):
        raise TypeError(f"count must be an integer, not a {type(count).__name__}.")
    if count < 0:
        raise ValueError(f"count is {count}. Pass a number of threads, or 0 for the default.")
    before = get_num_threads()
    _runtime().halide_set_num_threads(min(operator.index(count), 2**31 - 1))
    return before
