"""How `farm build` scales with the number of jobs: python -m benchmarks.throughput [JOBS ...] [--cluster local]"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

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


def timed_build(folder: Path, options: list[str]) -> dict[str, float]:
    """The machine's cores count as busy whoever uses them, so nothing else should."""
    command = [sys.executable, "-m", "farm", "build", *options]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = {**os.environ, "FARM_CACHE": str(folder / "cache")}
    peak = own_s = 0.0
    psutil.cpu_percent()
    started = time.perf_counter()
    with psutil.Popen(command, cwd=folder, env=environment, **quiet) as driver:
        while driver.poll() is None:
            with contextlib.suppress(psutil.Error, StopIteration):
                status = Path(f"/proc/{driver.pid}/status").read_text().splitlines()
                peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
                own_s = sum(driver.cpu_times()[:2])
            time.sleep(0.05)
    if driver.returncode:
        raise SystemExit(f"farm build failed with status {driver.returncode}")
    return {"s": time.perf_counter() - started, "busy": psutil.cpu_percent(), "peak": peak, "own_s": own_s}


def row(jobs: int, options: list[str]) -> str:
    with tempfile.TemporaryDirectory(prefix="farm-throughput-") as scratch:
        folder = Path(scratch)
        (folder / "brighten.py").write_text(GENERATOR)
        entry = {"source": "brighten.py", "matrix": {"amount": list(range(jobs // len(TARGETS)))}}
        (folder / "pipeline.yaml").write_text(json.dumps({"targets": TARGETS, "generators": [entry]}))
        first, again = timed_build(folder, options), timed_build(folder, options)
        statuses = {job["status"] for job in json.loads((folder / "farm-out/report.json").read_text())["jobs"]}
    if statuses != {"cached"}:
        raise SystemExit("the second build did not come from the cache")
    peak, each = max(first["peak"], again["peak"]) / 1e6, first["own_s"] / jobs * 1e3
    return f"| {jobs:,} | {first['s']:.1f} | {first['busy']:.0f}% | {peak:.0f} | {each:.1f} | {again['s']:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.throughput", description=__doc__)
    parser.add_argument("jobs", nargs="*", type=int, default=[200, 2000])
    parser.add_argument("--cluster", metavar="ADDRESS")
    arguments = parser.parse_args()
    print("| Jobs | Build s | Cores busy | Driver MB | Driver CPU ms for each job | Rebuild s |\n" + "| --: " * 6 + "|")
    for jobs in arguments.jobs:
        print(row(jobs, ["--cluster", arguments.cluster] if arguments.cluster else []), flush=True)


if __name__ == "__main__":
    main()
