"""Measure farm beside Halide."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import boundaries, calls, library, profiler, shapes, suite
from benchmarks.compilers import COMPILERS, TARGETS, pipeline_names
from benchmarks.isolation import MeasurementError
from benchmarks.report import Report
from benchmarks.settings import Settings

COMMANDS = """\
python -m benchmarks [NAME ...]          run time, compile time and peak memory of the pipelines
python -m benchmarks boundaries          each boundary condition against an input that needs none
python -m benchmarks calls               the cost of one call from Python
python -m benchmarks wheel-calls         the same for a wheel's function, beside np.add (has its own --help)
python -m benchmarks library [NAME ...]  a static library from the command line (default: blur)
python -m benchmarks shapes [NAME ...]   the gain from knowing the sizes at build time
python -m benchmarks profiler [NAME ...] what each of the profiler's samplers costs
python -m benchmarks emulated [NAME ...] instructions executed on ARM, wasm and Hexagon (has its own --help)
python -m benchmarks race [PATH ...]     other people's generators, and random schedules (has its own --help)
python -m benchmarks auto [NAME ...]     the autoscheduler and the tuner beside Halide's (has its own --help)
python -m benchmarks image-data          a wasm module given an ImageData, beside plain JavaScript
python -m benchmarks fit FOLDER          the cost model's constants, from timings (has its own --help)
python -m benchmarks gpu [WORD ...]      checks and times on a GPU, beside a copy (has its own --help)
python -m benchmarks everyday [NAME ...] no schedule, beside OpenCV, OpenBLAS and ONNX Runtime (has its own --help)
python -m benchmarks gradients [NAME ...] forward and backward, beside torch.compile (has its own --help)
"""
# These import farm, which the other commands time.
_MODULES = {
    "wheel-calls": "wheel_calls",
    "emulated": "emulated",
    "race": "race.command",
    "auto": "auto",
    "gpu": "gpu",
    "everyday": "everyday.command",
    "fit": "fit.command",
    "gradients": "gradients.command",
    "image-data": "image_data",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=COMMANDS, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(pipeline_names())}")
    parser.add_argument("--target", choices=TARGETS, default="host")
    parser.add_argument("--threads", choices=("1", "all"), default="all")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    parser.add_argument("--quick", action="store_true", help="time briefly, and leave out the machine's limits")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each side of the images")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine; needs --threads 1")
    parser.add_argument("--dump", type=Path, metavar="DIR", help="write each compiler's stmt and assembly there")
    arguments = parser.parse_intermixed_args()
    has_command = arguments.names[:1] in (["boundaries"], ["calls"], ["library"], ["shapes"], ["profiler"])
    arguments.command = arguments.names.pop(0) if has_command else "suite"
    if arguments.command in ("boundaries", "calls") and (arguments.names or arguments.dump):
        parser.error(f"{arguments.command} takes no pipeline names and no --dump")
    for name in arguments.names:
        if name not in pipeline_names():
            parser.error(f"there is no pipeline {name!r}. Choose from {', '.join(pipeline_names())}")
    if arguments.cpu_time and arguments.threads != "1":
        parser.error("--cpu-time adds up all the threads' time, so it needs --threads 1")
    if arguments.cpu_time and arguments.command == "profiler":
        parser.error("profiler takes no --cpu-time, since each library runs in a process of its own")
    if not 0 < arguments.scale <= 4:
        parser.error("--scale must be above 0 and at most 4")
    # A name given twice would be compiled the second time from the cache.
    everything = ["blur"] if arguments.command == "library" else pipeline_names()
    arguments.names = list(dict.fromkeys(arguments.names)) or everything
    return arguments


def measure(arguments: argparse.Namespace, settings: Settings) -> Report:
    if arguments.dump:
        for name in arguments.names:
            for compiler in COMPILERS:
                compiler.emit(name, f"{settings.target}-no_runtime", "stmt,assembly", arguments.dump / compiler.name)
    match arguments.command:
        case "boundaries":
            return boundaries.run(settings)
        case "calls":
            return calls.run(settings)
        case "library":
            return library.run(arguments.names, settings)
        case "profiler":
            return profiler.run(arguments.names, settings)
        case "shapes":
            return shapes.run(arguments.names, settings)
        case _:
            return suite.run(arguments.names, settings, arguments.quick)


def main() -> int:
    if sys.argv[1:] and sys.argv[1] in _MODULES:
        return import_module(f"benchmarks.{_MODULES[sys.argv[1]]}").main(sys.argv[2:])
    arguments = parse_arguments()
    threads = 1 if arguments.threads == "1" else len(os.sched_getaffinity(0))
    seconds = 0.5 if arguments.quick else 3.0
    settings = Settings(TARGETS[arguments.target], threads, seconds, arguments.scale, arguments.cpu_time)
    with tempfile.TemporaryDirectory(prefix="farm-benchmarks-") as cache:
        # NumPy's BLAS threads are never used here, and would spin at start-up.
        os.environ.update(FARM_CACHE=cache, HL_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS="1")
        try:
            report = measure(arguments, settings)
        except (MeasurementError, subprocess.CalledProcessError) as error:
            print(f"The benchmark failed: {error}", file=sys.stderr)
            return 1
    print(report.json() if arguments.json else report.markdown())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
