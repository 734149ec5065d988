"""Watches a generator run, and notes the files, folders, modules and variables that it looks at.

It changes the interpreter for good, so it is only for a job's own child process.
"""

from __future__ import annotations

import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from farm.build.reads import PACKAGES, state_of
from farm.build.toolchain import package_folders

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.fork")


@cache
def _installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths["stdlib"], paths["platstdlib"], *site.getsitepackages(), site.getusersitepackages()]
    folders += [*package_folders("farm"), *package_folders("farm.compiler"), *package_folders("farm.targets")]
    return tuple({resolve(folder) + os.sep for folder in folders for resolve in (os.path.abspath, os.path.realpath)})


def is_users(path: str) -> bool:
    """Whether an absolute path is outside Python, its installed packages and farm."""
    return os.path.isabs(path) and not (path + os.sep).startswith(_installed_folders())


class _SourceOnlyLoader(SourceFileLoader):
    """Bytecode is matched by size and whole seconds, so it can outlive a quick edit."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class Recorder:
    """`root` is the manifest's folder on the driver. On another node its files lie under `base`."""

    def __init__(self, root: str, base: str = "") -> None:
        self.root = root
        self.base = base
        self.reads: dict[str, str] = {}
        self.repeatable = True
        self._watching = False
        self._written: set[str] = set()
        self._ignored = ("/proc/", "/sys/", tempfile.gettempdir() + os.sep)

    def __enter__(self) -> Recorder:
        _installed_folders()
        sys.dont_write_bytecode = True
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        sys.addaudithook(self._audit)
        self._watch_calls()
        self._watching = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._watching = False

    def note(self, kind: str, subject: str) -> None:
        """Record the present state of something, unless it has been seen already."""
        if not self._watching:
            return
        self._watching = False
        try:
            for name in self._names(subject) if kind in ("file", "list") else [subject]:
                if f"{kind}:{name}" not in self.reads:
                    self.reads[f"{kind}:{name}"] = state_of(kind, subject)
        finally:
            self._watching = True

    def _names(self, subject: str) -> list[str]:
        path = os.path.abspath(subject)
        if path in self._written or not is_users(path):
            return []
        if (path + os.sep).startswith(self._ignored) and not (self.base and path.startswith(self.base + os.sep)):
            return []
        path = path.removeprefix(self.base) or os.sep
        relative = os.path.relpath(path, self.root)
        # Nothing tells whether a path outside the project would move with it, so both readings must hold.
        return [relative, path] if relative.startswith(os.pardir) else [relative]

    def _note_path(self, kind: str, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike) and "\0" not in (text := os.fsdecode(path)):
            self.note(kind, text)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._watching:
            return
        if event == "open" and not isinstance(args[0], int):
            if args[2] & (os.O_WRONLY | os.O_TRUNC):
                self._written.add(os.path.abspath(os.fsdecode(args[0])))
            else:
                self._note_path("file", args[0])
        elif event in ("os.listdir", "os.scandir") and not _called_by_import():
            self._note_path("list", args[0] or os.curdir)
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            self._note_path("file", args[0])
        elif event in _STARTS_A_PROGRAM:
            self.repeatable = False

    def _watch_calls(self) -> None:
        """These raise no audit event. `os.path.exists` and its kin go through `os.stat`."""
        stat, get_variable = os.stat, type(os.environ).__getitem__

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            self._note_path("file", path)
            return stat(path, **options)

        def watched_variable(environment: Any, name: Any) -> Any:
            if self._watching and _called_by_user():
                self.note("env", os.fsdecode(name))
            return get_variable(environment, name)

        os.stat = watched_stat
        type(os.environ).__getitem__ = watched_variable  # type: ignore[method-assign]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Notes each of the user's files that would serve an import, there or not."""
        for folder in path or sys.path:
            stem = os.path.join(folder, name.rpartition(".")[2])
            for candidate in (stem, stem + ".py", os.path.join(stem, "__init__.py")):
                self.note("file", candidate)
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin is not None and is_users(spec.origin):
            self.note("file", spec.origin)
            self.note("env", "PYTHONPATH")
            if type(spec.loader) is SourceFileLoader:
                spec.loader = _SourceOnlyLoader(name, spec.origin)
        elif name.partition(".")[0] not in (*sys.stdlib_module_names, "farm", "numpy"):
            self.note(*PACKAGES.split(":"))
        return spec


def _called_by_import() -> bool:
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")


def _called_by_user() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return is_users(frame.f_code.co_filename)
