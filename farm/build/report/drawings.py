"""The report's drawings, as SVG: the timeline of jobs, the queue, and a pipeline's stage graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from farm.build.report.markup import extents, text
from farm.units import duration

if TYPE_CHECKING:
    from farm.build.report.records import JobReport, TimeSpan
    from farm.build.worker.pictures import Picture
    from farm.build.worker.stages import StageInfo

_LETTER = 6.5  # pixels, on average
_NAMES, _PLOT, _LANE = 150, 1000, 22
_MOST_BARS, _STEPS, _HALF = 400, 250, 56
_MOST_NODES = 64
_BOW = 60  # of an edge that passes other rows
_THUMBNAIL = 96


class _Box(NamedTuple):
    width: int
    height: int


_PLAIN_BOX, _ILLUSTRATED_BOX = _Box(150, 38), _Box(250, 72)


def _cut(words: str, width: float) -> str:
    letters = int(width / _LETTER)
    return escape(words if len(words) <= letters else f"{words[: letters - 1]}\N{HORIZONTAL ELLIPSIS}" * (letters > 3))


def timeline(jobs: Sequence[JobReport], seconds: float) -> str:
    """A node has a lane for each job that it ran at once, or just one if there are many. Empty if nothing ran."""
    spans = sorted(((span, index) for index, job in enumerate(jobs) for span in job.spans), key=lambda s: s[0].start_s)
    if not spans:
        return ""
    nodes: dict[str, list[tuple[TimeSpan, int]]] = {}
    for span, index in spans:
        nodes.setdefault(span.node, []).append((span, index))
    total = max(seconds, *(span.end_s for span, _ in spans), 1e-3)
    top, parts = 0, []
    busiest = sorted(nodes.items(), key=lambda each: -len(each[1]))[:_MOST_NODES]
    for node, own in sorted(busiest):
        parts.append(f'<text x="0" y="{top + 15}"><title>{text(node)}</title>{_cut(node, _NAMES - 8)}</text>')
        if len(spans) > _MOST_BARS:
            parts.append(_load_of([span for span, _ in own], total, top))
            top += _LANE
        for lane in _lanes(own) if len(spans) <= _MOST_BARS else ():
            parts += [_bar(span, jobs[index], index, total, top) for span, index in lane]
            top += _LANE
        top += 8
    if len(nodes) > _MOST_NODES:
        parts.append(f'<text class="faint" y="{(top := top + _LANE) - 7}">and {len(nodes) - _MOST_NODES:,} more</text>')
    return _over_time(parts, total, top)


def _lanes(spans: Sequence[tuple[TimeSpan, int]]) -> list[list[tuple[TimeSpan, int]]]:
    lanes: list[list[tuple[TimeSpan, int]]] = []
    for span, index in spans:
        slack = (span.end_s - span.start_s) / 10  # times from other machines are known only by when they arrived
        if (lane := next((lane for lane in lanes if lane[-1][0].end_s <= span.start_s + slack), None)) is None:
            lanes.append(lane := [])
        lane.append((span, index))
    return lanes


def _bar(span: TimeSpan, job: JobReport, index: int, total: float, top: int) -> str:
    taken, label = span.end_s - span.start_s, f"{job.name} for {job.target}"
    left, width = _NAMES + span.start_s * _PLOT / total, taken * _PLOT / total
    kind = "failed" if job.status == "failed" and span is job.spans[-1] else span.step
    return (
        f'<a href="#job{index}"><title>{text(label)}: {span.step}, {duration(taken)}</title>'
        f'<rect class="{kind}" x="{left:.1f}" y="{top}" width="{max(width, 2):.1f}" height="{_LANE - 2}"/>'
        f'<text class="label" x="{left + 3:.1f}" y="{top + 14}">{_cut(label, width - 4)}</text></a>'
    )


def _load_of(spans: Sequence[TimeSpan], total: float, top: int) -> str:
    """How many jobs a node was running, as a share of its most."""
    changes = [0] * (_STEPS + 1)
    for span in spans:
        changes[round(max(span.start_s, 0) / total * _STEPS)] += 1
        changes[round(span.end_s / total * _STEPS)] -= 1
    most = max(running := list(accumulate(changes))) or 1
    steps = "".join(f"V{top + _LANE * (1 - count / most):.0f}h{_PLOT / _STEPS:g}" for count in running[:-1])
    outline = f"M{_NAMES} {top + _LANE}{steps}V{top + _LANE}z"
    return f'<path class="running" d="{outline}"><title>up to {most} at once</title></path>'


def queue_plot(samples: Sequence[tuple[float, int, int, int]], seconds: float) -> str:
    """Tasks that wait, and below them those that run, against the cores. Each half has a scale of its own."""
    total, parts = max(seconds, samples[-1][0], 1e-3), []
    for half, (label, columns) in enumerate((("waiting", {"waiting": 1}), ("running", {"running": 2, "cores": 3}))):
        most, floor = max(each[at] for each in samples for at in columns.values()), (half + 1) * (_HALF + 10) - 10
        parts.append(f'<text x="0" y="{floor - _HALF + 12}">{most:,} {"cores" if half else "tasks"}</text>')
        parts.append(f'<text class="faint" x="0" y="{floor}">{label}</text>')
        for name, at in columns.items():
            points = [(_NAMES + each[0] * _PLOT / total, floor - _HALF * each[at] / (most or 1)) for each in samples]
            line = "".join(f"L{x:.0f} {y:.0f}" for x, y in points)
            parts.append(f'<path class="{name}" d="M{points[0][0]:.0f} {floor}{line}V{floor}"/>')
    return _over_time(parts, total, 2 * _HALF + 16)


def _over_time(parts: Sequence[str], total: float, height: int) -> str:
    power = 10.0 ** math.floor(math.log10(total / 4))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if total <= 10 * power * multiple)
    axis = [
        f'<line x1="{x:.1f}" x2="{x:.1f}" y2="{height}"/>'
        f'<text class="faint" x="{x - 4:.1f}" y="{height + 14}">{at:g} s</text>'
        for at, x in ((tick * step, _NAMES + tick * step * _PLOT / total) for tick in range(int(total / step) + 1))
    ]
    return f'<svg class="timeline" viewBox="0 0 {_NAMES + _PLOT + 40} {height + 20}">{"".join([*axis, *parts])}</svg>'


def _rows(stages: Sequence[StageInfo]) -> list[list[str]]:
    """Each stage lies just above its first consumer, and over the middle of its consumers."""
    consumers: dict[str, list[str]] = {stage["name"]: [] for stage in stages}
    heights: dict[str, int] = {}
    for stage in reversed(stages):
        heights[stage["name"]] = 1 + max((heights[name] for name in consumers[stage["name"]]), default=-1)
        for name in stage["reads"]:
            consumers[name].append(stage["name"])
    rows: list[list[str]] = [[] for _ in range(max(heights.values()) + 1)]
    for name in consumers:
        rows[heights[name]].append(name)
    offsets: dict[str, float] = {}
    for row in rows:
        row.sort(key=lambda name: sum(offsets[each] for each in consumers[name]) / max(len(consumers[name]), 1))
        offsets |= {name: at - len(row) / 2 for at, name in enumerate(row)}
    return rows[::-1]


def stage_graph(
    stages: Sequence[StageInfo], funcs: Sequence[Mapping[str, Any]], thumbnails: Mapping[str, Picture]
) -> str:
    """`funcs` are those of a profile, if there is one. Each box is filled by its share of the time."""
    rows, timed = _rows(stages), {func["name"]: func for func in funcs[1:]}
    box = _ILLUSTRATED_BOX if thumbnails else _PLAIN_BOX
    column, pitch = box.width + 16, box.height + 26
    width = max(map(len, rows)) * column + 2 * _BOW
    places: dict[str, tuple[float, float]] = {
        name: (width / 2 + (at - (len(row) - 1) / 2) * column, 2 + depth * pitch)
        for depth, row in enumerate(rows)
        for at, name in enumerate(row)
    }
    edges, boxes = [], []
    for stage in stages:
        x, y = places[stage["name"]]
        for name in stage["reads"]:
            (x0, y0), side = places[name], 1 if places[name][0] + x >= width else -1
            if y - y0 > pitch:
                x0, y0, x1, y1 = x0 + side * box.width / 2, y0 + box.height / 2, x + side * box.width / 2, y + 10
                bow = side * min(_BOW + 20, 15 + (y - y0) / 6)
                edges.append(f'<path d="M{x0} {y0}C{x0 + bow:.0f} {y0 + 20} {x1 + bow:.0f} {y1 - 20} {x1} {y1}"/>')
            else:
                edges.append(f'<path d="M{x0} {y0 + box.height}C{x0} {y - 12} {x} {y - 16} {x} {y}"/>')
        boxes.append(_stage(stage, x - box.width / 2, y, box, timed.get(stage["name"]), thumbnails.get(stage["name"])))
    height = (len(rows) - 1) * pitch + box.height + 4
    size = f'viewBox="0 0 {width} {height}" width="{width}" style="min-width: {0.7 * width:.0f}px"'
    return f'<svg class="graph" {size}>{"".join(edges + boxes)}</svg>'


def _stage(
    stage: StageInfo, left: float, top: float, box: _Box, func: Mapping[str, Any] | None, thumbnail: Picture | None
) -> str:
    about = "{name}: {type}; {place}".format(**stage)
    lines = [("name", stage["name"]), ("faint", stage["place"])]
    if func:
        lines[1] = "", f"{duration(func['seconds'])}, {func['share']:.0%}"
    frame, image, indent = f'x="{left}" y="{top}" height="{box.height}" rx="4"', "", 0
    if thumbnail:
        lines += [("" if func else "faint", stage["type"]), ("", thumbnail["range"])]
        about = "; ".join(filter(None, (about, extents(thumbnail["extents"]), thumbnail["range"], thumbnail["note"])))
    if thumbnail and thumbnail["url"]:
        place = f'x="{left + 4}" y="{top + 4}" width="{_THUMBNAIL}" height="{box.height - 8}"'
        image, indent = f'<image {place} href="{escape(thumbnail["url"])}"/>', _THUMBNAIL + 4
    middle, first = left + (indent + box.width) / 2, top + box.height / 2 - 7.5 * len(lines) + 12
    texts = "".join(
        f'<text class="{style}" x="{middle}" y="{first + 15 * at}">{_cut(words, box.width - indent - 6)}</text>'
        for at, (style, words) in enumerate(lines)
    )
    filled = f'x="{left + indent}" y="{top}" width="{(box.width - indent) * func["share"]:.1f}"' if func else ""
    share = filled and f'<rect class="share" {filled} height="{box.height}" rx="4"/>'
    kind = stage["place"].partition(" ")[0]
    outline = f'<title>{text(about, 600)}</title><rect {frame} width="{box.width}"/>'
    return f'<g class="{kind}">{outline}{share}{image}{texts}</g>'
