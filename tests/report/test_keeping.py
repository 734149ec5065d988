"""What outlives a command, and what must not: measurements, and pictures of private samples."""

import json
import zipfile

from PIL import Image

from tests.report.conftest import ramp

QUICK = ("--seconds", "0.05", "--size", "64x64")


def page(workspace):
    return (workspace.folder / "farm-out/report.html").read_text()


def test_measurements_last_as_long_as_the_library_and_never_pass_for_new(workspace):
    workspace.generator("add", then="f = hl.Func('f'); f[x, y] = hl.u8(x); self.dst[x, y] += f.compute_root()[x, y]")
    workspace.generator("other")
    workspace.manifest("add", "other")
    timed = workspace.build("-g", "add", *QUICK, verb="bench")["add"]
    assert "earlier" not in timed and "earlier" not in page(workspace)
    workspace.build("-g", "other", "--no-check")  # its report does not list `add`

    profiled = workspace.build("-g", "add", *QUICK, verb="profile")["add"]
    (kept,) = profiled["earlier"].values()
    assert kept == timed["bench"] | {"measured_at": kept["measured_at"]}
    assert "bench" not in profiled and "run_s" not in profiled["timings"]

    alone = workspace.build("-g", "add", "--func", "f", "--compare", "farm-out/report.json", *QUICK, verb="bench")[
        "add"
    ]
    assert (list(alone["earlier"]), alone["bench"]["change"]["verdict"]) == (["profile"], "none")
    assert "ran with output dst before" in alone["bench"]["change"]["reason"]

    jobs = workspace.build("--no-check")
    assert json.loads((workspace.folder / "farm-out/report.json").read_text()) == workspace.report
    assert jobs["add"]["earlier"]["bench"] == kept and "profile" in jobs["add"]["earlier"]
    assert not {"bench", "profile"} & jobs["add"].keys() and "earlier" not in jobs["other"]
    assert page(workspace).count('"tag">earlier: ') == 2

    workspace.generator("add")
    assert "earlier" not in workspace.build("--no-check")["add"] and "earlier" not in page(workspace)


def test_pictures_stay_out_of_shared_caches_packages_and_json(workspace, new_workspace, tmp_path):
    colleague, shared = new_workspace(), ("--shared-cache", str(tmp_path))
    for each in (workspace, colleague):
        Image.fromarray(ramp()).save(each.folder / "private.png")
        each.generator("add")
        each.manifest({"source": "add.py", "inputs": {"src": "private.png"}}, package={"name": "add", "version": "1.0"})
    workspace.build(*shared)
    workspace.build(verb="package")
    assert page(workspace).count("<img ") == 2 and ".whl</a>" in page(workspace)
    (entry,), (wheel,) = tmp_path.glob("builds/entries/*"), workspace.folder.glob("farm-out/packages/pypi/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        left = [entry.read_bytes(), json.dumps(workspace.report).encode(), *map(archive.read, archive.namelist())]
    assert not any(b"data:image" in contents or b"10 to 199" in contents for contents in left)

    assert colleague.build(*shared)["add"]["status"] == "cached"
    assert "<img " not in page(colleague) and "shared cache" in page(colleague)

    own = workspace.cache / "builds/entries" / entry.name
    own.write_bytes(own.read_bytes()[:-100])
    assert workspace.build()["add"]["status"] == "cached" and "<img " not in page(workspace)
