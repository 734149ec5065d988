import statistics
from collections import Counter

from fuzz.generate import generate
from fuzz.shrink import shrink

DIRECTIVES = """
    split tile fuse reorder rename vectorize unroll parallel compute_inline compute_root compute_at store_root store_at
    hoist_storage hoist_storage_root fold_storage reorder_storage align_storage align_bounds align_extent
    bound bound_extent bound_storage store_in specialize rfactor atomic compute_with in_ clone_in prefetch
    memoize async_ ring_buffer partition never_partition never_partition_all always_partition
""".split()  # noqa: SIM905


def test_a_seed_and_a_number_name_one_case():
    assert generate(3, 5).script() == generate(3, 5).script()
    assert len({generate(seed, number).script() for seed in range(3) for number in range(3)}) == 9


def test_cases_have_several_stages_and_use_every_directive():
    cases = [generate(0, number) for number in range(2000)]
    assert statistics.median(case.stage_count for case in cases) >= 4
    used = Counter(directive.method for case in cases for directive in case.schedule)
    assert sorted(used) == sorted(DIRECTIVES)
    extents = {extent for case in cases for run in case.runs for _, extent in run[case.outputs[-1]]}
    assert {0, 1, 7, 9, 15, 17} <= extents


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(case):
        return ".vectorize(" in case.script() and "hl.min(" in case.script()

    case = next(case for number in range(100) if fails(case := generate(0, number)) and case.stage_count > 4)
    small = shrink(case, fails)
    assert fails(small)
    assert [directive.method for directive in small.schedule] == ["vectorize"]
    assert len(small.runs) == 1 and len(small.script()) < len(case.script()) / 2
