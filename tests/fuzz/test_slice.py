"""A seeded slice of the long run."""

import os

import pytest

from fuzz.campaign import Campaign
from fuzz.generate import autoscheduled
from fuzz.subjects import HALIDE, HOST, unavailable

TARGETS = ("x86-64-linux-sse41", "arm-64-linux", "arm-32-linux", "wasm-32-wasmrt-wasm_simd128", "hexagon-32-noos-hvx")


def require_clean(tally):
    assert not tally.failures, "\n".join(f"{f.outcome.kind}: {f.outcome.detail}\n{f.script}" for f in tally.failures)
    assert tally.kinds["passed"] > tally.kinds["skipped"]


def test_the_host():
    require_clean(Campaign(seed=1, subject=HOST, shrinks_per_reason=0).run(range(120)))


def test_the_autoscheduler_and_the_tuners_mutations():
    require_clean(Campaign(seed=1, subject=HOST, shrinks_per_reason=0, make_case=autoscheduled).run(range(12)))


@pytest.mark.parametrize("target", TARGETS)
def test_other_targets(target):
    if (problem := unavailable(target)) and not os.environ.get("CI"):
        pytest.skip(problem)
    require_clean(Campaign(seed=2, subject=target, shrinks_per_reason=0).run(range(5)))


def test_halide_agrees_with_the_reference():
    """This checks our front end and the reference together. Halide refuses a few cases, which proves nothing."""
    tally = Campaign(seed=3, subject=HALIDE, shrinks_per_reason=0).run(range(20))
    assert tally.kinds["passed"] >= 12 and not tally.kinds["wrong value"]
