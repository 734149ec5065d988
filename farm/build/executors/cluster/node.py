"""What runs in a node's worker process. It gets frozen pipelines and samples, and none of the user's files."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.build.executors.attaching import Hold, Offer
from farm.build.executors.sandbox import Sandbox
from farm.build.job import FrozenJob
from farm.build.tasks import Outcome, Task, TaskCall, WithBlob
from farm.build.toolchain import toolchain_for
from farm.compiler.errors import HalideError
from farm.plugins.remote import DEVICES_VARIABLE
from farm.plugins.target_spec import TargetSpec

NATIVE, EMULATED, UNABLE = "native", "emulated", "unable"

# A worker process serves many jobs, one at a time. Its sandbox ends when it does.
_sandbox: Sandbox | None = None
_visible_gpus: str | None = None


@dataclass(frozen=True)
class Fitness:
    """What a node is to one target."""

    unfit: str | None  # why it must not build for it
    abilities: Sequence[str] = ()  # for each version
    has_devices: bool = False


@dataclass(frozen=True)
class Assess:
    targets: tuple[tuple[TargetSpec, ...], ...]
    toolchains: Mapping[str, Mapping[str, str]]  # the driver's, by architecture

    def __call__(self) -> list[Fitness]:
        return [self._fitness(specs) for specs in self.targets]

    def _fitness(self, specs: tuple[TargetSpec, ...]) -> Fitness:
        """Runners may differ, since that is what unlike nodes are for."""
        own = toolchain_for(specs[0].arch)
        differences = [
            f"{part} is {own.get(part, 'missing')} there and {version} here"
            for part, version in self.toolchains[specs[0].arch].items()
            if own.get(part) != version and not part.startswith("farm.runners:")
        ]
        if differences:
            return Fitness(f"{'; '.join(differences)}. Install the same on both.")
        return Fitness(None, [_ability(spec) for spec in specs], bool(os.environ.get(DEVICES_VARIABLE)))


def _ability(spec: TargetSpec) -> str:
    from farm.plugins.discovery import runner_for

    try:
        runner = runner_for(spec)
    except HalideError:
        return UNABLE
    return UNABLE if runner is None or runner.missing(spec) else EMULATED if runner.emulated else NATIVE


@dataclass(frozen=True)
class Batch:
    """Tasks to perform in turn. If they are slower than was thought, the rest are left for other cores."""

    tasks: tuple[tuple[Task[Any], FrozenJob], ...] = ()
    environment: Mapping[str, str] | None = None
    small_blobs: Mapping[str, bytes] | None = None
    stored_blobs: tuple[str, ...] = ()  # the digests of those that come as Ray's arguments
    leaves_blob: bool = False
    seconds: float = 0  # after which no task is begun

    def __call__(self, stored: Sequence[bytes]) -> list[Outcome[Any]]:
        """Each `ended` counts back from the batch's end, since no two machines' clocks agree."""
        blobs = {**(self.small_blobs or {}), **dict(zip(self.stored_blobs, stored, strict=True))}
        started, outcomes = time.perf_counter(), []
        for task, job in self.tasks:
            call = TaskCall(task, job, {sha256: blobs[sha256] for sha256 in job.blobs})
            outcomes.append(_warm_sandbox(self.environment).run(call, job.limits, job.origin))
            if time.perf_counter() > started + self.seconds:
                break
        now = time.perf_counter()
        return [replace(outcome, ended=outcome.ended - now) for outcome in outcomes]


def _warm_sandbox(environment: Mapping[str, str] | None) -> Sandbox:
    global _sandbox, _visible_gpus
    # Ray says which GPU a task has through this variable, which a sandbox takes when it starts.
    if _sandbox is not None and (_visible_gpus != os.environ.get("CUDA_VISIBLE_DEVICES") or not _sandbox.alive):
        _sandbox.close()
        _sandbox = None
    _sandbox, _visible_gpus = _sandbox or Sandbox(environment), os.environ.get("CUDA_VISIBLE_DEVICES")
    return _sandbox


def serve(pickled: bytes, blobs: Sequence[bytes]) -> tuple[bytes, bytes]:
    """Gives the pickled answer to a request, and the blob that stays on this node."""
    request: Assess | Offer | Hold | Batch = pickle.loads(pickled)
    if not isinstance(request, Batch):
        return pickle.dumps(request()), b""
    outcomes, left = request(blobs), b""
    if request.leaves_blob and isinstance(result := outcomes[0].result, WithBlob):
        outcomes, left = [replace(outcomes[0], result=replace(result, contents=b""))], result.contents
    return pickle.dumps(outcomes), left
