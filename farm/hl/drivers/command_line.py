"""`hl.main()`, with the flags of Halide's generators, and `python -m farm.hl`. Only these print or exit."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from farm.compiler.errors import HalideError
from farm.hl.drivers import loading
from farm.hl.drivers.autoscheduling import AutoschedulerParams, load_plugin
from farm.hl.drivers.generators import GeneratorContext, generator_named, registry
from farm.hl.drivers.module import compile_standalone_runtime
from farm.hl.drivers.output_files import FileName, named_after, require_writable_kinds, write_files
from farm.hl.drivers.output_kinds import SUFFIXES, OutputFileType
from farm.hl.drivers.target import Target
from farm.hl.freeze import Frozen
from farm.plugins.target_names import format_target, parse_target
from farm.plugins.target_spec import TargetSpec

_SHORT_KINDS = {"h": "c_header", "o": "object", "html": "stmt_html", "cpp": "c_source", "py.c": "python_extension"}
_RETIRED = {"auto_schedule": "autoscheduler=NAME", "machine_params": "autoscheduler.KEY=VALUE"}
_PACKAGE = str(Path(__file__).parent.parent.parent) + os.sep


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.format_usage()}Error: {message}\n")  # status 1, as Halide's


def _parser() -> _Parser:
    parser = _Parser(description="Compile one of this file's generators.", allow_abbrev=False, add_help=False)
    kinds = ", ".join(kind.name for kind in SUFFIXES)
    parser.add_argument("-h", "-help", "--help", action="help", help="show this text")
    parser.add_argument("-g", metavar="GENERATOR", help=f"one of: {', '.join(registry)}".replace("%", "%%"))
    parser.add_argument("-o", metavar="DIR", help="where the files go")
    parser.add_argument("-f", metavar="FUNCTION", help="the C function's name; default: the generator's")
    parser.add_argument("-n", metavar="BASE", help="the files' name; default: the function's")
    parser.add_argument("-e", metavar="LIST", help=f"default: c_header,static_library,registration; any of: {kinds}")
    parser.add_argument("-r", metavar="RUNTIME", help="write the runtime alone, under this name")
    parser.add_argument("-p", metavar="PLUGINS", default="", help="Halide's autoscheduler libraries; none is loaded")
    parser.add_argument("-v", choices=("0", "1"), default="0", help="1 names each file as it is written")
    parser.add_argument("-d", choices=("0", "1"), default="0", help="1 asks for gradients, which are not supported")
    parser.add_argument("-t", metavar="SECONDS", type=float, default=0, help="give up after this long")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="target=T[,T...], and generator parameters")
    return parser


def _kinds(listed: str) -> list[OutputFileType]:
    kinds = []
    for word in filter(None, listed.split(",")):
        if _SHORT_KINDS.get(word, word) not in OutputFileType.__members__:
            known = ", ".join(kind.name for kind in SUFFIXES)
            raise HalideError(f"Unrecognized emit option: {word} is not one of [{known}].")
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
def _time_limit(seconds: float) -> Iterator[None]:
    import threading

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


def _generate(flags: argparse.Namespace) -> list[str]:
    from farm.plugins import toolchain
    from farm.plugins.discovery import backend_for

    if not flags.g and not flags.r:
        raise HalideError(f"Either -g <name> or -r must be specified; available Generators are: {', '.join(registry)}")
    generator_class = generator_named(flags.g) if flags.g else None
    params = _settings(flags.settings)
    if not flags.o:
        raise HalideError("-o must always be specified.")
    if not params.get("target"):
        raise HalideError("Target missing: add target=host, or another target string.")
    if flags.d == "1":
        raise HalideError("-d 1 is not supported: farm has no automatic differentiation.")
    spellings = params.pop("target").split(",")
    specs = [parse_target(spelling) for spelling in spellings]
    kinds = _kinds(flags.e or "c_header,static_library,registration")
    wants_schedule = OutputFileType.schedule in kinds
    kinds = [kind for kind in kinds if kind is not OutputFileType.schedule]
    for plugin in filter(None, flags.p.split(",")):
        load_plugin(plugin)
    extra = {key.partition(".")[2]: params.pop(key) for key in list(params) if key.startswith("autoscheduler.")}
    autoscheduler = AutoschedulerParams(params.pop("autoscheduler", ""), extra)
    if extra and not autoscheduler.name:
        raise HalideError(f"autoscheduler.{min(extra)} needs autoscheduler=NAME.")
    try:
        Path(flags.o).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HalideError(f"Cannot make the directory {flags.o!r}: {error.strerror}.") from None

    written: list[FileName] = []
    if flags.r:
        files = named_after(Path(flags.o, flags.r), kinds, specs[-1])
        written += (compile_standalone_runtime(files, Target.from_spec(specs[-1])) or {}).values()
    if generator_class:
        schedules: list[str] = []

        def freeze_for(spec: TargetSpec) -> Frozen:
            with GeneratorContext(Target.from_spec(spec), autoscheduler) as context:
                instance = generator_class(params)
                frozen = instance._scheduled_pipeline()._freeze(instance._inputs(), context.target(), embed=True)
            if wants_schedule:
                from farm.compiler.schedule_text import schedule_source

                schedules.append(f"# For {format_target(spec)}\n{schedule_source(frozen.algorithm, frozen.schedule)}\n")
            return frozen

        name = flags.f or flags.g
        files = named_after(Path(flags.o, flags.n or name), kinds, specs[-1])
        backend, links = backend_for(specs[-1]), {OutputFileType.object, OutputFileType.static_library} & set(kinds)
        # The first build on a machine also compiles the runtime, which takes as long as a small pipeline.
        with toolchain.warming(lambda: links and backend.runtime(specs[-1])):
            from farm.hl.drivers.multitarget import compile_multitarget

            compile_multitarget(name, files, specs, spellings, freeze_for)
        written += files.values()
        if wants_schedule:
            written.append(Path(flags.o, f"{flags.n or name}.schedule.py"))
            write_files({written[-1]: "\n".join(schedules).encode()})
    if flags.v == "1":
        print(*(f"Generated file: {path}" for path in written), sep="\n")
    return [os.path.abspath(path) for path in written]


def _fail(error: HalideError) -> NoReturn:
    """Print the error at the user's line, with no traceback."""
    text = str(error).rstrip("\n")
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith((_PACKAGE, "<frozen"))]
    if error.where is None:
        text = f"{users[-1].filename}:{users[-1].lineno}: {text}" if users else f"Error: {text}"
    sys.stdout.flush()
    print(text, file=sys.stderr)
    raise SystemExit(1) from None


