"""`report.html`: one page that needs no script and no other file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.build.executors.activity import LIMITS
from farm.build.report.drawings import queue_plot, stage_graph, timeline
from farm.build.report.trial_plot import trial_plot
from farm.units import difference, duration, scaled

if TYPE_CHECKING:
    from farm.build.report.records import JobReport, Report

_FEW_JOBS = 3  # with no more than these, each is shown open


def page(report: Report) -> str:
    counts = Counter(job.status for job in report.jobs)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("built", "cached", "failed") if counts[status])
    jobs = "\n".join(_job(index, job, len(report.jobs) <= _FEW_JOBS) for index, job in enumerate(report.jobs))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>farm: {totals}</title>
<style>{Path(__file__).with_suffix(".css").read_text(encoding="utf-8")}</style>
<h1>farm report</h1>
<p class="{"faint" if report.ok else "failed"}">{totals} in {report.seconds:.1f} s</p>
{_notes([report.error, *report.warnings])}
<div class="wide">{_grid(report.jobs)}</div>
{"".join(_activity(report))}
<h2>Jobs</h2>
{jobs}
</html>
"""


def _activity(report: Report) -> Iterator[str]:
    activity = report.activity
    if activity.queue:
        total = sum(seconds for _, seconds in activity.limits) or 1
        limits = [[LIMITS[limit], f"{seconds:.1f} s", f"{seconds / total:.0%}"] for limit, seconds in activity.limits]
        nodes = [[escape(w.name), str(w.cores), f"{w.tasks:,}", f"{w.busy_share:.0%}"] for w in activity.nodes]
        yield f"<details{' open' * (len(nodes) > 1)}><summary>The limit was {escape(activity.limited_by)}.</summary>"
        yield f'<div class="halves"><div>{_table(["limit", "time", "share"], limits)}</div>'
        yield f'<div class="tall">{_table(["node", "cores", "tasks", "busy"], nodes)}</div></div>'
        yield f'<h3>The queue</h3><div class="wide">{queue_plot(activity.queue, report.seconds)}</div></details>'
    drawn = timeline(report.jobs, report.seconds) or '<p class="faint">No job ran.</p>'
    yield f'<h2>Timeline, by node</h2><div class="wide">{drawn}</div>'


def _notes(texts: Sequence[str | None]) -> str:
    return "".join(f'<p class="note">{escape(text)}</p>' for text in texts if text)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _grid(jobs: Sequence[JobReport]) -> str:
    cells = {(job.name, job.target): _cell(index, job) for index, job in enumerate(jobs)}
    names, targets = (list(dict.fromkeys(side)) for side in zip(*cells, strict=True))
    rows = [[f"<b>{escape(name)}</b>", *(cells.get((name, target), "") for target in targets)] for name in names]
    return _table(["", *targets], rows)


def _cell(index: int, job: JobReport) -> str:
    check = job.check
    how = f" ({check.runner}{', emulated' if check.emulated else ''})" if check.status == "passed" else ""
    verdict = "" if job.error else f'<small class="{check.status}">check {check.status}{escape(how)}</small>'
    return f'<a href="#job{index}"><span class="{job.status}">{job.status}</span> {_figure(job)}{verdict}</a>'


def _figure(job: JobReport) -> str:
    bench, profile = job.findings.get("bench", {}), job.findings.get("profile", {})
    if "count" in bench:
        figure = "count: {executed:,} {unit}".format(**bench["count"])
    elif seconds := bench.get("min_s") or profile.get("run_s"):
        figure = duration(seconds)
    else:
        return ""
    change = bench.get("change", {})
    if "ratio" in change:
        text = difference(change["verdict"], change["ratio"])
        return f'<b>{figure}</b> <span class="{change["verdict"]}">{text}</span>'
    return f"<b>{figure}</b>"


def _job(index: int, job: JobReport, is_open: bool) -> str:
    bench, profile = job.findings.get("bench", {}), job.findings.get("profile", {})
    notes = [*(bench or profile).get("notes", ()), (bench or profile).get("reason"), job.check.note, *job.remarks]
    facts = [job.source, *(f"{name} = {value}" for name, value in job.params.items()), f"{job.schedule} schedule"]
    facts += [f"{name.removesuffix('_s')} {duration(seconds)}" for name, seconds in job.timings.items()]
    if job.check.count and "executed" in job.check.count:
        facts.append("count in the check: {executed:,} {unit}".format(**job.check.count))
    parts = [
        f'<p class="faint" id="job{index}">{escape("; ".join(facts))}</p>',
        f'<pre class="failed">{escape(job.error)}</pre>' if job.error else "",
        _notes([None if job.error else job.check.reason, *notes]),
        *(f'<div class="wide">{table}</div>' for table in _measurements(bench, profile)),
    ]
    if "costs" in (tuned := job.findings.get("tune", {})):
        parts.append(f"<h3>Tuning, ranked by {escape(tuned['ranked_by'])}</h3>")
        parts.append(f'<div class="wide">{trial_plot(tuned["costs"], tuned["unit"])}</div>')
    if job.stages:
        title = "Time by Func" if profile.get("funcs") else "Stages"
        nest = f"<pre>{escape(job.loop_nest)}</pre>" if job.loop_nest else "<p>It is long: see farm explain.</p>"
        parts.append(
            f'<div class="halves"><div><h3>{title}</h3><div class="wide">'
            f"{stage_graph(job.stages, profile.get('funcs', ()))}</div></div><div><h3>Loop nest</h3>{nest}</div></div>"
        )
    title = f'<b>{escape(job.name)}</b> for {escape(job.target)}: <span class="{job.status}">{job.status}</span>'
    is_open = is_open or bool(job.error or profile.get("funcs"))
    return f"<details{' open' * is_open}><summary>{title} {_figure(job)}</summary>{''.join(parts)}</details>"


def _measurements(bench: Mapping[str, Any], profile: Mapping[str, Any]) -> Iterator[str]:
    record = bench or profile
    if "sizes" not in record:
        return
    sizes = ", ".join(f"{name} {'x'.join(map(str, extents))}" for name, extents in record["sizes"].items())
    yield f"<p>Sizes ({record['sizes_from']}): {escape(sizes)}</p>"
    if "min_s" in bench:
        figures = {
            "best": duration(bench["min_s"]),
            "median": duration(bench["median_s"]),
            "spread": f"{bench['spread']:.1%}{'' if bench['stable'] else ', unsteady'}",
            "threads": str(bench["threads"]),
            "output": f"{scaled(bench['points_per_s'])}points/s",
            "traffic": f"{scaled(bench['bytes_per_s'])}B/s",
            **({"over a copy": f"{bench['over_copy']:.1f}x"} if bench["over_copy"] else {}),
        }
        yield _table(list(figures), [list(figures.values())])
    if profile:
        yield f"<p>{profile['runs']:,} runs and {profile['samples']:,} samples, on {profile['threads']:.1f} threads</p>"
        rows = [
            [escape(func["name"]), duration(func["seconds"]), f"{func['share']:.1%}", f"{func['threads']:.1f}"]
            + [f"{scaled(func[kind])}B" if func[kind] else "" for kind in ("heap_peak", "stack_peak")]
            for func in sorted(profile["funcs"], key=lambda func: -func["share"])
        ]
        yield _table(["Func", "time", "share", "threads", "heap peak", "stack"], rows)
