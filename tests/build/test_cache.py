import shutil
from pathlib import Path

import numpy as np

import farm
from farm.build import toolchain


def statuses(jobs):
    return {name: job["status"] for name, job in jobs.items()}


def test_a_change_to_anything_that_a_job_read_rebuilds_that_job_only(workspace):
    workspace.generator("untouched")
    workspace.generator("edited")
    workspace.generator("imports", "lib.outer.N", "import lib.outer")
    workspace.generator("imports_late", "__import__('late').N")
    workspace.generator("shadowed", "len(colorsys.__file__) % 2", "import colorsys")
    workspace.generator("reads", "int(Path(__file__).with_name('n.txt').read_text())", "from pathlib import Path")
    workspace.generator("probes", "int(os.path.exists('flag'))", "import os")
    workspace.generator("lists", "len(glob.glob('parts/*'))", "import glob")
    workspace.generator("variable", "int(os.getenv('AMOUNT', '1'))", "import os")
    workspace.write("lib/outer.py", "from .inner import N")
    workspace.write("parts/1", "")
    names = ["untouched", "edited", "imports", "imports_late", "shadowed", "reads", "probes", "lists", "variable"]

    def set_up(n):
        for name in ("lib/inner.py", "late.py"):
            workspace.write(name, f"N = {n}")
        workspace.write("n.txt", str(n))
        workspace.write("declared.bin", str(n))
        np.save(workspace.folder / "sample.npy", np.full((9, 70), n, np.uint8))
        varied = [
            {"name": "param", "params": {"add": n}},
            {"name": "sample", "inputs": {"src": "sample.npy"}},
            {"name": "shape", "shapes": {"dst": [64 * n, 8]}},
            {"name": "declared", "depends": ["declared.bin"]},
        ]
        workspace.manifest(*names, *({"source": "untouched.py", **keys} for keys in varied))

    set_up(1)
    first = workspace.build()
    assert set(statuses(first).values()) == {"built"}
    assert set(statuses(workspace.build()).values()) == {"cached"}

    set_up(2)
    workspace.generator("edited", "2")
    for name in ("colorsys.py", "flag", "parts/2"):
        workspace.write(name, "")
    second = workspace.build(AMOUNT="2")
    assert statuses(second) == {**statuses(first), "untouched": "cached"}
    assert {name: second[name]["why"] for name in ("untouched", "edited", "imports", "lists", "variable", "param")} == {
        "untouched": None,
        "edited": "edited.py changed",
        "imports": "lib/inner.py changed",
        "lists": "the folder parts changed",
        "variable": "the variable AMOUNT changed",
        "param": "its params changed",
    }
    for name in ("edited", "imports", "imports_late", "reads", "probes", "lists", "variable", "param"):
        assert second[name]["artifacts"] != first[name]["artifacts"], name


def test_flags_damage_and_moving(workspace):
    workspace.generator("plain")
    workspace.generator("spawns", "int(subprocess.check_output(['echo', '1']))", "import subprocess")
    workspace.manifest("plain", "spawns")
    assert workspace.build("--no-check")["plain"]["check"]["status"] == "skipped"
    checked = workspace.build("-g", "plain")["plain"]
    assert (checked["status"], checked["check"]["status"]) == ("built", "passed")
    assert statuses(workspace.build("--no-cache", "-g", "plain")) == {"plain": "built"}

    workspace.folder = Path(shutil.move(workspace.folder, workspace.folder.with_name("moved é")))
    shutil.rmtree(workspace.folder / "farm-out")
    assert statuses(workspace.build()) == {"plain": "cached", "spawns": "built"}
    assert "starts a program" in workspace.build("-g", "spawns")["spawns"]["why"]
    artifact = checked["artifacts"][1]
    good = (workspace.folder / "farm-out" / artifact["path"]).read_bytes()

    (Path(workspace.environment["FARM_CACHE"]) / "builds/blobs" / artifact["sha256"]).write_bytes(b"damaged")
    (workspace.folder / "farm-out" / artifact["path"]).write_bytes(b"damaged too")
    assert statuses(workspace.build("-g", "plain")) == {"plain": "built"}
    assert (workspace.folder / "farm-out" / artifact["path"]).read_bytes() == good


def test_an_edit_to_farm_itself_changes_the_key(tmp_path, monkeypatch):
    runtime = tmp_path / "runtime"
    shutil.copytree(Path(farm.__file__).parent / "compiler/runtime", runtime)
    real = toolchain.package_folders
    monkeypatch.setattr(toolchain, "package_folders", lambda name: [str(runtime)] if "compiler" in name else real(name))
    before = toolchain.toolchain.__wrapped__()
    assert toolchain.toolchain.__wrapped__() == before
    with (runtime / "parallel.c").open("a") as source:
        source.write("\n")
    assert toolchain.toolchain.__wrapped__()["farm"] != before["farm"]


def test_a_pointer_to_another_jobs_record_is_not_followed(workspace):
    workspace.generator("plain")
    workspace.manifest({"source": "plain.py", "matrix": {"add": [1, 2]}})
    first = workspace.build()
    pointers = sorted(workspace.cache.glob("builds/results/*/*"))
    texts = [path.read_bytes() for path in pointers]
    for path, text in zip(pointers, texts[1:] + texts[:1], strict=True):
        path.write_bytes(text)
    second = workspace.build()
    assert [(job["status"], job["artifacts"]) for job in second.values()] == [
        ("built", job["artifacts"]) for job in first.values()
    ]
