"""What a person sees of `farm run`."""

from __future__ import annotations

import sys

from farm.build.findings import described
from farm.cli.text import printable
from farm.running.records import Computed
from farm.running.run import RunProgress, RunReport


class RunDisplay(RunProgress):
    def noted(self, note: str) -> None:
        print(printable(note), file=sys.stderr)

    def wrote(self, computed: Computed) -> None:
        print(printable(computed.printed), end="")
        for each in computed.files:
            start = f", from ({', '.join(map(str, each.mins))})" if any(each.mins) else ""
            size = "x".join(map(str, each.extents)) or "one"
            source = f", {each.name} by the reference evaluator" if computed.runner == "reference" else ""
            print(printable(f"wrote {each.path} ({size} {each.type}{start}{source})"), flush=True)
            if each.note:
                self.noted(f"{each.path}: {each.note}")

    def conclude(self, report: RunReport) -> None:
        if report.findings:
            self.noted(described(report.findings))
        if report.error:
            self.noted(f"{report.name} for {report.target} failed: {report.error}")
