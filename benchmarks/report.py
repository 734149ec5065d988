"""A benchmark's result, as Markdown or JSON."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

from benchmarks.isolation import MeasurementError, in_new_process
from benchmarks.settings import Settings

Row = dict[str, float]  # by column heading


@dataclass
class Report:
    title: str
    settings: Settings
    rows: dict[str, Row] = field(default_factory=dict)
    facts: dict[str, float | str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def measure_each(self, measure: Callable[[str, Settings], Row], names: Sequence[str], cold: bool = True) -> None:
        """One row for each name, each from a process of its own."""
        for name in names:
            print(f"measuring {name}", file=sys.stderr)
            try:
                self.rows[name] = in_new_process(measure, name, self.settings, cold=cold)
            except MeasurementError as error:
                self.failures[name] = str(error)

    def add_geometric_means(self, *headings: str) -> None:
        if len(self.rows) > 1:
            rows = [row for row in self.rows.values() if all(heading in row for heading in headings)]
            if rows:
                means = {heading: statistics.geometric_mean(row[heading] for row in rows) for heading in headings}
                self.rows[f"geometric mean of {len(rows)}"] = means

    def json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def markdown(self) -> str:
        chosen = self.settings
        clock = "CPU" if chosen.cpu_clock else "wall"
        timed = f", {clock} time" if chosen.seconds else ""
        lines = [f"{self.title} (target {chosen.target}, threads {chosen.threads}, scale {chosen.scale:g}{timed})"]
        if self.rows:
            headings = list(max(self.rows.values(), key=len))
            cells = [["", *headings], ["---", *["--:"] * len(headings)]]
            cells += [[name, *(_text(row.get(h, "")) for h in headings)] for name, row in self.rows.items()]
            first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
            lines.append("")
            for name, *values in cells:
                lines.append(f"| {name:{first}} | {' | '.join(map(str.rjust, values, widths))} |")
        lines.append("")
        lines += [f"- {name}: {_text(value)}" for name, value in self.facts.items()]
        lines += [f"- FAILED {name}: {why}" for name, why in self.failures.items()]
        return "\n".join(lines).rstrip()


def _text(value: float | str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) and value > 999:
        return f"{value:,}"
    return f"{value:.2g}" if abs(value) < 0.01 else f"{value:.2f}"
