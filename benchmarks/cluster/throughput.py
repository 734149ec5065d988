"""What each job costs the driver: its own process, the relay that talks to Ray for it, and its whole machine."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.cluster.simulated import SimulatedCluster, simulated_cluster

GENERATOR = """\
import halide as hl

@hl.generator()
class brighten:
    amount = hl.GeneratorParam(1)
    src = hl.InputBuffer(hl.UInt(16), 2)
    dst = hl.OutputBuffer(hl.UInt(16), 2)

    def generate(self):
        x, y = hl.vars("x y")
        self.dst[x, y] = hl.saturating_add(self.src[x, y], hl.u16(self.amount))
        self.dst.vectorize(x, self.natural_vector_size(hl.UInt(16))).parallel(y)
"""
TARGETS = ["x86-64-linux-sse41", "x86-64-linux-avx2"]
RELAY = "farm.build.executors.cluster.relay"
_PARTS = ("farm", "relay", "machine")


def manifest(jobs: int) -> dict[str, Any]:
    entry = {"source": "generator.py", "matrix": {"amount": list(range(jobs // len(TARGETS)))}}
    return {"targets": TARGETS, "generators": [entry]}


def record_a_real_build(cluster: SimulatedCluster) -> None:
    """For the stand-ins of its only node to repeat."""
    cluster.run(cluster.project("first", GENERATOR, manifest(2)), "farm build")


def _timed_build(cluster: SimulatedCluster, project: Path) -> dict[str, float]:
    """A process's time is read as it runs, so up to a twentieth of a second is missed. The machine's is exact."""
    host, seconds, peak = cluster.driver, {"farm": 0.0, "relay": 0.0}, 0
    orphans_before, started, watched = sum(host.init.cpu_times()[:4]), time.perf_counter(), {}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = host.start(f"cd {project}; exec farm build", cluster.environment_for(project), **quiet)
    while not (ended := os.wait4(command.pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.Error, ValueError, OSError, StopIteration):
            if "relay" not in watched:
                (watched["farm"],) = command.children()
                watched["relay"] = next(each for each in watched["farm"].children() if RELAY in each.cmdline())
        with contextlib.suppress(psutil.Error, KeyError):
            peak = max(peak, watched["farm"].memory_info().rss)
            for name, process in watched.items():
                seconds[name] = sum(process.cpu_times()[:2])
        time.sleep(0.05)
    if ended[1]:
        raise SystemExit(f"farm build failed with status {os.waitstatus_to_exitcode(ended[1])}")
    machine = ended[2].ru_utime + ended[2].ru_stime + sum(host.init.cpu_times()[:4]) - orphans_before
    return {**seconds, "machine": machine, "peak": peak, "s": time.perf_counter() - started}


def measure(sizes: Sequence[int], is_real: bool) -> None:
    print("The CPU time of a build of two jobs is the start. The others' is in ms for each job, less that start.\n")
    print("| Jobs | Driver | Relay | Whole machine | Driver MB | Build s | Rebuild s |\n" + "| --: " * 7 + "|")
    with simulated_cluster() as cluster:
        cluster.add(os.cpu_count() or 1, None) if is_real else cluster.add(8, {"BUILD_S": 0.03})
        record_a_real_build(cluster)
        start = _timed_build(cluster, cluster.project("start", GENERATOR, manifest(2)))
        print(f"| Start | {' | '.join(f'{start[name]:.2f} s' for name in _PARTS)} | | {start['s']:.1f} | |", flush=True)
        for jobs in sizes:
            project = cluster.project(str(jobs), GENERATOR, manifest(jobs))
            first, again = _timed_build(cluster, project), _timed_build(cluster, project)
            report = json.loads((project / "farm-out/report.json").read_text())
            if {job["status"] for job in report["jobs"]} != {"cached"}:
                raise SystemExit("the second build did not come from the cache")
            each = " | ".join(f"{1e3 * (first[name] - start[name]) / jobs:.2f}" for name in _PARTS)
            print(
                f"| {jobs:,} | {each} | {first['peak'] / 1e6:.0f} | {first['s']:.1f} | {again['s']:.1f} |", flush=True
            )
