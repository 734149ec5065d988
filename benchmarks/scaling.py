"""How the time and memory of compiling grow with a pipeline: python -m benchmarks.scaling [NAME ...]"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from benchmarks.isolation import MeasurementError, in_new_process
from benchmarks.memory import peak_growth
from farm import hl

MOST_GROWTH = 15  # for ten times the size
PLACES = ("inlined", "root", "parallel", "clamped", "tiled", "sliding", "nested")


def _source() -> tuple[Any, Any, Any]:
    return hl.ImageParam(hl.UInt(16), 2, "source"), hl.Var("x"), hl.Var("y")


def deep_expression(depth: int) -> tuple[Any, Any]:
    source, x, y = _source()
    value = source[x, y]
    for level in range(depth):
        value = hl.select(value > level, value * 3 + source[x + 1, y], value ^ level)
    output = hl.Func("output")
    output[x, y] = value
    return source, output.vectorize(x, 8)


def long_sum(terms: int) -> tuple[Any, Any]:
    source, x, y = _source()
    output = hl.Func("output")
    output[x, y] = sum(source[x + term % 71, y + term // 71] * (term % 251 + 1) for term in range(terms))
    return source, output


def chain(place: str, stages: int) -> tuple[Any, Any]:
    """Stencils along x and y in turn, leaving out those that would double the work at each stage."""
    source, x, y = _source()
    funcs: list[Any] = [source]
    for stage in range(stages):
        last, func = funcs[-1], hl.Func(f"stage{stage}")
        if place == "clamped":
            last = hl.BoundaryConditions.repeat_edge(last, [(0, source.width()), (0, source.height())])
        down = 0 if place == "nested" else stage % 2
        other = source[x, y] if place == "inlined" else last[x + 1 - down, y + down]
        func[x, y] = (last[x, y] * 3 + other) ^ stage
        funcs.append(func)
    output, inner_x, inner_y = funcs[-1], hl.Var("inner_x"), hl.Var("inner_y")
    if place in ("tiled", "clamped"):
        output.tile(x, y, inner_x, inner_y, 256, 64).vectorize(inner_x, 8)
    else:
        output.vectorize(x, 8)
    for func, consumer in pairwise(funcs[1:]):
        if place == "root":
            func.compute_root().vectorize(x, 8)
        elif place == "parallel":
            func.compute_root().vectorize(x, 8).parallel(y)
        elif place in ("tiled", "clamped"):
            func.compute_at(output, x).vectorize(x, 8)
        elif place == "sliding":
            func.store_root().compute_at(output, y).vectorize(x, 8)
        elif place == "nested":
            func.compute_at(consumer, y).vectorize(x, 8)
    return source, output


# Each with its larger size. It is also measured at a tenth of that.
PIPELINES: dict[str, tuple[Callable[[int], tuple[Any, Any]], int]] = {
    "deep": (deep_expression, 200),
    "sum": (long_sum, 5000),
    **{place: (partial(chain, place), 300) for place in PLACES},
}


def measure(name: str, size: int) -> tuple[float, int]:
    """Processor seconds and bytes, from the first definition to machine code, with the compiler already loaded."""

    def build(size: int) -> None:
        source, output = PIPELINES[name][0](size)
        output.compile_to_callable([source])

    build(2)  # the runtime comes from the cache
    os.environ["FARM_CACHE"] = os.devnull
    build(2)  # and now LLVM has certainly run
    started = time.process_time()
    memory = peak_growth(lambda: build(size))
    return time.process_time() - started, memory


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(PIPELINES)}")
    names = parser.parse_args().names or list(PIPELINES)
    if unknown := [name for name in names if name not in PIPELINES]:
        parser.error(f"there is no pipeline {unknown[0]!r}. Choose from {', '.join(PIPELINES)}")
    print("| pipeline | sizes | seconds | growth | MB | growth |\n| --- | --: | --: | --: | --: | --: |")
    failed = []
    for name in names:
        sizes = (PIPELINES[name][1] // 10, PIPELINES[name][1])
        try:
            (short, few), (long, many) = (in_new_process(measure, name, size) for size in sizes)
        except MeasurementError as error:
            failed.append(f"{name} failed: {error}")
            continue
        times = f"{short:.2f}, {long:.2f} | {long / short:.1f}"
        print(f"| {name} | {sizes[0]}, {sizes[1]} | {times} | {few / 1e6:.1f}, {many / 1e6:.1f} | {many / few:.1f} |")
        if name not in ("deep", "sum") and max(long / short, many / few) > MOST_GROWTH:
            failed.append(f"{name} grew more than {MOST_GROWTH} times.")
    print(*failed, sep="\n", end="\n" * bool(failed), file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
