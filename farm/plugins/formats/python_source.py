"""Writes the functions that a wheel's user calls, and their type stubs."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from farm.compiler.ir.types import TypeCode
from farm.plugins.packages import Built

MARK = "# Made by farm. Edits will be lost."
_EXPORTS = ("PipelineError", "get_num_threads", "register_operators", "set_num_threads")
OWN_NAMES = (*_EXPORTS, "np", "NDArray", "Sequence")
_SCALARS = {"f": "float", "b": "bool"}
_IMPORTS = """\
from builtins import isinstance as _isinstance

from numpy import ndarray as _ndarray

from ._farm.calls import Function as _Function
from ._farm.calls import register_operators
from ._farm.libraries import PipelineError, get_num_threads, set_num_threads
from ._farm.plans import call_natively as _call_natively
"""
_STUBS = """\
import typing as _typing
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

__version__: str

class PipelineError(RuntimeError):
    code: int

class _AnyTensor(_typing.Protocol):
    def requires_grad_(self) -> _typing.Any: ...

_Tensor = _typing.TypeVar("_Tensor", bound=_AnyTensor)

def get_num_threads() -> int: ...
def register_operators() -> None: ...
def set_num_threads(count: int) -> int: ...
"""


@dataclass(frozen=True)
class PythonFunction:
    name: str
    builds: Sequence[Built]  # one for each pipeline that it picks among

    @cached_property
    def parameters(self) -> list[str]:
        """None starts with `_`, so none hides a name that the function's body uses."""
        names: list[str] = []
        for argument in self.builds[0].arguments:
            written = argument["name"].lstrip("_") if self.builds[0].gradient_of else argument["name"]
            name = re.sub(r"^(?![A-Za-z])", "a", re.sub(r"[^A-Za-z0-9_]", "_", written))
            while keyword.iskeyword(name) or name in (*names, "shape"):
                name += "_"
            names.append(name)
        return names

    @property
    def doc(self) -> str:
        first = self.builds[0]
        lines = ["Axes run from the last dimension to the first: [y, x]. An output that is left out is made.", ""]
        for place, (name, argument) in enumerate(zip(self.parameters, first.arguments, strict=True)):
            kind = f"a {len(argument['dims'])}-D array of " if "dims" in argument else "a "
            dtypes = " or ".join(dict.fromkeys(build.arguments[place]["dtype"] for build in self.builds))
            lines.append(f"{name}: {kind}{dtypes}{', the output' if argument['output'] else ''}")
        forward = " or ".join(build.gradient_of for build in self.builds if build.gradient_of)
        about = f"The gradient of {forward}." if forward else first.doc
        return "\n\n".join(filter(None, (about, "\n".join(lines))))


def annotation(argument: Mapping[str, Any]) -> str:
    dtype = argument["dtype"]
    if "dims" in argument:
        return f"NDArray[np.{'bool_' if dtype == 'bool' else dtype}]"
    return "float" if argument["type"][0] == TypeCode.BFLOAT else _SCALARS.get(dtype[0], "int")


def _docstring(text: str) -> str:
    """Whatever could end it or be read as an escape is escaped."""
    lines = ["".join('\\"' if each == '"' else repr(each)[1:-1] for each in line) for line in text.split("\n")]
    return '    """' + "\n".join(f"    {line}" if at and line else line for at, line in enumerate(lines)) + '\n    """'


def module_source(summary: str, version: str, functions: Sequence[PythonFunction]) -> str:
    """Each is a plain `def`, which `help`, pickle and torch.compile all understand."""
    lines = [MARK, repr(summary), "", _IMPORTS, *[f"__version__ = {version!r}"] * bool(version)]
    lines.append(f"__all__ = {[*_EXPORTS, *(function.name for function in functions)]!r}")
    for function in functions:
        pairs = list(zip(function.parameters, function.builds[0].arguments, strict=True))
        parameters = ", ".join(f"{name}{'=None' * argument['output']}" for name, argument in pairs)
        state, names = f"_for_{function.name}", ", ".join(function.parameters)
        # This test keeps torch.compile, which cannot trace C, on the path in Python.
        first, is_output = next((name, argument["output"]) for name, argument in pairs if "dims" in argument)
        test = (
            f"({first} is None or _isinstance({first}, _ndarray))" if is_output else f"_isinstance({first}, _ndarray)"
        )
        lines += ["", "", f"{state} = _Function({', '.join(repr(build.name) for build in function.builds)})"]
        lines += ["", "", f"def {function.name}({parameters}, *, shape=None):", _docstring(function.doc)]
        lines.append(f"    if {test} and (_made := _call_natively({state}.plans, {names}, shape)) is not None:")
        lines += ["        return _made", f"    return {state}.call([{names}], shape)"]
    return "\n".join([*lines, ""])


def stub_source(functions: Sequence[PythonFunction]) -> str:
    """They do not import PyTorch, which may be absent."""
    lines = [_STUBS]
    for function in functions:
        forms = [[annotation(argument) for argument in build.arguments] for build in function.builds]
        scalars = zip(*forms, strict=True)
        forms.append(["_Tensor" if "[" in each[0] else " | ".join(dict.fromkeys(each)) for each in scalars])
        for types in forms:
            triples = list(zip(function.parameters, types, function.builds[0].arguments, strict=True))
            parameters = [f"{name}: {type_}{' | None = None' * each['output']}" for name, type_, each in triples]
            outputs = [type_ for _, type_, argument in triples if argument["output"]]
            result = outputs[0] if len(outputs) == 1 else f"tuple[{', '.join(outputs)}]"
            lines += ["@_typing.overload", f"def {function.name}("]
            lines += [f"    {', '.join(parameters)}, *, shape: Sequence[int] | None = None", f") -> {result}:"]
            lines.append(_docstring(function.doc))
    return "\n".join([*lines, ""])
