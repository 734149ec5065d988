"""The skeleton: a pipeline's routines and the DSP's end of FastRPC, as a library for the DSP's loader."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

from farm.compiler.codegen import llvm
from farm.compiler.machine import DspLibrary, Machine
from farm.plugins.link import toolchain

STUB, SKELETON = (Path(__file__).with_name(name) for name in ("stub.c", "skeleton.c"))
EXPORTS = b"VERSION { { global: farm_skel_handle_invoke; local: *; }; }"  # a script for the linker


def build_skeleton(
    text: str, machine: Machine, objects: Mapping[str, bytes], link: Callable[[str, Mapping[str, bytes]], bytes]
) -> DspLibrary:
    """Its name holds a digest of all that went into it, so no two clash on the DSP, and each call checks that."""
    digest = hashlib.sha256(b"".join((text.encode(), machine.features.encode(), *objects.values()))).digest()[:8]
    text += f"@farm_digest = constant i64 {int.from_bytes(digest, 'little', signed=True)}\n"
    assembly = llvm.emit_assembly(llvm.optimise(text, machine), machine)
    file = f"libfarm_{digest.hex()}_skel.so"
    shared = link(file, {"routines.o": toolchain.assemble(assembly, machine), **objects})
    architecture = int(machine.cpu.removeprefix("hexagonv"), 16)
    return DspLibrary(shared, assembly, struct.pack("<8s2I48s", digest, architecture, len(shared), file.encode()))
