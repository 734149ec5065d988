"""Data that stays small, in arithmetic whose limits would overflow."""

import numpy as np
import pytest

from farm import hl

SUMS = {
    "products in int32": lambda a, p: hl.i32(a) * hl.i32(a) + p + hl.i32(a) * hl.i32(a),
    "a difference": lambda a, p: (p - hl.i32(a) * hl.i32(a)) - hl.i32(a) * hl.i32(a) - hl.i32(hl.u16(a)) * 9,
    "a product with a parameter": lambda a, p: (hl.i32(a) * hl.i32(a) + 1) * p,
}


@pytest.mark.parametrize("value", [3, 7])
@pytest.mark.parametrize("name", SUMS)
def test_a_clamp_of_it_still_covers_what_is_read(name, value):
    data, p, x = hl.Buffer(np.zeros(4, np.int16)), hl.Param(hl.Int(32), "p", value), hl.Var("x")
    table, out = hl.Func("table"), hl.Func("out")
    table[x] = 100 + x
    out[x] = table[hl.i32(hl.clamp(SUMS[name](data[x], p), 0, 16))]
    table.compute_root()
    assert np.asarray(out.realize([4])).tolist() == [100 + value] * 4


@pytest.mark.parametrize("start", [0, 2**30 - 2, -(2**30) - 2])
def test_a_shift_of_data_and_a_coordinate_may_wrap(start):
    data, x = hl.Buffer(np.ones(1, np.uint8)), hl.Var("x")
    table, out = hl.Func("table"), hl.Func("out")
    table[x] = 100 + x
    out[x] = table[hl.clamp((x + hl.i32(data[x % 1] >> 7)) << 1, -5, 5)]
    table.compute_root()
    result = hl.Buffer(hl.Int(32), [4])
    result.set_min([start])
    out.realize(result)
    assert (
        np.asarray(result).tolist() == (100 + np.clip(np.arange(start, start + 4, dtype=np.int32) << 1, -5, 5)).tolist()
    )


WARPS = {
    "halved": lambda at, p: at // 2,
    "two thirds": lambda at, p: at * 2 // 3,
    "shifted": lambda at, p: (at << 1) // 3,
    "moved and halved": lambda at, p: (at + p) >> 1,
    "scaled by a parameter": lambda at, p: at * p // 4,
}


@pytest.mark.parametrize("name", WARPS)
def test_a_warp_needs_only_what_is_near(name):
    flow, image, x = np.arange(16, dtype=np.uint8), hl.ImageParam(hl.Int(32), 1, "image"), hl.Var("x")
    table, out = hl.Func("table"), hl.Func("out")
    table[x] = image[x]
    out[x] = table[WARPS[name](x + hl.i32(hl.Buffer(flow)[x]), hl.Param(hl.Int(32), "p", 3))]
    table.compute_root()
    image.set(hl.Buffer(np.arange(300, dtype=np.int32)))
    assert (np.asarray(out.realize([16])) == WARPS[name](flow * 2, 3)).all()
