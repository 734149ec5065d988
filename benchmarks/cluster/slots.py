"""How busy the driver keeps many slots, with pipelines that are frozen beforehand and jobs that sleep."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.cluster.simulated import simulated_cluster
from benchmarks.cluster.throughput import GENERATOR, RELAY, manifest, record_a_real_build
from farm.build import run
from farm.build.executors.pool import Executors
from farm.build.freeze.freezer import PreparedJob
from farm.build.report.records import Report

JOB_S, _HOSTS, _JOBS_EACH, _MOST_WARM_UPS = 1.4, 4, 80, 8


def measure(slots: int) -> None:
    with simulated_cluster() as cluster:
        hosts = [cluster.add(slots // _HOSTS, {"BUILD_S": JOB_S})]
        record_a_real_build(cluster)
        recorded = hosts[0].run("base64 recorded.pickle")
        (cluster.folder / "recorded").write_text(recorded)
        for _ in range(_HOSTS - 1):
            with (cluster.folder / "recorded").open() as text:
                host = cluster.add(slots // _HOSTS, {"BUILD_S": JOB_S})
                host.start("base64 -d > recorded.pickle", stdin=text).wait()
        project = cluster.project("slots", GENERATOR, manifest(64))
        command = f"cd {project}; python -m benchmarks.cluster.slots {slots // _HOSTS * _HOSTS}"
        cluster.driver.start(command, cluster.environment_for(project)).wait()


def _renamed(prepared: list[PreparedJob], count: int) -> list[PreparedJob]:
    def copy(each: PreparedJob, name: str) -> PreparedJob:
        assert each.frozen is not None
        return replace(each, job=replace(each.job, name=name), frozen=replace(each.frozen, name=name))

    return [copy(prepared[at % len(prepared)], f"job{at}") for at in range(count)]


def _workers(report: Report) -> set[tuple[str, str]]:
    return {(job.node, job.printed) for job in report.jobs}


def _drive(slots: int) -> None:
    """On the driver's host. Ray takes a while to start so many workers, so other builds come first."""
    request, progress = run.BuildRequest(cluster=os.environ["RAY_ADDRESS"]), run.BuildProgress()
    with contextlib.closing(Executors(request.cluster)) as executors:
        prepared = run.prepare(executors, request)
        warm_up = replace(request, use_cache=False, output=Path("warm-up"))
        for _ in range(_MOST_WARM_UPS):
            reached = len(_workers(run.build_prepared(executors, warm_up, _renamed(prepared, 6 * slots), progress)))
            print(f"{reached} workers have started, in {executors.activity.seconds():.0f} s", flush=True)
            if reached >= slots:
                break
        (relay,) = (each for each in psutil.Process().children() if RELAY in each.cmdline())
        jobs = _renamed(prepared, _JOBS_EACH * slots)
        psutil.cpu_percent()
        began, own_s, relay_s = executors.activity.seconds(), time.process_time(), sum(relay.cpu_times()[:2])
        report = run.build_prepared(executors, request, jobs, progress)
        own_s, relay_s = time.process_time() - own_s, sum(relay.cpu_times()[:2]) - relay_s
        seconds, machine = executors.activity.seconds() - began, psutil.cpu_percent()
    if {(job.status, job.attempts) for job in report.jobs} != {("built", 1)}:
        raise SystemExit("some jobs failed, or ran twice")
    spans = [job.spans[0] for job in report.jobs]
    running_s = max(span.end_s for span in spans) - min(span.start_s for span in spans)
    figures = {
        "slots": slots,
        "workers": len(_workers(report)),
        "jobs": len(jobs),
        "busy, from the first job's start to the last one's end": f"{len(jobs) * JOB_S / slots / running_s:.1%}",
        "busy, with the cache's lookups and the report": f"{len(jobs) * JOB_S / slots / seconds:.1%}",
        "driver's CPU ms for each job": round(1e3 * own_s / len(jobs), 2),
        "relay's": round(1e3 * relay_s / len(jobs), 2),
        "real cores busy, with every host on them": f"{machine:.0f}%",
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    _drive(int(sys.argv[1]))
