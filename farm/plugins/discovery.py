"""Finds plugins through entry points, the built-in ones included, and imports each only when it is needed."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, cast

from farm.compiler.errors import HalideError
from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from farm.plugins.contracts import Backend, Runner

_BACKENDS, _RUNNERS = "farm.backends", "farm.runners"
_CONTRACTS = {
    _BACKENDS: ("examples", "machine", "runtime", "link"),
    _RUNNERS: ("name", "emulated", "handles", "missing", "query", "run"),
}


class PluginError(HalideError):
    """An installed plugin cannot be imported, or does not fulfil its contract."""


@cache
def _installed(group: str) -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in sorted(entry_points(group=group), key=lambda e: (e.name, e.value))}


@cache
def _load(group: str, name: str) -> object:
    entry = _installed(group)[name]
    package = entry.dist.name if entry.dist else entry.module
    blame = f"The {group} plugin {name!r} ({entry.value})"
    try:
        plugin = entry.load()
    except Exception as error:
        raise PluginError(
            f"{blame} failed to load: {type(error).__name__}: {error}. Repair or uninstall {package}."
        ) from error
    if lacking := [member for member in _CONTRACTS[group] if not hasattr(plugin, member)]:
        raise PluginError(f"{blame} lacks {', '.join(lacking)}. Update or uninstall {package}.")
    return plugin


def backend_for(target: TargetSpec) -> Backend:
    if target.arch not in _installed(_BACKENDS):
        known = ", ".join(_installed(_BACKENDS)) or "none: install pipefarm with pip"
        raise HalideError(f"No back end for the architecture {target.arch} is installed. Those installed: {known}.")
    return cast("Backend", _load(_BACKENDS, target.arch))


def backends() -> dict[str, Backend]:
    """Every back end, by architecture."""
    return {name: cast("Backend", _load(_BACKENDS, name)) for name in _installed(_BACKENDS)}


def runner_for(target: TargetSpec) -> Runner | None:
    """The best runner for a target: one that is ready before one that is `missing` something, real before emulated.

    A broken plugin is reported only if no other can do the job.
    """
    able, broken = [], []
    for name in _installed(_RUNNERS):
        try:
            runner = cast("Runner", _load(_RUNNERS, name))
        except PluginError as error:
            broken.append(error)
        else:
            if runner.handles(target):
                able.append(runner)
    if broken and not able:
        raise broken[0]
    if ready := [runner for runner in able if runner.missing(target) is None]:
        return min(ready, key=lambda runner: runner.emulated)
    # An emulator can be installed, and a better processor cannot.
    return max(able, key=lambda runner: runner.emulated, default=None)
