"""Builds the extension module that a wheel calls its libraries through, for any platform and with no Python headers."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from farm.plugins.discovery import backend_for
from farm.plugins.elf import ElfBackend
from farm.plugins.link import apple, toolchain, windows
from farm.plugins.target_spec import TargetSpec

_SOURCE = Path(__file__).with_name("native.c")


def extension_module(target: TargetSpec) -> tuple[str, bytes]:
    """Gives its file's name and contents. It suits the oldest processor of the target's family."""
    target = replace(target, features=frozenset())
    backend = backend_for(target)
    assert isinstance(backend, ElfBackend)
    triple = f"--target={backend.machine(target).triple}"

    def compiled(*flags: str) -> dict[str, bytes]:
        # A fused multiply and add would round a formula otherwise than the pipeline does.
        return {"native.o": toolchain.compile_source(_SOURCE, (*flags, "-ffp-contract=off"))}

    if target.os == "windows":
        declared = _SOURCE.with_name("cpython.h").read_text(encoding="utf-8")
        python = toolchain.import_library("python3.dll", tuple(re.findall(r"\b(Py\w+)\(.*\);", declared)))
        inputs = compiled(triple, "-fasynchronous-unwind-tables") | {"python3.lib": python}
        return "native.pyd", windows.link(inputs, "native.pyd", ("/dll", "/noentry", "/export:PyInit_native"))
    name = "native.abi3.so"
    if target.os == "osx":
        return name, toolchain.link_dylib(compiled(triple, "-fPIC"), apple.zig_system(target), name)
    return name, backend.shared(target, "native", compiled(*backend.c_flags(target)))
