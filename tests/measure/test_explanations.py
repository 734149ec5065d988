import numpy as np
import pytest

from farm import hl
from farm.measure import explain

x, y, c, xi, yi = hl.vars("x y c xi yi")


def blur():
    """Vectorised and parallel, with its first stage left to place."""
    src, across, out = hl.ImageParam(hl.Float(32), 2, "src"), hl.Func("across"), hl.Func("out")
    edge = hl.BoundaryConditions.repeat_edge(src)
    across[x, y] = (edge[x - 1, y] + edge[x, y] + edge[x + 1, y]) / 3
    out[x, y] = (across[x, y - 1] + across[x, y] + across[x, y + 1]) / 3
    return src, across, out.split(y, y, yi, 32).parallel(y).vectorize(x, 8)


def warnings(out):
    return {(each.kind, each.func): each.message for each in explain(out).warnings}


def test_a_good_schedule_gets_no_warning():
    _, across, out = blur()
    across.store_at(out, y).compute_at(out, yi).vectorize(x, 8)
    assert warnings(out) == {}


def test_recomputation_is_counted_inline_and_in_a_loop():
    _, across, out = blur()
    assert "up to 3 times. It is inlined" in warnings(out)["recomputation", across.name()]
    across.compute_at(out, yi).vectorize(x, 8)
    assert list(warnings(out).values()) == [
        f"Each point of {across.name()} is computed up to 3 times. Compute or store it further out."
    ]


def test_reading_each_point_of_an_inlined_func_once_is_no_recomputation():
    _, across, _ = blur()
    half = hl.Func()
    half[x, y] = sum(across[2 * x + i, 2 * y + j] for i in range(2) for j in range(2))
    assert warnings(half.vectorize(x, 8).parallel(y)) == {}


def test_scalar_and_serial_work_is_named():
    _, across, out = blur()
    across.compute_root()
    assert set(warnings(out)) == {("scalar", across.name()), ("serial", across.name())}
    assert explain(out).warnings[0].where.startswith(f"{__file__}:")
    assert "No loop is parallel" in warnings(out.serial(y))["serial", out.name()]


def test_a_gather_is_told_from_a_short_stride():
    src, turned, halved = hl.ImageParam(hl.Float(32), 2, "src"), hl.Func(), hl.Func()
    turned[x, y], halved[x, y] = src[y, x], src[2 * x, y] + src[x // 2, y]
    assert f"gathers from {src.name()}" in warnings(turned.vectorize(x, 8).parallel(y))["gather", turned.name()]
    assert warnings(halved.vectorize(x, 8).parallel(y)) == {}


def test_a_window_that_does_not_slide_says_why():
    rows, out = hl.Func(), hl.Func()
    rows[x, y] = x * y
    out[x, y] = rows[x + y, y] + rows[x + y, y + 1]
    rows.store_root().compute_at(out, y)
    assert "moves in more than one dimension" in warnings(out)["sliding", rows.name()]


@pytest.mark.parametrize(
    ("schedule", "smallest"),
    [
        (lambda f: f, [1, 1, 1]),
        (lambda f: f.tile(x, y, xi, yi, 24, 5).vectorize(xi, 8), [24, 5, 1]),
        (lambda f: f.vectorize(x, 16, hl.TailStrategy.GuardWithIf).bound(c, 0, 3), [1, 1, 3]),
        (lambda f: f.split(y, y, yi, 7, hl.TailStrategy.RoundUp), [1, 7, 1]),
        (lambda f: f.output_buffer().dim(0).set_extent(f.output_buffer().dim(0).extent() // 6 * 6), [6, 1, 1]),
    ],
)
def test_the_smallest_output_is_the_least_that_runs(schedule, smallest, tmp_path):
    out = hl.Func("out")
    out[x, y, c] = x + y + c
    schedule(out)
    assert explain(out).smallest == {out.name(): smallest}
    out.compile_to_header(str(tmp_path / "f.h"), [], "f")
    assert f"that the schedule accepts is {' x '.join(map(str, smallest))}\n" in (tmp_path / "f.h").read_text()
    out.realize(hl.Buffer(np.zeros(smallest[::-1], np.int32)))
    for less in (smallest - row for row in np.eye(3, dtype=int) if smallest @ row > 1):
        with pytest.raises(hl.HalideError):
            out.realize(hl.Buffer(np.zeros(less[::-1], np.int32)))


def test_a_smallest_extent_that_depends_on_a_parameter_is_left_open():
    out = hl.Func()
    out[x, y] = x + y
    out.split(y, y, yi, hl.Param(hl.Int(32), "rows", 4), hl.TailStrategy.ShiftInwards)
    assert f"The smallest {out.name()} is 1x?." in str(explain(out))
