"""A seeded slice of the long run."""

import os
from collections import Counter
from dataclasses import replace

import pytest

from fuzz.campaign import Campaign
from fuzz.case import CaseDirective
from fuzz.generate import autoscheduled, everyday, generate
from fuzz.subjects import HALIDE, HOST, unavailable

TARGETS = ("x86-64-linux-sse41", "arm-64-linux", "arm-32-linux", "wasm-32-wasmrt-wasm_simd128", "hexagon-32-noos-hvx")
SVE = ("arm-64-android-sve2-vector_bits_128", "arm-64-linux-armv86a-sve2-vector_bits_512")


def require_clean(tally):
    assert not tally.failures, "\n".join(f"{f.outcome.kind}: {f.outcome.detail}\n{f.script}" for f in tally.failures)
    assert tally.kinds["passed"] > tally.kinds["skipped"]


def test_the_host():
    require_clean(Campaign(seed=1, subject=HOST, shrinks_per_reason=0).run(range(120)))


def test_the_autoscheduler_and_the_tuners_mutations():
    require_clean(Campaign(seed=1, subject=HOST, shrinks_per_reason=0, make_case=autoscheduled).run(range(12)))


def test_the_forms_that_the_autoscheduler_rewrites():
    require_clean(Campaign(seed=1, subject=HOST, shrinks_per_reason=0, make_case=everyday).run(range(1, 8)))


@pytest.mark.parametrize("target", [*TARGETS, *SVE])
def test_other_targets(target):
    if (problem := unavailable(target)) and not os.environ.get("CI"):
        pytest.skip(problem)
    require_clean(Campaign(seed=2, subject=target, shrinks_per_reason=0).run(range(5)))


def test_halide_agrees_with_the_reference(worker):
    """This checks our front end and the reference. Halide gets some schedules wrong, so they are left out."""
    kinds = Counter()
    for case in (generate(3, number) for number in range(20)):
        if any(len(func.types) > 1 and len(func.stages) > 1 for func in case.funcs):
            continue  # Halide may store one element of a Tuple before another has read its old value
        schedule = tuple(CaseDirective(func.name, "compute_root") for func in case.funcs)
        kinds[worker.check(replace(case, schedule=schedule).script(), HALIDE).kind] += 1
    assert kinds["passed"] >= 12 and not kinds["wrong value"]
