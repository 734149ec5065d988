"""Reads `pipeline.yaml`. Every mistake is reported with its file, its line and the fix."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from farm.compiler.errors import HalideError
from farm.frontends import SOURCE_SUFFIXES
from farm.plugins.discovery import package_types
from farm.project import (
    CXX_SUFFIXES,
    CxxOptions,
    Entry,
    ManifestTarget,
    Package,
    Project,
    RegistrySettings,
    SourceFile,
    Tolerance,
    UsageError,
    scalar_sample,
    suggest,
)
from farm.yaml_document import DocumentError, Place, YamlNode, parse_document

MAX_BYTES = 1 << 20
MAX_JOBS = 20_000
MAX_REPORTED = 20
SAMPLE_SUFFIXES = (".png", ".jpg", ".jpeg", ".npy")
DEFAULT_TIMEOUT = 300.0
LEAST_MEMORY = 256 << 20


def _one_of(plural: str, *choices: str) -> AfterValidator:
    def validate(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"`{text}` is not known. {suggest(text, choices, plural)}")
        return text.lower()

    return AfterValidator(validate)


def _matching(pattern: str, fix: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"`{text}` cannot be used. {fix}")
        return text

    return AfterValidator(validate)


def _url(url: str) -> str:
    """No message quotes it, since it may hold a secret."""
    # A password may hold a slash, so the `@` need not lie in what parses as the host.
    if re.search(r"(?<!/)@|//@", url):
        raise ValueError("credentials never go in the manifest. Remove the part of the URL before `@`.")
    if "?" in url or "#" in url:
        raise ValueError("this URL must have no `?` or `#`, and credentials never go in the manifest.")
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"//{url}")
        is_plain = url.count("://") <= 1 and not re.search(r"[\s\\]", url) and parts.port != 0
        if (
            is_plain
            and re.fullmatch(r"[\w.:-]+", parts.hostname or "")
            and parts.scheme in ("", "http", "https", "oci")
        ):
            return url
    raise ValueError("this is not a URL. Write one such as https://packages.example.com/.")


def _no_url(text: str) -> str:
    if "/" in text:
        raise ValueError("a URL belongs under `url`. Write `{type: pypi, url: ...}`, with a comma between.")
    return text


def _bare(scope: str) -> str:
    return scope.removeprefix("@")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _enough_memory(size: ByteSize) -> int:
    if not LEAST_MEMORY <= size < 2**60:
        raise ValueError(f"a job needs at least {LEAST_MEMORY >> 20}MiB. Give the unit too, as in 2GB.")
    return int(size)


def _tolerance_from_number(value: object) -> object:
    if not isinstance(value, str):
        return value
    return {"relative": 0, "steps": 0, "outliers": 0} if scalar_sample(value) == 0 else {"relative": value}


_Url = Annotated[str, AfterValidator(_url)]
_AnyWords = Annotated[list[str], BeforeValidator(_listed)]
_Words = Annotated[_AnyWords, Field(min_length=1)]
_Bytes = Annotated[ByteSize, AfterValidator(_enough_memory)]
_Seconds = Annotated[float, Field(gt=0, le=1_000_000, allow_inf_nan=False)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, value: Any) -> Any:
        """`params:` with its items commented out means no params."""
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}


class _Tolerance(_Section):
    relative: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    steps: int | None = Field(default=None, ge=0)
    outliers: float | None = Field(default=None, ge=0, lt=1)


_AnyTolerance = Annotated[_Tolerance, BeforeValidator(_tolerance_from_number)]


class _Cxx(_Section):
    sources: _AnyWords = []
    include_dirs: _AnyWords = []
    flags: _AnyWords = []


class _Generator(_Section):
    source: str
    cxx: _Cxx = _Cxx()
    generator: str | None = None
    name: str | None = None
    params: dict[str, str] = {}
    matrix: dict[str, _Words] = {}
    targets: _Words | None = None
    schedule: Annotated[str, _one_of("schedules", "manual", "auto", "tuned")] | None = None
    gradient: bool = False
    inputs: dict[str, str] = {}
    shapes: dict[str, list[Annotated[int, Field(gt=0, lt=2**31)]]] = {}
    depends: _AnyWords = []
    tolerance: _AnyTolerance | None = None
    timeout: _Seconds | None = None
    memory: _Bytes | None = None


class _Package(_Section):
    name: Annotated[str, _matching(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", "Use letters, digits, `.`, `-` and `_`.")]
    version: Annotated[str, _matching(r"[0-9][A-Za-z0-9.+_-]*", "Write a version such as 1.2.0.")]
    license: str | None = None
    description: str | None = None
    group: Annotated[str, _matching(r"[A-Za-z][\w-]*(\.[A-Za-z][\w-]*)*", "Write one such as com.example.")] | None = (
        None
    )
    scope: (
        Annotated[str, _matching(r"@?[A-Za-z0-9][\w.-]*", "Write one such as acme."), AfterValidator(_bare)] | None
    ) = None
    access: Annotated[str, _one_of("choices", "public", "restricted")] | None = None
    url: _Url | None = None
    scm: _Url | None = None
    developers: Annotated[list[Annotated[str, _matching(r".+", "Write a name.")]], BeforeValidator(_listed)] = []


class _Registry(_Section):
    type: Annotated[str, AfterValidator(_no_url), _one_of("types", *package_types())]
    url: _Url
    index: _Url | None = None

    @field_validator("index")
    @classmethod
    def _is_needed(cls, index: str, others: ValidationInfo) -> str:
        if others.data.get("type") in ("npm", "oci"):
            raise ValueError("this type of registry is read where it is written. Remove the key.")
        return index


class _Manifest(_Section):
    version: Annotated[str, _matching(r"1(\.0)?", "This farm reads format 1: write `version: 1`.")] = "1"
    targets: _Words = ["host"]
    generators: list[_Generator] = Field(min_length=1)
    tolerance: _AnyTolerance = _Tolerance()
    timeout: _Seconds = DEFAULT_TIMEOUT
    memory: _Bytes | None = None
    package: _Package | None = None
    publish: list[_Registry] = []


# By the key that holds it: a section's schema, and an example to show when something else is found there.
_SECTIONS: dict[str, tuple[type[_Section], str]] = {
    "": (_Manifest, "generators: [{source: blur.py}]"),
    "generators": (_Generator, "- source: blur.py"),
    "cxx": (_Cxx, "cxx: {sources: [fft.cpp], include_dirs: [include], flags: [-DTAPS=5]}"),
    "tolerance": (_Tolerance, "tolerance: {relative: 1e-3}"),
    "package": (_Package, "package: {name: imaging, version: 1.2.0}"),
    "publish": (_Registry, "- {type: pypi, url: https://packages.example.com/}"),
}
_SHAPE_FIXES = {
    "list_type": "must be a list. Start each item with `- `, or write [a, b].",
    "dict_type": "must be a mapping. Write `{key: value}`, with a space after the colon.",
    "string_type": "must be a single value. Quote text that holds `: ` or a bracket.",
    "byte_size": "must be a size, such as 2GB or 512MiB.",
    "byte_size_unit": "has an unknown unit. Write, for example, 2GB or 512MiB.",
    "too_short": "is empty. Give it at least one item.",
}


def read_manifest(path: Path) -> Project:
    """Raises UsageError, with one line for each mistake."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise DocumentError(1, f"a manifest may hold at most {MAX_BYTES >> 20} MiB. Use `matrix`, or split it.")
        root = parse_document(data)
    except DocumentError as error:
        raise UsageError(f"{path}:{error.line}: {error}") from None
    reader = _Reader(path.parent, root)
    project = reader.project()
    if project is None or reader.mistakes:
        mistakes = sorted(set(reader.mistakes))
        lines = [f"{path}:{line}: {message}" for line, message in mistakes[:MAX_REPORTED]]
        if len(mistakes) > MAX_REPORTED:
            lines.append(f"... and {len(mistakes) - MAX_REPORTED} more.")
        raise UsageError("\n".join(lines))
    return project


