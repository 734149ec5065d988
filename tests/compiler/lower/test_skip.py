import numpy as np
import pytest

from farm import hl

x = hl.Var("x")


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("mode", [0, 1, 2])
def test_only_the_stages_that_the_parameters_choose_are_computed(capsys, inner, mode):
    choice, out = hl.Param(hl.Int(32), "choice"), hl.Func("out")
    base, first, second, shared = hl.funcs("base first second shared")
    base[x] = hl.print_when(x == 0, x + 1, "base")
    first[x] = base[x] * 2
    first[x] += 1
    second[x] = hl.print_when(x == 0, x * 3, "second")
    shared[x] = hl.print_when(x == 0, x * 100, "shared")
    out[x] = hl.select(choice == 0, first[x] + shared[x], choice == 1, second[x], -1) + shared[x]
    for f in (base, first, second, shared):
        f.compute_at(out, x) if inner else f.compute_root()
    choice.set(mode)
    at = np.arange(9)
    np.testing.assert_array_equal(out.realize([9]), [102 * at + 3, 3 * at, -1][mode] + 100 * at)
    printed = {line.split()[-1] for line in capsys.readouterr().out.splitlines()}
    assert printed == [{"base", "shared"}, {"second", "shared"}, {"shared"}][mode]


def test_a_memoized_stage_is_never_stored_uncomputed():
    wanted, cached, out = hl.Param(hl.Bool(), "wanted"), hl.Func("cached"), hl.Func("out")
    cached[x] = x * 7 + 5
    out[x] = hl.select(wanted, cached[x], 0)
    cached.compute_root().memoize()
    for value in (False, True):
        wanted.set(value)
        np.testing.assert_array_equal(out.realize([9]), (np.arange(9) * 7 + 5) * value)
