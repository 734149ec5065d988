"""The page of a build that has a pass, a finding and two kinds of mismatch, as Chromium shows it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.browser import posted_by
from tests.report.conftest import ramp

RED = [230, 30, 30]
HOSTILE = "<script>x</script>"
INVERT = f"""\
import halide as hl

@hl.generator()
class invert:
    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        x, y = hl.vars("x y")
        tripled = hl.Func("{HOSTILE}")
        tripled[x, y] = hl.u16(self.src[x, y]) * 3
        self.dst[x, y] = hl.u8(255 - tripled[x, y] // 3)
        self.dst.compute_root().parallel(y)
"""
# From x = 8, each lane reads its neighbour too early.
RACE = (
    "r = hl.RDom([(8, 16)]); self.dst[r.x, y] = self.dst[r.x - 1, y] // 2 + self.dst[r.x, y] // 2; "
    "self.dst.update().allow_race_conditions().vectorize(r.x, 16)"
)


@pytest.fixture(scope="module")
def shown(need, new_workspace):
    need(shutil.which("chromium"), "chromium")
    space, sample = new_workspace(), {"inputs": {"src": "ramp.png"}}
    Image.fromarray(ramp()).save(space.folder / "ramp.png")
    space.write("invert.py", INVERT)
    space.generator("wraps", "self.src[x, y]", then="self.dst[x, y] = (self.src[x, y] + self.src[x, y]) // 2")
    space.generator("races", then=RACE)
    space.generator("differs")
    space.write("checks.py", "def plus(src):\n    dst = src + 1\n    dst[:, 48:] = 0\n    return dst\n")
    differs = {"source": "differs.py", "expect": "checks.py:plus", **sample}
    space.manifest({"source": "invert.py", **sample}, {"source": "wraps.py", **sample}, "races", differs)
    space.build(status=1)
    jobs = space.build(status=1)  # so that the pictures of those that pass come from the cache
    assert [job["status"] for job in jobs.values()] == ["cached", "cached", "failed", "failed"]
    shutil.copy(Path(__file__).with_name("probe.html"), space.folder / "farm-out")
    found = posted_by(space.folder / "farm-out", "probe.html")
    return found | {"jobs": {job["name"]: job for job in found["jobs"]}, "report": jobs}


def grey_ends(row):
    return row[0][0], row[-1][0]


def test_it_fits_and_is_legible_in_light_and_dark_and_asks_for_nothing(shown):
    light, dark = shown["views"]
    assert light["ground"] > 0.9 and dark["ground"] < 0.1
    for view in shown["views"]:
        assert view["contrast"] >= 4.5 and (view["overflow"], view["requests"]) == (0, [])
        assert "img" in view["tags"] and "script" not in view["tags"]


def test_a_pass_shows_its_samples_stages_advice_and_files(shown):
    job, reported = shown["jobs"]["invert"], shown["report"]["invert"]
    assert {name: grey_ends(row) for name, row in job["images"].items()} == {"src": (10, 199), "dst": (245, 56)}
    ranges = {name: stage["range"] for name, stage in job["stages"].items()}
    assert ranges == {"src": "10 to 199", HOSTILE: "30 to 597", "dst": "56 to 245"}
    assert grey_ends(job["stages"][HOSTILE]["row"]) == (0, 255)
    assert "invert.py:12: dst has a scalar inner loop" in job["text"] and "64\N{MULTIPLICATION SIGN}48" in job["text"]
    sizes = {Path(each["path"]).name: each["bytes"] for each in reported["artifacts"]}
    assert "invert.so" in sizes and sizes.items() <= shown["links"].items()


def test_failures_come_first_and_then_findings(shown):
    assert [(name, job["open"]) for name, job in shown["jobs"].items()] == [
        *(("races", True), ("differs", True), ("wraps", True), ("invert", False))
    ]
    (finding,) = shown["report"]["wraps"]["check"]["findings"]
    assert all(
        words in shown["jobs"]["wraps"]["text"] for words in ("wraps.py:13", finding["what"][1:], finding["fix"])
    )


def test_a_failed_check_marks_where_it_differs(shown):
    images, width = shown["jobs"]["races"]["images"], shown["report"]["races"]["check"]["sizes"][-1]["dst"][0]
    is_red = (np.abs(np.array(images["where they differ"]) - RED) < 10).all(axis=1)
    columns = np.flatnonzero(is_red) * width // is_red.size
    assert 9 <= columns.min() < columns.max() < 24
    assert images["got"] != images["should be"]


def test_an_unmet_expectation_marks_where_it_differs(shown):
    job = shown["jobs"]["differs"]
    is_red = (np.abs(np.array(job["images"]["where they differ"]) - RED) < 10).all(axis=1)
    assert not is_red[: is_red.size * 3 // 4].any() and is_red[is_red.size * 3 // 4 :].mean() > 0.9
    assert (job["images"]["got"][-1], job["images"]["should be"][-1]) == ([200] * 3, [0] * 3)
    assert "checks.py:plus" in job["text"]