def _explain(error: ErrorDetails) -> str:
    keys = [step for step in error["loc"] if isinstance(step, str)]
    key, kind = keys[-1] if keys else "", error["type"]
    holder = keys[-2] if len(keys) > 1 else ""
    if kind == "extra_forbidden":
        known = _SECTIONS[holder][0].model_fields
        if not re.fullmatch(r"[\w -]*", key) and (holder == "publish" or "/" in key):  # it may hold a secret
            return "a key and its value have run together. Write `key: value`, with a space, and quote a URL."
        if not holder and key in _Generator.model_fields:
            return f"`{key}` belongs to an item of `generators`. Indent it under one."
        if holder == "generators" and key in _Cxx.model_fields:
            return f"`{key}` belongs under `cxx`, as in `{_SECTIONS['cxx'][1]}`."
        if holder == "generators" and key in _Manifest.model_fields:
            return f"`{key}` belongs at the top level. Remove its indentation."
        if holder == "publish" and re.search("pass|token|secret|user|key|auth", key, re.IGNORECASE):
            return f"credentials never go in the manifest. Remove `{key}`."
        return f"unknown key `{key}`. {suggest(key, known, 'keys here')}"
    if kind == "missing":
        return f"`{key}` is missing. Write, for example, `{_SECTIONS[holder][1]}`."
    if kind == "model_type":
        return f"expected keys and values here, as in `{_SECTIONS[key][1]}`."
    if kind == "value_error":
        return f"{key}: {error['ctx']['error']}"
    if error["input"] is None:
        return f"`{key}` has a blank value. Fill it in, or remove it."
    if kind in _SHAPE_FIXES:
        return f"`{key}` {_SHAPE_FIXES[kind]}"
    return f"`{key}` {error['msg'].removeprefix('Input ').split(',')[0]}, not `{str(error['input'])[:80]}`."


