"""Finds plugins through entry points, the built-in ones included, and imports each only when it is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from farm.compiler.errors import HalideError
from farm.plugins.host import host_target
from farm.plugins.remote import DeviceError, RemoteDevice, device_in_use
from farm.plugins.target_names import format_target, parse_target
from farm.plugins.target_spec import TargetSpec

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from farm.plugins.contracts import Backend, Device, RemoteRunner, SessionRunner
    from farm.plugins.packages import Packager, Publisher

_BACKENDS, _RUNNERS, _PACKAGERS, _PUBLISHERS = "farm.backends", "farm.runners", "farm.packagers", "farm.publishers"
_DEVICES = "farm.devices"
_CONTRACTS = {
    _DEVICES: ("features", "artifact", "runtime", "examples", "gpu"),
    _BACKENDS: ("examples", "machine", "runtime", "link"),
    _RUNNERS: ("name", "emulated", "handles", "missing", "reaches_gpus", "open_session"),
    _PACKAGERS: ("wants", "takes", "pack"),
    _PUBLISHERS: ("open",),
}
_SIMPLE_RUNNER = ("name", "emulated", "handles", "missing", "query", "run")


class PluginError(HalideError):
    """An installed plugin cannot be imported, or does not fulfil its contract."""


@cache
def _entry_points() -> dict[str, dict[str, EntryPoint]]:
    """Reads every group at once, since a search while a generator runs would count as its listing its own folder."""
    from importlib.metadata import entry_points

    points = entry_points()
    return {
        group: {entry.name: entry for entry in sorted(points.select(group=group), key=lambda e: (e.name, e.value))}
        for group in _CONTRACTS
    }


def _blamed(group: str, name: str, fault: str) -> PluginError:
    entry = _entry_points()[group][name]
    package = entry.dist.name if entry.dist else entry.module
    return PluginError(f"The {group} plugin {name!r} ({entry.value}) {fault} or uninstall {package}.")


@cache
def _load(group: str, name: str) -> object:
    try:
        plugin = _entry_points()[group][name].load()
    except (Exception, SystemExit) as error:
        raise _blamed(group, name, f"failed to load: {type(error).__name__}: {error}. Repair") from error
    is_simple_runner = group == _RUNNERS and _is_simple(plugin)
    members = _SIMPLE_RUNNER if is_simple_runner else _CONTRACTS[group]
    if lacking := [member for member in members if not hasattr(plugin, member)]:
        raise _blamed(group, name, f"lacks {', '.join(lacking)}. Update")
    if is_simple_runner:
        from farm.plugins.simple_runner import SimpleRunnerAdapter  # which imports NumPy

        return SimpleRunnerAdapter(plugin)
    return plugin


def _is_simple(runner: object) -> bool:
    """A subclass of a built-in runner is simple too if it overrides `query` or `run`, which a session would bypass."""
    definers = (vars(each) for each in type(runner).__mro__ if vars(each).keys() & {"query", "run", "open_session"})
    nearest = next(definers, None)
    return not hasattr(runner, "open_session") if nearest is None else "open_session" not in nearest


def backend_for(target: TargetSpec) -> Backend:
    if target.arch not in _entry_points()[_BACKENDS]:
        known = ", ".join(_entry_points()[_BACKENDS]) or "none: install pipefarm with pip"
        raise HalideError(f"No back end for the architecture {target.arch} is installed. Those installed: {known}.")
    return cast("Backend", _load(_BACKENDS, target.arch))


def gpu_features(target: TargetSpec) -> list[str]:
    """Gives the target's features that name an installed kind of GPU."""
    return [name for name in _entry_points()[_DEVICES] if name in target.features]


def device_for(target: TargetSpec) -> Device | None:
    return next((cast("Device", _load(_DEVICES, name)) for name in gpu_features(target)), None)


def _sound(group: str) -> tuple[dict[str, Any], list[PluginError]]:
    """Gives the plugins that load, and what is wrong with the rest."""
    plugins, errors = {}, []
    for name in _entry_points()[group]:
        try:
            plugins[name] = _load(group, name)
        except PluginError as error:
            errors.append(error)
    return plugins, errors


def backends() -> dict[str, Backend]:
    """Gives every back end that loads, by architecture."""
    return _sound(_BACKENDS)[0]


