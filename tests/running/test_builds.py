"""Findings and `expect` in `farm build`."""

import numpy as np
import pytest
from PIL import Image

from farm.build.findings import reported
from farm.build.job import Job
from farm.manifest import read_manifest
from farm.project import UsageError

GREY = np.random.default_rng(0).integers(0, 256, (20, 40), np.uint8)
SAMPLED = {"source": "f.py", "inputs": {"src": "in.png"}}


@pytest.fixture(autouse=True)
def sample(workspace):
    Image.fromarray(GREY).save(workspace.folder / "in.png")


def test_a_cached_job_has_todays_lines_and_no_mark_excuses_an_overflow(workspace):
    value = "hl.u8(hl.i32(self.src[x, y]) * 20_000_000 // 3 & 1)"
    workspace.generator("f", value)
    workspace.manifest(SAMPLED, {"source": "f.py", "name": "unsampled"})
    jobs = workspace.build(status=1)
    assert "f.py:12: in dst at (1, 0), 130 * 20000000 = 2600000000 overflows int32" in jobs["f"]["error"]
    assert not (workspace.folder / "farm-out/host/f.a").exists()
    assert (jobs["unsampled"]["status"], jobs["unsampled"]["check"].get("findings")) == ("built", None)

    workspace.generator("f", value, top="\n\n")
    job = workspace.build(status=1)["f"]
    assert (job["attempts"], job["check"]["status"]) == (0, "failed")
    assert [each["location"] for each in job["check"]["findings"]] == ["f.py:14"]

    workspace.generator("f", f"{value}  # farm: meant")
    assert "overflows int32" in workspace.build(status=1)["f"]["error"]


def test_a_wrap_is_told_until_it_is_marked_and_fails_nothing(workspace):
    workspace.generator("f", "(self.src[x, y] + 200) // 2")
    workspace.manifest(SAMPLED)
    assert workspace.build()["f"]["check"]["status"] == "passed"
    assert "f.py:12: in dst at (0, 0), 95 + 200 = 295 wraps to 39 in uint8" in workspace.stderr

    workspace.generator("f", "(self.src[x, y] + 200) // 2  # farm: meant")
    job = workspace.build()["f"]
    assert (job["status"], job["check"].get("findings")) == ("cached", None)


def test_a_cxx_finding_is_placed_and_marked_by_its_funcs_name(workspace):
    lines = ["rows(x, y) = in(x, y);", "rows(x, y) += 1;", "a(x) =", "  1;  // farm: meant", "// farm: meant f3, f12"]
    workspace.write("g.cpp", "\n".join(lines))
    workspace.manifest({"source": "g.cpp"})
    (entry,) = read_manifest(workspace.folder / "pipeline.yaml").entries
    job = Job("pipeline.yaml", str(workspace.folder), entry, "g", "g", {}, entry.targets[0])
    found = [
        {"kind": "wrap", "func": func, "stage": stage, "location": "g.cpp", "undefined": False}
        for func, stage in (("rows", 1), ("a", 0), ("f12", 0), ("f1", 0))
    ]
    kept = [(each["func"], each["location"].rpartition("/")[2]) for each in reported(found, job)]
    assert kept == [("rows", "g.cpp:2"), ("f1", "g.cpp")]
    assert len(reported([each | {"undefined": True} for each in found], job)) == len(found)


def test_a_function_judges_each_target_even_if_it_is_cached(workspace):
    workspace.generator("f")
    workspace.write("checks.py", "from helper import STEP\n\ndef right(src):\n    return src + STEP\n")
    workspace.write("helper.py", "STEP = 1")
    workspace.manifest({"source": "f.py", "expect": "checks.py:right"}, targets=["host", "wasm-32-wasmrt"])
    assert [job["check"]["expect"]["status"] for job in workspace.build().values()] == ["passed"] * 2

    workspace.write("helper.py", "STEP = 2; print('stepping')")
    for job in workspace.build(status=1).values():
        assert (job["status"], job["attempts"], job["check"]["expect"]["status"]) == ("failed", 0, "failed")
        assert "against checks.py:right, 23,040 of 23,040 values of dst differ" in job["error"]
        assert job["error"].endswith("It printed:\nstepping")

    workspace.write("helper.py", "STEP = 1000")
    assert "checks.py:4: OverflowError" in workspace.build("-t", "host", status=1)["f"]["error"]


def test_a_changed_golden_file_is_noticed(workspace):
    workspace.generator("f", "0")
    entry, golden = {**SAMPLED, "expect": {"dst": "golden.png"}}, GREY.copy()
    Image.fromarray(golden).save(workspace.folder / "golden.png")
    workspace.manifest(entry)
    assert workspace.build()["f"]["check"]["expect"] == {"status": "passed", "against": "golden.png", "reason": None}

    golden[3, 7] ^= 1
    Image.fromarray(golden).save(workspace.folder / "golden.png")
    said = (
        f"1 of 800 values of dst differ. The worst is at (7, 3), where it is {GREY[3, 7]} and should be {golden[3, 7]}"
    )
    assert said in workspace.build(status=1)["f"]["error"]


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("f.py", "name a function, as in `checks.py:blur`"),
        ("g.py:right", "there is no file `g.py`. Did you mean `f.py`?"),
        ({"dst": "in.jpg"}, "Use .png or .npy"),
    ],
)
def test_a_bad_expect_is_a_mistake_in_the_manifest(workspace, expect, said):
    workspace.generator("f")
    workspace.manifest({"source": "f.py", "expect": expect})
    with pytest.raises(UsageError, match=r"pipeline.yaml:[56]: ") as raised:
        read_manifest(workspace.folder / "pipeline.yaml")
    assert said in str(raised.value)
