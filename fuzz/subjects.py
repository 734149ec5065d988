"""The compilers under test. Each builds a script's pipeline, answers bounds queries and runs it."""

from __future__ import annotations

import builtins
import ctypes
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.reference import storage_dtype
from farm.hl.engine.execution import execution_engine
from farm.hl.frozen.freeze import FrozenPipeline
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.contracts import BufferArgument, RunError
from farm.plugins.discovery import backend_for, gpu_features, runner_for
from farm.plugins.feature_table import dsp_features
from farm.plugins.target_names import host_target, parse_target
from fuzz.case import Rect, type_text
from fuzz.memory import GuardedHeap

HOST, HALIDE = "host", "halide"
HALIDES_BUFFERS = "halides-buffers"  # the host, on the buffers that the real Halide asks for

_INSTALL_HOOKS = """
declare ptr @halide_set_custom_malloc(ptr)
declare ptr @halide_set_custom_free(ptr)
define void @install_hooks(ptr %malloc, ptr %free) {
  call ptr @halide_set_custom_malloc(ptr %malloc)
  call ptr @halide_set_custom_free(ptr %free)
  ret void
}
"""


class Declined(Exception):
    """The running pipeline returned an error."""


@dataclass(frozen=True)
class Script:
    """What a script defined, when run with `hl` as its `halide`."""

    hl: Any
    inputs: list[Any]
    outputs: list[Any]
    runs: list[dict[str, Any]]

    @staticmethod
    def execute(text: str, hl: Any) -> Script:
        def import_(name: str, *args: Any) -> Any:
            return hl if name == "halide" else builtins.__import__(name, *args)

        names: dict[str, Any] = {"__builtins__": {**vars(builtins), "__import__": import_}, "__name__": "case"}
        exec(compile(text, "case.py", "exec"), names)
        return Script(hl, names["inputs"], names["outputs"], names["runs"])


class Implementation(Protocol):
    def query(self, arguments: Sequence[Rect | float]) -> list[Rect]:
        """The region that each buffer needs."""

    def run(self, arguments: Sequence[BufferArgument | float]) -> list[NDArray[Any]]:
        """The outputs. Raises Declined or RunError."""


class InProcess:
    """A Callable, made through Halide's Python API, whether ours or the real one."""

    def __init__(self, script: Script, frozen: FrozenPipeline, heap: GuardedHeap | None, target: str = "host") -> None:
        self._hl = hl = script.hl
        self._algorithm = frozen.algorithm
        self._heap = heap
        self._call = hl.Pipeline(script.outputs).compile_to_callable(script.inputs, hl.Target(target))

    def _invoke(self, arguments: Sequence[Any]) -> None:
        try:
            self._call(*arguments)
        except self._hl.HalideError as error:
            raise Declined(str(error).removeprefix("Error: ").strip()) from None
        finally:
            if self._heap and (problem := self._heap.finish_call()):
                raise RunError(problem)

    def query(self, arguments: Sequence[Rect | float]) -> list[Rect]:
        passed: list[Any] = list(arguments)
        buffers = []
        for at, (parameter, region) in enumerate(zip(self._algorithm.arguments, arguments, strict=True)):
            if isinstance(parameter, BufferParam) and isinstance(region, tuple):
                type_ = eval(type_text(parameter.type), {"hl": self._hl})
                passed[at] = self._hl.Buffer.make_bounds_query(type_, [extent for _, extent in region])
                passed[at].set_min([start for start, _ in region])
                buffers.append(passed[at])
        self._invoke(passed)
        return [tuple((b.dim(d).min(), b.dim(d).extent()) for d in range(b.dimensions())) for b in buffers]

    def run(self, arguments: Sequence[BufferArgument | float]) -> list[NDArray[Any]]:
        self._invoke([self._buffer(each) if isinstance(each, BufferArgument) else each for each in arguments])
        return [each.array for each in arguments[len(self._algorithm.inputs) :] if isinstance(each, BufferArgument)]

    def _buffer(self, argument: BufferArgument) -> Any:
        array = argument.array
        # Halide knows 64-bit integers only as `long long`.
        buffer = self._hl.Buffer(array.view({"l": "q", "L": "Q"}.get(array.dtype.char, array.dtype)))
        buffer.set_min(list(argument.mins))
        return buffer


class Linked:
    """The library that `farm build` would ship for a target, under that target's runner."""

    def __init__(self, frozen: FrozenPipeline, target: str) -> None:
        spec = parse_target(target)
        runner = runner_for(spec)
        assert runner is not None, "`unavailable` is asked first"
        self._library = build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "fuzzed"))
        self._session = runner.open_session(self._library)
        self.dsp_calls = 0
        weakref.finalize(self, self._session.close)

    def query(self, arguments: Sequence[Rect | float]) -> list[Rect]:
        shaped = [
            BufferArgument(
                np.zeros([extent for _, extent in reversed(each)], storage_dtype(parameter.type)),
                tuple(start for start, _ in each),
            )
            if isinstance(each, tuple)
            else each
            for parameter, each in zip(self._library.algorithm.arguments, arguments, strict=True)
        ]
        return self._session.query(shaped)

    def run(self, arguments: Sequence[BufferArgument | float]) -> list[NDArray[Any]]:
        result = self._session.run(arguments)
        self.dsp_calls += result.dsp_calls
        if result.code:
            raise Declined(result.message.strip())
        return list(result.outputs)


def has_dsp(name: str) -> bool:
    return name not in (HALIDE, HALIDES_BUFFERS) and bool(dsp_features(parse_target(name)))


def unavailable(target: str) -> str | None:
    """Why code for this target cannot run here. Raises HalideError if it is no target."""
    spec = parse_target(target)
    backend_for(spec).machine(spec)
    runner = runner_for(spec)
    return runner.missing(spec) if runner else f"Nothing on this machine runs {target}."


@cache
def _guarded_heap() -> GuardedHeap:
    """Replace the allocator of this process's JIT, for good."""
    heap, host = GuardedHeap(), host_target()
    code = execution_engine().compile(_INSTALL_HOOKS, backend_for(host).machine(host), "install_hooks")
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code["install_hooks"])(heap.malloc, heap.free)
    return heap


def build(name: str, text: str, script: Script, frozen: FrozenPipeline) -> Implementation:
    """`name` is HOST, HALIDE or a target."""
    if name == HOST or (name.startswith(HOST) and gpu_features(parse_target(name))):
        heap = _guarded_heap()
        # With nowhere to keep it, machine code that will never be used again stays out of the user's cache.
        with mock.patch.dict(os.environ, FARM_CACHE=os.devnull):
            return InProcess(script, frozen, heap, name)
    if name == HALIDE:
        import halide

        return InProcess(Script.execute(text, halide), frozen, None)
    return Linked(frozen, name)
