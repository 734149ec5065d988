"""Halide's code for a program. Run as a script, this compiles a Python generator or an `.hlpipe` file."""

from __future__ import annotations

import importlib.metadata
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmarks.race.programs import Program

NAME = "raced"  # of the function, on both sides
_SUFFIXES = {"object": ".o", "assembly": ".s", "stmt": ".stmt"}
_LIMIT_SECONDS = 60


def emitted(program: Program, inputs: Sequence[str], target: str, kind: str, *settings: str) -> tuple[bytes, float]:
    """Gives one file without the runtime, and the CPU time that it took. Raises HalideFailure if there is none.

    `settings` are more words for a generator's command line.
    """
    from benchmarks.halide_library import HalideFailure
    from benchmarks.kept import kept
    from benchmarks.race.programs import identity

    key = [*identity(program.path), program.generator, importlib.metadata.version("halide"), target, *settings]
    made = kept(f"halide-{kind}", key, lambda: _emit(program, inputs, f"{target}-no_runtime", kind, settings))
    if isinstance(made, str):
        raise HalideFailure(made)
    return made


def autoscheduling(name: str, cores: int) -> tuple[str, ...]:
    """Gives the settings that make a generator use one of Halide's autoschedulers."""
    from farm.frontends.cxx.tools import HalideWheel

    plugin = HalideWheel.find().library.with_name(f"libautoschedule_{name.lower()}.so")
    return "-p", str(plugin), f"autoscheduler={name}", f"autoscheduler.parallelism={cores}"


def runtime(target: str) -> bytes:
    from benchmarks.kept import kept

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            script = "import halide, sys; halide.compile_standalone_runtime(sys.argv[1], halide.Target(sys.argv[2]))"
            subprocess.run([sys.executable, "-c", script, path := Path(folder, "runtime.o"), target], check=True)
            return path.read_bytes()

    return kept("halide-runtime", [importlib.metadata.version("halide"), target], build)


def _emit(
    program: Program, inputs: Sequence[str], target: str, kind: str, settings: Sequence[str]
) -> tuple[bytes, float] | str:
    from farm.project import SourceFile

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, NAME + _SUFFIXES[kind])
        words = [
            "-g",
            program.generator,
            "-f",
            NAME,
            "-n",
            NAME,
            "-o",
            folder,
            "-e",
            kind,
            f"target={target}",
            *settings,
        ]
        command = [sys.executable, "-P", __file__, str(program.path)]
        if is_cxx := SourceFile(str(program.path)).is_cxx:
            command = [str(Path(folder, "generator"))]
            Path(command[0]).write_bytes(_executable(program.path))
            Path(command[0]).chmod(0o700)
        elif program.path.suffix == ".hlpipe":
            words = [target, kind, str(output), *inputs]
        started = _children_seconds()
        try:
            done = subprocess.run([*command, *words], capture_output=True, text=True, timeout=_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return f"it does not compile in {_LIMIT_SECONDS} s"
        if done.returncode or not output.exists():
            said = " ".join(done.stderr.rpartition("Unhandled exception:")[2].split())
            return f"it does not compile (status {done.returncode}): {said[:160]}"
        return output.read_bytes(), _children_seconds() - started if is_cxx else float(done.stdout.split()[-1])


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _executable(source: Path) -> bytes:
    from benchmarks.kept import kept
    from benchmarks.race.programs import identity
    from farm.frontends.cxx.tools import Compiler, HalideWheel

    wheel = HalideWheel.find()

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-std=c++17", f"-I{wheel.headers}", f"-I{wheel.tool_headers}", "-pthread"]
            libraries = [wheel.library.with_name("libHalide_GenGen.a"), wheel.library]
            search = ["-Xlinker", "-rpath", "-Xlinker", wheel.library.parent]
            Compiler.find().run([*flags, source, *libraries, *search, "-o", f"{folder}/made"]).check_returncode()
            return Path(folder, "made").read_bytes()

    return kept("halide-generator", [*identity(source), wheel.version], build)


def _compile_here(path: str, *words: str) -> None:
    import halide as hl

    if not path.endswith(".hlpipe"):
        sys.path.insert(0, str(Path(path).parent))
        main, hl.main = hl.main, lambda: None  # a generator's name depends on its module's
        runpy.run_path(path, run_name="__main__")
        sys.argv, started = [path, *words], time.process_time()
        main()
    else:
        (target, kind, output, *inputs), started = words, time.process_time()
        pipeline = hl.deserialize_pipeline(path, {})
        by_name = {each.name: each for each in pipeline.infer_arguments()}
        files = {getattr(hl.OutputFileType, kind): output}
        pipeline.compile_to(files, [by_name[name] for name in inputs], NAME, hl.Target(target))
    print(time.process_time() - started)


if __name__ == "__main__":
    _compile_here(*sys.argv[1:])
