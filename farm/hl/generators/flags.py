"""The flags of Halide's generators, which `hl.main()` and `farm generate` both take, and the files they ask for."""

from __future__ import annotations

import argparse
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from farm.compiler.errors import HalideError
from farm.hl.aot.module import runtime_files
from farm.hl.aot.output_files import (
    WRITABLE_KINDS,
    FileName,
    OutputFileType,
    check_targets,
    named_after,
    require_writable_kinds,
    write_files,
)
from farm.hl.autoscheduling import AutoschedulerParams, load_plugin
from farm.plugins.target_names import format_target, parse_target
from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from farm.library.functions import VersionSource
    from farm.library.module import CompiledModule

_SHORT_KINDS = {"h": "c_header", "o": "object", "html": "stmt_html", "cpp": "c_source", "py.c": "python_extension"}
_DEFAULT_KINDS = "c_header,static_library,registration"
_RETIRED = {"auto_schedule": "autoscheduler=NAME", "machine_params": "autoscheduler.KEY=VALUE"}
# What a file of each kind holds, if farm or Halide wrote it. Code has a pipeline's `_argv`, or else is a runtime's.
_MARKS = {
    ".function_info.h": rb"_argument_info\(",
    ".schedule.py": rb"\A# For ",
    ".stmt": rb"func \w",
    ".html": rb"<pre>func |Halide",
    ".device_code": rb"\.entry|__kernel",
    "": rb"_argv|halide_error",
}


@dataclass(frozen=True)
class GeneratorFlags:
    generator: str | None
    function: str
    prefix: Path  # of the generator's files
    runtime_prefix: Path | None
    kinds: Sequence[OutputFileType]
    wants_schedule: bool
    spellings: Sequence[str]
    targets: Sequence[TargetSpec]
    params: Mapping[str, str]
    autoscheduler: AutoschedulerParams
    is_gradient: bool
    is_verbose: bool
    seconds: float  # the time limit, or 0 for none


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.format_usage()}Error: {message}\n")  # status 1, as Halide's


def _parser(generators: Sequence[str]) -> _Parser:
    parser = _Parser(description="Compile one of this file's generators.", allow_abbrev=False, add_help=False)
    parser.add_argument("-h", "-help", "--help", action="help", help="show this text")
    parser.add_argument("-g", metavar="GENERATOR", help=f"one of: {', '.join(generators)}".replace("%", "%%"))
    parser.add_argument("-o", metavar="DIR", help="where the files go")
    parser.add_argument(
        "-f", metavar="FUNCTION", help="the function's name, with any namespaces; default: the generator's"
    )
    parser.add_argument("-n", metavar="BASE", help="the files' name; default: the function's")
    parser.add_argument("-e", metavar="LIST", help=f"default: {_DEFAULT_KINDS}; any of: {WRITABLE_KINDS}")
    parser.add_argument("-r", metavar="RUNTIME", help="write the runtime alone, under this name")
    parser.add_argument("-p", metavar="PLUGINS", default="", help="Halide's autoscheduler libraries; none is loaded")
    parser.add_argument("-v", choices=("0", "1"), default="0", help="1 names each file as it is written")
    parser.add_argument("-d", choices=("0", "1"), default="0", help="1 compiles the gradient in its place")
    parser.add_argument("-t", metavar="SECONDS", type=float, default=0, help="give up after this long")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="target=T[,T...], and generator parameters")
    return parser


def _kinds(listed: str) -> list[OutputFileType]:
    kinds = []
    for word in filter(None, listed.split(",")):
        if _SHORT_KINDS.get(word, word) not in OutputFileType.__members__:
            raise HalideError(f"Unrecognized emit option: {word} is not one of [{WRITABLE_KINDS}].")
        kinds.append(OutputFileType[_SHORT_KINDS.get(word, word)])
    require_writable_kinds(kind for kind in kinds if kind is not OutputFileType.schedule)
    return kinds


