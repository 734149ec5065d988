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
