"""Makes the contents of each kind of file that Halide's API can ask for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from farm.compiler.codegen.abi import entry_points
from farm.compiler.errors import HalideError
from farm.hl.aot import companions
from farm.hl.aot.output_files import FileName, OutputFileType, suffix_of
from farm.hl.aot.python_extension import python_extension
from farm.hl.location import mistake
from farm.library.functions import CFunction, VersionSource, compile_functions
from farm.library.module import CompiledModule
from farm.library.options import options_for
from farm.plugins.discovery import backend_for

_Kind = OutputFileType
_ONE_FOR_ALL_VERSIONS = {_Kind.c_header, _Kind.registration, _Kind.function_info_header, _Kind.static_library}
_ONE_FOR_ALL_VERSIONS |= {_Kind.python_extension}


def compile_module(versions: Sequence[VersionSource], name: str) -> CompiledModule:
    """A mistake that has no line of its own gets the caller's."""
    try:
        return CompiledModule(compile_functions(versions, options_for(versions[-1][2], name)), versions[-1][2])
    except HalideError as error:
        raise error if error.where else mistake(error.message) from None


def with_metadata_names(function: CFunction, names: Mapping[str, str]) -> CFunction:
    """Calls the arguments by other names in `NAME_metadata` and in the headers."""

    def renamed(arguments: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(replace(each, name=names.get(each.name, each.name)) for each in arguments)

    outputs = tuple(replace(output, buffers=renamed(output.buffers)) for output in function.algorithm.outputs)
    algorithm = replace(function.algorithm, inputs=renamed(function.algorithm.inputs), outputs=outputs)
    old, new = (entry_points(each, function.options, function.machine) for each in (function.algorithm, algorithm))
    return replace(function, algorithm=algorithm, llvm=function.llvm.replace(old, new))


def contents_of(module: CompiledModule, kind: OutputFileType, title: str) -> bytes:
    match kind:
        case _Kind.object | _Kind.static_library:
            return module.link(["object" if kind is _Kind.object else "static"])[0].contents
        case _Kind.bitcode:
            return module.bitcode
        case _Kind.llvm_assembly:
            text = module.llvm_assembly
        case _Kind.assembly:
            text = module.assembly
        case _Kind.c_header:
            text = module.header
        case _Kind.device_code:
            text = module.device_code
        case _Kind.registration:
            text = "".join(companions.registration(each.options) for each in module.public)
        case _Kind.function_info_header:
            text = "".join(companions.function_info(each.algorithm, each.options) for each in module.public)
        case _Kind.python_extension:
            text = python_extension(module.public)
        case _:
            text = "".join(f"func {each.options.name}:\n{each.lowered}\n" for each in module.functions)
    is_page = kind in (_Kind.stmt_html, _Kind.conceptual_stmt_html)
    return (companions.html_page(title, text) if is_page else text).encode()


def files_of(
    module: CompiledModule, outputs: Mapping[OutputFileType, FileName], suffixes: Sequence[str]
) -> dict[FileName, bytes]:
    """Gives one function's files. If it has several versions, most kinds get a file for each, with its suffix."""
    entry, *versions = module.functions
    parts = {
        f"-{suffix}": CompiledModule([version], version.target)
        for suffix, version in zip(suffixes, versions, strict=False)
    }
    files: dict[FileName, bytes] = {}
    for kind, path in outputs.items():
        if not versions or kind in _ONE_FOR_ALL_VERSIONS:
            files[path] = contents_of(module, kind, entry.options.name)
            continue
        if kind is _Kind.object:
            each = {suffix: part.object_code for suffix, part in parts.items()}
            each["_wrapper"] = CompiledModule([entry], entry.target).object_code
            if "no_runtime" not in entry.target.features:
                each["_runtime"] = backend_for(entry.target).runtime(entry.target)
        else:
            each = {suffix: contents_of(part, kind, entry.options.name) for suffix, part in parts.items()}
        name, ending = os.fspath(path), suffix_of(kind, entry.target)
        files |= {name.removesuffix(ending) + suffix + ending * name.endswith(ending): each[suffix] for suffix in each}
    return files