def _settings(words: Sequence[str]) -> dict[str, str]:
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise HalideError(f"Did not understand {word!r}. Write a generator parameter as KEY=VALUE.")
        if key in _RETIRED:
            raise HalideError(f"{key}= is no longer supported. Write {_RETIRED[key]}.")
        settings[key] = value
    return settings


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def give_up() -> None:
        print(f"Error: Timed out waiting for the generator after {seconds:g} seconds.", file=sys.stderr, flush=True)
        os._exit(1)  # an exception would not interrupt LLVM

    timer = threading.Timer(seconds, give_up)
    if seconds > 0:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def parse_flags(words: Sequence[str], generators: Sequence[str]) -> GeneratorFlags:
    """`generators` names those that the file holds, for messages. A mistake raises HalideError, or else exits."""
    flags = _parser(generators).parse_intermixed_args(words)
    if not flags.g and not flags.r:
        raise HalideError(
            f"Either -g <name> or -r must be specified; available Generators are: {', '.join(generators)}"
        )
    params = _settings(flags.settings)
    if not flags.o:
        raise HalideError("-o must always be specified.")
    if not params.get("target"):
        raise HalideError("Target missing: add target=host, or another target string.")
    spellings = params.pop("target").split(",")
    targets = [parse_target(spelling) for spelling in spellings]
    asked = _kinds(flags.e or _DEFAULT_KINDS)
    kinds = [kind for kind in asked if kind is not OutputFileType.schedule]
    if flags.g:
        check_targets(kinds, targets, spellings)
    for plugin in filter(None, flags.p.split(",")):
        load_plugin(plugin)
    extra = {key.partition(".")[2]: params.pop(key) for key in list(params) if key.startswith("autoscheduler.")}
    autoscheduler = AutoschedulerParams(params.pop("autoscheduler", ""), extra)
    if extra and not autoscheduler.name:
        raise HalideError(f"autoscheduler.{min(extra)} needs autoscheduler=NAME.")
    return GeneratorFlags(
        generator=flags.g,
        function=(function := flags.f or flags.g or ""),
        prefix=Path(flags.o, flags.n or function.rpartition("::")[2]),
        runtime_prefix=Path(flags.o, flags.r) if flags.r else None,
        kinds=kinds,
        wants_schedule=len(kinds) < len(asked),
        spellings=spellings,
        targets=targets,
        params=params,
        autoscheduler=autoscheduler,
        is_gradient=flags.d == "1",
        is_verbose=flags.v == "1",
        seconds=flags.t,
    )


def write_outputs(
    flags: GeneratorFlags,
    run_generator: Callable[[], Sequence[VersionSource]],
    check: Callable[[CompiledModule], None] = lambda module: None,
) -> list[str]:
    """Compiles what the generator gives for each target, and writes the files unless `check` raises. Lists them."""
    from farm.plugins.discovery import backend_for
    from farm.plugins.link import toolchain

    last, files = flags.targets[-1], dict[FileName, bytes]()
    if flags.runtime_prefix:
        files |= runtime_files(named_after(flags.runtime_prefix, flags.kinds, last), last)
    if flags.generator:
        backend, links = backend_for(last), {OutputFileType.object, OutputFileType.static_library} & set(flags.kinds)
        # The first build on a machine also compiles the runtime, which takes as long as a small pipeline.
        with toolchain.warming_cache(lambda: links and backend.runtime(last)):
            from farm.hl.aot.compiled_files import compile_module, files_of

            module = compile_module(versions := run_generator(), flags.function)
            files |= files_of(module, named_after(flags.prefix, flags.kinds, last), flags.spellings)
        check(module)
        if flags.wants_schedule:
            from farm.compiler.schedule_text import schedule_source

            texts = (f"# For {format_target(spec)}\n{schedule_source(a, s)}\n" for a, s, spec in versions)
            files[f"{flags.prefix}.schedule.py"] = "\n".join(texts).encode()
    for path in map(Path, files):
        _make_room_for(path)
    write_files(files)
    if flags.is_verbose:
        print(*(f"Generated file: {path}" for path in files), sep="\n")
    return [os.path.abspath(path) for path in files]


def _make_room_for(path: Path) -> None:
    """A file's name comes from the generator's, so the user may never have meant that of a file of their own."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        old = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise HalideError(f"Cannot write to {str(path.parent)!r}: {error.strerror}.") from None
    if old and not re.search(next(mark for end, mark in _MARKS.items() if path.name.endswith(end)), old):
        raise HalideError(f"{path} is in the way, and no generator wrote it. Move it, or choose another -o or -n.")
