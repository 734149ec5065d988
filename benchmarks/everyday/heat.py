"""One operation: it is scheduled and compiled, compared with the library's result, and timed or counted."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import Any

import cv2
import numpy as np

from benchmarks.everyday.kit import Case, describe
from benchmarks.outputs import MismatchError
from benchmarks.report import Row
from benchmarks.settings import Settings
from benchmarks.timing import best_times
from farm import hl
from farm.compiler.autoschedule.space import Space
from farm.compiler.options import Options
from farm.hl.frozen.freeze import FrozenPipeline, freeze
from farm.hl.jit.callable import make_callable
from farm.hl.jit.function import JitFunction
from farm.library.build import build_library
from farm.library.options import options_for
from farm.plugins.contracts import BufferArgument
from farm.plugins.discovery import backend_for
from farm.plugins.runners import qemu, wasm
from farm.plugins.target_names import parse_target

GROUPS = ("imaging", "video", "networks", "chains", "aside")
_EMULATED_SHRINKAGE = 16


def operations(group: str) -> dict[str, Callable[[Case], Any]]:
    module = import_module(f"benchmarks.everyday.{group}")
    own = {name: each for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__}
    return {name: each for name, each in own.items() if each.__code__.co_varnames[0] == "case"}


def sees_avx512() -> bool:
    return "*AVX512-SKX" in cv2.getCPUFeaturesLine().split()


def unscheduled(func: hl.Func, case: Case, wanted: np.ndarray, target: str) -> FrozenPipeline:
    """The pipeline, with the estimates and the layout of an output like `wanted`."""
    func.set_estimates([(0, n) for n in wanted.shape[::-1]])
    describe(func.output_buffer(), wanted)
    return freeze([func], case.params, hl.Target(target))


class Entry:
    def __init__(self, name: str, settings: Settings, shrinkage: int = 1) -> None:
        (operation,) = (found[name] for found in map(operations, GROUPS) if name in found)
        self.case, self.spec = Case(shrinkage), parse_target(settings.target)
        func, self.library, self._allowed = operation(self.case)
        self.wanted = self.library().copy()
        bare = unscheduled(func, self.case, self.wanted, settings.target)
        machine = replace(backend_for(self.spec).machine(self.spec), cores=settings.threads)
        started = time.process_time()
        self.frozen = replace(bare, schedule=Space(bare.algorithm, bare.schedule, machine, Options()).best()[1])
        self.scheduling_s = time.process_time() - started

    def compare(self, got: np.ndarray) -> None:
        if not (error := np.abs(got.astype(np.float64) - self.wanted).max()) <= self._allowed:
            raise MismatchError(f"it is off by {error} from the library's result")


def timed(name: str, settings: Settings) -> Row:
    entry = Entry(name, settings)
    frozen, got = entry.frozen, np.zeros_like(entry.wanted)
    ours = make_callable(JitFunction(frozen, entry.spec), frozen, [each.name for each in frozen.algorithm.arguments])
    ours(*entry.case.values, got)
    entry.compare(got)
    best = best_times({"library": entry.library, "farm": lambda: ours(*entry.case.values, got)}, settings)
    row = {f"{side} ms": seconds * 1e3 for side, seconds in best.items()}
    return row | {"speed-up": best["library"] / best["farm"], "scheduling s": entry.scheduling_s}


def counted(name: str, settings: Settings) -> Row:
    entry = Entry(name, settings, _EMULATED_SHRINKAGE)
    frozen, spec = entry.frozen, entry.spec
    library = build_library(frozen.algorithm, frozen.schedule, spec, options_for(spec, "pipeline"))
    values = (*entry.case.values, np.zeros_like(entry.wanted))
    arguments = [BufferArgument(each, (0,) * each.ndim) if isinstance(each, np.ndarray) else each for each in values]
    with closing((wasm.runner if wasm.runner.handles(spec) else qemu.runner).open_session(library)) as session:
        result = session.count(arguments)
        entry.compare(np.array(result.outputs[0]))
    return {f"{result.unit} (emulated)": result.executed}
