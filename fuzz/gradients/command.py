"""Compare the gradients of random pipelines with finite differences."""

from __future__ import annotations

import argparse
import math
import random
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fuzz.gradients.check import Way, check
from fuzz.gradients.pipelines import generate

_SHORTEST = 500  # characters. Few scripts are shorter
_WAYS = (*[*[Way.REFERENCE] * 9, Way.AUTOSCHEDULED] * 4, *[Way.REFERENCE] * 9, Way.FUNCS)


def way_of(number: int) -> Way:
    return _WAYS[number % len(_WAYS)]


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m fuzz gradients", description=__doc__)
    add = parser.add_argument
    add("--cases", type=int, default=200, help="how many cases to run (default 200)")
    add("--seed", type=int, default=random.randrange(10**9), help="the same seed gives the same cases")
    add("--first", type=int, default=0, help="the number of the first case (default 0)")
    add("--way", choices=[way.name.lower() for way in Way], help="compute every gradient this way (default: a mix)")
    add("--longest", type=int, metavar="CHARACTERS", help="the limit on a script (default 2000, or 1000 if compiled)")
    add("--seconds", type=float, default=math.inf, help="start no case after this long")
    add("--out", type=Path, default=Path("fuzz-out"), help="the folder for failing scripts (default fuzz-out)")
    add("--show", action="store_true", help="print the scripts and run nothing")
    options = parser.parse_args(words)
    started, outcomes, features = time.monotonic(), {way: Counter[str]() for way in Way}, Counter[str]()
    for number in range(options.first, options.first + options.cases):
        way = Way[options.way.upper()] if options.way else way_of(number)
        longest = options.longest or (2000 if way is Way.REFERENCE else 1000)
        case = generate(options.seed, number, max(longest, _SHORTEST))
        if options.show:
            print(f"# Seed {options.seed}, case {number}\n{case.script}")
            continue
        if time.monotonic() - started > options.seconds:
            break
        outcome = check(case.script, way)
        outcomes[way][outcome.kind] += 1
        if outcome.kind == "passed":
            features.update(name for name, count in case.features.items() if count)
        elif outcome.kind == "failed":
            options.out.mkdir(parents=True, exist_ok=True)
            path = options.out / f"gradient_{options.seed}_{number}.py"
            note = f"Seed {options.seed}, case {number}, {way}:\n{outcome.detail}\n"
            path.write_text(textwrap.indent(note, "# ") + case.script, encoding="utf-8")
            print(f"{path}: {outcome.detail.strip().splitlines()[-1]}", file=sys.stderr)
    if not options.show:
        count = sum(counts.total() for counts in outcomes.values())
        print(f"{count} cases from {options.first}, seed {options.seed}, in {time.monotonic() - started:.0f} s")
        for way, counts in outcomes.items():
            print(f"{way}: " + ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "skipped", "failed")))
        listed = ", ".join(f"{name} {count}" for name, count in sorted(features.items()))
        print(textwrap.fill(f"In the cases that passed: {listed}", 110))
    return int(any(counts["failed"] for counts in outcomes.values()))