def main() -> None:
    """Compile a generator as `sys.argv` says: `-g NAME -o DIR target=T [param=value ...]`."""
    if loading.is_loading():
        return  # a file with no `if __name__ == "__main__"`, whose arguments these are not
    try:
        run_flags()
    except HalideError as error:
        _fail(error)


def run_flags() -> list[str]:
    """Gives the files that it wrote."""
    flags = _parser().parse_intermixed_args()
    with _time_limit(flags.t):
        return _generate(flags)


def run_script() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        asked = len(sys.argv) >= 2
        usage = "usage: python -m farm.hl SCRIPT [ARGS]\nRuns SCRIPT with `import halide` giving farm.hl."
        print(usage, file=sys.stdout if asked else sys.stderr)
        raise SystemExit(0 if asked else 2)
    script = sys.argv[1]
    if not os.path.exists(script):
        print(f"Error: there is no script {script!r}.", file=sys.stderr)
        raise SystemExit(2)
    del sys.argv[0]
    # As under `python SCRIPT`, the script's folder takes the place of the current one.
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    loading.bind_halide()
    with plain_errors(script):
        runpy.run_path(script, run_name="__main__")


@contextmanager
def plain_errors(script: str) -> Iterator[None]:
    """A failure ends the process, and shows no frame from before the user's script."""
    try:
        yield
    except HalideError as error:
        _fail(error)
    except Exception as error:
        start = error.__traceback__
        while start and start.tb_frame.f_code.co_filename != script:
            start = start.tb_next
        sys.excepthook(type(error), error.with_traceback(start), start)
        raise SystemExit(1) from None
