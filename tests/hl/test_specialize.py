"""What a specialization's condition tells the compiler."""

import numpy as np
import pytest

from farm import hl

x, c = hl.vars("x c")


@pytest.mark.parametrize("is_near", [True, False])
def test_a_producer_covers_only_what_the_chosen_case_reads(is_near):
    source, near = hl.ImageParam(hl.Int(32), 1), hl.Param(hl.Bool(), "near", is_near)
    doubled, out = hl.Func(), hl.Func()
    doubled[x] = source[x] * 2
    out[x] = hl.select(near, doubled[x], doubled[x + 100])
    doubled.compute_root()
    out.specialize(near)
    given = hl.Buffer(np.arange(5, dtype=np.int32))
    given.set_min([0 if is_near else 100])
    source.set(given)
    assert np.asarray(out.realize([5])).tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("channels", [3, 4, 5])
def test_a_condition_fixes_an_extent_or_a_factor(channels):
    factor, f, out = hl.Param(hl.Int(32), "factor", 2), hl.Func(), hl.Func()
    f[c, x] = c * 10 + x
    out[c, x] = f[c, x] + f[c, x + 1]
    f.compute_at(out, x)
    extent = out.output_buffer().dim(0).extent()
    out.specialize(extent == 3).unroll(c)
    out.specialize(extent == 4).vectorize(c)
    out.specialize(factor == 2).vectorize(c, factor)
    xs, cs = np.mgrid[:6, :channels]
    np.testing.assert_array_equal(np.asarray(out.realize([channels, 6])), 20 * cs + 2 * xs + 1)


def test_a_producer_within_a_case_that_never_reads_it_does_not_run(capsys):
    wanted, f, out = hl.Param(hl.Bool(), "wanted", False), hl.Func(), hl.Func()
    f[x] = hl.print(x)
    out[x] = hl.select(wanted, f[x], 7)
    f.compute_at(out, hl.Var.outermost())
    out.specialize(wanted)
    assert (np.asarray(out.realize([2])).tolist(), capsys.readouterr().out) == ([7, 7], "")
    wanted.set(True)
    assert (np.asarray(out.realize([2])).tolist(), capsys.readouterr().out) == ([0, 1], "0\n1\n")
