"""Loads one generator file under either compiler, in the same process."""

from __future__ import annotations

import builtins
import importlib
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

PIPELINES = Path(__file__).parent / "pipelines"
TARGETS = {"host": "host", "avx2": "x86-64-linux-sse41-avx-avx2-fma-f16c"}


def pipeline_names() -> list[str]:
    return sorted(path.stem for path in PIPELINES.glob("*.py"))


@dataclass(frozen=True)
class Compiler:
    name: str
    module: str
    launcher: tuple[str, ...]  # Python's arguments that run a script with `halide` meaning this compiler

    @property
    def hl(self) -> Any:
        return importlib.import_module(self.module)

    def load(self, pipeline: str, folder: Path = PIPELINES) -> ModuleType:
        """Runs the pipeline's file with its `import halide` giving this compiler. `sys.modules` keeps the real one."""

        def import_module(name: str, *args: Any, **kwargs: Any) -> Any:
            return self.hl if name == "halide" else builtins.__import__(name, *args, **kwargs)

        path = folder / f"{pipeline}.py"
        module = ModuleType(f"{self.name}_{pipeline}")
        vars(module).update(__file__=str(path), __builtins__={**vars(builtins), "__import__": import_module})
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return module

    def compile(self, generator: Any, target: str) -> Callable[..., None]:
        with self.hl.GeneratorContext(self.hl.Target(target)):
            return self.vouch(generator().compile_to_callable())

    def vouch(self, compiled: Callable[..., None]) -> Callable[..., None]:
        """Refuses a callable that the other compiler made, which would turn every ratio into 1."""
        maker = type(compiled).__module__
        if maker.partition(".")[0] != self.module.partition(".")[0]:
            raise RuntimeError(f"{self.name} should have compiled this pipeline, but it came from {maker}")
        return compiled

    def warm_up(self, target: str) -> None:
        """Compiles and runs a trivial pipeline, which builds or loads the runtime and starts the thread pool."""
        x, ramp = self.hl.Var("x"), self.hl.Func("ramp")
        ramp[x] = x
        ramp.parallel(x).realize([64], self.hl.Target(target))

    def emit(self, pipeline: str, target: str, kinds: str, folder: Path) -> None:
        """Runs the generator's command line in a new process."""
        folder.mkdir(parents=True, exist_ok=True)
        arguments = [str(PIPELINES / f"{pipeline}.py"), "-g", pipeline, "-o", str(folder), "-e", kinds]
        subprocess.run([sys.executable, *self.launcher, *arguments, f"target={target}"], check=True, stdout=sys.stderr)


FARM = Compiler("farm", "farm.hl", ("-m", "farm.hl"))
HALIDE = Compiler("halide", "halide", ())
COMPILERS = (FARM, HALIDE)
