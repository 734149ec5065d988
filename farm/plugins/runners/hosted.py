"""Links programs against a system's own C library, of which farm has no copy."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import replace

from farm.plugins import routines
from farm.plugins.contracts import Library, RunError
from farm.plugins.discovery import backend_for
from farm.plugins.elf import ElfBackend, c_library, system_libraries
from farm.plugins.feature_table import dsp_features
from farm.plugins.link import apple, toolchain
from farm.plugins.remote import System
from farm.plugins.runners.arguments import artifact
from farm.plugins.runners.harness import SOURCES
from farm.plugins.target_spec import TargetSpec

PROGRAM, _LIBRARY = "harness", "libpipeline.so"
# What the C library defines is left for its loader to find.
_FLAGS = (
    *("-pie", "--unresolved-symbols=ignore-all", "--gc-sections", "--hash-style=both"),
    *("-z", "now", "-z", "noexecstack", "-z", "max-page-size=65536"),
)
_VERSION_MIN_IOS, _VERSION_MIN_MACOS, _BUILD_VERSION, _MACOS = 0x25, 0x24, 0x32, 1


def agent_for(system: System) -> bytes:
    return _program(system, {"agent.o": toolchain.compile_source(SOURCES / "agent.c", _c_flags(system.target))}, True)


def harness_files(system: System, library: Library) -> dict[str, bytes]:
    """The `PROGRAM`, and the shipped shared library if that is what it loads, from its working folder."""
    target, flags = library.target, _c_flags(system.target)
    name = f"{'_' * (system.target.os == 'osx')}{library.symbols.argv}"
    entry = f'int entry(void **) __asm__("{name}");\nint farm_harness_entry(void **slots) {{ return entry(slots); }}\n'
    inputs = {
        "harness.o": toolchain.compile_source(SOURCES / "hosted.c", flags),
        "entry.o": toolchain.compile_text("entry.c", entry, flags),
    }
    is_whole = "no_runtime" not in target.features
    if system.target.os == "osx":
        inputs["pipeline.o"] = _for_macos(artifact(library, "object"))
    elif is_whole and library.is_exported and c_library(target) == c_library(system.target):
        inputs[_LIBRARY] = toolchain.stub_library(_LIBRARY, flags)
        return {PROGRAM: _program(system, inputs, keep=True), _LIBRARY: artifact(library, "shared")}
    else:
        inputs["pipeline.a"] = artifact(library, "static")
    if not is_whole:
        target = library.runtime_target
        own = replace(
            target, os=system.target.os, triple=system.target.triple, features=target.features - {"simulator"}
        )
        inputs["runtime.o"] = backend_for(own).runtime(own)
    if library.options.has_dsp:  # its runtime opens a library, which may take one more of the system's
        system = replace(system, target=replace(system.target, features=dsp_features(library.runtime_target)))
    return {PROGRAM: _program(system, inputs)}


def _backend(target: TargetSpec) -> ElfBackend:
    if not isinstance(backend := backend_for(target), ElfBackend):
        raise RunError(f"The {target.arch} back end cannot build a harness.")
    return backend


def _c_flags(target: TargetSpec) -> tuple[str, ...]:
    backend = _backend(target)
    return (f"--target={backend.machine(target).triple}", "-fPIC") if target.os == "osx" else backend.c_flags(target)


def _program(system: System, inputs: Mapping[str, bytes], keep: bool = False) -> bytes:
    target = system.target
    if target.os == "osx":
        return toolchain.link_macos_program(inputs, apple.zig_system(target))
    needed = {name: toolchain.stub_library(name, _c_flags(target)) for name in system_libraries(target)}
    inputs = {**inputs, **routines.helpers(_backend(target).platform(target)), **needed}
    return toolchain.link_elf(inputs, (*_FLAGS, f"--dynamic-linker={system.loader}"), keep)


def _for_macos(code: bytes) -> bytes:
    """Relabels a Mach-O object. Code for iOS calls nothing that macOS lacks, but a linker will not mix the two."""
    relabelled, at = bytearray(code), 32
    for _ in range(struct.unpack_from("<I", code, 16)[0]):
        command, size = struct.unpack_from("<2I", code, at)
        if command == _BUILD_VERSION:
            struct.pack_into("<2I", relabelled, at + 8, _MACOS, 10 << 16 | 15 << 8)
        elif command == _VERSION_MIN_IOS:
            struct.pack_into("<I", relabelled, at, _VERSION_MIN_MACOS)
        at += size
    return bytes(relabelled)
