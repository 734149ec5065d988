"""Runs code for macOS and iOS on a Mac with the same kind of processor."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from farm.plugins.contracts import Library
from farm.plugins.host import host_target, processor_name
from farm.plugins.remote import System
from farm.plugins.runners.failures import TIMEOUT_S
from farm.plugins.runners.harness import TimedHarnessSession, inherited_variables, lacking_features
from farm.plugins.runners.hosted import PROGRAM, harness_files
from farm.plugins.runners.process import HarnessProgram, LocalProgram
from farm.plugins.target_spec import TargetSpec


class MacRunner:
    name = "native"
    emulated = reaches_gpus = False
    timeout_s = TIMEOUT_S

    def handles(self, target: TargetSpec) -> bool:
        host = host_target()
        return host.os == "osx" and target.os in ("osx", "ios") and (target.arch, target.bits) == (host.arch, host.bits)

    def missing(self, target: TargetSpec) -> str | None:
        return lacking_features(target)

    def command(self, program: Path) -> Sequence[str]:
        return (str(program),)

    def install(self, library: Library) -> HarnessProgram:
        system = System(TargetSpec(library.target.arch, 64, "osx"), "/usr/lib/dyld")
        return LocalProgram(PROGRAM, harness_files(system, library)[PROGRAM], self.command, inherited_variables())

    def open_session(self, library: Library) -> TimedHarnessSession:
        return TimedHarnessSession(self, library, processor_name())


runner = MacRunner()
