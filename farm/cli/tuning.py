"""What a person sees of `farm tune`."""

from __future__ import annotations

import math
import re
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from farm.build.job import Job
from farm.build.report.records import Report
from farm.cli.display import BuildDisplay, new_console, new_table, progress_line
from farm.cli.text import printable
from farm.project import UsageError
from farm.tune.ranking import MEASURES, Probe
from farm.tune.run import TuningProgress
from farm.tune.search import SearchStatus
from farm.units import cost_text

_QUIET_SECONDS, _MOST_JOBS = 10, 10


def check_budget(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise UsageError(f"--budget is the seconds to spend on each job, and must be above 0, not {seconds:g}.")
    return seconds


def probe_for(by: str | None, core: str | None) -> Probe:
    if core is not None and (by or "cycles") != "cycles":
        raise UsageError(f"--core names the model that gives cycles, so it does not go with --rank-by {by}.")
    if core is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", core := core.lower()):
        raise UsageError(f"--core {core} is not a core's name. Give LLVM's, such as cortex-a55 or neoverse-v2.")
    return Probe(next((each for each in MEASURES if each == by), "cycles" if core else None), core)


class TuningDisplay(BuildDisplay, TuningProgress):
    """Each job, live, on a terminal. Otherwise a line for each new best, and one every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: dict[str, str] = {}
        self._said: dict[str, tuple[float, float]] = {}  # the best cost, and when
        self._budget = 0.0
        self._spent: float | None = None

    def tuning(self, job: Job, status: SearchStatus, spent: float, budget: float) -> None:
        label, self._spent, self._budget = f"{job.name} for {job.target.text}", spent, budget
        best = f"best {cost_text(status.best, status.unit)} ({status.start / status.best:.2f}x)"
        self._lines[label] = f"{label}: {status.trials} trials, {best}"
        best_said, said_at = self._said.get(label, (math.inf, 0))
        if not self._errors.is_interactive and (status.best < best_said or spent > said_at + _QUIET_SECONDS):
            self._said[label] = status.best, spent
            self._say(f"{label}: {spent:.0f} of {budget:g} s, {status.trials} trials, {best}")

    def _headline(self, seconds: float) -> list[RenderableType]:
        if self._total:
            return super()._headline(seconds)
        if self._spent is None:
            return [Text("starting")]
        lines = list(self._lines.values())
        lines[_MOST_JOBS:] = [f"and {len(lines) - _MOST_JOBS} more"] * (len(lines) > _MOST_JOBS)
        bar = progress_line(self._spent, self._budget, f"{self._spent:.0f} of {self._budget:g} s")
        return [bar, Text(printable("\n".join(lines)))]

    def show(self, report: Report, output: Path) -> None:
        records = [job.findings.get("tune", {}) for job in report.jobs]
        table = new_table("name", "target", "before", "after", "gain", "trials", "failed", "ranked by")
        for job, record in zip(report.jobs, records, strict=True):
            if "best" in record:
                costs = [cost_text(record[key], record["unit"]) for key in ("start", "best")]
                gain = f"{record['start'] / record['best']:.2f}x" if record["improved"] else "none"
                counts = str(record["trials"]), str(len(record["failures"]))
                table.add_row(printable(job.name), job.target, *costs, gain, *counts, record["ranked_by"])
        if table.row_count:
            new_console().print(table, "")
        self.tell(report, "not tuned", [None if "best" in record else record.get("reason") for record in records])
        self.tell(report, "not used", [record.get("reason") if "best" in record else None for record in records])
        self.tell(report, "note", [record.get("note") for record in records])
        self.conclude(report, output)
