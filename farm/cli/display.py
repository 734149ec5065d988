"""What a person sees: live progress, the closing table and the errors."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from farm.build.executors.activity import Activity, NodeWork, described
from farm.build.executors.contract import Load
from farm.build.findings import described as described_findings
from farm.build.job import Job
from farm.build.report.output import PAGE_NAME, REPORT_NAME
from farm.build.report.records import JobReport, Report
from farm.build.run import BuildProgress, BuildRequest
from farm.cli.text import printable
from farm.execute.check.result import Check

if TYPE_CHECKING:
    from rich.live import Live

    from farm.build.targets import DeviceSummary, TargetSupport

MAX_ROWS = 100  # past this the table shows only the jobs that need attention
_MOST_NODES, _QUEUE_EVERY_S = 10, 10
_STYLES = {"built": "green", "passed": "green", "cached": "dim", "skipped": "yellow", "failed": "bold red"}


def new_console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else 200)


def new_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def progress_line(done: float, total: float, text: str) -> Table:
    from rich.progress_bar import ProgressBar

    line = Table.grid(padding=(0, 1))
    line.add_row(ProgressBar(total, done, width=20), Text(printable(text), no_wrap=True, overflow="ellipsis"))
    return line


def _how(runner: str | None, emulated: bool | None) -> str:
    return f"{runner}, emulated" if emulated else runner or ""


def _verdict(check: Check) -> Text:
    verdict = Text(check.status, _STYLES[check.status])
    return verdict + Text(f" ({_how(check.runner, check.emulated)})", "dim") if check.status != "skipped" else verdict


def _count(check: Check) -> str:
    return "{executed:,} {unit}".format(**check.count) if check.count and "executed" in check.count else ""


def _node_table(nodes: Sequence[NodeWork], cores_now: Mapping[str, str]) -> Table:
    table = new_table("node", "cores", "tasks", "busy")
    for work in sorted(nodes, key=lambda work: -work.busy_s)[:_MOST_NODES]:
        cores = cores_now.get(work.name, str(work.cores))
        table.add_row(printable(work.name), cores, f"{work.tasks:,}", f"{work.busy_share:.0%}")
    if len(nodes) > _MOST_NODES:
        table.add_row(f"and {len(nodes) - _MOST_NODES} more")
    return table


class BuildDisplay(BuildProgress):
    """A live view on a terminal. Otherwise a line for each job as it ends, and one on the queue now and then."""

    def __init__(self, says_why: bool = False) -> None:
        self._says_why = says_why
        self._errors = new_console(stderr=True)
        self._live: Live | None = None
        self._unfinished: dict[str, None] = {}
        self._done = self._total = 0
        self._queue_said, self._limit_said = time.monotonic(), ""

    def running(self, count: int) -> None:
        self._done, self._total = 0, count

    def started(self, job: Job) -> None:
        self._unfinished[f"{job.name} for {job.target.text}"] = None

    def finished(self, report: JobReport) -> None:
        self._done += 1
        self._unfinished.pop(label := f"{report.name} for {report.target}", None)
        if not self._errors.is_interactive:
            is_skipped = any(record.get("status") == "skipped" for record in report.findings.values())
            state = "skipped" if is_skipped else "measured" if report.findings else report.status
            self._say(f"[{self._done}/{self._total}] {label}: {state}")

    def loaded(self, load: Load, activity: Activity) -> None:
        nodes = f"{len(load.nodes)} node{'s' * (len(load.nodes) != 1)}"
        queue = f"{load.running:,} running and {load.waiting:,} waiting on {nodes}. "
        queue = printable(f"{queue}The limit is {described(load.limit, load.detail)}.")
        if self._errors.is_interactive:
            cores = {node.name: f"{node.busy} of {node.cores}" for node in load.nodes}
            table = [_node_table([activity.nodes[name] for name in cores], cores)] if len(cores) > 1 else []
            self._show(Group(*self._headline(activity.seconds()), Text(queue, "dim"), *table))
        elif time.monotonic() > self._queue_said + _QUEUE_EVERY_S or self._limit_said != load.limit == "no nodes":
            self._queue_said, self._limit_said = time.monotonic(), load.limit
            self._say(queue)

    def _headline(self, seconds: float) -> list[RenderableType]:
        others = f" and {len(self._unfinished) - 1:,} more" if len(self._unfinished) > 1 else ""
        text = f"{self._done}/{self._total} {seconds:.0f} s {next(iter(self._unfinished), '')}{others}"
        return [progress_line(self._done, self._total, text)]

    def _show(self, view: RenderableType) -> None:
        if self._live is None:
            from rich.live import Live

            self._live = Live(console=self._errors, auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(view, refresh=True)

    def _say(self, text: str, style: str | None = None) -> None:
        if style or self._live:
            self._errors.print(printable(text), style=style, soft_wrap=True)
        else:
            print(printable(text), file=sys.stderr)  # rich would take longer than all else that a job costs us

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def follow(self, request: BuildRequest) -> None:
        """Shows each build of a watch, until Ctrl-C."""
        from farm.build.watch import watch

        with closing(watch(request, self)) as results:
            for result in results:
                self.close()
                if isinstance(result, Report):
                    self.summarise(result, request.output)
                else:
                    self._say(str(result), "bold red")
                self._say("Watching for changes. Ctrl-C stops.", "dim")

    def summarise(self, report: Report, output: Path) -> None:
        rows = [job for job in report.jobs if len(report.jobs) <= MAX_ROWS or job.check.status != "passed"]
        counted = any(job.check.count for job in rows)
        table = new_table("name", "target", "status", "check", "max error", "time", *["count in the check"] * counted)
        for job in rows[:MAX_ROWS]:
            error = "" if job.check.max_error is None else f"{job.check.max_error:.2g}"
            seconds = f"{sum(job.timings.values()):.1f} s" if job.status == "built" else ""
            count = [_count(job.check)] * counted
            status = Text(job.status, _STYLES[job.status])
            table.add_row(printable(job.name), job.target, status, _verdict(job.check), error, seconds, *count)
        if rows:
            new_console().print(table)

        self.tell(report, "not cached", [job.why if self._says_why else None for job in report.jobs], "cyan")
        self.tell(report, "printed", [job.printed for job in report.jobs], "dim")
        skips = [job.check.reason if job.check.status == "skipped" else job.check.note for job in report.jobs]
        self.tell(report, "not checked", [None if j.error else s for j, s in zip(report.jobs, skips, strict=True)])
        self.tell(report, "not counted", [(job.check.count or {}).get("reason") for job in report.jobs], "dim")
        self.conclude(report, output)

    def conclude(self, report: Report, output: Path) -> None:
        # An undefined one is in its job's error.
        found = [[each for each in job.check.findings or () if not each["undefined"]] for job in report.jobs]
        self.tell(report, "found", [described_findings(own) if own else None for own in found])
        self.tell(report, "warning", ["\n".join(job.warnings) for job in report.jobs])
        self.tell(report, "failed", [job.error for job in report.jobs], "bold red")
        for warning in report.warnings:
            if all(warning != job.error for job in report.jobs):
                self._say(warning, "yellow")
        if len(nodes := [work for work in report.activity.nodes if work.cores]) > 1:
            new_console().print("", _node_table(nodes, {}), printable(f"The limit was {report.activity.limited_by}."))
        counts = Counter(job.status for job in report.jobs)
        totals = ", ".join(f"{counts[status]} {status}" for status in ("built", "cached", "failed") if counts[status])
        new_console().print(
            printable(f"{totals} in {report.seconds:.1f} s. Report: {output / REPORT_NAME}, {PAGE_NAME}"),
            soft_wrap=True,
        )

    def tell(self, report: Report, what: str, messages: Sequence[str | None], style: str = "yellow") -> None:
        """Each message once, however many jobs gave it."""
        givers: dict[str, list[JobReport]] = {}
        for job, message in zip(report.jobs, messages, strict=True):
            if message:
                givers.setdefault(message, []).append(job)
        for message, jobs in givers.items():
            others = f" and {len(jobs) - 1} more" if len(jobs) > 1 else ""
            self._say(f"{jobs[0].name} for {jobs[0].target}{others}, {what}:", style)
            self._say(message)


def show_targets(found: Sequence[TargetSupport], devices: Sequence[DeviceSummary], warnings: Sequence[str]) -> None:
    if devices:
        table = new_table("device", "is", "cores left idle", "caches", "best target")
        for each in devices:
            caches = ", ".join(f"{size >> 10} KiB" for size in each.cache_bytes)
            table.add_row(*map(printable, (each.url, each.name, each.other_cores)), caches, each.best_target)
        new_console().print(table, "")
    table = new_table("target", "triple", "vectors", "build", "run")
    for support in found:
        how = printable(_how(support.device or support.runner, support.emulated))
        runs = Text(how, "green") if support.can_run else Text("no", "yellow")
        vectors = f"{support.vector_bytes * 8} bits" if support.vector_bytes else ""
        table.add_row(support.target, support.triple, vectors, "yes" if support.can_build else "no", runs)
    console = new_console()
    console.print(table)
    for missing in dict.fromkeys(support.missing for support in found if support.missing):
        names = ", ".join(support.target for support in found if support.missing == missing)
        console.print(printable(f"{names}: {missing}"), soft_wrap=True)
    for warning in warnings:
        new_console(stderr=True).print(printable(warning), style="yellow", soft_wrap=True)
