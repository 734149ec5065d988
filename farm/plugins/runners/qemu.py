"""Runs another processor's code under qemu-user."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from farm.plugins.contracts import CallArguments, Count, Library
from farm.plugins.elf import ElfBackend
from farm.plugins.feature_table import SVE_FEATURES, dsp_target
from farm.plugins.host import host_target
from farm.plugins.link import toolchain
from farm.plugins.routines import link_with_routines
from farm.plugins.runners import fastrpc
from farm.plugins.runners.arguments import artifact
from farm.plugins.runners.harness import SOURCES, HarnessRunner, elf_entry
from farm.plugins.runners.process import LocalProgram
from farm.plugins.runners.qemu_session import QemuSession
from farm.plugins.target_spec import TargetSpec

# The program, and its processor model. ARMv7 gets the oldest that we build for, so that a newer instruction traps.
_EMULATORS = {
    ("x86", 64): ("qemu-x86_64", "max"),
    ("arm", 64): ("qemu-aarch64", "max"),
    ("arm", 32): ("qemu-arm", "cortex-a9"),
    ("hexagon", 32): ("qemu-hexagon", "v67"),
}
_NOT_EMULATED = ("avx512", "avxvnni", "fma4", "armv88a", "armv89a")


def _find(program: str) -> str | None:
    return shutil.which(program) or shutil.which(f"{program}-static")


class QemuRunner(HarnessRunner):
    """For another processor, subclass it with other `emulators` and the harness's `start_up`."""

    name = "qemu"
    emulated = True
    emulators: Mapping[tuple[str, int], tuple[str, str]] = _EMULATORS
    start_up = ""  # assembly that defines `_start`, `trap` and `spawn` as bare_system.h describes, if that lacks them

    def handles(self, target: TargetSpec) -> bool:
        return (
            host_target().os == "linux"
            and (target.arch, target.bits) in self.emulators
            and target.os in ("linux", "android", "noos", "qurt")
            and not any(feature.startswith(_NOT_EMULATED) for feature in target.features)
        )

    def missing(self, target: TargetSpec) -> str | None:
        for each in filter(None, (target, dsp_target(target))):
            if not _find(program := self.emulators[each.arch, each.bits][0]):
                return f"{program} is not installed: sudo apt-get install qemu-user"
        return None

    def companions(self, library: Library) -> dict[str, bytes]:
        has_dsp = b"farm_dsp_" in artifact(library, "static")  # any of its versions may
        return fastrpc.in_place_of_loader(library.target) if has_dsp else {}

    def install(self, library: Library) -> LocalProgram:
        program = super().install(library)
        if own := dsp_target(library.runtime_target):
            (path := program.folder / "dsp").write_bytes(fastrpc.dsp_program(own))
            path.chmod(0o700)
            program.environment |= {fastrpc.COMMAND: "\n".join(self.command(own, path)), "TMPDIR": str(program.folder)}
        return program

    def link(self, backend: ElfBackend, target: TargetSpec, inputs: dict[str, bytes], entry: str) -> bytes:
        flags = ("-static", *elf_entry(entry))
        source, home = ("as_qurt.c", replace(target, os="linux")) if target.os == "qurt" else ("bare_linux.c", target)
        harness = {"harness.o": toolchain.compile_source(SOURCES / source, backend.c_flags(home))}
        if self.start_up:
            harness["start.o"] = toolchain.assemble(self.start_up, backend.machine(target))
        return link_with_routines(
            backend.platform(target), harness | inputs, lambda files, _: toolchain.link_elf(files, flags)
        )

    def command(self, target: TargetSpec, program: Path) -> Sequence[str]:
        emulator, model = self.emulators[target.arch, target.bits]
        if target.features & SVE_FEATURES:
            model += f",sve-default-vector-length={target.vector_bits // 8}"
        return (_find(emulator) or emulator, "-cpu", model, str(program))

    def open_session(self, library: Library) -> QemuSession:
        return QemuSession(self, library)

    def count(self, library: Library, arguments: CallArguments) -> Count:
        with closing(self.open_session(library)) as session:
            return session.count(arguments)


runner = QemuRunner()
