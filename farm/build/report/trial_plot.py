"""A search's trials as an SVG: a dot for each, and a line for the best so far."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import starmap

from farm.units import duration, scaled

_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 10, 470, 140
_TALLEST = 2.0  # times the first cost; slower trials lie along the top


def trial_plot(costs: Sequence[float | None], unit: str) -> str:
    """`costs` are in the order of the trials, with None for each that failed."""
    passed = [(at, cost) for at, cost in enumerate(costs) if cost]
    least = min(cost for _, cost in passed)
    most = max(min(max(cost for _, cost in passed), _TALLEST * passed[0][1]), 1.01 * least)

    def point(at: int, cost: float) -> tuple[int, int]:
        height = (min(cost, most) - least) / (most - least)
        return round(_LEFT + _WIDTH * at / max(len(costs) - 1, 1)), round(_TOP + _HEIGHT * (1 - height))

    best, steps = passed[0][1], []
    for at, cost in passed:
        steps += [point(at, best), point(at, best := min(best, cost))]
    dots = "".join('<circle cx="{}" cy="{}" r="2.5"/>'.format(*each) for each in dict.fromkeys(starmap(point, passed)))
    levels = [(point(0, cost)[1], duration(cost) if unit == "s" else scaled(cost)) for cost in (least, most)]
    rules = "".join(f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y}" y2="{y}"/>' for y, _ in levels)
    labels = [(_LEFT - 8, y + 4, words) for y, words in levels]
    labels.append((_LEFT + _WIDTH, _TOP + _HEIGHT + 20, "each trial in order, and the best so far"))
    texts = "".join(f'<text class="faint" x="{x}" y="{y}" text-anchor="end">{words}</text>' for x, y, words in labels)
    line = " ".join(f"{x},{y}" for x, y in dict.fromkeys(steps))
    return (
        f'<svg class="trials" role="img" aria-label="The best cost against trials" '
        f'viewBox="0 0 {_LEFT + _WIDTH + 10} {_TOP + _HEIGHT + 26}">'
        f'{rules}{dots}{texts}<polyline points="{line}"/></svg>'
    )
