"""A session under qemu, in which a plugin of ours counts what a call executes or traces it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from farm.plugins.contracts import CallArguments, Count, Estimate, RunError
from farm.plugins.discovery import backend_for
from farm.plugins.elf import ElfBackend
from farm.plugins.feature_table import SVE_FEATURES, dsp_features
from farm.plugins.host import host_target
from farm.plugins.link import toolchain
from farm.plugins.runners import fastrpc
from farm.plugins.runners.arguments import PackedArgument, pack
from farm.plugins.runners.cycles import estimate, mca
from farm.plugins.runners.cycles.cores import USUAL, Core, core_named
from farm.plugins.runners.cycles.trace import Trace
from farm.plugins.runners.failures import require_success
from farm.plugins.runners.harness import SOURCES, HarnessSession, Mode
from farm.plugins.runners.process import LocalProgram, Record


class QemuSession(HarnessSession):
    def count(self, arguments: CallArguments) -> Count:
        packed = pack(self._library, arguments)
        with self._with_plugin("counter", {}):
            reply = self._ask(Mode.COUNT, packed)
        require_success(reply.code, reply.message)
        if len(reply[Record.EXECUTED]) < 3:
            raise RunError("The emulator gave no count.")
        asked, began, ended = (int.from_bytes(total, "little") for total in reply[Record.EXECUTED][-3:])
        unit = "packets" if self._library.target.arch == "hexagon" else "instructions"
        on_dsp = int.from_bytes(b"".join(reply[Record.DSP_PACKETS][-1:]), "little")
        unit = f"{unit} and packets" if dsp_features(self._library.target) else unit
        return Count((ended - began) - (began - asked) + on_dsp, unit, reply.outputs(packed)[0], on_dsp)

    def estimate(self, arguments: CallArguments, core: str | None, threads: int, share: float) -> Estimate:
        target = self._library.target
        if (target.arch, target.bits) not in USUAL:
            raise RunError(f"LLVM has no model of the timings of {target.arch}.")
        if dsp_features(target):
            raise RunError("LLVM has no model of the timings of a DSP.")
        if target.features & SVE_FEATURES and target.vector_bits > 128:  # at 128, all but tails and gathers is NEON
            raise RunError("qemu hides SVE's loads and stores from the model of the caches.")
        name = core or USUAL[target.arch, target.bits]
        model = f"{mca.version()}'s model of {threads} x {name}"
        trace = self.trace(arguments, described := core_named(name, target.arch), threads, share)
        parts = estimate.analysed(trace, backend_for(target).machine(target), name)
        return Estimate(estimate.cycles(trace, parts, described, estimate.Weights()), model)

    def trace(self, arguments: CallArguments, core: Core, threads: int, share: float) -> Trace:
        packed, numbers = pack(self._library, arguments), (*core.first, *core.second, core.streams, threads)
        variables = {"FARM_TRACED_CORE": " ".join(map(str, numbers))}
        if share < 1:
            try:
                return self._traced(packed, variables, math.ceil(1 / share))
            except RunError:
                pass  # it may rely on values that a skipped task was to compute
        return self._traced(packed, variables, 1)

    def _traced(self, packed: Sequence[PackedArgument], variables: dict[str, str], one_in: int) -> Trace:
        with self._with_plugin("tracer", variables):
            self._ask(Mode.HOLD, packed)
            for _ in range(2 if one_in == 1 else 1):  # a small call's data stays in the caches for the next
                reply = self._ask(Mode.TRACE, calls=one_in)
                require_success(reply.code, reply.message)
        return Trace.read(reply[Record.EXECUTED])

    @contextmanager
    def _with_plugin(self, name: str, variables: dict[str, str]) -> Iterator[None]:
        assert isinstance(self._program, LocalProgram)
        (self._program.folder / f"{name}.so").write_bytes(_plugin(name))
        options = "-plugin", f"./{name}.so"
        if name == "counter" and (command := self._program.environment.get(fastrpc.COMMAND)):
            variables = {**variables, fastrpc.COMMAND: command.replace("\n", "\n".join(("", *options, "")), 1)}
        self._start(options, {"HL_NUM_THREADS": "1", **variables})
        try:
            yield
        except RunError as error:
            if "plugin" not in str(error):
                raise
            emulator, said = Path(self._program.command[0]).name, str(error).partition("): ")[2]
            fix = "That takes qemu 8.2 or older, built with plugins."
            raise RunError(f"{emulator} cannot load the {name} ({said}). {fix}") from None
        finally:
            self._stop()


@cache
def _plugin(name: str) -> bytes:
    host = replace(host_target(), features=frozenset())
    backend = backend_for(host)
    if not isinstance(backend, ElfBackend):
        raise RunError(f"The {host.arch} back end cannot build the {name} that qemu needs on this machine.")
    code = toolchain.compile_source(SOURCES / f"{name}.c", backend.c_flags(host))
    return toolchain.link_elf({"plugin.o": code}, ("-shared",), keep=True)
