"""What the page shows of `bench`, `profile` and `tune`. A result of an earlier command always carries its date."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from farm.build.report.markup import extents, notes, section, table, text
from farm.build.report.trial_plot import trial_plot
from farm.units import cost_text, difference, duration, scaled

if TYPE_CHECKING:
    from farm.build.report.records import JobReport

_Record = Mapping[str, Any]


def result(job: JobReport, kind: str) -> _Record:
    """Gives this command's, or else an earlier one's."""
    found: _Record = job.earlier.get(kind) or job.findings.get(kind, {})
    return found


def headline(job: JobReport) -> str:
    """The one figure that goes beside a job's name."""
    kinds = sorted(("bench", "tune", "profile"), key=lambda kind: kind in job.earlier)
    for record in (result(job, kind) for kind in kinds if job.findings or job.earlier):
        if "count" in record:
            figure = text("count: {executed:,} {unit}".format(**record["count"]))
        elif "best" in record and job.schedule == "tuned":
            figure = text(cost_text(record["best"], record["unit"]))
        elif seconds := record.get("min_s") or record.get("run_s"):
            figure = duration(seconds)
        else:
            continue
        if "measured_at" in record:
            return f' <span class="faint">{figure}, earlier</span>'
        if "ratio" in (change := record.get("change", {})):
            verdict = difference(change["verdict"], change["ratio"])
            return f' <b>{figure}</b> <span class="{change["verdict"]}">{verdict}</span>'
        return f" <b>{figure}</b>"
    return ""


def measurements(job: JobReport) -> str:
    if not (job.findings or job.earlier):
        return ""
    parts = []
    for kind, title, body in (("bench", "Timing", _bench), ("profile", "Profile", _profile), ("tune", "Tuning", _tune)):
        record, said = result(job, kind), [job.findings.get(kind, {}).get("reason")]
        said += [*record.get("notes", ()), record.get("note")]
        if when := record.get("measured_at"):
            title += f' <span class="tag">earlier: {text(when[:16].replace("T", " "))} UTC</span>'
        parts.append(section(title, (body(record) if "sizes" in record else "") + notes(said)))
    columns = (f"<div>{column}</div>" for column in (parts[0] + parts[1], parts[2]) if column)
    return f'<div class="columns">{"".join(columns)}</div>'


def _tiles(figures: Mapping[str, str]) -> str:
    tiles = "".join(f"<div><b>{text(figure)}</b><small>{label}</small></div>" for label, figure in figures.items())
    return f'<div class="tiles">{tiles}</div>'


def _conditions(record: _Record) -> str:
    sizes = ", ".join(f"{name} {extents(sides)}" for name, sides in record["sizes"].items())
    where = [record.get("device"), record.get("processor"), "emulated" if record.get("emulated") else None]
    return notes(["; ".join(filter(None, (f"Sizes ({record['sizes_from']}): {sizes}", *where)))], "faint")


def _bench(bench: _Record) -> str:
    if "count" in bench:
        return _tiles({text(bench["count"]["unit"]): f"{bench['count']['executed']:,}"}) + _conditions(bench)
    figures = {
        "best": duration(bench["min_s"]),
        "median": duration(bench["median_s"]),
        "spread" if bench["stable"] else "spread, unsteady": f"{bench['spread']:.1%}",
        "threads": str(bench["threads"]),
        "output": f"{scaled(bench['points_per_s'])}pt/s",
        "traffic": f"{scaled(bench['bytes_per_s'])}B/s",
        **({"over a copy": f"{bench['over_copy']:.1f}x"} if bench["over_copy"] else {}),
    }
    return _tiles(figures) + _conditions(bench)


def _profile(profile: _Record) -> str:
    rows = [
        [text(func["name"]), duration(func["seconds"]), f"{func['share']:.1%}", f"{func['threads']:.1f}"]
        + [f"{scaled(func[kind])}B" if func[kind] else "" for kind in ("heap_peak", "stack_peak")]
        for func in sorted(profile["funcs"], key=lambda func: -func["share"])
    ]
    runs = f"{profile['runs']:,} runs and {profile['samples']:,} samples, on {profile['threads']:.1f} threads"
    funcs = table(["Func", "time", "share", "threads", "heap peak", "stack"], rows)
    return funcs + notes([runs], "faint") + _conditions(profile)


def _tune(tuned: _Record) -> str:
    figures = {
        "before": cost_text(tuned["start"], tuned["unit"]),
        "after": cost_text(tuned["best"], tuned["unit"]),
        "gain": f"{tuned['start'] / tuned['best']:.2f}x" if tuned["improved"] else "none",
        "trials": f"{tuned['trials']:,}",
        "failed": f"{len(tuned['failures']):,}",
    }
    ranked = notes([f"Ranked by {tuned['ranked_by']}"], "faint")
    return _tiles(figures) + trial_plot(tuned["costs"], tuned["unit"]) + ranked
