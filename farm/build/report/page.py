"""`report.html`: one page that needs no script and no other file, and whose size is bounded."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from farm.build.executors.activity import LIMITS
from farm.build.report.drawings import queue_plot, timeline
from farm.build.report.job_card import card, link, verdict
from farm.build.report.markup import counted, more, notes, section, table, text
from farm.build.report.measurements import headline
from farm.units import scaled

if TYPE_CHECKING:
    from farm.build.report.records import JobReport, Report
    from farm.build.worker.pictures import Pictures

# The bytes for each level of detail. Jobs take them in order of need.
_GRID, _MESSAGES, _DETAILS, _PICTURES = 600_000, 1_000_000, 1_000_000, 2_000_000
_MOST_MISFITS = 8  # one huge job must not shut out the rest, nor may every job be drawn in vain
_ALWAYS_OPEN, _OPEN_IF_NOTABLE = 3, 20
_NOT_HERE = "Its cache entry has no pictures, since a shared cache holds none. To draw them, build with --no-cache."


def page(report: Report) -> str:
    jobs, counts = report.jobs, Counter(job.status for job in report.jobs)
    totals = {status: f"{counts[status]:,} {status}" for status in ("failed", "built", "cached") if counts[status]}
    tags = "".join(f'<span class="tag {status}">{total}</span> ' for status, total in totals.items())
    cards, omissions = _cards(jobs)
    order = sorted(cards, key=lambda index: (jobs[index].status != "failed", not jobs[index].check.findings, index))
    listed = "\n".join(cards[index] for index in order)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>farm: {", ".join(totals.values())}</title>
<style>{Path(__file__).with_suffix(".css").read_text(encoding="utf-8")}</style>
<header><h1>farm report</h1><p>{tags}<span class="faint">in {report.seconds:.1f} s</span></p></header>
{notes([report.error], "failed")}{notes(report.warnings)}
{_grid(jobs, cards)}
{_packages(report)}
<h2>Jobs</h2>
{notes([omissions], "faint")}
{listed}
{"".join(_activity(report))}
</html>
"""


def _by_need(jobs: Sequence[JobReport]) -> list[int]:
    """Failures, findings and measurements come first, and one target of each name before any second."""
    seen: Counter[tuple[str, bool]] = Counter()

    def need(index: int) -> tuple[object, ...]:
        job = jobs[index]
        seen[kind := (job.name, job.status == "failed")] += 1
        return not kind[1], not job.check.findings, not job.findings, seen[kind], not job.earlier

    return sorted(range(len(jobs)), key=need)


def _spend(room: int, parts: dict[int, str], order: Iterable[int], make: Callable[[int], str]) -> list[int]:
    """Replaces parts with larger ones for as long as the growth fits. Gives those that it replaced."""
    done, misfits = [], 0
    for index in order:
        made = make(index)
        if (growth := _bytes_of(made) - _bytes_of(parts.get(index, ""))) <= room:
            parts[index], room = made, room - growth
            done.append(index)
        elif (misfits := misfits + 1) == _MOST_MISFITS:
            break
    return done


def _bytes_of(part: str) -> int:
    return len(part.encode(errors="backslashreplace"))


def _cards(jobs: Sequence[JobReport]) -> tuple[dict[int, str], str]:
    """Gives the cards that there is room for, and a sentence on what was left out."""
    order, cards = _by_need(jobs), dict[int, str]()
    notable = (at for at in order[:_OPEN_IF_NOTABLE] if jobs[at].error or jobs[at].check.findings or jobs[at].findings)
    firsts = {jobs[at].name: at for at in reversed(order[:_ALWAYS_OPEN])}  # its other targets look much the same
    opened = {*firsts.values(), *notable}
    drawable = {index for index, job in enumerate(jobs) if job.pictures or job.difference}

    def illustrated(index: int) -> str:
        pictures: Pictures = {}
        if read := jobs[index].pictures:
            pictures = json.loads(held) if (held := read()) else {"notes": [_NOT_HERE]}
        return card(index, jobs[index], index in opened, True, pictures)

    listed = _spend(_MESSAGES, cards, order, lambda index: card(index, jobs[index], index in opened))
    whole = _spend(_DETAILS, cards, listed, lambda index: card(index, jobs[index], index in opened, True))
    drawn = _spend(_PICTURES, cards, (index for index in whole if index in drawable), illustrated)
    lacks = {
        "pictures": len(drawable) - len(drawn),
        "graphs and figures": len(jobs) - len(whole),
        "messages and links": len(jobs) - len(listed),
    }
    omitted = "; ".join(f"the {what} of {counted(count, 'job')}" for what, count in lacks.items() if count)
    return (
        cards,
        omitted and f"To stay small, this page leaves out {omitted}. To see a job whole, name it with -g and -t.",
    )


def _grid(jobs: Sequence[JobReport], cards: dict[int, str]) -> str:
    targets = list(dict.fromkeys(job.target for job in jobs))
    by_name: dict[str, dict[str, int]] = {}
    for index, job in enumerate(jobs):
        by_name.setdefault(job.name, {})[job.target] = index
    names = sorted(by_name, key=lambda name: all(jobs[index].status != "failed" for index in by_name[name].values()))

    def cell(index: int | None) -> str:
        if index is None:
            return "<td></td>"
        job = jobs[index]
        state = f'<span class="{job.status}">{job.status}</span>{headline(job)}{verdict(job)}'
        return f'<td><a href="#job{index}">{state}</a></td>' if index in cards else f"<td>{state}</td>"

    def row(at: int) -> str:
        return f"<tr><th>{text(names[at])}</th>{''.join(cell(by_name[names[at]].get(each)) for each in targets)}</tr>"

    head, rows = "".join(f"<th>{text(target)}</th>" for target in targets), dict[int, str]()
    _spend(_GRID - len(head), rows, range(len(names)), row)
    grid = f'<div class="tall"><table class="grid"><tr><th></th>{head}</tr>{"".join(rows.values())}</table></div>'
    return grid + more(len(names) - len(rows))


def _packages(report: Report) -> str:
    listed = report.more.get("packages", ())
    rows = [[link(each["path"]), text(each["type"]), f"{scaled(each['bytes'])}B"] for each in listed]
    return f"<h2>Packages</h2>{table(['file', 'type', 'size'], rows)}" if rows else ""


def _activity(report: Report) -> Iterator[str]:
    drawn = timeline(report.jobs, report.seconds) or '<p class="faint">No job ran.</p>'
    yield f'<h2>Timeline, by node</h2><div class="wide">{drawn}</div>'
    if (activity := report.activity).queue:
        total = sum(seconds for _, seconds in activity.limits) or 1
        limits = [[LIMITS[limit], f"{seconds:.1f} s", f"{seconds / total:.0%}"] for limit, seconds in activity.limits]
        nodes = [[text(w.name), str(w.cores), f"{w.tasks:,}", f"{w.busy_share:.0%}"] for w in activity.nodes]
        yield f"<details{' open' * (len(nodes) > 1)}><summary>The limit was {text(activity.limited_by, 600)}.</summary>"
        yield f'<div class="columns">{section("Limits", table(["limit", "time", "share"], limits))}'
        by_node = table(["node", "cores", "tasks", "busy"], nodes, most=500)
        yield section("Nodes", f'<div class="tall">{by_node}</div>') + "</div>"
        yield (
            section("The queue", f'<div class="wide">{queue_plot(activity.queue, report.seconds)}</div>') + "</details>"
        )
