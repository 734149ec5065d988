"""Packs a Python wheel for each platform. It holds shared libraries, and the Python that calls them."""

from __future__ import annotations

import base64
import hashlib
import keyword
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.version import InvalidVersion, Version

from farm import __version__
from farm.compiler.ir.types import F32, U8, TypeCode
from farm.plugins.discovery import gpu_features
from farm.plugins.elf import c_library
from farm.plugins.feature_table import extensions_of
from farm.plugins.features import feature_words
from farm.plugins.formats.archives import (
    grouped,
    json_bytes,
    rename_note,
    shared_library,
    summary,
    with_provenance,
    zipped,
)
from farm.plugins.link.apple import oldest_release
from farm.plugins.packages import Built, PackageError, PackageFile, Release
from farm.plugins.target_names import natural_vector_size
from farm.plugins.target_spec import TargetSpec

_MACHINES = {("x86", 64): "x86_64", ("arm", 64): "aarch64", ("arm", 32): "armv7l"}
_OWN_NAMES = ("PipelineError", "np", "NDArray", "Sequence")
_IN_WHEEL = Path(__file__).with_name("in_wheel")
_SCALARS = {"f": "float", "b": "bool"}


def platform_tag(target: TargetSpec) -> str | None:
    """The libraries use nothing that glibc 2.17 or musl 1.2 lacks."""
    machine = _MACHINES.get((target.arch, target.bits))
    if machine is None or "soft_float_abi" in target.features:
        return None
    if target.os == "osx":
        major, minor, *_ = oldest_release(target).split(".")
        return f"macosx_{major}_{minor if major == '10' else 0}_{'arm64' if target.arch == 'arm' else machine}"
    linux = "musllinux_1_2" if c_library(target) == "musl" else "manylinux_2_17"
    return {"linux": f"{linux}_{machine}", "windows": "win_amd64"}.get(target.os)


def import_name(release: Release) -> str:
    """A dotted name is a package within a namespace. A `-` becomes `_`, as it does throughout Python."""
    return release.name.replace("-", "_")


def python_version(release: Release) -> str:
    try:
        return str(Version(release.version))
    except InvalidVersion:
        raise PackageError(f"`{release.version}` is not a Python version. Write one such as 1.2.0 or 2.0rc1.") from None


class WheelPackager:
    wants = "a Linux, macOS or Windows target"

    def takes(self, target: TargetSpec) -> bool:
        return platform_tag(target) is not None

    def platform(self, target: TargetSpec) -> str:
        return str(platform_tag(target))

    def pack(self, release: Release) -> Sequence[PackageFile]:
        parts = (module := import_name(release)).split(".")
        is_legal = all(part.isidentifier() and not keyword.iskeyword(part) for part in parts)
        if not is_legal or parts[0] in (*sys.stdlib_module_names, "numpy"):
            raise PackageError(f"Python could not import a package named `{module}`. Choose another `name`.")
        for library in release.libraries:
            if keyword.iskeyword(library.name) or library.name in _OWN_NAMES or library.name[0] == "_":
                raise PackageError(f"a wheel cannot hold a function named `{library.name}`. Give it another `name`.")
        platforms = grouped(release.libraries, lambda library: platform_tag(library.spec))
        return [_wheel(release, f"py3-none-{platform}", libraries) for platform, libraries in platforms.items()]


