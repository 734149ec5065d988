"""Writes `NAME.py.cpp`, which wraps a library as a CPython extension. It takes the macros that Halide's does."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from farm.compiler.codegen.abi import c_arguments
from farm.compiler.codegen.header import in_namespaces
from farm.compiler.ir.algorithm import BufferParam
from farm.hl.aot.companions import c_string

if TYPE_CHECKING:
    from farm.library.functions import CFunction

_HERE = Path(__file__).parent
_ABI = _HERE.parents[1] / "compiler" / "runtime" / "abi.h"


def python_extension(functions: Sequence[CFunction]) -> str:
    """With no functions it only defines a module, for those of other files, as `-r` asks."""
    parts = ["// Made by farm. Edits will be lost.\n#define PY_SSIZE_T_CLEAN\n#include <Python.h>\n", _read(_ABI)]
    parts.append(_read(_HERE / "python_call.h"))
    if functions:
        parts += map(_wrapper, functions)
        names = [function.options.name for function in functions]
        defaults = {"MODULE_NAME": names[0], "FUNCTIONS": " ".join(f"X({name})" for name in names)}
        for macro, value in defaults.items():
            macro = f"HALIDE_PYTHON_EXTENSION_{macro}"
            parts.append(f"#ifndef {macro}\n#define {macro} {value}\n#endif\n")
    return "\n".join([*parts, _read(_HERE / "python_module.h")])


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _wrapper(function: CFunction) -> str:
    options, arguments = function.options, c_arguments(function.algorithm, function.options)
    first_output, rows = len(arguments) - len(function.algorithm.output_buffers), ""
    for place, argument in enumerate(arguments):
        role, rank = "scalar", 0
        if isinstance(argument, BufferParam):
            role, rank = "output" if place >= first_output else "input", len(argument.dims)
        type_ = f"{c_string(repr(argument.type))}, {int(argument.type.code)}, {argument.type.bits}"
        rows += f"        {{{c_string(argument.name)}, farm_python::{role}, {type_}, {rank}}},\n"
    declared = in_namespaces(options.namespaces, f"int {options.name}_argv(void **);\n")
    entry = "::".join(("", *options.namespaces, f"{options.name}_argv"))
    return f"""extern "{"C++" if options.cxx_abi else "C"}" {{
{declared}}}

namespace Halide {{
namespace PythonExtensions {{
PyObject *{options.name}(PyObject *, PyObject *positional, PyObject *keywords) {{
    static const farm_python::Parameter parameters[] = {{
{rows}    }};
    return farm_python::call("{options.name}", {entry}, parameters, positional, keywords);
}}
}}
}}
"""
