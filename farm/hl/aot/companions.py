"""The small text files that may accompany a library."""

from __future__ import annotations

import html

from farm.compiler.codegen.abi import c_arguments
from farm.compiler.codegen.header import in_namespaces
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.options import Options


def registration(options: Options) -> str:
    """Writes C++ that announces a pipeline at start-up to a driver such as Halide's RunGen."""
    name, linkage = options.name, "C++" if options.cxx_abi else "C"
    declared = f"int {name}_argv(void **);\nconst halide_filter_metadata_t *{name}_metadata();\n"
    full_name = "::".join((*options.namespaces, name))
    return f"""// Made by farm. Edits will be lost.
struct halide_filter_metadata_t;
extern "{linkage}" {{
{in_namespaces(options.namespaces, declared)}}}

extern "C" {{
void halide_register_argv_and_metadata(int (*)(void **), const halide_filter_metadata_t *, const char *const *);
#ifdef HALIDE_REGISTER_EXTRA_KEY_VALUE_PAIRS_FUNC
const char *const *HALIDE_REGISTER_EXTRA_KEY_VALUE_PAIRS_FUNC();
#endif
}}

[[maybe_unused]] static const bool {full_name.replace(":", "_")}_is_registered = [] {{
    const char *const *extras = nullptr;
#ifdef HALIDE_REGISTER_EXTRA_KEY_VALUE_PAIRS_FUNC
    extras = HALIDE_REGISTER_EXTRA_KEY_VALUE_PAIRS_FUNC();
#endif
    halide_register_argv_and_metadata({full_name}_argv, {full_name}_metadata(), extras);
    return true;
}}();
"""


def c_string(text: str) -> str:
    return '"' + "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}" for b in text.encode()) + '"'


def function_info(algorithm: Algorithm, options: Options) -> str:
    """Describes the arguments as a C++ constant, in the types of Halide's own `HalideRuntime.h`."""
    arguments = c_arguments(algorithm, options)
    rows = ""
    for index, argument in enumerate(arguments):
        kind, dimensions = "InputScalar", 0
        if isinstance(argument, BufferParam):
            is_output = index >= len(arguments) - len(algorithm.output_buffers)
            kind, dimensions = "OutputBuffer" if is_output else "InputBuffer", len(argument.dims)
        type_ = f"halide_type_t(halide_type_{argument.type.code.name.lower()}, {argument.type.bits})"
        rows += f"        {{{c_string(argument.name)}, HalideFunctionInfo::{kind}, {dimensions}, {type_}}},\n"
    table = f"std::array<HalideFunctionInfo::ArgumentInfo, {len(arguments)}>"
    function = f"""constexpr {table} {options.name}_argument_info() {{
    return {{{{
{rows}    }}}};
}}
"""
    head = '// Made by farm. Edits will be lost.\n#pragma once\n#include "HalideRuntime.h"\n\n'
    return head + in_namespaces(options.namespaces, function)


def html_page(title: str, text: str) -> str:
    head = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>{html.escape(title)}</title>\n'
    return f"{head}<pre>{html.escape(text)}</pre>\n"
