"""The page stays small however many jobs there are, and spends its room on failures first."""

import json
import re
from dataclasses import replace

import pytest

from farm.build.report.page import page
from farm.build.report.records import ArtifactReport, JobReport, Report, TimeSpan
from farm.execute.check.result import Check

LIMIT = 5_000_000
PICTURE = {
    "name": "src",
    "url": "data:," + "x" * 50_000,
    "width": 9,
    "height": 9,
    "extents": [9],
    "range": "",
    "note": "",
}


def job(number, reads):
    def pictures():
        reads.append(number)
        return json.dumps({"inputs": [PICTURE] * 2}).encode()

    name, target = f"filter_{number // 4}", f"target-{number % 4}"
    stages = [{"name": f"f{n}", "type": "uint8", "place": "root", "reads": [f"f{n - 1}"][:n]} for n in range(8)]
    files = tuple(ArtifactReport("static", f"{target}/{name}.{suffix}", "0" * 64, 9000) for suffix in "ahso")
    facts = (
        name,
        target,
        "built",
        None,
        "node",
        "auto",
        "filter.py",
        {},
        files,
        Check("passed", runner="native"),
        {},
        (),
    )
    spans = (TimeSpan("build", f"node{number % 500}", number / 100, number / 100 + 1),)
    return JobReport(*facts, "", stages, "for y:\n" * 200, spans, pictures=pictures)


def cards(text):
    return {int(re.search(r'id="job(\d+)"', card)[1]): card for card in text.split('<details class="job')[1:]}


def test_2000_jobs_lose_pictures_first_and_the_last_ones_failure_loses_nothing():
    reads = []
    jobs = [job(number, reads) for number in range(2000)]
    jobs[-1] = replace(jobs[-1], status="failed", error="it is wrong")
    text = page(Report(30, tuple(jobs)))
    shown = cards(text)
    drawn, whole = ({at for at, card in shown.items() if mark in card} for mark in ("<img", "Loop nest"))
    assert len(text.encode()) < LIMIT and len(reads) < 40
    assert {1999} < drawn < whole < shown.keys() and next(iter(shown)) == 1999
    assert len({jobs[at].name for at in drawn}) == len(drawn)
    assert f"the pictures of {2000 - len(drawn):,} jobs" in text
    assert text.count('<span class="built">') == 1999 and text.index("filter_499") < text.index("filter_0")
    assert set(map(int, re.findall(r'<td><a href="#job(\d+)"', text))) == shown.keys()


@pytest.mark.parametrize("spread", ["names", "targets", "both"])
def test_long_texts_and_odd_grids_are_bounded_too(spread):
    long, jobs = "<\N{SNOWMAN}" * 20_000, []
    for number in range(2000):
        name, target = (f"{number}{long}" if spread in (side, "both") else "one" for side in ("names", "targets"))
        jobs.append(replace(job(number, []), name=name, target=target, status="failed", error=long, loop_nest=long))
    text = page(Report(30, tuple(jobs), tuple(f"{number}{long}" for number in range(100))))
    assert len(text.encode()) < LIMIT and "<\N{SNOWMAN}" not in text and len(cards(text)) > 20
