"""A slice of `python -m fuzz gradients`, and faults that it must find."""

import pytest

from farm.compiler.autodiff import backward, folds, inversion, rules, scans
from farm.compiler.ir.expr import TRUE, ZERO
from fuzz.gradients.check import Way, check
from fuzz.gradients.pipelines import generate


def outcomes(way, count):
    return (check(generate(5, number, 850 if way is Way.REFERENCE else 600).script, way) for number in range(count))


@pytest.mark.parametrize(("way", "count"), [(Way.REFERENCE, 40), (Way.AUTOSCHEDULED, 2), (Way.FUNCS, 1)])
def test_gradients_match_finite_differences(way, count):
    found = list(outcomes(way, count))
    assert [each.detail for each in found if each.kind == "failed"] == []
    assert sum(each.kind == "passed" for each in found) >= 0.8 * count


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (rules, "_one_minus", lambda e: e),
        (inversion, "inside", lambda index, span: TRUE),
        (folds.Fold, "outside", lambda self, span, step: (span.low, ZERO)),
        (scans, "_lags", lambda steps, tracks: {}),
        (backward, "replayed", lambda steps: backward.Reversal([], steps.totals)),
    ],
    ids=["a rule", "a gather's limits", "a boundary", "a scan", "a replay"],
)
def test_a_planted_fault_is_found(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    assert any("does not match finite differences" in each.detail for each in outcomes(Way.REFERENCE, 200))
