"""What each boundary condition costs over a padded input that needs none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from benchmarks.compilers import COMPILERS, FARM, HALIDE, Compiler
from benchmarks.isolation import in_new_process
from benchmarks.outputs import compare, poison
from benchmarks.report import Report, Row
from benchmarks.settings import Settings
from benchmarks.timing import best_times

WIDTH, HEIGHT = 8000, 6000
PADDING = 16
RADIUS = 2
CONDITIONS = ("unbounded", "constant_exterior", "repeat_edge", "repeat_image", "mirror_image", "mirror_interior")
STENCILS = ("diagonal", "box")


def run(settings: Settings) -> Report:
    report = Report("Boundary conditions", settings)
    for stencil in STENCILS:
        report.rows |= in_new_process(measure_stencil, stencil, settings)
    return report


def measure_stencil(stencil: str, settings: Settings) -> dict[str, Row]:
    width, height = (max(32, int(size * settings.scale)) for size in (WIDTH, HEIGHT))
    samples = np.random.default_rng(0).random(width + 2 * PADDING, dtype=np.float32)
    result = np.zeros(width, np.float32)
    calls = {}
    for condition in CONDITIONS:
        padding = PADDING if condition == "unbounded" else 0
        for compiler in COMPILERS:
            image = compiler.hl.Buffer(_shared_rows(samples[: width + 2 * padding], height + 2 * padding))
            image.set_min([-padding, -padding])
            compiled = _compile(compiler, stencil, condition, settings.target)
            calls[condition, compiler] = partial(compiled, image, RADIUS, _shared_rows(result, height))
        # The rows share memory, so what is compared is the last one, which touches the border.
        calls[condition, HALIDE]()
        expected = [result.copy()]
        poison([result], expected)
        calls[condition, FARM]()
        compare([result], expected)

    best = best_times(calls, replace(settings, seconds=settings.seconds * len(CONDITIONS)))
    return {
        f"{stencil}, {condition}": {
            "farm ms": best[condition, FARM] * 1e3,
            "Halide ms": best[condition, HALIDE] * 1e3,
            "speed-up": best[condition, HALIDE] / best[condition, FARM],
            "farm over unbounded": best[condition, FARM] / best["unbounded", FARM],
            "Halide over unbounded": best[condition, HALIDE] / best["unbounded", HALIDE],
        }
        for condition in CONDITIONS
    }


def _shared_rows(row: NDArray[np.float32], height: int) -> NDArray[np.float32]:
    """An image that stays in cache whatever its height, so that memory traffic hides no arithmetic."""
    return as_strided(row, (height, len(row)), (0, row.itemsize))


def _compile(compiler: Compiler, stencil: str, condition: str, target: str) -> Callable[..., None]:
    hl = compiler.hl
    image, radius = hl.ImageParam(hl.Float(32), 2, "image"), hl.Param(hl.Int(32), "radius")
    radius.set_range(0, 10)
    x, y, xi, yi = hl.vars("x y xi yi")
    source: Any = image
    if condition != "unbounded":
        exterior = (0.0,) if condition == "constant_exterior" else ()
        source = getattr(hl.BoundaryConditions, condition)(image, *exterior)
    out = hl.Func("out")
    if stencil == "diagonal":
        out[x, y] = source[x - 1, y - 1] + source[x, y] + source[x + 1, y + 1]
        out.vectorize(x, 4)
    else:
        box = hl.RDom([(-radius, 2 * radius + 1), (-radius, 2 * radius + 1)], "box")
        out[x, y] = hl.sum(source[x + box.x, y + box.y])
        out.tile(x, y, xi, yi, 8, 8).vectorize(xi, 4)
    return compiler.vouch(out.compile_to_callable([image, radius], hl.Target(target)))
