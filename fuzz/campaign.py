"""Runs many cases, keeps count, and shrinks the first few failures of each kind."""

from __future__ import annotations

import statistics
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from random import Random

from fuzz.case import Case, CaseDirective
from fuzz.check import Verdict
from fuzz.generate import generate
from fuzz.offloads import offloaded
from fuzz.shrink import shrink
from fuzz.subjects import HOST, has_dsp
from fuzz.worker import Worker


@dataclass(frozen=True)
class FailedCase:
    number: int
    outcome: Verdict
    script: str
    shrunk: bool


@dataclass
class Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)  # the signatures of all that did not pass
    directives: Counter[str] = field(default_factory=Counter)  # in the cases that passed, tail strategies included
    stage_counts: list[int] = field(default_factory=list)
    calls_compared: int = 0
    failures: list[FailedCase] = field(default_factory=list)

    def record(self, case: Case, outcome: Verdict) -> None:
        self.kinds[outcome.kind] += 1
        self.stage_counts.append(case.stage_count)
        self.calls_compared += outcome.compared
        if outcome.kind != "passed":
            self.reasons[outcome.signature] += 1
            return
        for directive in case.schedule:
            self.directives[directive.method] += 1
            self.directives.update(a.removeprefix("hl.") for a in directive.arguments if "TailStrategy" in a)

    def summary(self) -> dict[str, object]:
        return {
            "cases": self.kinds.total(),
            "outcomes": dict(self.kinds.most_common()),
            "calls_compared": self.calls_compared,
            "median_stages": statistics.median(self.stage_counts or [0]),
            "directives": dict(sorted(self.directives.items())),
            "reasons": dict(self.reasons.most_common()),
            "failed_cases": sorted(failure.number for failure in self.failures),
        }


@dataclass
class Campaign:
    seed: int
    subject: str
    shrinks_per_reason: int = 2
    timeout_s: float = 60
    on_case: Callable[[Tally, FailedCase | None], None] = lambda _tally, _failure: None
    tally: Tally = field(default_factory=Tally)
    make_case: Callable[[int, int], Case] = generate
    simulator: dict[str, str] | None = None

    def run(self, numbers: Iterable[int], jobs: int = 1) -> Tally:
        pending = iter(numbers)
        lock, stopping = threading.Lock(), threading.Event()

        def work() -> None:
            with Worker(self.timeout_s, self.simulator) as worker:
                while not stopping.is_set():
                    with lock:
                        number = next(pending, None)
                    if number is None:
                        return
                    self._try(worker, lock, number)

        with ThreadPoolExecutor(jobs) as threads:
            try:
                for future in [threads.submit(work) for _ in range(jobs)]:
                    future.result()
            finally:
                stopping.set()
        return self.tally

    def _try(self, worker: Worker, lock: threading.Lock, number: int) -> None:
        case = self.make_case(self.seed, number)
        if has_dsp(self.subject):
            case = offloaded(case, Random(f"{self.seed}:{number}:dsp"), has_vtcm="hvx_v66" in self.subject)
        elif self.subject == HOST and number % 4 == 3:  # Halide lacks the directive
            case = replace(case, schedule=(*case.schedule, *(CaseDirective(f, "stream_stores") for f in case.outputs)))
        outcome = worker.check(case.script(), self.subject)
        with lock:
            self.tally.record(case, outcome)
            seen = self.tally.reasons[outcome.signature]
        failure = None
        if outcome.failed:
            signature = outcome.signature
            shrunk = seen <= self.shrinks_per_reason and outcome.kind != "hang"

            def fails_alike(candidate: Case) -> bool:
                nonlocal outcome
                result = worker.check(candidate.script(), self.subject)
                outcome = result if result.signature == signature else outcome
                return outcome is result

            script = (shrink(case, fails_alike) if shrunk else case).script()
            failure = FailedCase(number, outcome, script, shrunk)
        with lock:
            self.tally.failures += [failure] if failure else []
            self.on_case(self.tally, failure)
