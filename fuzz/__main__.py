"""python -m fuzz --cases N [--seed S] [--target T | --halide | --halides-buffers] [--jobs J]

python -m fuzz gradients --cases N [--seed S]
"""

from __future__ import annotations

import argparse
import json
import os
import random
import sys
import tempfile
import textwrap
import time
from functools import partial
from pathlib import Path
from typing import Any

from farm.compiler.errors import HalideError
from fuzz import simulators
from fuzz.campaign import Campaign, FailedCase, Tally
from fuzz.generate import KERNEL_EVERY, autoscheduled, everyday, generate, on_gpu
from fuzz.subjects import HALIDE, HALIDES_BUFFERS, HOST, unavailable
from fuzz.worker import Worker


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m fuzz",
        description="Compare random pipelines with the reference.",
        epilog="See also: python -m fuzz gradients --help",
    )
    add = parser.add_argument
    add("--cases", type=_count, default=200, help="how many cases to run (default 200)")
    add("--seed", type=int, help="the same seed gives the same cases (default: a fresh one)")
    add("--first", type=int, default=0, help="the number of the first case (default 0)")
    add("--kernels", action="store_true", help="run only the cases that test instruction selection")
    add("--auto", action="store_true", help="let the autoscheduler and the tuner write the schedules")
    add("--everyday", action="store_true", help="likewise, for the forms that the autoscheduler rewrites")
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--target", default=HOST, help="build libraries for this target (default: the host's JIT)")
    subject.add_argument("--halide", action="store_true", help="run the cases on the real Halide instead")
    subject.add_argument("--halides-buffers", action="store_true", help="pass the buffers that Halide asks for")
    add("--simulated", action="store_true", help="run a GPU's kernels on a stand-in that checks them")
    add("--jobs", type=_count, default=os.cpu_count() or 1, help="worker processes (default: one for each core)")
    add("--shrink", type=int, default=2, metavar="N", help="shrink the first N failures of each kind (default 2)")
    add("--timeout", type=_count, default=60, metavar="SECONDS", help="when a case counts as hung (default 60)")
    add("--out", type=Path, default=Path("fuzz-out"), help="the folder for failing scripts (default fuzz-out)")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--show", action="store_true", help="print the scripts and run nothing")
    add("--replay", type=Path, nargs="+", metavar="SCRIPT", help="check saved scripts instead of new cases")
    return parser


def _replay(paths: list[Path], subject: str, timeout_s: float, simulator: dict[str, str] | None) -> bool:
    failed = False
    with Worker(timeout_s, simulator) as worker:
        for path in paths:
            outcome = worker.check(path.read_text(encoding="utf-8-sig"), subject)
            print(
                f"{path}: {outcome.kind}",
                *([textwrap.indent(outcome.detail, "  ")] if outcome.detail else []),
                sep="\n",
            )
            failed |= outcome.failed
    return failed


def _print_summary(summary: dict[str, Any]) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count}" for name, count in counts.items())

    print(f"{summary['cases']} cases on {summary['subject']}, seed {summary['seed']}, in {summary['seconds']} s")
    print(f"Outcomes: {listed(summary['outcomes'])}")
    print(f"Calls compared: {summary['calls_compared']}. Stages in the median case: {summary['median_stages']}.")
    print(textwrap.fill(f"Directives in the cases that passed: {listed(summary['directives'])}", 110))
    for reason, count in summary["reasons"].items():
        print(f"{count:6}  {reason}")


def main() -> int:
    if sys.argv[1:2] == ["gradients"]:
        from fuzz.gradients import command

        return command.main(sys.argv[2:])
    parser = _parser()
    options = parser.parse_args()
    subject = HALIDE if options.halide else HALIDES_BUFFERS if options.halides_buffers else options.target
    seed = random.randrange(10**9) if options.seed is None else options.seed
    numbers = range(options.first, options.first + options.cases)
    if options.kernels:
        start = options.first + (KERNEL_EVERY - 1 - options.first) % KERNEL_EVERY
        numbers = range(start, start + KERNEL_EVERY * options.cases, KERNEL_EVERY)
    gpu = next((name for name in ("cuda", "opencl") if name in subject.split("-")), None)
    if options.simulated and (lack := simulators.missing(gpu) if gpu else "a --target with cuda or opencl"):
        parser.error(f"--simulated needs {lack}")
    make_case = on_gpu if gpu else generate
    if options.auto or (gpu and options.kernels):
        make_case = partial(autoscheduled, target=subject if gpu else HOST)
    if options.everyday:
        make_case = partial(everyday, target=options.target)
    if options.show:
        print("\n".join(f"# Seed {seed}, case {number}\n{make_case(seed, number).script()}" for number in numbers))
        return 0

    def report(tally: Tally, failure: FailedCase | None) -> None:
        if failure:
            path = options.out / f"{subject}_{seed}_{failure.number}.py"
            note = f"Seed {seed}, case {failure.number}, on {subject}: {failure.outcome.kind}\n{failure.outcome.detail}"
            options.out.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.indent(note, "# ", lambda _: True) + "\n" + failure.script, encoding="utf-8")
            print(f"{path}{' (shrunk)' * failure.shrunk}: {failure.outcome.signature}", file=sys.stderr)
        if tally.kinds.total() % 1000 == 0:
            print(f"{tally.kinds.total()} cases, {len(tally.failures)} failed", file=sys.stderr)

    campaign = Campaign(seed, subject, options.shrink, options.timeout, report, make_case=make_case)
    started, interrupted = time.monotonic(), False
    scratch = tempfile.TemporaryDirectory(prefix="fuzz-")
    try:
        if gpu and options.simulated:
            campaign.simulator = simulators.environment(gpu, Path(scratch.name))
            os.environ.update(campaign.simulator)
        if subject not in (HOST, HALIDE, HALIDES_BUFFERS) and (problem := unavailable(subject)):
            parser.error(problem)
        if options.replay:
            return int(_replay(options.replay, subject, options.timeout, campaign.simulator))
        campaign.run(numbers, options.jobs)
    except (HalideError, OSError, UnicodeDecodeError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        interrupted = True
    finally:
        scratch.cleanup()
    summary = {
        "subject": subject,
        "seed": seed,
        "seconds": round(time.monotonic() - started),
        **campaign.tally.summary(),
    }
    if options.json:
        print(json.dumps(summary, indent=2))
    else:
        _print_summary(summary)
    return 130 if interrupted else int(bool(campaign.tally.failures))


if __name__ == "__main__":
    sys.exit(main())
