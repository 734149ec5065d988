"""Compiles pipelines to C functions, as unoptimised LLVM text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from farm.compiler.codegen.abi import entry_points, parameter_types
from farm.compiler.codegen.header import is_keyword, is_reserved
from farm.compiler.codegen.launches import DeviceCode
from farm.compiler.codegen.mangling import Symbols, symbols_of
from farm.compiler.compile import compile_to_llvm
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.ir.schedule import Schedule
from farm.compiler.lower.arguments.smallest import Smallest, for_all, smallest_outputs
from farm.compiler.lower.passes import Lowered
from farm.compiler.machine import Machine
from farm.compiler.options import Options
from farm.library.dispatch import Version, dispatcher, with_processor_test
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.feature_table import dsp_features
from farm.plugins.features import MANGLING
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec

VersionSource = tuple[Algorithm, Schedule, TargetSpec]


@dataclass(frozen=True)
class CFunction:
    algorithm: Algorithm
    schedule: Schedule
    target: TargetSpec
    options: Options
    machine: Machine
    llvm: str
    smallest: Smallest | None = None
    lowered: Lowered | None = None  # None for the function that only chooses among versions
    device_code: DeviceCode = field(default_factory=DeviceCode)
    remarks: tuple[str, ...] = ()
    is_hidden: bool = False  # from outside a shared library
    internal_suffixes: tuple[str, ...] = ()  # of the symbols that no other object file sees

    @property
    def symbols(self) -> Symbols:
        """Its `llvm` has the plain names, which become these in the module."""
        return symbols_of(self.algorithm, self.options)


def compile_functions(versions: Sequence[VersionSource], options: Options) -> list[CFunction]:
    """The first function is the one that callers name. It returns an error on a processor that cannot run it.

    Given several versions, best first, it runs the first that the processor can, and those follow it in the list. The
    `options` are those of the last version.
    """
    check_name(options.name)
    check_namespaces(options.namespaces, is_mangled=options.cxx_abi is not None)
    algorithm, schedule, target = versions[-1]
    machine = backend_for(target).machine(target)
    if len(versions) == 1:
        only = _compiled(versions[0], machine, options)
        return [replace(only, llvm=with_processor_test(only.llvm, algorithm, options, target))]
    if any(_signature(other) != _signature(algorithm) for other, _, _ in versions):
        raise HalideError(f"{options.name} must take the same arguments on every target.")
    stem = "__".join((*options.namespaces, options.name))
    options = replace(options, has_dsp=any(dsp_features(spec) for _, _, spec in versions))
    parts = [_version(each, f"{stem}_version{n}", options, n + 1 < len(versions)) for n, each in enumerate(versions)]
    options = replace(options, target_name=",".join(format_target(part.target) for part in parts))
    types = ", ".join(parameter_types(algorithm, options))
    text = "".join(f'declare hidden i32 @"{part.options.name}"({types})\n' for part in parts)
    text += dispatcher(algorithm, options, [Version(p.options.name, p.target, p.options.has_fallback) for p in parts])
    text += entry_points(algorithm, options, machine)
    smallest = for_all([part.smallest or {} for part in parts])
    return [CFunction(algorithm, schedule, target, options, machine, text, smallest), *parts]


def _version(version: VersionSource, name: str, whole: Options, has_next: bool) -> CFunction:
    """Versions share a module, so each function must say which processor it is for."""
    machine = backend_for(target := version[2]).machine(target)
    processor = f'"target-cpu"="{machine.cpu}" "target-features"="{machine.features}"'
    machine = replace(machine, function_attributes=f"{machine.function_attributes} {processor}")
    options = replace(options_for(target, name), shapes=whole.shapes, title=whole.name, cxx_abi=None)
    options = replace(options, has_dsp=whole.has_dsp, has_fallback=has_next and machine.dsp is not None)
    return replace(_compiled(version, machine, options), is_hidden=True)


def _compiled(version: VersionSource, machine: Machine, options: Options) -> CFunction:
    made = compile_to_llvm(*version[:2], machine, options)
    smallest = smallest_outputs(made.lowered.ctx)
    return CFunction(*version, options, machine, made.llvm, smallest, made.lowered, made.device_code, made.remarks)


def _signature(algorithm: Algorithm) -> list[tuple[object, ...]]:
    return [(each.type, len(each.dims) if isinstance(each, BufferParam) else None) for each in algorithm.arguments]


def check_namespaces(namespaces: Sequence[str], is_mangled: bool) -> None:
    if namespaces and not is_mangled:
        raise HalideError(f"a name in the namespace {'::'.join(namespaces)} needs the target feature {MANGLING}.")
    for name in namespaces:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or is_keyword(name) or name == "std":
            raise HalideError(f"{name!r} cannot name a C++ namespace. Choose another.")


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise HalideError(f"{name!r} cannot name a C function. Use letters, digits and _, and start with a letter.")
    if is_reserved(name):
        raise HalideError(f"{name!r} cannot name a pipeline: C, C++ or the runtime uses it. Try {name}_pipeline.")
