"""Builds the stand-in for a DSP: as_fastrpc.c takes the place of libcdsprpc.so, and starts as_dsp.c under qemu."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from farm.plugins import routines
from farm.plugins.contracts import RunError
from farm.plugins.discovery import backend_for
from farm.plugins.elf import ElfBackend
from farm.plugins.link import toolchain
from farm.plugins.runners.harness import SOURCES
from farm.plugins.target_spec import TargetSpec

COMMAND = "FARM_DSP_COMMAND"  # the variable that holds the words which start the DSP's program, one on each line


def _backend(target: TargetSpec) -> ElfBackend:
    if not isinstance(backend := backend_for(target), ElfBackend):
        raise RunError(f"The {target.arch} back end cannot build the stand-in for a DSP.")
    return backend


def in_place_of_loader(target: TargetSpec) -> dict[str, bytes]:
    """Gives the objects that a harness with no C library needs, in order to seem to open libcdsprpc.so."""
    flags = _backend(target).c_flags(target)
    return {f"{name}.o": toolchain.compile_source(SOURCES / f"{name}.c", flags) for name in ("as_fastrpc", "as_loader")}


@cache
def dsp_program(target: TargetSpec) -> bytes:
    """Takes the DSP's own target. The program holds no pipeline, and loads each as the DSP would."""
    backend = _backend(home := replace(target, os="linux"))
    code = toolchain.compile_source(SOURCES / "as_dsp.c", backend.c_flags(home))
    inputs = {"dsp.o": code, **routines.helpers(backend.platform(home))}
    return toolchain.link_elf(inputs, ("-static", "--gc-sections"), keep=True)
