"""What outlives a command, and what must not: measurements, and pictures of private samples."""

import json
from dataclasses import replace

from PIL import Image

from farm.build.cache.stores import FolderStore
from farm.build.report.earlier import EarlierResults
from farm.build.report.records import ArtifactReport, JobReport
from farm.execute.check.result import Check
from farm.measure.changes import read_benchmarks
from tests.report.conftest import ramp

QUICK = ("--seconds", "0.05", "--size", "64x64")


def page(workspace):
    return (workspace.folder / "farm-out/report.html").read_text()


def test_measurements_last_as_long_as_the_library_and_never_pass_for_new(workspace):
    workspace.generator("add")
    workspace.manifest("add")
    timed = workspace.build(*QUICK, verb="bench")["add"]
    assert "earlier" not in timed and "earlier" not in page(workspace)

    profiled, report = workspace.build(*QUICK, verb="profile")["add"], workspace.folder / "farm-out/report.json"
    (kept,) = profiled["earlier"].values()
    assert kept == timed["bench"] | {"measured_at": kept["measured_at"]} == read_benchmarks(report)["add", "host"]
    assert "bench" not in profiled and "run_s" not in profiled["timings"]
    assert json.loads(report.read_text()) == workspace.report
    assert 'Timing <span class="tag">earlier: ' in page(workspace) and "<h3>Profile</h3>" in page(workspace)

    workspace.generator("add", value="2")
    assert "earlier" not in workspace.build("--no-check")["add"] and "earlier" not in page(workspace)


def test_only_results_that_describe_the_library_are_kept(tmp_path):
    files, results = (ArtifactReport("static", "host/a.a", "0" * 64, 1),), EarlierResults(tmp_path / "kept")
    facts = ("a", "host", "built", None, "node", "manual", "a.py", {}, files, Check("passed"), {}, (), "", (), "")
    job = JobReport(*facts, arguments=[{"name": "dst"}])
    timed = {"status": "timed", "output": "dst", "min_s": 1}
    results.add([replace(job, findings={"bench": timed | {"change": {"verdict": "faster"}}})])
    for findings in ({"bench": timed | {"output": "inner"}}, {"bench": {"status": "skipped"}}, {"tune": timed}):
        results.add([replace(job, findings=findings)])
    results.add([replace(job, name="other", findings={"profile": timed})])
    own, failed, elsewhere = results.of([job, replace(job, artifacts=()), replace(job, target="arm-64-linux")])
    assert (own, failed, elsewhere) == ({"bench": timed | {"measured_at": own["bench"]["measured_at"]}}, {}, {})
    assert replace(job, kept=own, findings={"bench": timed}).earlier == {}

    (tmp_path / "kept").write_bytes((tmp_path / "kept").read_bytes().replace(b'"min_s": 1', b'"min_s": 2'))
    assert results.of([job]) == [{}]


def test_pictures_stay_out_of_shared_caches_and_json(workspace, new_workspace, tmp_path):
    colleague, shared = new_workspace(), ("--shared-cache", str(tmp_path))
    for each in (workspace, colleague):
        Image.fromarray(ramp()).save(each.folder / "private.png")
        each.generator("add")
        each.manifest({"source": "add.py", "inputs": {"src": "private.png"}})
    job = workspace.build(*shared)["add"]
    assert page(workspace).count("<img ") == 2
    (entry,) = tmp_path.glob("builds/entries/*")
    own = workspace.cache / "builds/entries" / entry.name
    for private in (b"data:image", b"10 to 199"):
        assert private in own.read_bytes() and private not in entry.read_bytes() + json.dumps(job).encode()

    assert colleague.build(*shared)["add"]["status"] == "cached"
    assert "<img " not in page(colleague) and "shared cache" in page(colleague)

    store, place = FolderStore(own.parent), (own.name, sum(each["bytes"] for each in job["artifacts"]))
    assert store.private_part(*place)
    own.write_bytes(own.read_bytes()[:-100])
    assert store.private_part(*place) == b""
