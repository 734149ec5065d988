"""Small pipelines, each of which leans on a different part of a back end. All read `src` and write a 2-D output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from farm import hl

x, y = hl.Var("x"), hl.Var("y")


def _fixed_point(src: Any, out: Any) -> None:
    edge, across = hl.BoundaryConditions.mirror_interior(src), hl.Func("across")
    across[x, y] = hl.i16(edge[x - 1, y]) * 3 - hl.i16(edge[x + 1, y])
    out[x, y] = hl.saturating_add(hl.u8_sat((across[x, y] + across[x, y + 1]) / 3), hl.absd(edge[x, y], hl.u8(77)))
    out.vectorize(x, 32, hl.TailStrategy.GuardWithIf).parallel(y)
    across.compute_at(out, y).vectorize(x, 16)


def _floats(src: Any, out: Any) -> None:
    value = hl.f32(src[x, y]) / 64
    out[x, y] = hl.exp(value) + hl.floor(hl.sqrt(value) * 8) + hl.f32(hl.sin(hl.f64(value)))
    out.vectorize(x, 8, hl.TailStrategy.GuardWithIf)


def _shuffles(src: Any, out: Any) -> None:
    edge, table = hl.BoundaryConditions.repeat_edge(src), hl.Func("table")
    table[x] = hl.u8(x * x)
    out[x, y] = hl.select(x % 2 == 0, table[hl.i32(edge[2 * x, y])], edge[x // 2, y])
    table.compute_root().vectorize(x, 16)
    out.vectorize(x, 16, hl.TailStrategy.GuardWithIf)


def _wide_sums(src: Any, out: Any) -> None:
    r = hl.RDom([(0, 3)])
    out[x, y] = hl.sum(hl.i64(src[x + r.x, y]) * 0x1234567 * 0x7654) // (hl.i64(src[x, y]) - 100)
    out.vectorize(x, 4, hl.TailStrategy.GuardWithIf).parallel(y)


def _copy(src: Any, out: Any) -> None:
    out[x, y] = src[x + 1, y]


def _stray_read(src: Any, out: Any) -> None:
    """It breaks its promise, and reads a page past the end of its input."""
    out[x, y] = src[x, hl.unsafe_promise_clamped(y + src.dim(1).extent(), 0, 0)]


Definition = Callable[[Any, Any], None]
SOUND: dict[str, Definition] = {f.__name__[1:]: f for f in (_fixed_point, _floats, _shuffles, _wide_sums)}
COPY: Definition = _copy
STRAY_READ: Definition = _stray_read
