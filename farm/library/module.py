"""C functions that go into the same files. The bytes depend on the functions alone, not on the machine or folder."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from farm.compiler.codegen import llvm
from farm.compiler.codegen.header import c_header
from farm.compiler.codegen.mangling import SYMBOL_SUFFIXES, Symbols
from farm.library.functions import CFunction
from farm.plugins.contracts import Artifact, Code, Library
from farm.plugins.discovery import backend_for, device_for
from farm.plugins.feature_table import dsp_features
from farm.plugins.link import toolchain
from farm.plugins.target_spec import TargetSpec


class CompiledModule:
    """It does only the steps that the files asked for need, and each once."""

    def __init__(self, functions: Sequence[CFunction], target: TargetSpec) -> None:
        self.functions, self.target = functions, target
        self._dsp_features = frozenset(name for each in functions for name in dsp_features(each.target))
        self._backend = backend_for(target)
        self._machine = self._backend.machine(target)

    @cached_property
    def _optimised(self) -> tuple[llvm.Module, bytes]:
        """The bitcode is taken now, since emitting code changes the module."""
        modules = [_optimise(function) for function in self.functions] or [llvm.optimise("", self._machine)]
        whole, *parts = modules
        if parts:
            # Each was optimised in an LLVM context of its own, and linking needs them all in one.
            whole, *parts = (llvm.binding().parse_bitcode(module.as_bitcode()) for module in modules)
        for part in parts:
            whole.link_in(part)
        return whole, bytes(whole.as_bitcode())

    @property
    def bitcode(self) -> bytes:
        return self._optimised[1]

    @property
    def llvm_assembly(self) -> str:
        return str(llvm.binding().parse_bitcode(self.bitcode))

    @cached_property
    def assembly(self) -> str:
        return llvm.emit_assembly(self._optimised[0], self._machine)

    @cached_property
    def object_code(self) -> bytes:
        """It has no runtime. Assembling the text is quicker than generating code twice, and ships what is shown."""
        features = ",".join([self._machine.features, *(function.machine.features for function in self.functions)])
        return toolchain.assemble(self.assembly, replace(self._machine, features=features))

    @property
    def public(self) -> list[CFunction]:
        return [function for function in self.functions if not function.is_hidden]

    @property
    def header(self) -> str:
        return "".join(c_header(each.algorithm, each.options, each.smallest) for each in self.public)

    @property
    def device_code(self) -> str:
        return "".join(function.device_code.text for function in self.functions)

    def link(self, kinds: Collection[str] | None = None) -> Sequence[Artifact]:
        """Gives the libraries of those kinds, or of every kind that the target has."""
        first = self.functions[0] if self.functions else None
        code = Code(self.object_code, self.bitcode, first.symbols if first else Symbols.plain("empty"))
        if len(self.public) == 1:
            code = replace(code, algorithm=self.public[0].algorithm, schedule=self.public[0].schedule)
        target = replace(self.target, features=self.target.features | self._dsp_features)
        return self._backend.link(target, first.options.name if first else "empty", code, kinds)

    def library(self, started: float) -> Library:
        """Gives every file that is shipped for the first function. Compiling began at `started`, by `perf_counter`."""
        entry, _, compiled = self.functions[0], self.object_code, time.perf_counter()
        artifacts = [Artifact("header", ".h", self.header.encode()), *self.link()]
        artifacts.append(Artifact("assembly", ".s", self.assembly.encode()))
        if (device := device_for(self.target)) and entry.device_code.text:
            artifacts.append(Artifact(*device.artifact, entry.device_code.text.encode()))
        artifacts += [each for own in self._for_dsps.values() for each in own]
        remarks = tuple(dict.fromkeys(remark for function in self.functions for remark in function.remarks))
        seconds = compiled - started, time.perf_counter() - compiled
        library = Library(self.target, entry.algorithm, entry.options, tuple(artifacts), *seconds, remarks)
        return replace(library, dsp_features=self._dsp_features)

    @cached_property
    def _for_dsps(self) -> dict[str, list[Artifact]]:
        """Gives the files of each function that offloads. It holds that library too, so the copy is for signing."""
        made = {each.options.name: own for each in self.functions if (own := each.device_code.library)}
        return {
            name: [
                Artifact("dsp", f".dsp{at or ''}.so", own.shared),
                Artifact("dsp_assembly", f".dsp{at or ''}.s", own.assembly.encode()),
            ]
            for at, (name, own) in enumerate(made.items())
        }

    def versions_of(self, library: Library) -> list[Library]:
        """Gives the same files under each version's own name, by which a runner can call it."""

        def version(f: CFunction) -> Library:
            others = [each for name, own in self._for_dsps.items() if name != f.options.name for each in own]
            own = replace(library, artifacts=tuple(each for each in library.artifacts if each not in others))
            return replace(own, target=f.target, algorithm=f.algorithm, options=f.options, is_exported=not f.is_hidden)

        return list(map(version, self.functions[1:] or self.functions))


def _optimise(function: CFunction) -> llvm.Module:
    module = llvm.optimise(function.llvm, function.machine)
    for suffix in SYMBOL_SUFFIXES if function.is_hidden else ():
        module.get_function(function.options.name + suffix).visibility = "hidden"
    for suffix in function.internal_suffixes:
        module.get_function(function.options.name + suffix).linkage = "internal"
    for plain, symbol in zip(Symbols.plain(function.options.name), function.symbols, strict=True):
        if symbol != plain:
            module.get_function(plain).name = symbol
    return module