def _wheel(release: Release, tag: str, libraries: Sequence[Built]) -> PackageFile:
    module, members = import_name(release).replace(".", "/"), {}
    stem = f"{re.sub(r'[-_.]+', '_', release.name).lower()}-{python_version(release)}"
    functions = grouped(sorted(libraries, key=_best_first), lambda library: library.name)
    builds: dict[str, list[dict[str, Any]]] = {}
    for name, group in functions.items():
        if len({tuple(_annotation(each) + each["name"] for each in library.arguments) for library in group}) > 1:
            raise PackageError(f"{name} must take the same arguments on {group[0].target} as on {group[-1].target}.")
        for library in group:
            contents = shared_library(library)
            file = f"_libraries/{library.target}/{name}{library.artifacts['shared'].suffix}"
            members[f"{module}/{file}"] = contents
            build: dict[str, Any] = {"file": file, "target": library.target, "features": feature_words(library.spec)}
            build |= {"user_context": "user_context" in library.spec.features, "arguments": library.arguments}
            build["entry"] = library.symbols[1]
            build |= {"gpu": gpus[0]} if (gpus := gpu_features(library.spec)) else {}
            builds.setdefault(name, []).append(build)
    signatures = {name: group[0].arguments for name, group in sorted(functions.items())}
    members |= {
        f"{module}/__init__.py": _module(release, signatures).encode(),
        f"{module}/__init__.pyi": _stubs(signatures).encode(),
        **{f"{module}/_farm/{path.name}": path.read_bytes() for path in sorted(_IN_WHEEL.glob("*.py"))},
        f"{module}/_pipelines.json": json_bytes(builds),
        f"{module}/py.typed": b"",
    }
    members = with_provenance(members, release, libraries, f"{module}/")
    info = f"{stem}.dist-info"
    if release.license_text is not None:
        members[f"{info}/licenses/LICENSE"] = release.license_text
    members[f"{info}/METADATA"] = _metadata(release, signatures).encode()
    wheel = f"Wheel-Version: 1.0\nGenerator: farm {__version__}\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members[f"{info}/WHEEL"] = wheel.encode()
    record = "".join(f"{name},sha256={_hash(contents)},{len(contents)}\n" for name, contents in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    return PackageFile(f"{stem}-{tag}.whl", zipped(members), notes=_renamings(release, signatures))


def _renamings(release: Release, signatures: Signatures) -> tuple[str, ...]:
    notes = rename_note("Python imports the package", release.name, import_name(release))
    for function, arguments in signatures.items():
        for name, argument in zip(_names(arguments), arguments, strict=True):
            # The elements of a Tuple have names that the user never wrote.
            if argument.get("func", argument["name"]) == argument["name"]:
                notes += rename_note(f"In Python, {function} takes its argument", argument["name"], name)
    return notes


def _best_first(library: Built) -> tuple[int, ...]:
    """A library of several versions chooses for itself, and is taken to hold the best. A GPU beats that."""
    widths = (-natural_vector_size(library.spec, type_) for type_ in (U8, F32))
    features = library.spec.features
    instructions = ("no_neon" in features, *widths, -len(extensions_of(library.spec)))
    # Of builds for the same processor, one that traces, profiles or lacks its checks comes after a plain one.
    return (not gpu_features(library.spec), "+" not in library.target, *instructions, len(features))


def _hash(contents: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()


Signatures = Mapping[str, Sequence[Mapping[str, Any]]]


def _names(arguments: Sequence[Mapping[str, Any]]) -> list[str]:
    names: list[str] = []
    for argument in arguments:
        name = re.sub(r"^(?![A-Za-z])", "a", re.sub(r"[^A-Za-z0-9_]", "_", argument["name"]))
        while keyword.iskeyword(name) or name in (*names, "shape"):
            name += "_"
        names.append(name)
    return names


def _annotation(argument: Mapping[str, Any]) -> str:
    dtype = argument["dtype"]
    if "dims" in argument:
        return f"NDArray[np.{'bool_' if dtype == 'bool' else dtype}]"
    return "float" if argument["type"][0] == TypeCode.BFLOAT else _SCALARS.get(dtype[0], "int")


def _described(name: str, argument: Mapping[str, Any]) -> str:
    kind = f"a {len(argument['dims'])}-D array of " if "dims" in argument else "a "
    return f"{name}: {kind}{argument['dtype']}{', the output' if argument['output'] else ''}"


def _module(release: Release, signatures: Signatures) -> str:
    lines = [
        repr(summary(release)),
        "",
        "from ._farm import calls as _calls",
        "from ._farm.calls import PipelineError",
        "",
    ]
    lines += [f"__version__ = {python_version(release)!r}", f"__all__ = {['PipelineError', *signatures]!r}"]
    for function, arguments in signatures.items():
        pairs = list(zip(_names(arguments), arguments, strict=True))
        parameters = ", ".join(f"{name}{'=None' * argument['output']}" for name, argument in pairs)
        lines += ["", "", f"def {function}({parameters}, *, shape=None):"]
        lines += [
            '    """Axes run from the last dimension to the first: [y, x]. An output that is left out is made.',
            "",
        ]
        lines += [*(f"    {_described(*pair)}" for pair in pairs), '    """']
        lines.append(f"    return _calls.call({function!r}, [{', '.join(name for name, _ in pairs)}], shape)")
    return "\n".join([*lines, ""])


def _stubs(signatures: Signatures) -> str:
    lines = ["from collections.abc import Sequence", "", "import numpy as np", "from numpy.typing import NDArray", ""]
    lines += ["__version__: str", "", "class PipelineError(RuntimeError):", "    code: int", ""]
    for function, arguments in signatures.items():
        parameters = [
            f"{name}: {_annotation(argument)}{' | None = None' * argument['output']}"
            for name, argument in zip(_names(arguments), arguments, strict=True)
        ]
        outputs = [_annotation(argument) for argument in arguments if argument["output"]]
        result = outputs[0] if len(outputs) == 1 else f"tuple[{', '.join(outputs)}]"
        lines.append(f"def {function}({', '.join(parameters)}, *, shape: Sequence[int] | None = None) -> {result}: ...")
    return "\n".join([*lines, ""])


def _metadata(release: Release, signatures: Signatures) -> str:
    lines = ["Metadata-Version: 2.4", f"Name: {release.name}", f"Version: {python_version(release)}"]
    lines.append(f"Summary: {summary(release)[:512]}")
    if release.license:
        try:
            lines.append(f"License-Expression: {canonicalize_license_expression(release.license)}")
        except InvalidLicenseExpression:
            lines.append(f"License: {' '.join(release.license.split())}")
    links = {"Homepage": release.url, "Source": release.scm}
    lines += [f"Project-URL: {label}, {link}" for label, link in links.items() if link]
    lines += [f"Author: {', '.join(release.developers)}"] * bool(release.developers)
    lines += ["License-File: LICENSE"] * (release.license_text is not None)
    lines += ["Requires-Python: >=3.10", "Requires-Dist: numpy", "Description-Content-Type: text/plain", ""]
    calls = [f"{import_name(release)}.{name}({', '.join(_names(arguments))})" for name, arguments in signatures.items()]
    return "\n".join([*lines, summary(release), "", *calls, ""])


packager = WheelPackager()
