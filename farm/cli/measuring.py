"""What a person types for measurements, and sees of them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from farm.build.report.records import Report
from farm.cli.display import BuildDisplay, new_console, new_table
from farm.cli.text import printable
from farm.project import UsageError
from farm.units import difference, duration, scaled

_HEADINGS = {
    "timed": ("best", "median", "spread", "output", "traffic", "over a copy"),
    "counted": ("count (emulated, so not timed)",),
}
_CHANGE_STYLES = {"faster": "green", "slower": "bold red", "same": "dim"}


def check_seconds(seconds: float) -> float:
    if not 0 < seconds <= 3600:
        raise UsageError(f"--seconds must be above 0 and at most 3600, not {seconds:g}.")
    return seconds


def _size(record: Mapping[str, Any]) -> str:
    return f"{'x'.join(map(str, record['sizes'][record['output']])) or 'scalar'} ({record['sizes_from']})"


def _figures(record: Mapping[str, Any]) -> list[str]:
    if record["status"] == "counted":
        return [_size(record), "{executed:,} {unit}".format(**record["count"])]
    return [
        *(_size(record), duration(record["min_s"]), duration(record["median_s"])),
        f"{record['spread']:.1%}{'' if record['stable'] else ', unsteady'}",
        *(f"{scaled(record['points_per_s'])}pt/s", f"{scaled(record['bytes_per_s'])}B/s"),
        "" if record["over_copy"] is None else f"{record['over_copy']:.1f}x",
    ]


def _device(record: Mapping[str, Any]) -> str | None:
    if not record.get("device"):
        return None
    named = ", ".join(record[key] for key in ("device", "processor") if key in record)
    return f"{named}. Its times are an emulator's, and say nothing of hardware." if record["emulated"] else named


def _change(change: Mapping[str, Any]) -> Text:
    if "ratio" not in change:
        return Text()
    return Text(difference(change["verdict"], change["ratio"]), _CHANGE_STYLES[change["verdict"]])


def show_explanations(jobs: Sequence[Mapping[str, Any]]) -> None:
    """The views go to stdout and the rest to stderr, so that one view of one job can be redirected to a file."""
    out, aside = new_console(), new_console(stderr=True)
    for job in jobs:
        title = printable(f"{job['name']} for {job['target']}")
        if job["error"] is not None:
            aside.print(f"{title}, failed:", printable(job["error"]), sep="\n", style="bold red", soft_wrap=True)
            continue
        explanation = job["explanation"]
        for view, text in explanation["views"].items():
            (out if len(jobs) * len(explanation["views"]) > 1 else aside).print(f"== {title}: {view}", style="bold")
            print(printable(text), flush=True)
        for line in explanation["transformations"]:
            aside.print(printable(line), soft_wrap=True)
        for name, extents in explanation["smallest"].items():
            if extents:
                sides = "x".join("?" if extent is None else str(extent) for extent in extents)
                aside.print(printable(f"The smallest {name} that the schedule accepts is {sides}."), soft_wrap=True)
        for warning in explanation["warnings"]:
            place = f"{warning['where'].removeprefix(os.getcwd() + os.sep)}: " if warning["where"] else ""
            aside.print(printable(f"{place}{warning['message']}"), style="yellow", soft_wrap=True)


class MeasurementDisplay(BuildDisplay):
    def show_benchmarks(self, report: Report, output: Path) -> None:
        records = [job.findings.get("bench", {}) for job in report.jobs]
        compares = any("change" in record for record in records)
        for status, headings in _HEADINGS.items():
            table = new_table("name", "target", "size", *headings, *["change"] * compares)
            for job, record in zip(report.jobs, records, strict=True):
                if record.get("status") == status:
                    change = [_change(record["change"])] if compares else []
                    table.add_row(printable(job.name), job.target, *_figures(record), *change)
            if table.row_count:
                new_console().print(table, "")
        self.tell(report, "not compared", [record.get("change", {}).get("reason") for record in records])
        self._conclude_with(report, output, records, "not timed")

    def show_profiles(self, report: Report, output: Path) -> None:
        console, records = new_console(), [job.findings.get("profile", {}) for job in report.jobs]
        for job, record in zip(report.jobs, records, strict=True):
            if not record.get("funcs"):
                continue
            console.print(printable(f"{job.name} for {job.target} at {_size(record)}"), style="bold")
            console.print(
                f"{duration(record['run_s'])} a run on {record['threads']:.1f} threads; {record['runs']} runs, "
                f"{record['samples']} samples; {record['heap_allocations'] / record['runs']:g} heap allocations a run, "
                f"peak {scaled(record['heap_peak'])}B"
            )
            table = new_table("Func", "time", "share", "", "threads", "heap peak", "stack")
            for func in record["funcs"]:
                memory = [f"{scaled(func[kind])}B" if func[kind] else "" for kind in ("heap_peak", "stack_peak")]
                bar = Text("#" * round(20 * func["share"]), "cyan")
                time, threads = duration(func["seconds"]), f"{func['threads']:.1f}"
                table.add_row(printable(func["name"]), time, f"{func['share']:.1%}", bar, threads, *memory)
            console.print(table, "")
        self._conclude_with(report, output, records, "not profiled")

    def _conclude_with(self, report: Report, output: Path, records: Sequence[Mapping[str, Any]], lack: str) -> None:
        self.tell(report, "notes", ["\n".join(record.get("notes", ())) for record in records])
        self.tell(report, "measured on", list(map(_device, records)), "cyan")
        self.tell(report, lack, [record.get("reason") for record in records])
        self.conclude(report, output)
