"""Module: lowered pipelines that go into the same files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from farm.hl.drivers.autoscheduling import AutoSchedulerResults
from farm.hl.drivers.buffer import Buffer
from farm.hl.drivers.output_files import FileName, require_writable_kinds, write_files
from farm.hl.drivers.output_kinds import OutputFileType
from farm.hl.drivers.target import Target, chosen_target
from farm.hl.location import mistake

if TYPE_CHECKING:
    from farm.hl.drivers.compiled_files import CompiledFiles, LoweredPipeline


class Module:
    def __init__(self, name: str, target: Target) -> None:
        self._name, self._spec = name, target.spec
        self._pipelines: list[LoweredPipeline] = []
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

    def _files(self) -> CompiledFiles:
        from farm.hl.drivers.compiled_files import CompiledFiles

        return CompiledFiles(self._name, self._spec, self._pipelines, self._metadata_names)

    def compile(self, outputs: Mapping[OutputFileType, FileName]) -> None:
        require_writable_kinds(outputs)
        files = self._files()
        write_files({path: files.contents(kind) for kind, path in outputs.items()})

    def compile_to_buffer(self) -> Buffer:
        """The bytes of the object file."""
        return Buffer(np.frombuffer(self._files().contents(OutputFileType.object), np.uint8).copy(), self._name)

    def resolve_submodules(self) -> Module:
        """A copy in which each submodule has become a Buffer that holds its object file."""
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
        for pipeline in module._pipelines:
            if any(pipeline.options.name == other.options.name for other in linked._pipelines):
                raise mistake(f"Two of the modules define {pipeline.options.name}. Give each its own fn_name.")
            linked._pipelines.append(pipeline)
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
    """The runtime alone, for pipelines built with `no_runtime`: an object file, or the outputs in a mapping.

    Given a mapping, it returns the entries that it wrote, which are the object and the static library.
    """
    from farm.plugins import toolchain
    from farm.plugins.discovery import backend_for

    spec, asked = chosen_target(target, jit=False).spec, outputs or filename
    backend = backend_for(spec)
    backend.machine(spec)  # refuses what it cannot build
    code = backend.runtime(spec)
    if not isinstance(asked, Mapping):
        write_files({asked: code})
        return None
    kinds = {OutputFileType.object: code, OutputFileType.static_library: toolchain.archive({"farm-runtime.o": code})}
    if not (written := {kind: path for kind, path in asked.items() if kind in kinds}):
        raise mistake("A standalone runtime can be written as an object or a static_library. Ask for one of them.")
    write_files({path: kinds[kind] for kind, path in written.items()})
    return written
