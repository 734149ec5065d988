"""Runs files that say `import halide`, and turns their generators into frozen pipelines."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from farm.hl.expressions.source_lines import recording_lines
from farm.hl.frozen.freeze import FrozenPipeline
from farm.hl.generators.generator import LOADED_MODULE, Generator, GeneratorContext, registry
from farm.hl.target.target import Target
from farm.plugins.target_spec import TargetSpec


class _SubmoduleAliases:
    """Answers `import halide.imageio` with `farm.hl.imageio`, so that imageio is imported only when wanted."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name == "halide.imageio" else None  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module("farm.hl.imageio")


_ALIASES = _SubmoduleAliases()


def bind_halide() -> None:
    """Make `import halide` give `farm.hl`, for the rest of this process."""
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
        sys.modules.pop("halide.imageio", None)
    sys.modules["halide"] = importlib.import_module("farm.hl")


class _Siblings:
    """Lets a file import the modules beside it, and forgets those of the last folder, whose names may clash."""

    def __init__(self) -> None:
        self._folder = ""
        self._earlier: frozenset[str] = frozenset()

    def switch_to(self, folder: Path) -> None:
        if self._folder in sys.path:
            sys.path.remove(self._folder)
        for name in [name for name in sys.modules if name not in self._earlier]:
            file = getattr(sys.modules[name], "__file__", None) or ""
            # By its top-level name, since a virtual environment may lie inside the folder.
            stem = os.path.join(self._folder, name.partition(".")[0])
            if self._folder and (file == f"{stem}.py" or file.startswith(stem + os.sep)):
                del sys.modules[name]
        self._folder, self._earlier = str(folder), frozenset(sys.modules)
        sys.path.insert(0, self._folder)
        importlib.invalidate_caches()


_siblings = _Siblings()


def load_generators(path: str | os.PathLike[str]) -> dict[str, type[Generator]]:
    """Gives by name the generators and aliases that a file defines, or those that it imports if it defines none.

    The file runs as a module, so its `if __name__ == "__main__"` part does not. What it raises is passed on.
    """
    bind_halide()
    file = Path(path).absolute()
    code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    _siblings.switch_to(file.resolve().parent)
    module = sys.modules[LOADED_MODULE] = ModuleType(LOADED_MODULE)
    module.__file__ = str(file)
    earlier = dict(registry)
    registry.clear()
    try:
        exec(code, vars(module))
        found = dict(registry)
    finally:
        registry.update({name: known for name, known in earlier.items() if name not in registry})
    return {name: known for name, known in found.items() if known.__module__ == LOADED_MODULE} or found


def instantiate(
    generator_class: type[Generator], context: GeneratorContext | TargetSpec, params: Mapping[str, object]
) -> FrozenPipeline:
    """Runs a generator. If the context names an autoscheduler, the generator is told so, and the caller applies it."""
    with context if isinstance(context, GeneratorContext) else GeneratorContext(Target.from_spec(context)) as entered:
        instance = generator_class(params)
        with recording_lines():
            pipeline = instance._build_pipeline()
        return pipeline._freeze(instance._inputs(), entered.target(), embed=True)


def is_loading() -> bool:
    """Tells whether this call comes from a file that `load_generators` is running."""
    return any(frame.f_code is load_generators.__code__ for frame, _ in traceback.walk_stack(None))
