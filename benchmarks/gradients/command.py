"""Forward plus backward passes with no schedule, beside `torch.compile` on the processor. It needs PyTorch."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from importlib.util import find_spec


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks gradients", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="operators; the default is all")
    parser.add_argument("--threads", choices=("1", "all"), default="all")
    parser.add_argument("--seconds", type=float, default=2.0, help="spent timing each operator")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    arguments = parser.parse_intermixed_args(words)
    if not find_spec("torch"):
        parser.error("PyTorch is not installed. Run `pip install torch`.")
    threads = len(os.sched_getaffinity(0)) if arguments.threads == "all" else 1
    os.environ.update(dict.fromkeys(("HL_NUM_THREADS", "OMP_NUM_THREADS"), str(threads)), OPENBLAS_NUM_THREADS="1")

    from benchmarks.gradients import heat, operators
    from benchmarks.report import Report
    from benchmarks.settings import Settings

    known = [*operators.OPERATORS, *operators.ASIDE]
    for name in set(arguments.names).difference(known):
        parser.error(f"there is no operator {name!r}. Choose from {', '.join(known)}")
    report = Report("Forward and backward, beside torch.compile", Settings("host", threads, arguments.seconds))
    report.measure_each(heat.timed, arguments.names or known, cold=False)
    if report.rows:
        worst = min(report.rows, key=lambda name: report.rows[name]["speed-up"])
        report.facts[f"worst, {worst}"] = report.rows[worst]["speed-up"]
        report.add_geometric_means("speed-up")
    print(report.json() if arguments.json else report.markdown())
    return 1 if report.failures else 0
