"""`hl.main()`, with the flags of Halide's generators, and `python -m farm.hl`. Only these print or exit."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import Schedule
from farm.hl.autoscheduling import Autoscheduler, AutoschedulerParams
from farm.hl.generators import loading
from farm.hl.generators.flags import GeneratorFlags, parse_flags, time_limit, write_outputs
from farm.hl.generators.generator import GeneratorContext, generator_named, registry
from farm.hl.target.target import Target
from farm.plugins.discovery import backend_for

if TYPE_CHECKING:
    from farm.library.functions import VersionSource

_PACKAGE = str(Path(__file__).parent.parent.parent) + os.sep


def _run_generator(flags: GeneratorFlags) -> Iterator[VersionSource]:
    generator_class = generator_named(flags.generator or "")
    # A gradient has no schedule of its own.
    asked = AutoschedulerParams("farm") if flags.is_gradient and not flags.autoscheduler.name else flags.autoscheduler
    for target in map(Target.from_spec, flags.targets):
        frozen = loading.instantiate(generator_class, GeneratorContext(target, asked), flags.params)
        algorithm, schedule = frozen.algorithm, frozen.schedule
        if flags.is_gradient:
            algorithm, schedule = _gradient(algorithm, schedule, target), Schedule()
        if asked.name:
            schedule = Autoscheduler(target, asked)(algorithm, schedule)
        yield algorithm, schedule, target.spec


def _gradient(algorithm: Algorithm, schedule: Schedule, target: Target) -> Algorithm:
    from farm.compiler.autodiff.fitting import Fitting
    from farm.compiler.autodiff.gradient import gradient_of, unscheduled

    forward = unscheduled(algorithm, schedule)
    gradient, fitting = gradient_of(forward), Fitting(forward, backend_for(target.spec).machine(target.spec))
    for warning in fitting.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return fitting(gradient)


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
        flags = parse_flags(sys.argv[1:], list(registry))
        with time_limit(flags.seconds):
            write_outputs(flags, lambda: list(_run_generator(flags)))
    except HalideError as error:
        _fail(error)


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
    try:
        runpy.run_path(script, run_name="__main__")
    except HalideError as error:
        _fail(error)
    except Exception as error:
        start = error.__traceback__  # no frame from before the user's script is shown
        while start and start.tb_frame.f_code.co_filename != script:
            start = start.tb_next
        sys.excepthook(type(error), error.with_traceback(start), start)
        raise SystemExit(1) from None
