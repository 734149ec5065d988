"""One job's part of the page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING
from urllib.parse import quote

from farm.build.report.drawings import stage_graph
from farm.build.report.markup import counted, extents, more, notes, section, table, text
from farm.build.report.measurements import headline, measurements, result
from farm.units import duration, scaled

if TYPE_CHECKING:
    from farm.build.report.records import JobReport
    from farm.build.worker.pictures import Picture, Pictures

_MOST_DRAWN_STAGES, _MOST_FINDINGS = 300, 12
_FINDINGS = {"wrap": "Wrapped", "narrowing": "Lost bits", "overflow": "Overflow", "nan": "NaN", "infinity": "Infinity"}


def verdict(job: JobReport) -> str:
    """How its check went, in a few words."""
    check, parts = job.check, []
    if check.status == "failed" or not job.error:
        how = f" ({check.runner}{', emulated' if check.emulated else ''})" if check.status == "passed" else ""
        parts.append(f'<small class="{check.status}">check {check.status}{text(how)}</small>')
    if check.findings:
        parts.append(f'<small class="note">{counted(len(check.findings), "finding")}</small>')
    return "".join(parts)


def link(path: str) -> str:
    return f'<a href="./{quote(path, errors="replace")}">{text(path.rpartition("/")[2])}</a>'


def card(index: int, job: JobReport, is_open: bool, is_whole: bool = False, pictures: Pictures | None = None) -> str:
    """Unless it `is_whole`, it has only the job's messages and files. Without `pictures` it has no image."""
    difference = () if pictures is None else job.difference
    pictures, check = pictures or {}, job.check
    facts = [job.source, *(f"{name} = {value}" for name, value in job.params.items()), f"{job.schedule} schedule"]
    parts = [
        f'<p class="faint" id="job{index}">{text(", ".join(facts), 600)}</p>',
        f'<pre class="failed">{text(job.error, 4000)}</pre>' if job.error else "",
        _findings(job),
        notes([None if job.error else check.reason, check.note, *job.warnings]),
        section("Where it differs", _figures(difference)),
        section("Samples", _samples(job, pictures) + notes(pictures.get("notes", ()), "faint")),
    ]
    if is_whole:
        parts += [measurements(job), section("Advice", _advice(job)), _stages(job, pictures)]
    else:
        parts.append(f"<p>{', '.join(link(each.path) for each in job.artifacts)}</p>" * bool(job.artifacts))
    title = f'<b>{text(job.name)}</b> for {text(job.target)} <span class="tag {job.status}">{job.status}</span>'
    return (
        f'<details class="job{" broken" * bool(job.error)}"{" open" * is_open}>'
        f"<summary>{title}{headline(job)}{verdict(job)}</summary>{''.join(parts)}</details>"
    )


def _findings(job: JobReport) -> str:
    findings = job.check.findings or ()
    boxes = [
        f'<div class="finding{" undefined" * each["undefined"]}"><b>{_FINDINGS[each["kind"]]}</b> in '
        f"{text(each['func'])} at ({text(', '.join(map(str, each['at'])))}) <code>{text(each['location'])}</code>"
        f'<p class="what">{text(each["what"], 1000)}.</p><p class="faint">{text(each["fix"], 1000)}</p></div>'
        for each in findings[:_MOST_FINDINGS]
    ]
    return "".join(boxes) + more(len(findings) - _MOST_FINDINGS)


def _figures(pictures: Sequence[Picture], roles: Mapping[str, str] | None = None) -> str:
    def figure(each: Picture) -> str:
        name, size = text(each["name"]), f'width="{each["width"]:d}" height="{each["height"]:d}"'
        image = f'<img src="{escape(each["url"])}" {size} alt="{name}">' if each["url"] else ""
        facts = filter(None, ((roles or {}).get(each["name"]), extents(each["extents"]), each["range"]))
        caption = f"<b>{name}</b> {text(', '.join(facts))}<small>{text(each['note'])}</small>"
        widest = max(each["width"], 240)
        return f'<figure style="max-width: {widest:d}px">{image}<figcaption>{caption}</figcaption></figure>'

    return f'<div class="figures">{"".join(map(figure, pictures))}</div>' if pictures else ""


def _samples(job: JobReport, pictures: Pictures) -> str:
    roles = {each["name"]: f"{'output' if each['output'] else 'input'}, {each['dtype']}" for each in job.arguments}
    return _figures([*pictures.get("inputs", ()), *pictures.get("outputs", ())], roles)


def _advice(job: JobReport) -> str:
    lines = [": ".join(filter(None, (each["where"], each["message"]))) for each in job.advice]
    return notes(lines or job.remarks, "advice")


def _stages(job: JobReport, pictures: Pictures) -> str:
    """The graph is tall, so the nest and the tables go beside it. A job that was not compiled has none of them."""
    if not job.stages:
        return ""
    funcs, thumbnails = result(job, "profile").get("funcs", ()), {p["name"]: p for p in pictures.get("stages", ())}
    too_long = '<p class="faint">It is long: see farm explain.</p>'
    graph = stage_graph(job.stages, funcs, thumbnails) if len(job.stages) <= _MOST_DRAWN_STAGES else too_long
    title = f"Time by Func{', earlier' * ('profile' in job.earlier)}" if funcs else "Stages"
    nest = f"<pre>{text(job.loop_nest, 20_000)}</pre>" if job.loop_nest else too_long
    graph = section(title, f'<div class="wide">{graph}</div>')
    tables = f'<div class="tables">{section("Files", _files(job))}{section("Check", _check(job))}</div>'
    return f'<div class="halves">{graph}<div>{section("Loop nest", nest)}{tables}</div></div>'


def _files(job: JobReport) -> str:
    rows = [[link(each.path), text(each.kind), f"{scaled(each.bytes)}B"] for each in job.artifacts]
    steps = (f"{name[:-2]} {duration(seconds)}" for name, seconds in job.timings.items() if name != "run_s")
    return table(["file", "kind", "size"], rows) + notes([", ".join(steps)], "faint") if rows else ""


def _check(job: JobReport) -> str:
    check, facts = job.check, []
    if not check.sizes:
        return ""
    calls = dict.fromkeys(tuple(map(extents, sizes.values())) for sizes in check.sizes)
    facts.append(f"{counted(len(check.sizes), 'call')} ({check.device or check.runner})")
    if check.count and "executed" in check.count:
        facts.append("{executed:,} {unit} in the first".format(**check.count))
    sizes = table(list(check.sizes[0])[:12], [call[:12] for call in calls], most=12)
    error = None if check.max_error is None else f"Against the evaluator: largest error {check.max_error:.2g}"
    expected = check.expect and f"Against {check.expect['against']}: {check.expect['status']}"
    skip = check.expect["reason"] if check.expect and check.expect["status"] == "skipped" else None
    return sizes + notes([", ".join(facts), error, expected], "faint") + notes([skip])
