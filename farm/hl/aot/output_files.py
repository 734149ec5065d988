"""The kinds of file that Halide's API can ask for, the checks on a request for them, and their writing."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from farm.compiler.errors import HalideError
from farm.hl.expressions.enums import HalideEnum
from farm.hl.location import mistake
from farm.plugins.features import check_versions
from farm.plugins.target_spec import TargetSpec

FileName = str | os.PathLike[str]


class OutputFileType(HalideEnum):
    """Each kind that farm can write has the suffix of its files."""

    _suffix: str

    def __new__(cls, value: int, suffix: str = "") -> Self:
        member = object.__new__(cls)
        member._value_, member._suffix = value, suffix
        return member

    assembly = 0, ".s"
    bitcode = 1, ".bc"
    c_header = 2, ".h"
    c_source = 3
    compiler_log = 4
    cpp_stub = 5
    featurization = 6
    function_info_header = 7, ".function_info.h"
    hlpipe = 8
    llvm_assembly = 9, ".ll"
    object = 10, ".o"
    python_extension = 11, ".py.cpp"
    pytorch_wrapper = 12
    registration = 13, ".registration.cpp"
    schedule = 14
    static_library = 15, ".a"
    stmt = 16, ".stmt"
    conceptual_stmt = 17, ".conceptual.stmt"
    stmt_html = 18, ".stmt.html"
    conceptual_stmt_html = 19, ".conceptual.stmt.html"
    device_code = 20, ".device_code"


class StmtOutputFormat(HalideEnum):
    Text = 0
    HTML = 1


class LinkageType(HalideEnum):
    External = 0
    ExternalPlusMetadata = 1
    ExternalPlusArgv = 2
    Internal = 3


WRITABLE_KINDS = ", ".join(sorted(kind.name for kind in OutputFileType if kind._suffix))  # for messages
_ON_WINDOWS = {OutputFileType.object: ".obj", OutputFileType.static_library: ".lib"}


def require_writable_kinds(kinds: Iterable[OutputFileType]) -> None:
    for kind in kinds:
        if not isinstance(kind, OutputFileType):
            raise TypeError(f"Expected a member of hl.OutputFileType, not {kind!r}.")
        if not kind._suffix:
            raise mistake(f"The output {kind.name} is not supported. These are: {WRITABLE_KINDS}.")


def check_targets(kinds: Collection[OutputFileType], specs: Sequence[TargetSpec], suffixes: Sequence[str]) -> None:
    """Refuses targets that cannot be the versions of one function, with those kinds of file."""
    if not specs:
        raise mistake("Must specify at least one target.")
    if len(specs) == 1:
        return
    if (OutputFileType.object in kinds) == (OutputFileType.static_library in kinds):
        raise mistake("For several targets, ask for exactly one of object and static_library.")
    if len(suffixes) != len(specs) or len(set(suffixes)) != len(specs):
        raise mistake("Give each target once, with a suffix of its own.")
    try:
        check_versions(specs)
    except HalideError as error:
        raise mistake(error.message) from None


def suffix_of(kind: OutputFileType, spec: TargetSpec) -> str:
    return _ON_WINDOWS.get(kind, kind._suffix) if spec.os == "windows" else kind._suffix


def named_after(prefix: FileName, kinds: Iterable[OutputFileType], spec: TargetSpec) -> dict[OutputFileType, FileName]:
    return {kind: os.fspath(prefix) + suffix_of(kind, spec) for kind in kinds}


def write_files(files: Mapping[FileName, bytes]) -> None:
    """Call it only once everything is compiled, so that a mistake in the pipeline leaves earlier files alone."""
    for name, contents in files.items():
        try:
            Path(name).write_bytes(contents)
        except OSError as error:
            raise mistake(f"Cannot write {os.fspath(name)!r}: {error.strerror}.") from None
