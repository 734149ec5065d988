"""Links a static library with harness.c, and sends the requests of a session to that program."""

from __future__ import annotations

import os
import re
import signal
import struct
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.types import U32
from farm.plugins import contracts
from farm.plugins.contracts import BufferRegion, CallArguments, Library, RunError, RunResult, Stopwatch
from farm.plugins.discovery import backend_for
from farm.plugins.elf import ElfBackend
from farm.plugins.host import absent_features
from farm.plugins.link.toolchain import ToolError
from farm.plugins.runners.arguments import MOST_BYTES, PackedArgument, Role, artifact, pack, pool_threads, region_from
from farm.plugins.runners.failures import TIMEOUT_S, require_defined, require_success
from farm.plugins.runners.process import HarnessProcess, HarnessProgram, LocalProgram, Record
from farm.plugins.target_spec import TargetSpec

SOURCES = Path(__file__).parent

# As in harness.c.
Mode = IntEnum("Mode", "QUERY RUN COUNT HOLD TIME COPY PROFILE TRACE", start=0)
_UNDEFINED = re.compile(r"undefined symbol: (\S+)")


class _Installer(Protocol):
    """What a session needs of its runner."""

    emulated: bool
    timeout_s: float

    def missing(self, target: TargetSpec) -> str | None: ...

    def install(self, library: Library) -> HarnessProgram: ...


class HarnessRunner(ABC):
    """A subclass says how to link the harness for its targets, and how to start it."""

    emulated: bool
    reaches_gpus = False
    timeout_s = TIMEOUT_S
    program_name = "harness"

    @abstractmethod
    def missing(self, target: TargetSpec) -> str | None: ...

    @abstractmethod
    def link(self, backend: ElfBackend, target: TargetSpec, inputs: dict[str, bytes], entry: str) -> bytes:
        """Joins the harness with `inputs`, in which it calls the function `entry`."""

    @abstractmethod
    def command(self, target: TargetSpec, program: Path) -> Sequence[str]:
        """Gives a command that runs the linked harness, with its stdin and stdout as the command's own."""

    def environment(self) -> dict[str, str]:
        return {}

    def companions(self, library: Library) -> dict[str, bytes]:
        """Gives any further objects that the library needs in order to link."""
        return {}

    def install(self, library: Library) -> LocalProgram:
        command, variables = partial(self.command, library.target), inherited_variables() | self.environment()
        return LocalProgram(self.program_name, self._linked(library), command, variables)

    def _linked(self, library: Library) -> bytes:
        target, backend = library.target, backend_for(library.target)
        if not isinstance(backend, ElfBackend):
            raise RunError(f"The {target.arch} back end does not make Linux libraries, so this runner cannot run them.")
        inputs = {"pipeline.a": artifact(library, "static"), **self.companions(library)}
        if "no_runtime" in target.features:
            inputs["runtime.o"] = backend.runtime(library.runtime_target)
        return self.link(backend, target, inputs, library.symbols.argv)

    def open_session(self, library: Library) -> HarnessSession:
        return HarnessSession(self, library)

    # The simple form, for a plugin that passes its own calls on to one of these runners.
    def query(self, library: Library, arguments: CallArguments) -> list[BufferRegion]:
        with closing(self.open_session(library)) as session:
            return session.query(arguments)

    def run(self, library: Library, arguments: CallArguments) -> RunResult:
        with closing(self.open_session(library)) as session:
            return session.run(arguments)


class _Reply(defaultdict[Record, list[memoryview]]):
    """The records that answer one request, by kind."""

    code = threads = 0

    @property
    def message(self) -> str:
        return b"".join(self[Record.MESSAGE][:1]).decode(errors="replace")

    @property
    def times(self) -> list[float]:
        return [time / 1e9 for record in self[Record.NANOSECONDS] for (time,) in struct.iter_unpack("<q", record)]

    def outputs(self, packed: Sequence[PackedArgument]) -> list[tuple[NDArray[np.generic], ...]]:
        """Gives the outputs of each call that was made."""
        outputs = [argument for argument in packed if argument.role is Role.OUTPUT]
        arrays = [outputs[i % len(outputs)].result(after) for i, after in enumerate(self[Record.BUFFER])]
        return [tuple(arrays[at : at + len(outputs)]) for at in range(0, len(arrays), len(outputs))]


