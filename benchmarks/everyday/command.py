"""Operations with no schedule, beside OpenCV, OpenBLAS and ONNX Runtime. On an emulated target they are counted."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import emulated
from benchmarks.compilers import TARGETS

_AVX2_ONLY = Path(__file__).with_name("avx2_only.c")


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks everyday", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="operations or their groups; the default is all")
    parser.add_argument("--target", choices=[*TARGETS, *emulated.TARGETS], default="host")
    parser.add_argument("--threads", choices=("1", "all"), default="1")
    parser.add_argument("--seconds", type=float, default=1.0, help="spent timing each operation")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    arguments = parser.parse_intermixed_args(words)
    is_timed = arguments.target in TARGETS
    threads = str(len(os.sched_getaffinity(0))) if arguments.threads == "all" and is_timed else "1"
    wanted = dict.fromkeys(("HL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), threads)
    if os.environ.get("FARM_EVERYDAY") != threads:  # the libraries look at their surroundings as they load
        with tempfile.TemporaryDirectory() as folder:
            if arguments.target == "avx2":
                wanted["LD_PRELOAD"] = f"{folder}/avx2_only.so"
                subprocess.run(["cc", "-O2", "-shared", "-fPIC", _AVX2_ONLY, "-o", wanted["LD_PRELOAD"]], check=True)
            again = [sys.executable, "-m", "benchmarks", "everyday", *words]
            return subprocess.run(again, env=os.environ | wanted | {"FARM_EVERYDAY": threads}).returncode

    from benchmarks.everyday import heat
    from benchmarks.report import Report
    from benchmarks.settings import Settings

    groups = {group: list(heat.operations(group)) for group in heat.GROUPS}
    names = [name for word in arguments.names or groups for name in groups.get(word, [word])]
    for name in set(names).difference(*groups.values()):
        parser.error(f"there is no operation {name!r}. Choose from {', '.join(sum(groups.values(), [*groups]))}")
    settings = Settings((TARGETS | emulated.TARGETS)[arguments.target], int(threads), arguments.seconds * is_timed)
    report = Report("No schedule, beside the libraries", settings)
    report.measure_each(heat.timed if is_timed else heat.counted, names, cold=threads != "1")
    if is_timed and report.rows:
        worst = min(report.rows, key=lambda name: report.rows[name]["speed-up"])
        report.facts[f"worst, {worst}"] = report.rows[worst]["speed-up"]
        report.facts["the libraries see AVX-512"] = "yes" if heat.sees_avx512() else "no"
        report.add_geometric_means("speed-up")
    print(report.json() if arguments.json else report.markdown())
    return 1 if report.failures else 0
