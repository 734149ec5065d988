"""`[tool.hatch.build.hooks.farm]`. Hatch imports this for every project, so the rest of farm waits until it is used."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

_TABLE = "[tool.hatch.build.hooks.farm]"
_OWN_KEYS = ("module", "manifest")
_HATCHS_KEYS = ("dependencies", "enable-by-default", "require-runtime-dependencies", "require-runtime-features")
# An editable install leaves the sources alone. The module lies in site-packages, and a `.pth` file imports this.
_FINDER = '''\
"""Finds {name} for an editable install."""

import os
import sys
from importlib.machinery import PathFinder


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == {name!r}:
            return PathFinder.find_spec(name, [os.path.join(os.path.dirname(__file__), *name.split(".")[:-1])])


sys.meta_path.insert(0, Finder)
'''


class FarmHook(BuildHookInterface[Any]):
    PLUGIN_NAME = "farm"
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from farm.project import UsageError

        try:
            name, manifest = self._settings()
            if self.target_name == "sdist":
                build_data["force_include"] |= self._sources(manifest)
            elif self.target_name == "wheel":
                self._add_module(name, manifest, version == "editable", build_data)
        except UsageError as error:
            self.app.abort(f"farm: {error}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _settings(self) -> tuple[str, Path]:
        from farm.project import UsageError, suggest

        for key in self.config:
            if key not in (*_OWN_KEYS, *_HATCHS_KEYS):
                raise UsageError(f"pyproject.toml: {_TABLE} has no key `{key}`. {suggest(key, _OWN_KEYS, 'keys')}")
        name, manifest = self.config.get("module"), self.config.get("manifest", "pipeline.yaml")
        if not isinstance(name, str):
            raise UsageError(f'pyproject.toml: {_TABLE} must name its module, as in `module = "mylib._kernels"`.')
        if not isinstance(manifest, str):
            raise UsageError(f'pyproject.toml: `manifest` in {_TABLE} must be a path, such as "pipeline.yaml".')
        return name, Path(self.root, manifest)

    def _sources(self, manifest: Path) -> dict[str, str]:
        """What the manifest names goes in the sdist, whatever else the project selects."""
        from farm.build.lock import LOCK_NAME
        from farm.project import UsageError
        from farm.publish.module import read_project

        named = [name for each in read_project(manifest).entries for name in (*each.files, *each.cxx.include_dirs)]
        paths = [manifest.parent / name for name in (manifest.name, LOCK_NAME, *named) if not os.path.isabs(name)]
        sources = {os.path.abspath(path): os.path.relpath(path, self.root) for path in paths if path.exists()}
        for path in sources.values():
            if Path(path).parts[:1] == ("..",):
                raise UsageError(f"an sdist cannot hold {path}, which {manifest.name} needs. Move it into the project.")
        return {source: path for source, path in sources.items() if path != "."}

    def _add_module(self, name: str, manifest: Path, is_editable: bool, build_data: dict[str, Any]) -> None:
        from farm.project import UsageError
        from farm.publish.module import build_module

        path = name.replace(".", "/")
        for file in self.build_config.builder.recurse_selected_project_files():
            own = Path(file.distribution_path).as_posix()
            if own == f"{path}.py" or own.startswith(f"{path}/"):
                raise UsageError(f"{file.relative_path} is in the way of the module {name}. Name another `module`.")
        module = build_module(name, manifest, self.metadata.version)
        for warning in module.warnings:
            self.app.display_warning(f"farm: {warning}")
        self._scratch = tempfile.TemporaryDirectory(prefix="farm-")
        root, finder = Path(self._scratch.name), f"_farm_{name.replace('.', '_')}"
        module.write(root / finder if is_editable else root)
        if is_editable:
            (root / finder / "__init__.py").write_text(_FINDER.format(name=name), encoding="utf-8")
            (root / f"{finder}.pth").write_text(f"import {finder}\n", encoding="utf-8")
        files = sorted(file for file in root.rglob("*") if file.is_file())
        build_data["force_include"] |= {str(file): file.relative_to(root).as_posix() for file in files}
        build_data |= {"tag": f"py3-none-{module.platform}", "pure_python": False}
        if not any(each.name == "numpy" for each in self.metadata.core.dependencies_complex.values()):
            build_data["dependencies"].append("numpy")


@hookimpl
def hatch_register_build_hook() -> type[FarmHook]:
    return FarmHook
