"""No way of factoring a reduction changes its result."""

import numpy as np
import pytest

from farm import hl

x, u, v, ui = hl.vars("x u v ui")
ro, ri, rf = hl.RVar("ro"), hl.RVar("ri"), hl.RVar("rf")
# Few distinct values, so that ties are common. The domain covers all of it, so a stray read is an error.
DATA = np.random.default_rng(0).integers(1, 6, (3, 5, 7), dtype=np.int32)


def _argmin(f, e, r):
    better = e < f[x][0]
    return hl.min(f[x][0], e), hl.select(better, r.x, f[x][1]), hl.select(better, r.y, f[x][2])


def _saturated(f, e, r):
    return hl.select(f[x] > 255 - hl.u8(e * 2), hl.u8(255), f[x] + hl.u8(e * 2))


def _complex_product(f, e, r):
    a, b, c = f[x][0], f[x][1], hl.u32(e)
    return a * c - b * 2, a * 2 + b * c


# The initial value, and the update from the Func, a sample and the domain.
REDUCTIONS = {
    "sum": (7, lambda f, e, r: f[x] + e * r.x),
    "difference": (7, lambda f, e, r: f[x] - e),
    "wrapped product": (hl.u16(3), lambda f, e, r: f[x] * hl.u16(2 * e + 1)),
    "maximum": (hl.f32(-9), lambda f, e, r: hl.max(f[x], -hl.f32(e + r.y))),
    "parity": (hl.Expr(True), lambda f, e, r: f[x] ^ (e > 2)),
    "conditional sum": (1, lambda f, e, r: hl.select(e > 2, f[x] + e, f[x])),
    "saturating add": (hl.u8(40), lambda f, e, r: hl.saturating_add(f[x], hl.u8(e * 2))),
    "saturating select": (hl.u8(40), _saturated),
    "argmin": ((9, -1, -1), _argmin),
    "last match": (-1, lambda f, e, r: hl.select(e == 2, r.x + 10 * r.y, f[x])),
    "complex product": ((hl.u32(1), hl.u32(2)), _complex_product),
}

SCHEDULES = {
    "outer": lambda f, r, p: f.update().rfactor(r.y, u).compute_root().update().parallel(u),
    "inner": lambda f, r, p: f.update().rfactor(r.x, u).compute_at(f, x).update().vectorize(u, 4),
    "both, inlined": lambda f, r, p: f.update().rfactor([(r.y, u), (r.x, v)]),
    "ragged outer": lambda f, r, p: f.update().split(r.y, ro, ri, 2).rfactor(ro, u).compute_root(),
    "ragged inner": lambda f, r, p: f.update().split(r.x, ro, ri, p).rfactor(ri, u).compute_root().unroll(u, 2),
    "fused": lambda f, r, p: f.update().fuse(r.x, r.y, rf).split(rf, ro, ri, 8).rfactor(ro, u).compute_at(f, x),
    "twice": lambda f, r, p: f.update().rfactor(r.y, u).compute_root().update().rfactor(r.x, v).compute_root(),
}


def _results(reduction, schedule, parameters=(3,), restricted=False):
    initial, update = REDUCTIONS[reduction]
    image, p, f = hl.ImageParam(hl.Int(32), 3, "image"), hl.Param(hl.Int(32), "p"), hl.Func("f")
    image.set(hl.Buffer(DATA))
    r = hl.RDom([(image.left(), image.width()), (0, image.height())])
    if restricted:
        r.where((r.x + r.y > p) & (image[r.x, r.y, 0] != 3))
    f[x] = initial
    f[x] = update(f, image[r.x, r.y, x], r)
    f[1] = f[2]
    schedule(f, r, p)
    results = []
    for value in parameters:
        p.set(value)
        buffers = f.realize([3])
        results.append([np.asarray(each).tolist() for each in (buffers if f.outputs() > 1 else [buffers])])
    return results


def _unscheduled(f, r, p):
    pass


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_result_is_kept(reduction, schedule):
    restricted = len(reduction + schedule) % 3 == 0
    expected = _results(reduction, _unscheduled, restricted=restricted)
    assert _results(reduction, SCHEDULES[schedule], restricted=restricted) == expected


def _in_the_second_of_three(f, r, p):
    f.update().specialize(p == 1).unroll(r.x, 2)
    f.update().specialize(p < 3).split(r.x, ro, ri, 4).rfactor(ri, u).compute_root().vectorize(u, 4)
    f.update().specialize(p < 4).parallel(x)
    f.update().specialize(p < 5)
    f.update().specialize_fail("p is too large")


def _in_one_and_in_the_rest(f, r, p):
    special = f.update().specialize(p == 1)
    f.update().rfactor(r.y, u).compute_at(f, x)
    special.rfactor(r.x, u).compute_at(f, x)
    f.update().specialize(p == 2).unroll(r.y, 2)


@pytest.mark.parametrize("schedule", [_in_the_second_of_three, _in_one_and_in_the_rest])
@pytest.mark.parametrize("reduction", ["sum", "argmin"])
def test_specializations_are_factored_apart(reduction, schedule):
    assert _results(reduction, schedule, (1, 2, 3, 4)) == _results(reduction, _unscheduled, (1, 2, 3, 4))


def test_a_failing_specialization_still_fails():
    with pytest.raises(hl.HalideError, match="p is too large"):
        _results("sum", _in_the_second_of_three, (5,))


@pytest.mark.parametrize(
    ("update", "says"),
    [(lambda f, e: e - f[x], "associativ"), (lambda f, e: f[x] * 2 + e, "associativ")],
)
def test_other_updates_are_refused_at_the_users_line(update, says):
    f, r = hl.Func("f"), hl.RDom([(0, 4)])
    f[x] = 0
    f[x] = update(f, r.x)
    with pytest.raises(hl.HalideError, match=rf"test_rfactor.py:\d+: .*{says}"):
        f.update().rfactor(r.x, u)


def test_an_assignment_that_may_be_skipped_is_refused():
    f, r, v = hl.Func("f"), hl.RDom([(0, 6), (0, 2)]), hl.Var("v")
    f[v] = 5
    f[v] = hl.select(r.x == v, r.y, hl.undef(hl.Int(32)))
    with pytest.raises(hl.HalideError, match="can't prove that its operator is associative"):
        f.update().rfactor(r.y, hl.Var("u"))
