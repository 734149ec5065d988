"""Times pipelines here and through an sshd on loopback, and finds what a trial costs there beyond its running."""

from __future__ import annotations

import os
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from benchmarks.compilers import PIPELINES
from benchmarks.devices.project import TARGET, farm, write_manifest
from benchmarks.devices.ssh_server import SshUser, ssh_server
from benchmarks.report import Report
from benchmarks.settings import Settings
from farm.build import run
from farm.build.executors.contract import Place
from farm.build.executors.devices import DeviceRequest
from farm.build.executors.pool import Executors
from farm.build.job import FrozenJob
from farm.build.worker.loaded_job import LoadedJob
from farm.plugins.runners import harness
from farm.tune.tasks import Baseline, ChooseSize, Compile, Start, Time

_ROUNDS, _TRIALS = 3, 5


@dataclass(frozen=True)
class _Running:
    """Gives the seconds in which a trial's pipelines ran, by the device's clock."""

    trial: Time

    def perform(self, job: LoadedJob) -> float:
        seconds, times = [], harness._Reply.times.fget
        with mock.patch.object(harness._Reply, "times", property(lambda r: seconds.extend(times(r)) or times(r))):
            self.trial.perform(job)
        return sum(seconds)


def _overheads(manifest: Path, url: str) -> dict[str, float]:
    async def measure(job: FrozenJob) -> float:
        start = executors.local.perform(Start(), job).result
        size = executors.local.perform(ChooseSize(start.schedule, {}, "time"), job).result
        library = executors.local.perform(Compile(start.schedule, (), size), job).result.value
        task, job = _Running(Time(library, Baseline(library, 1), 1)), replace(job, blobs=(*job.blobs, library.blob))
        outcomes = [await executors.devices.run(task, job, Place(is_alone=True)) for _ in range(_TRIALS)]
        return statistics.median(each.seconds - each.result for each in outcomes)

    async def measure_all() -> None:
        for each in prepared:
            found[each.job.name] = await measure(each.frozen)

    with closing(Executors(None)) as executors:
        prepared, found = run.prepare(executors, run.BuildRequest(manifest, devices=DeviceRequest([url]))), {}
        executors.complete([measure_all()], lambda *_: None)
    return found


def measure(names: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        user = SshUser(Path(scratch, "user"))
        manifest = write_manifest(Path(scratch), [PIPELINES / f"{name}.py" for name in names])
        path = os.pathsep.join(filter(None, (str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH"))))
        with (
            ssh_server(Path(scratch, "sshd"), user) as url,
            mock.patch.dict(os.environ, user.environment, PYTHONPATH=path),
        ):
            sides = (), ("--device", url)
            rounds = [[farm("bench", manifest, "--seconds", "0.4", *side) for side in sides] for _ in range(_ROUNDS)]
            overheads = _overheads(manifest, url)
    report = Report("Through ssh", Settings(TARGET, len(os.sched_getaffinity(0)), 0.4))
    for name in names:
        here, there = (min(each[side][name]["timings"]["run_s"] for each in rounds) for side in (0, 1))
        report.rows[name] = {"here, ms": here * 1e3, "ssh over here": there / here, "trial's cost, s": overheads[name]}
    report.add_geometric_means("ssh over here", "trial's cost, s")
    print(report.markdown())
