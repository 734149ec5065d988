"""`Module`, a set of lowered pipelines that go into the same files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from farm.hl.aot.output_files import FileName, OutputFileType, require_writable_kinds, write_files
from farm.hl.autoscheduling import AutoSchedulerResults
from farm.hl.buffers.buffer import Buffer
from farm.hl.location import mistake
from farm.hl.target.target import Target, chosen_target
from farm.plugins.discovery import backend_for
from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from farm.library.functions import CFunction


class Module:
    def __init__(self, name: str, target: Target) -> None:
        self._name, self._spec = name, target.spec
        self._functions: list[CFunction] = []
        self._buffers: list[Buffer] = []
        self._submodules: list[Module] = []
        self._metadata_names: dict[str, str] = {}
        self._autoscheduler_results: AutoSchedulerResults | None = None

    def name(self) -> str:
        return self._name

    def target(self) -> Target:
        return Target.from_spec(self._spec)

    def buffers(self) -> list[Buffer]:
        return list(self._buffers)

    def submodules(self) -> list[Module]:
        return list(self._submodules)

    def append(self, buffer: Buffer | Module | None = None, *, module: Module | None = None) -> None:
        """Record a Buffer or a submodule. Neither adds code to this module's files."""
        part = buffer or module
        if isinstance(part, Buffer):
            self._buffers.append(part)
        elif isinstance(part, Module):
            self._submodules.append(part)
        else:
            raise TypeError(f"Module.append takes a Buffer or a Module, not {part!r}.")

    def get_auto_scheduler_results(self) -> AutoSchedulerResults | None:
        return self._autoscheduler_results

    def set_auto_scheduler_results(self, results: AutoSchedulerResults, /) -> None:
        self._autoscheduler_results = results

    def remap_metadata_name(self, old: str, new: str, /) -> None:
        """Call an argument by another name in `NAME_metadata`."""
        self._metadata_names[old] = new

    def get_metadata_name_map(self) -> dict[str, str]:
        return dict(self._metadata_names)

    def _contents(self, kinds: Iterable[OutputFileType]) -> list[bytes]:
        from farm.hl.aot.compiled_files import contents_of, with_metadata_names
        from farm.library.module import CompiledModule

        module = CompiledModule(
            [with_metadata_names(each, self._metadata_names) for each in self._functions], self._spec
        )
        return [contents_of(module, kind, self._name) for kind in kinds]

    def compile(self, outputs: Mapping[OutputFileType, FileName]) -> None:
        require_writable_kinds(outputs)
        write_files(dict(zip(outputs.values(), self._contents(outputs), strict=True)))

    def compile_to_buffer(self) -> Buffer:
        """Gives the bytes of the object file."""
        return Buffer(np.frombuffer(self._contents([OutputFileType.object])[0], np.uint8).copy(), self._name)

    def resolve_submodules(self) -> Module:
        """Gives a copy in which each submodule has become a Buffer that holds its object file."""
        resolved = link_modules(self._name, [self])
        resolved._buffers += [part.resolve_submodules().compile_to_buffer() for part in self._submodules]
        resolved._submodules = []
        return resolved

    def __repr__(self) -> str:
        return f"<halide.Module '{self._name}'>"


def link_modules(name: str, modules: Sequence[Module]) -> Module:
    if not modules:
        raise mistake("link_modules needs at least one Module.")
    linked = Module(name, modules[0].target())
    for module in modules:
        if module._spec != linked._spec:
            raise mistake(f"Mismatched targets in modules to link: {linked.target()} and {module.target()}.")
        for function in module._functions:
            if any(function.options.name == other.options.name for other in linked._functions):
                raise mistake(f"Two of the modules define {function.options.name}. Give each its own fn_name.")
            linked._functions.append(function)
        linked._buffers += module._buffers
        linked._submodules += module._submodules
        linked._metadata_names |= module._metadata_names
    return linked


def compile_standalone_runtime(
    filename: FileName | Mapping[OutputFileType, FileName] = "",
    target: Target | None = None,
    *,
    outputs: Mapping[OutputFileType, FileName] | None = None,
) -> dict[OutputFileType, FileName] | None:
    """Writes the runtime alone, for pipelines built with `no_runtime`, as an object file or as a mapping says.

    Given a mapping, it returns the entries that it wrote, of the kinds that a runtime has.
    """
    spec, asked = chosen_target(target, jit=False).spec, outputs or filename
    write_files(files := runtime_files(asked if isinstance(asked, Mapping) else {OutputFileType.object: asked}, spec))
    return {kind: path for kind, path in asked.items() if path in files} if isinstance(asked, Mapping) else None


def runtime_files(outputs: Mapping[OutputFileType, FileName], spec: TargetSpec) -> dict[FileName, bytes]:
    from farm.hl.aot.python_extension import python_extension
    from farm.plugins.link import toolchain

    backend = backend_for(spec)
    backend.machine(spec)  # refuses what it cannot build
    code = backend.runtime(spec)
    kinds = {OutputFileType.object: code, OutputFileType.static_library: toolchain.archive({"farm-runtime.o": code})}
    kinds[OutputFileType.python_extension] = python_extension([]).encode()
    if not (files := {path: kinds[kind] for kind, path in outputs.items() if kind in kinds}):
        raise mistake("A standalone runtime can be written as an object, a static_library or a python_extension.")
    return files