@contextmanager
def _guarded(group: str, name: str, errors: list[PluginError]) -> Iterator[None]:
    """Notes a plugin's failure and goes on, since one that is broken must not spoil the targets of others."""
    try:
        yield
    except Exception as error:
        errors.append(_blamed(group, name, f"failed: {type(error).__name__}: {error}. Repair"))


def _examples() -> tuple[list[str], list[PluginError]]:
    """Gives the example targets of the back ends, and the errors of those that cannot give theirs."""
    texts, errors = list[str](), list[PluginError]()
    for name, backend in backends().items():
        with _guarded(_BACKENDS, name, errors):
            texts += [text for text in backend.examples() if parse_target(text)]
    return texts, errors


def example_targets() -> list[str]:
    return _examples()[0] + [text for device in _sound(_DEVICES)[0].values() for text in device.examples]


def broken_plugins() -> list[str]:
    """Gives a sentence on each plugin that does not work."""
    errors = [error for group in _CONTRACTS for error in _sound(group)[1]]
    return list(dict.fromkeys(error.message for error in (*errors, *_examples()[1], *_able_runners(host_target())[1])))


def _able_runners(target: TargetSpec) -> tuple[list[tuple[SessionRunner, str | None]], list[PluginError]]:
    """Gives the runners that handle a target, each with what it is missing, and the errors of the broken ones."""
    if device := device_running(target):
        return [(device_runner(device.url).on(device), None)], []
    able, (runners, broken) = [], _sound(_RUNNERS)
    for name, runner in runners.items():
        with _guarded(_RUNNERS, name, broken):
            if (runner.reaches_gpus or not gpu_features(target)) and runner.handles(target):
                able.append((runner, runner.missing(target)))
    return able, broken


def runner_for(target: TargetSpec, emulated: bool = False) -> SessionRunner | None:
    """Prefers the device in use, then a runner that is ready, then one as `emulated` as asked, then by name.

    A broken plugin is reported only if no other can do the job.
    """
    able, broken = _able_runners(target)
    if broken and not able:
        raise broken[0]
    if ready := [runner for runner, lack in able if lack is None]:
        return min(ready, key=lambda runner: runner.emulated != emulated)
    # An emulator can be installed, and a better processor cannot.
    return max((runner for runner, _ in able), key=lambda runner: runner.emulated, default=None)


def device_runner(url: str) -> RemoteRunner:
    from farm.plugins.contracts import RemoteRunner

    scheme, separator, _ = url.partition("://")
    if separator and scheme in _entry_points()[_RUNNERS] and isinstance(found := _load(_RUNNERS, scheme), RemoteRunner):
        return found
    shown = f"{scheme}://..." if separator else url
    raise DeviceError(f"`{shown}` is not a device. Write ssh://[USER@]HOST[:PORT] or adb://[SERIAL].")


def device_running(target: TargetSpec) -> RemoteDevice | None:
    """Gives the device in use, if it runs that target."""
    device = device_in_use()
    return device if device and device_runner(device.url).on(device).handles(target) else None


def runnable_among(targets: Iterable[TargetSpec]) -> list[str]:
    """Names the targets whose code this machine can run or emulate as it is."""
    return [format_target(target) for target in targets if any(lack is None for _, lack in _able_runners(target)[0])]


def plugin_among(modules: Iterable[str]) -> str | None:
    """Names an outside plugin whose package holds one of these modules."""
    packages = {module.partition(".")[0] for module in modules} - {"farm"}
    entries = (entry for group in _CONTRACTS for entry in _entry_points()[group].values())
    return next((f"the plugin {entry.value}" for entry in entries if entry.module.partition(".")[0] in packages), None)


def package_types() -> list[str]:
    return list(_entry_points()[_PACKAGERS])


def _named(group: str, name: str) -> object:
    if name not in _entry_points()[group]:
        raise PluginError(f"No {group} plugin named {name!r} is installed.")
    return _load(group, name)


def packager_for(type_: str) -> Packager:
    return cast("Packager", _named(_PACKAGERS, type_))


def publisher_for(type_: str) -> Publisher:
    return cast("Publisher", _named(_PUBLISHERS, type_))
