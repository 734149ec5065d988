"""What can be built and run on this machine, and what to install for the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.build.executors.devices import DeviceRequest
from farm.build.executors.pool import Executors
from farm.build.freeze.freezer import Freezer
from farm.build.plan import select_targets
from farm.build.run import BuildRequest, plan_jobs
from farm.compiler.errors import HalideError
from farm.plugins.discovery import backend_for, device_running, example_targets, runner_for
from farm.plugins.remote import RemoteDevice, using
from farm.plugins.target_names import format_target
from farm.project import ManifestTarget


@dataclass(frozen=True)
class TargetSupport:
    target: str
    resolved: str
    can_build: bool
    can_run: bool
    triple: str | None = None
    vector_bytes: int | None = None
    runner: str | None = None
    emulated: bool | None = None
    device: str | None = None  # the URL of the phone or board that runs it
    missing: str | None = None  # why not, with the command that installs it where there is one


@dataclass(frozen=True)
class DeviceSummary:
    url: str
    name: str
    other_cores: str
    cache_bytes: tuple[int, ...]
    best_target: str


def survey_targets(
    manifest: Path | None, generators: Sequence[str], patterns: Sequence[str], urls: Sequence[str]
) -> tuple[list[TargetSupport], list[DeviceSummary], list[str]]:
    """Of a manifest's targets, or else of each back end's examples. A pattern may also be any target at all.

    It also gives the devices that answer, and the faults of the rest.
    """
    with contextlib.closing(Executors(None)) as executors:
        (devices := executors.devices).attach(DeviceRequest(urls), executors.local, ())
        summaries = [
            DeviceSummary(each.url, each.name, each.other_cores, each.caches, format_target(each.best_target))
            for each in devices.attached
        ]
        targets = _listed(executors, manifest, generators, [*patterns], [each.best_target for each in summaries])
        found = [_support(each, devices.best_for(each)) for each in select_targets(targets, patterns)]
        return found, summaries, devices.warnings


def _listed(
    executors: Executors, manifest: Path | None, generators: Sequence[str], patterns: list[str], more: list[str]
) -> list[ManifestTarget]:
    if manifest is not None or generators:
        request = BuildRequest(manifest or BuildRequest.manifest, generators=generators)
        planned = plan_jobs(Freezer(executors.local, executors.blobs), request)
        targets = {each.job.target.text: each.job.target for each in planned}
    else:
        texts = ["host", *more, *example_targets()]
        texts += [pattern for pattern in patterns if not any(sign in pattern for sign in "*?[")]
        targets = {text: ManifestTarget.parse(text) for text in texts}
    return list(targets.values())


def _support(target: ManifestTarget, devices: Sequence[RemoteDevice]) -> TargetSupport:
    names = target.text, ",".join(map(format_target, target.specs))
    try:
        machine, *_ = [backend_for(spec).machine(spec) for spec in target.specs]
        with using(next(iter(devices), None)):
            runner, device = runner_for(target.spec), device_running(target.spec)
    except HalideError as error:
        return TargetSupport(*names, can_build=False, can_run=False, missing=str(error))
    except Exception as error:
        fault = f"the {target.spec.arch} back end failed: {type(error).__name__}: {error}. Repair or uninstall it."
        return TargetSupport(*names, can_build=False, can_run=False, missing=fault)
    described = machine.triple, machine.vector_bytes
    if runner is None:
        return TargetSupport(*names, True, False, *described, missing="nothing on this machine can run it")
    missing = runner.missing(target.spec)
    url = device.url if device else None
    return TargetSupport(*names, True, missing is None, *described, runner.name, runner.emulated, url, missing)
