"""The C maths functions that kernels call. A GPU has no library to link, so their code goes into the module."""

from __future__ import annotations

import re
from functools import cache

from farm.compiler.codegen import llvm
from farm.compiler.errors import HalideError
from farm.compiler.machine import Machine
from farm.plugins.routines import Platform, maths_as_llvm

_BASIC = ("exp", "expf", "log", "logf", "sin", "cos", "tan", "fmod", "fmodf")


@cache
def _library(cpu: str) -> str:
    text = maths_as_llvm(Platform("nvptx64-cuda-none", cpu), _BASIC)
    # The back end has no instructions for these intrinsics, and would end the process.
    text = re.sub(r"^declare .*@llvm\.(exp|log)\.f(32|64).*$", "", text, flags=re.MULTILINE)
    text = re.sub(r"@llvm\.(exp|log)\.f(32|64)", lambda found: f"@{found[1]}{'f' * (found[2] == '32')}", text)
    return re.sub(r'^target triple.*$| "target-(cpu|features)"="[^"]*"', "", text, flags=re.MULTILINE)


def _absent(module: llvm.Module) -> list[str]:
    return [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]


def with_maths(module: llvm.Module, machine: Machine) -> llvm.Module:
    if not _absent(module):
        return module
    kernels = {each.name for each in module.functions if not each.is_declaration}
    whole, library = (llvm.binding().parse_assembly(text) for text in (str(module), _library(machine.cpu)))
    library.triple = whole.triple
    whole.link_in(library)
    if absent := _absent(whole):
        raise HalideError(f"{absent[0]} is not supported with cuda. Compute the Func that uses it on the host.")
    for function in whole.functions:
        if not function.is_declaration and function.name not in kernels:
            function.linkage = "internal"
    return llvm.optimise(str(whole), machine)
