"""The Python package that holds one platform's libraries. It is all of farm's own wheel, or part of a user's."""

from __future__ import annotations

import keyword
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.compiler.ir.types import F32, U8
from farm.plugins.discovery import gpu_features
from farm.plugins.feature_table import extensions_of
from farm.plugins.features import feature_words
from farm.plugins.formats.archives import grouped, json_bytes, rename_note, shared_library, summary, with_provenance
from farm.plugins.formats.native import extension_module
from farm.plugins.formats.python_source import OWN_NAMES, PythonFunction, annotation, module_source, stub_source
from farm.plugins.packages import Built, PackageError, Release
from farm.plugins.target_names import natural_vector_size

_IN_WHEEL = Path(__file__).with_name("in_wheel")


def can_be_imported(name: str) -> bool:
    parts = name.split(".")
    is_legal = all(part.isidentifier() and not keyword.iskeyword(part) for part in parts)
    return is_legal and parts[0] not in (*sys.stdlib_module_names, "numpy")


class PythonModule:
    """Raises PackageError."""

    def __init__(self, name: str, version: str, release: Release, libraries: Sequence[Built]) -> None:
        self.name, self._version, self._release, self._libraries = name, version, release, libraries
        shaped = [_with_forward_shapes(library, libraries) for library in libraries]
        self._builds = grouped(sorted(shaped, key=_best_first), lambda library: library.name)
        for function, group in self._builds.items():
            if not _is_free(function):
                raise PackageError(f"a wheel cannot hold a function named `{function}`. Give it another `name`.")
            if len({tuple(annotation(each) + each["name"] for each in library.arguments) for library in group}) > 1:
                targets = f"on {group[0].target} as on {group[-1].target}"
                raise PackageError(f"{function} must take the same arguments {targets}.")
        best = [group[0] for _, group in sorted(self._builds.items())]
        self._pipelines = {library.name: PythonFunction(library.name, [library]) for library in best}
        families = grouped([library for library in best if library.family], lambda library: str(library.family))
        self._unnamed = [family for family in families if family in self._builds or not _is_free(family)]
        pickers = [PythonFunction(family, group) for family, group in families.items() if family not in self._unnamed]
        self.functions = sorted([*self._pipelines.values(), *pickers], key=lambda function: function.name)

    def files(self) -> dict[str, bytes]:
        """By their paths from the root of a wheel."""
        files: dict[str, bytes] = {}
        builds: dict[str, list[dict[str, Any]]] = {}
        gradients = {library.gradient_of: library.name for library in self._libraries}
        for name, group in self._builds.items():
            for library in group:
                contents = shared_library(library)
                files[file := f"_libraries/{library.target}/{name}{library.artifacts['shared'].suffix}"] = contents
                pairs = zip(library.arguments, self._pipelines[name].parameters, strict=True)
                build: dict[str, Any] = {"file": file, "target": library.target, "entry": library.symbols[1]}
                build["features"] = feature_words(library.spec)
                build["user_context"] = "user_context" in library.spec.features
                build["arguments"] = [{**argument, "parameter": parameter} for argument, parameter in pairs]
                build |= {"gradient": gradients.get(name), "is_gradient": library.gradient_of is not None}
                build |= {"gpu": gpus[0]} if (gpus := gpu_features(library.spec)) else {}
                builds.setdefault(name, []).append(build)
        native, code = extension_module(self._libraries[0].spec)
        files |= {
            "__init__.py": module_source(summary(self._release), self._version, self.functions).encode(),
            "__init__.pyi": stub_source(self.functions).encode(),
            **{f"_farm/{path.name}": path.read_bytes() for path in sorted(_IN_WHEEL.glob("*.py"))},
            f"_farm/{native}": code,
            "_pipelines.json": json_bytes(builds),
            "py.typed": b"",
        }
        folder = f"{self.name.replace('.', '/')}/"
        members = {folder + path: contents for path, contents in files.items()}
        return with_provenance(members, self._release, self._libraries, folder)

    def notes(self) -> tuple[str, ...]:
        notes = [f"No function picks among the builds of {name}, since that name is taken." for name in self._unnamed]
        for name, function in self._pipelines.items():
            (library,) = function.builds
            for parameter, argument in zip(function.parameters, library.arguments, strict=True):
                # The elements of a Tuple and the arguments of a gradient have names that the user never wrote.
                if argument.get("func", argument["name"]) == argument["name"] and not library.gradient_of:
                    notes += rename_note(f"In Python, {name} takes its argument", argument["name"], parameter)
        return tuple(notes)


def _is_free(name: str) -> bool:
    return not (keyword.iskeyword(name) or name in OWN_NAMES or name[0] == "_")


def _with_forward_shapes(library: Built, libraries: Sequence[Built]) -> Built:
    """A gradient's adjoints lie where the outputs did, and its results where the inputs do. It does not say so itself.

    An adjoint has its output's place among the arguments, so the forward pipeline's formulas hold as they are.
    """
    forward = next((f for f in libraries if (f.name, f.target) == (library.gradient_of, library.target)), None)
    if forward is None:
        return library
    count, arguments = len(forward.arguments), []
    buffers = [place for place, each in enumerate(forward.arguments) if "dims" in each and not each["output"]]
    for place, argument in enumerate(library.arguments):
        like = place if place < count else buffers[(place - count) % len(buffers)]
        dims = [dict(dim) for dim in argument.get("dims", ())]
        for at, dim in enumerate(dims):
            dim["min_is"] = forward.arguments[like]["dims"][at]["min_is"]
            dim |= {"length": {"sizes": [["extent", like, at]], "above": -1}} if argument["output"] else {}
        arguments.append({**argument, "dims": dims} if dims else argument)
    return replace(library, arguments=arguments)


def _best_first(library: Built) -> tuple[int, ...]:
    """A library of several versions chooses for itself, and is taken to hold the best. A GPU beats that."""
    widths = (-natural_vector_size(library.spec, type_) for type_ in (U8, F32))
    features = library.spec.features
    instructions = ("no_neon" in features, *widths, -len(extensions_of(library.spec)))
    # Of builds for the same processor, one that traces, profiles or lacks its checks comes after a plain one.
    return (not gpu_features(library.spec), "+" not in library.target, *instructions, len(features))
