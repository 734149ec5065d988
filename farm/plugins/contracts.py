"""What a plugin supplies. The core owns the loop, caching, retries and output."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from farm.compiler.codegen.mangling import Symbols, symbols_of
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import Op
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.walk import nodes
from farm.compiler.machine import Dsp, Gpu, Machine
from farm.compiler.options import Options
from farm.plugins.feature_table import dsp_target
from farm.plugins.remote import RemoteDevice
from farm.plugins.target_spec import TargetSpec


@dataclass(frozen=True)
class Artifact:
    kind: str  # header, object, static, shared, wasm, assembly, ...
    suffix: str  # of the file name, with its dot
    contents: bytes


@dataclass(frozen=True)
class Code:
    """One module without the runtime, in two forms."""

    object: bytes
    bitcode: bytes  # optimised
    symbols: Symbols  # of its first pipeline
    algorithm: Algorithm | None = None  # if the module is one pipeline, for wrappers in other languages
    schedule: Schedule | None = None  # likewise


@dataclass(frozen=True)
class Library:
    """One pipeline, built for one target."""

    target: TargetSpec
    algorithm: Algorithm
    options: Options
    artifacts: tuple[Artifact, ...]
    compile_s: float
    link_s: float
    remarks: tuple[str, ...] = ()
    is_exported: bool = True  # False for one of several versions, which a shared library keeps to itself
    dsp_features: frozenset[str] = frozenset()  # of any version in its files

    @property
    def runtime_target(self) -> TargetSpec:
        """Gives the target whose runtime its files need."""
        return replace(self.target, features=self.target.features | self.dsp_features)

    @property
    def offloads(self) -> bool:
        """Tells whether some of its code is for a DSP."""
        return dsp_target(self.target) is not None and any(each.kind == "dsp" for each in self.artifacts)

    @property
    def symbols(self) -> Symbols:
        return symbols_of(self.algorithm, self.options)

    def extern_symbols(self) -> list[str]:
        """Names the C functions that the pipeline calls, which the user's program must define."""
        stages = [stage for function in self.algorithm.functions for stage in function.stages]
        bounds = [e for stage in stages for rvar in stage.rvars for e in (rvar.min, rvar.extent)]
        calls = nodes([*bounds, *(e for stage in stages for e in (*stage.args, *stage.values, stage.predicate))])
        symbols = [function.extern.symbol for function in self.algorithm.functions if function.extern]
        return symbols + [e.name for e in calls if e.op is Op.EXTERN]


@dataclass(frozen=True)
class BufferArgument:
    """The `array` has NumPy's axis order, so dimension 0 is its last axis. A runner must keep its strides."""

    array: NDArray[Any]
    mins: tuple[int, ...]  # from dimension 0; any that are left out are 0


CallArguments = Sequence[BufferArgument | float]  # the inputs and then the outputs, with no user context
BufferRegion = tuple[tuple[int, int], ...]  # (min, extent) for each dimension
# `stopwatch(calls, seconds)` times batches of so many calls for about that long, and gives the seconds that each
# batch took. It runs at least one. It may stop early, and it raises RunError if a call fails.
Stopwatch = Callable[[int, float], list[float]]


@dataclass(frozen=True)
class RunResult:
    code: int  # what the pipeline returned
    message: str  # what it gave the error handler
    printed: str
    outputs: tuple[NDArray[Any], ...]
    seconds: float | None  # the best time of one call, where timings are real
    repeats: tuple[tuple[NDArray[Any], ...], ...] = ()  # the outputs of further calls, on buffers at other addresses
    dsp_calls: int = 0  # the routines that a DSP said it had run


@dataclass(frozen=True)
class Count:
    """What one call executed, on one thread. It ignores caches and stalls, so it is not a time."""

    executed: int
    unit: str  # instructions, packets or fuel
    outputs: tuple[NDArray[Any], ...]
    on_dsp: int = 0  # how many of them were a DSP's packets


@dataclass(frozen=True)
class Estimate:
    """How long one call would take, by a model."""

    cycles: float
    model: str  # as reports and farm.lock name it; estimates compare only if this is the same


@dataclass(frozen=True)
class FuncProfile:
    name: str
    seconds: float  # of one run
    share: float
    threads: float  # at work, on average, while it was computed
    heap_allocations: int  # in all the runs
    heap_bytes: int
    heap_peak: int
    stack_peak: int


@dataclass(frozen=True)
class PipelineProfile:
    """The figures of a `farm_profile_t`, which compiler/runtime/profiler.h declares."""

    total_s: float
    threads: float
    runs: int
    samples: int
    heap_allocations: int
    heap_peak: int
    funcs: list[FuncProfile]  # `overhead`, and then producers before their consumers


class Backend(Protocol):
    """Describes a processor family and packs its code. Entry point group: `farm.backends`, named by arch."""

    def examples(self) -> Sequence[str]:
        """Target strings to list, and to suggest for a misspelt one."""

    def machine(self, target: TargetSpec) -> Machine:
        """Raises HalideError, naming the feature or system, for a target that it cannot build."""

    def runtime(self, target: TargetSpec) -> bytes:
        """The runtime as an object file."""

    def link(
        self, target: TargetSpec, name: str, code: Code, kinds: Collection[str] | None = None
    ) -> Sequence[Artifact]:
        """The `object` and `static` artifacts, and `shared` or `wasm` where the target has them; or just `kinds`."""