class HarnessSession:
    """One process serves every request. It starts at the first, and again after a crash.

    A run is two calls: one with the end of each buffer against a guard page, and one with its start. So the second
    call's buffers are aligned to a page, and the first's are no more aligned than their sizes are.
    """

    def __init__(self, runner: _Installer, library: Library) -> None:
        if reason := runner.missing(library.target):
            raise RunError(reason)
        try:
            self._runner, self._library, self._program = runner, library, runner.install(library)
        except ToolError as error:
            require_defined(_UNDEFINED.findall(error.message))
            raise
        self._process: HarnessProcess | None = None
        self._sizes_run: set[tuple[int, ...]] = set()

    def query(self, arguments: CallArguments) -> list[BufferRegion]:
        reply = self._ask(Mode.QUERY, pack(self._library, arguments, with_contents=False))
        require_success(reply.code, reply.message, "bounds query")
        return [region_from(dims) for dims in reply[Record.BUFFER]]

    def run(self, arguments: CallArguments) -> RunResult:
        packed = pack(self._library, arguments)
        # The harness cannot poison a GPU's memory, where an earlier call of the same size has left the right values.
        sizes = tuple(len(argument.contents) for argument in packed)
        if self._library.options.gpu and sizes in self._sizes_run:
            self._stop()
        self._sizes_run.add(sizes)
        reply = self._ask(Mode.RUN, packed)
        (first, *repeats), printed = reply.outputs(packed), b"".join(reply[Record.PRINTED]).decode(errors="replace")
        seconds = None if self._runner.emulated else min(reply.times)
        dsp_calls = sum(int.from_bytes(each, "little") for each in reply[Record.DSP_CALLS])
        return RunResult(reply.code, reply.message, printed, first, seconds, tuple(repeats), dsp_calls)

    def close(self) -> None:
        self._stop()
        self._program.close()

    def _start(self, options: Sequence[str], variables: dict[str, str]) -> HarnessProcess:
        self._stop()
        self._process = self._program.start(options, variables)
        return self._process

    def _stop(self) -> None:
        if process := self._process:
            self._process, self._sizes_run = None, set()
            process.stop()

    def _ask(self, mode: Mode, packed: Sequence[PackedArgument] = (), calls: int = 1, seconds: float = 0) -> _Reply:
        threads = {"HL_NUM_THREADS": str(pool_threads(2))} if self._runner.emulated else {}
        process = self._process or self._start((), threads)
        request: list[bytes | memoryview] = [struct.pack("<2I2q", mode, len(packed), calls, int(seconds * 1e9))]
        for a in packed:
            head = struct.pack("<I4s4I", a.role, a.type_bytes, len(a.dims), len(a.contents), a.host_offset, a.alignment)
            request += [head, a.dim_bytes, b"" if mode is Mode.HOLD and a.role is Role.OUTPUT else a.contents]
        try:
            # A call that is timed may take as long as the user will wait.
            with process.ask(request, None if mode in (Mode.TIME, Mode.TRACE) else self._runner.timeout_s) as records:
                return self._reply(process, records, mode)
        except BaseException:
            self._stop()
            raise

    def _reply(self, process: HarnessProcess, records: IO[bytes], mode: Mode) -> _Reply:
        reply = _Reply(list)
        while len(head := records.read(8)) == 8:
            kind, size = struct.unpack("<2I", head)
            if kind > Record.SERVED:
                raise RunError("The pipeline wrote to the harness's own output.")
            reply[Record(kind)].append(record := np.empty(size, np.uint8).data)
            if records.readinto(record) == size and kind == Record.SERVED:  # type: ignore[attr-defined]
                reply.code, reply.threads = struct.unpack("<2i", record)
                return reply
        (status, said), calls = process.ending(), len(reply[Record.STARTED])
        status = 128 - status if 128 < status < 160 else status  # as a shell reports a signal
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if not calls:
            require_defined(_UNDEFINED.findall(said))
            raise RunError(f"The harness did not start ({ending}): {said.strip()[-500:]}")
        if status != -signal.SIGSEGV or mode is not Mode.RUN:
            raise RunError(f"The pipeline crashed: {ending}.")
        guard = f"with a guard page at the {'end' if calls == 1 else 'start'} of each"
        raise RunError(f"The pipeline touched memory outside its buffers: {ending}, {guard}.")


class TimedHarnessSession(HarnessSession):
    """A session on real hardware, which is named by `processor`. It can time and profile."""

    def __init__(self, runner: _Installer, library: Library, processor: str) -> None:
        super().__init__(runner, library)
        try:
            self.processor, self.threads = processor, self._ask(Mode.HOLD).threads
        except BaseException:
            self.close()
            raise

    def stopwatch(self, arguments: CallArguments) -> Stopwatch:
        return self._stopwatch(Mode.TIME, pack(self._library, arguments))

    def copy_stopwatch(self, size: int) -> Stopwatch | None:
        if not 0 < size <= MOST_BYTES:
            return None
        words = -(-size // 4)
        source = PackedArgument("", Role.INPUT, U32, b"copy" * words, ((0, words, 1),))  # zeros can be quicker
        return self._stopwatch(Mode.COPY, [source, replace(source, role=Role.OUTPUT)])

    def take_profile(self) -> contracts.PipelineProfile:
        reply = self._ask(Mode.PROFILE)
        (_, totals), *rest = zip(reply[Record.NAME], reply[Record.FIGURES], strict=True)
        funcs = [contracts.FuncProfile(str(name, errors="replace"), *struct.unpack("<3d4Q", own)) for name, own in rest]
        seconds, threads, runs, samples, allocations, peak = struct.unpack("<2d4Q", totals)
        return contracts.PipelineProfile(seconds, threads, runs, samples, allocations, peak, funcs)

    def _stopwatch(self, mode: Mode, packed: Sequence[PackedArgument]) -> Stopwatch:
        def stopwatch(calls: int, seconds: float) -> list[float]:
            reply = self._ask(mode, (), calls, seconds)
            require_success(reply.code, reply.message)
            return reply.times

        self._ask(Mode.HOLD, packed)
        return stopwatch


def inherited_variables() -> dict[str, str]:
    return {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH", "HL_NUM_THREADS") if key in os.environ}


def elf_entry(entry: str) -> tuple[str, ...]:
    """Gives the ELF linker's flags that make the harness call a function."""
    return ("--gc-sections", f'--defsym=farm_harness_entry="{entry}"')


def lacking_features(target: TargetSpec) -> str | None:
    """Says what this machine's processor lacks for a target, if anything."""
    if absent := absent_features(target):
        return f"This processor lacks {', '.join(absent)}, and no emulator has it: run on a machine that does."
    return None