class _Reader:
    """Checks what the schema cannot: files, targets and sizes."""

    def __init__(self, folder: Path, root: YamlNode) -> None:
        self.folder = folder
        self.root = root
        self.mistakes: list[tuple[int, str]] = []
        self.parsed: dict[str, ManifestTarget | str] = {}
        self.jobs = 0

    def refuse(self, place: Place, message: str) -> None:
        self.mistakes.append((self.root.find(place).line, message))

    def project(self) -> Project | None:
        data = self.root.plain() or {}
        if isinstance(data, dict):
            data = {key: value for key, value in data.items() if not key.startswith("x-")}
        try:
            manifest = _Manifest.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
            # A misspelt key is one mistake, though it also leaves the real key missing.
            misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
            errors = [error for error in errors if error["type"] != "missing" or error["loc"][:-1] not in misspelt]
            for error in errors[: 10 * MAX_REPORTED]:
                self.refuse(error["loc"], _explain(error))
            return None
        shared = self.targets(manifest.targets, ("targets",))
        return Project(
            tuple(self.entry(manifest, index, shared) for index in range(len(manifest.generators))),
            Package(**manifest.package.model_dump()) if manifest.package else None,
            tuple(
                RegistrySettings(each.type, each.url, self.root.find(("publish", index)).line, each.index)
                for index, each in enumerate(manifest.publish)
            ),
        )

    def targets(self, texts: list[str], place: Place) -> tuple[ManifestTarget, ...]:
        found: dict[str, ManifestTarget] = {}
        for index, text in enumerate(texts):
            if len(self.mistakes) > MAX_REPORTED:
                break
            if text not in self.parsed:
                self.parsed[text] = _parse_target(text)
            target = self.parsed[text]
            if isinstance(target, str):
                self.refuse((*place, index), target)
            elif text.casefold() in found:
                self.refuse((*place, index), f"the target `{text}` is listed twice. Remove one.")
            else:
                found[text.casefold()] = replace(target, line=self.root.find((*place, index)).line)
        return tuple(found.values())

    def entry(self, manifest: _Manifest, index: int, shared: tuple[ManifestTarget, ...]) -> Entry:
        item, place = manifest.generators[index], ("generators", index)
        targets = shared if item.targets is None else self.targets(item.targets, (*place, "targets"))
        self.file(item.source, (*place, "source"), lambda name: name.endswith(SOURCE_SUFFIXES))
        for number, name in enumerate(item.depends):
            self.file(name, (*place, "depends", number), bool)
        for name, text in item.inputs.items():
            self.sample(text, (*place, "inputs", name))
        for name in item.matrix:
            if name in item.params:
                self.refuse((*place, "matrix", name), f"`{name}` is in both `params` and `matrix`. Remove one.")
        before = self.jobs
        self.jobs += len(targets) * math.prod(len(values) for values in item.matrix.values())
        if before <= MAX_JOBS < self.jobs:
            self.refuse((*place, "matrix"), f"this passes the limit of {MAX_JOBS:,} jobs. Shrink the matrix.")

        lines = {"": self.root.find(place).line}
        for key in item.model_fields_set:
            lines[key] = self.root.find((*place, key)).line
            if isinstance(value := getattr(item, key), dict):
                lines.update({f"{key}.{name}": self.root.find((*place, key, name)).line for name in value})
        return Entry(
            source=item.source,
            generator=item.generator,
            name=item.name,
            params=item.params,
            matrix=item.matrix,
            targets=targets,
            inputs=item.inputs,
            shapes=item.shapes,
            depends=item.depends,
            tolerance=Tolerance(**(item.tolerance or manifest.tolerance).model_dump()),
            timeout=item.timeout or manifest.timeout,
            lines=dict(sorted(lines.items())),
            schedule=item.schedule,
            gradient=item.gradient,
            memory=item.memory or manifest.memory,
            cxx=self.cxx(item, (*place, "cxx")),
        )

    def cxx(self, item: _Generator, place: Place) -> CxxOptions:
        options = CxxOptions(tuple(item.cxx.sources), tuple(item.cxx.include_dirs), tuple(item.cxx.flags))
        if options != CxxOptions() and not SourceFile(item.source).is_cxx:
            self.refuse(place, f"`cxx` is for a source that ends in one of {', '.join(CXX_SUFFIXES)}. Remove the key.")
        for number, name in enumerate(options.sources):
            self.file(name, (*place, "sources", number), lambda name: name.endswith(CXX_SUFFIXES))
        for number, name in enumerate(options.include_dirs):
            if not os.path.isdir(self.folder / name):
                fix = "Paths are relative to the manifest."
                self.refuse((*place, "include_dirs", number), f"there is no folder `{name}`. {fix}")
        return options

    def sample(self, text: str, place: Place) -> None:
        if scalar_sample(text) is not None:
            return
        if text.lower().endswith(SAMPLE_SUFFIXES):
            self.file(text, place, lambda name: name.lower().endswith(SAMPLE_SUFFIXES))
        else:
            files = ", ".join(SAMPLE_SUFFIXES)
            self.refuse(place, f"`{text}` is not a sample. Give a number such as 0.5, true, false or a file: {files}.")

    def file(self, text: str, place: Place, is_candidate: Callable[[str], bool]) -> None:
        path = self.folder / text
        if os.path.isfile(path) or len(self.mistakes) > MAX_REPORTED:
            return
        fix = "Paths are relative to the manifest, with `/` between folders."
        if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK):
            beside = [str(Path(text).parent / name) for name in sorted(os.listdir(path.parent)) if is_candidate(name)]
            fix = suggest(text, beside, "files there") if beside else fix
        self.refuse(place, f"there is no file `{text}`. {fix}")


def _parse_target(text: str) -> ManifestTarget | str:
    """The target, or what is wrong with it."""
    if not 0 < len(text) <= 200:
        return "a target is a name of at most 200 characters, such as `host`. `farm targets` lists some."
    try:
        return ManifestTarget.parse(text)
    except HalideError as error:
        return error.message