@runtime_checkable
class DspBackend(Protocol):
    """A Backend that has these too takes the loops that a target of another architecture offloads."""

    stub: Path  # a C file that joins the host's runtime, and has what compiler/codegen/launches.py calls

    def dsp(self, target: TargetSpec) -> Dsp:
        """Takes the DSP's own target. Raises HalideError if it cannot serve it."""


class Device(Protocol):
    """A kind of GPU beside an x86 or ARM processor. Entry point group: `farm.devices`, named by its target feature."""

    features: frozenset[str]  # the others that it understands
    artifact: tuple[str, str]  # the kind and suffix of the file that holds its kernels
    runtime: Path  # a C file that fills in compiler/runtime/gpu.h
    examples: Sequence[str]  # target strings to list

    def gpu(self, target: TargetSpec) -> Gpu:
        """Raises HalideError for a target that it cannot serve."""


class Session(Protocol):
    """One library, linked or loaded, that can be called any number of times. A failed call does not end it."""

    def query(self, arguments: CallArguments) -> list[BufferRegion]:
        """Makes a bounds query, and gives the region that those outputs need of each buffer, in order."""

    def run(self, arguments: CallArguments) -> RunResult:
        """Calls the pipeline, with guard pages around the buffers if there are pages. Raises RunError on a crash."""

    def close(self) -> None: ...


@runtime_checkable
class CountingSession(Session, Protocol):
    def count(self, arguments: CallArguments) -> Count:
        """Counts a call after the first, with no guard pages. Raises RunError, saying why, if it cannot."""


@runtime_checkable
class EstimatingSession(Session, Protocol):
    def estimate(self, arguments: CallArguments, core: str | None, threads: int, share: float) -> Estimate:
        """For so many of a core that LLVM names, or of a usual one. Raises RunError, saying why, if it cannot.

        It may run only that `share` of the work.
        """


@runtime_checkable
class TimingSession(Session, Protocol):
    """A session whose times are real. Each stopwatch works until the session is next given arguments or a size."""

    processor: str  # as reports and farm.lock name it; times compare only if this and `threads` are the same
    threads: int

    def stopwatch(self, arguments: CallArguments) -> Stopwatch:
        """Copies the buffers to where malloc would put them, ready to time calls. What those print is dropped."""

    def copy_stopwatch(self, size: int) -> Stopwatch | None:
        """Times plain copies of `size` bytes, on the threads or the GPU that the last timed calls used, if it can."""


@runtime_checkable
class ProfilingSession(TimingSession, Protocol):
    def take_profile(self) -> PipelineProfile:
        """Gives what the library's profiler has recorded of the timed calls, and resets it."""


class _AnyRunner(Protocol):
    name: str
    emulated: bool

    def handles(self, target: TargetSpec) -> bool:
        """Says whether this is a runner for that target, on this machine."""

    def missing(self, target: TargetSpec) -> str | None:
        """Says what must be installed first, with the command that does it."""


class SessionRunner(_AnyRunner, Protocol):
    """Runs built code. Entry point group: `farm.runners`."""

    reaches_gpus: bool  # it is offered a target that has a GPU only if so

    def open_session(self, library: Library) -> Session:
        """Raises RunError if the library cannot be linked or loaded."""


class DeviceConnection(Protocol):
    device: RemoteDevice

    def trouble(self, is_asked: bool) -> str:
        """What is known to be wrong with the device, if anything. If it `is_asked`, why it gives no answer now."""

    def close(self) -> None: ...


@runtime_checkable
class RemoteRunner(Protocol):
    """A SessionRunner that has these too serves the devices whose URLs have its entry point's name as their scheme.

    Its methods and its sessions' raise DeviceError where the device is at fault.
    """

    def urls(self, url: str) -> Sequence[str]:
        """One for each device that the URL stands for."""

    def connect(self, url: str, folder: str, is_owner: bool) -> DeviceConnection:
        """Processes that give the same private folder share a connection. The owner's may prompt on the terminal."""

    def on(self, device: RemoteDevice) -> SessionRunner: ...


class Runner(_AnyRunner, Protocol):
    """The simple form of a runner, which is enough for checks. Its methods take the library and do as a Session's."""

    def query(self, library: Library, arguments: CallArguments) -> list[BufferRegion]: ...

    def run(self, library: Library, arguments: CallArguments) -> RunResult: ...


@runtime_checkable
class Counter(Protocol):
    """A simple Runner that also has this method counts as a CountingSession does."""

    def count(self, library: Library, arguments: CallArguments) -> Count: ...


@runtime_checkable
class GpuRunner(Protocol):
    """A simple Runner need not declare this, and then reaches no GPU."""

    reaches_gpus: bool


class RunError(Exception):
    """Built code crashed, hung or touched memory outside its buffers, or it declined a bounds query."""

    def __init__(self, message: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.code = code  # what a declined query returned
