"""Moves and shrinks the outputs until they read no more of an input than there is."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from farm.build.layout import Region, region_of
from farm.build.queries import Queries
from farm.build.sizes import Refused

Regions = dict[str, Region]

_WIDEST_STENCIL = 16
_MOST_STEPS = 40


def fit_inside(
    queries: Queries, name: str, inputs: Mapping[str, Region], outputs: Regions, measured: Collection[tuple[str, int]]
) -> Regions:
    """`measured` are the (buffer, dimension) pairs whose size the algorithm reads, as a boundary condition does."""
    have = region_of(queries.layout.settle({**inputs, **outputs})[name])
    # Behind a boundary condition any size would do, so ask how far the reads would go in a far larger input.
    is_clamped = [(name, index) in measured and extent > _WIDEST_STENCIL for index, (_, extent) in enumerate(have)]
    roomy = tuple((start, extent * (8 if is_clamped[index] else 1)) for index, (start, extent) in enumerate(have))

    def reads(outputs: Regions, index: int) -> tuple[int, int]:
        return queries.query(queries.layout.settle({**inputs, name: roomy, **outputs}))[name][index]

    def drives(dim: int, index: int) -> bool:
        try:
            return reads(_changed(outputs, dim, 0, 0.5), index) != reads(outputs, index)
        except Refused:
            return False

    for index, (start, extent) in enumerate(have):
        # After a transpose it is another dimension of the outputs that sets how much is read.
        dims = sorted(range(max(map(len, outputs.values()))), key=lambda dim: dim != index)
        for _ in range(_MOST_STEPS):
            first, count = reads(outputs, index)
            overshoot = first + count - (start + extent + _WIDEST_STENCIL * is_clamped[index])
            if (first >= start and overshoot <= 0) or not (dims := [dim for dim in dims if drives(dim, index)][:1]):
                break
            shift, factor = (start - first, 1.0) if first < start else (0, (start + extent - first) / count)
            outputs = _changed(outputs, dims[0], shift, factor)
    return outputs


def _changed(outputs: Regions, dim: int, shift: int, factor: float) -> Regions:
    def side(start: int, extent: int) -> tuple[int, int]:
        return start + shift, max(1, min(round(extent * factor), extent - (factor < 1)))

    return {
        name: tuple(side(*each) if index == dim else each for index, each in enumerate(region))
        for name, region in outputs.items()
    }
