"""Digests of what makes the artifacts."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cache
from importlib import metadata, util

from farm.digests import digest_of_file, digest_of_json
from farm.installed import package_folders

_LIBRARIES = ("llvmlite", "numpy", "ziglang", "wasmtime", "pillow", "imagecodecs")
_PLUGIN_GROUPS = ("farm.backends", "farm.devices", "farm.runners")


def _code_digest(package: str, leave_out: tuple[str, ...] = ()) -> str:
    """Of every file in a package. An editable install changes without changing its version."""
    spec = util.find_spec(package)
    states = {"": digest_of_file(spec.origin)} if spec and spec.origin else {}
    for top in package_folders(package):
        for folder, below, names in os.walk(top):
            below[:] = [name for name in below if name not in ("__pycache__", *leave_out)]
            for path in (os.path.join(folder, name) for name in names if not name.startswith(".")):
                states[path.removeprefix(top)] = digest_of_file(path)
    return digest_of_json(states)


@cache
def toolchain() -> dict[str, str]:
    """The version or digest of each part. It is the same on any machine with the same things installed."""
    parts = {"python": ".".join(map(str, sys.version_info[:2]))}
    # In a checkout these two are links, and in a wheel folders.
    code = [_code_digest("farm", ("compiler", "targets")), _code_digest("farm.compiler"), _code_digest("farm.targets")]
    parts["farm"] = digest_of_json(code)[:16]
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            parts[name] = metadata.version(name)
    points = metadata.entry_points()
    for point in (point for group in _PLUGIN_GROUPS for point in points.select(group=group)):
        package = point.module.partition(".")[0]
        outside = "" if package == "farm" else f" {_code_digest(package)[:16]}"
        parts[f"{point.group}:{point.name}"] = point.value + outside
    return parts


@cache
def toolchain_for(arch: str) -> dict[str, str]:
    """Without the other architectures' back ends."""
    own = f"farm.backends:{arch}"
    return {part: state for part, state in toolchain().items() if part == own or not part.startswith("farm.backends:")}


@cache
def toolchain_digest(arch: str) -> str:
    return digest_of_json(toolchain_for(arch))
