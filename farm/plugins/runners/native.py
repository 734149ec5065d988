"""Runs code on this processor, against this system's own C library."""

from __future__ import annotations

import copy
import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from farm.plugins import routines
from farm.plugins.contracts import Library
from farm.plugins.discovery import gpu_features
from farm.plugins.elf import ElfBackend
from farm.plugins.feature_table import dsp_features
from farm.plugins.gpus import driver_settings, find_gpu, hardware_name
from farm.plugins.host import host_target
from farm.plugins.link import toolchain
from farm.plugins.remote import FASTRPC_FILES
from farm.plugins.runners.harness import SOURCES, HarnessRunner, TimedHarnessSession, elf_entry, lacking_features
from farm.plugins.target_spec import TargetSpec

# Python is the one program known to be here that has the C and maths libraries loaded.
_LOADER = """
import ctypes, os, sys
try:
    preloaded = [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[1:-1]]
    harness = ctypes.CDLL(sys.argv[-1])
except OSError as error:
    sys.exit(str(error).removeprefix(sys.argv[-1] + ": "))
os._exit(harness.farm_harness_main())
"""


class NativeRunner(HarnessRunner):
    name = "native"
    emulated = False
    reaches_gpus = True
    _preloaded: Sequence[str] = ()

    def handles(self, target: TargetSpec) -> bool:
        host = host_target()
        # Android's 32-bit ARM passes floats differently; its 64-bit code needs nothing that Linux lacks.
        systems = ("linux", "android") if target.bits == 64 else ("linux",)
        same_calls = target.os in systems and "soft_float_abi" not in target.features
        return host.os == "linux" and (target.arch, target.bits) == (host.arch, host.bits) and same_calls

    def missing(self, target: TargetSpec) -> str | None:
        if dsp_features(target) and not any(map(os.path.exists, FASTRPC_FILES)):
            return "This machine has no DSP. To emulate one: sudo apt-get install qemu-user"
        return lacking_features(target) or (find_gpu(target).lack if gpu_features(target) else None)

    def environment(self) -> dict[str, str]:
        return driver_settings()

    def link(self, backend: ElfBackend, target: TargetSpec, inputs: dict[str, bytes], entry: str) -> bytes:
        harness = {"harness.o": toolchain.compile_source(SOURCES / "harness.c", backend.c_flags(target))}
        helpers = routines.helpers(backend.platform(target))
        return toolchain.link_elf(harness | inputs | helpers, ("-shared", "-Bsymbolic", "-z", "now", *elf_entry(entry)))

    def command(self, target: TargetSpec, program: Path) -> Sequence[str]:
        return (sys.executable, "-I", "-S", "-c", _LOADER, *self._preloaded, str(program))

    def open_session(self, library: Library) -> TimedHarnessSession:
        """The pipeline may call any C function that this process has loaded, as it may under the JIT."""
        own = copy.copy(self)
        own._preloaded = [file for symbol in library.extern_symbols() if (file := _file_defining(symbol))]
        return TimedHarnessSession(own, library, hardware_name(library.target))


def _file_defining(symbol: str) -> str | None:
    process, info = ctypes.CDLL(None), (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
    file = hasattr(process, symbol) and process.dladdr(process[symbol], info) and info[0]
    return os.path.abspath(os.fsdecode(file)) if file and b".so" in file else None  # Python itself is there anyway


runner = NativeRunner()
