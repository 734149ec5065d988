"""Builds a manifest's pipelines as one module of a user's own Python package, for any build back end."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.tags import platform_tags

from farm.build import run
from farm.build.plan import load_project
from farm.plugins.formats.python_module import PythonModule, can_be_imported
from farm.plugins.formats.python_source import MARK
from farm.plugins.formats.wheels import platform_tag
from farm.plugins.packages import PackageError, Release
from farm.project import Project, UsageError, suggest
from farm.publish.checks import cannot_be_checked, why_unchecked
from farm.publish.release import read_libraries, release_of

PLATFORM_VARIABLE = "FARM_WHEEL_PLATFORM"
FileName = str | os.PathLike[str]


@dataclass(frozen=True)
class BuiltModule:
    platform: str  # the last part of a wheel's tag
    files: Mapping[str, bytes]  # by their paths from the root of the wheel
    warnings: tuple[str, ...]

    def write(self, root: Path) -> None:
        for path, contents in self.files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(contents)


def read_project(manifest: FileName) -> Project:
    request = run.BuildRequest(Path(manifest))
    return load_project(request.manifest, run.open_cache(request))


def _platforms(project: Project) -> dict[str, str]:
    """By the spelling of each target that has wheels."""
    targets = (target for entry in project.entries for target in entry.targets)
    return {target.text: platform for target in targets if (platform := platform_tag(target.spec))}


def wheel_platform(manifest: FileName = "pipeline.yaml") -> str:
    """Gives the tag that FARM_WHEEL_PLATFORM names, itself or by a target, or else this Python's. Raises UsageError."""
    platforms = _platforms(read_project(manifest))
    if asked := os.environ.get(PLATFORM_VARIABLE):
        if asked in (*platforms, *platforms.values()):
            return platforms.get(asked, asked)
        advice = suggest(asked, [*platforms.values(), *platforms], "platforms and targets")
        raise UsageError(f"{PLATFORM_VARIABLE} is `{asked}`, and {manifest} builds no such wheel. {advice}")
    if own := next((tag for tag in platform_tags() if tag in platforms.values()), None):
        return own
    others = f", or set {PLATFORM_VARIABLE} to one of {', '.join(dict.fromkeys(platforms.values()))}"
    fix = f"Add one to `targets`{others if platforms else ''}."
    raise UsageError(f"{manifest} has no target for this Python's platform, {next(platform_tags())}. {fix}")


def build_module(name: str, manifest: FileName = "pipeline.yaml", version: str = "") -> BuiltModule:
    """Builds and checks every job for `wheel_platform`. Raises UsageError, also if one fails."""
    if not can_be_imported(name):
        raise UsageError(f"Python could not import a module named `{name}`. Name one such as mylib._kernels.")
    project, platform = read_project(manifest), wheel_platform(manifest)
    targets = [text for text, tag in _platforms(project).items() if tag == platform]
    with tempfile.TemporaryDirectory(prefix="farm-") as output:
        request = run.BuildRequest(Path(manifest), Path(output), targets=targets)
        report = run.build(request)
        if failures := [f"{job.name} for {job.target} failed: {job.error}" for job in report.jobs if job.error]:
            raise UsageError("\n".join(failures))
        libraries = read_libraries(project, report, request)
    about = release_of(project.package, request.manifest.parent) if project.package else Release(name, "", ())
    about = replace(about, version=version or about.version)
    try:
        module = PythonModule(name, about.version, about, libraries)
        files = module.files()
    except PackageError as error:
        raise UsageError(f"{manifest}: {error}") from None
    unchecked = [
        f"{job.name} for {job.target} was not checked: {reason}."
        for job in report.jobs
        if (reason := why_unchecked(job)) and not cannot_be_checked(job)
    ]
    warnings = [*report.warnings, *(warning for job in report.jobs for warning in job.warnings), *unchecked]
    return BuiltModule(platform, files, (*dict.fromkeys(warnings), *module.notes()))


def write_module(name: str, root: FileName, manifest: FileName = "pipeline.yaml") -> BuiltModule:
    """Builds `a.b` into `root/a/b`, in place of whatever farm wrote there before. Raises UsageError."""
    module, folder = build_module(name, manifest), Path(root, *name.split("."))
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        first = folder / "__init__.py"
        if not (first.is_file() and first.read_bytes().startswith(MARK.encode())):
            raise UsageError(f"{folder} is in the way, and farm did not write it. Move it, or name another module.")
        shutil.rmtree(folder)
    module.write(Path(root))
    return module
