import socket

import numpy as np
import pytest
from PIL import Image

from tests.build.ray_nodes import Nodes


@pytest.fixture(scope="module")
def nodes(shared_cache, tmp_path_factory):
    """A plain node; one labelled for ARM; one with no emulator; and one with another llvmlite."""
    other = tmp_path_factory.mktemp("other") / "llvmlite-0.1.dist-info"
    other.mkdir()
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: llvmlite\nVersion: 0.1\n")
    with Nodes(shared_cache) as nodes:
        nodes.plain = nodes.add()
        nodes.arm = nodes.add(labels={"farm/arch": "arm64"})
        nodes.bare = nodes.add(environment={"PATH": str(other)})
        nodes.odd = nodes.add(environment={"PYTHONPATH": str(other.parent)})
        yield nodes


def short(node):
    return node[-8:]


def fill(workspace):
    """Sources, imports, data and a sample, some of them above the manifest."""
    workspace.write("lib/amount.py", "N = 3")
    workspace.write("../data/n.txt", "4")
    pixels = np.random.default_rng(0).integers(0, 256, (30, 200), np.uint8)
    Image.fromarray(pixels).save(workspace.folder / "photo.png")
    value = "N + int(open('../data/n.txt').read()) + self.add"
    workspace.generator(
        "travels",
        value,
        "import os; from lib.amount import N",
        "print(os.getenv('RAY_RAYLET_PID')); self.dst.vectorize(x, 16)",
    )
    workspace.generator("broken", then="self.dst.parallel(hl.Var('z'))")
    workspace.generator("aborts", top="import os", then="os.abort()")
    entry = {"source": "travels.py", "matrix": {"add": [1, 2]}, "inputs": {"src": "photo.png"}}
    workspace.manifest(entry, "broken", "aborts", targets=["host", "wasm32-wasi"])


def test_tuning_compiles_on_every_node_that_fits(workspace, nodes):
    workspace.generator("spread", then="self.dst.set_estimates([(0, 512), (0, 64)]).vectorize(x, 16)")
    workspace.manifest("spread")
    job = workspace.build("--budget", "15", "--cluster", nodes.address, verb="tune", **nodes.admitted)["spread"]
    assert (job["schedule"], job["tune"]["status"], job["tune"]["failures"]) == ("tuned", "timed", [])
    used = set(map(short, job["tune"]["nodes"]))
    assert len(used) >= 2 and short(nodes.odd) not in used


def test_checks_and_timings_go_to_the_nodes_that_suit_them(workspace, nodes, qemu):
    workspace.generator("routed")
    workspace.manifest({"source": "routed.py", "matrix": {"add": [1, 2]}}, targets=["arm-64-linux", "arm-32-linux"])
    jobs = workspace.build("--cluster", nodes.address, "--size", "64x8", verb="bench", **nodes.admitted)
    for (_, target), job in jobs.items():
        able = [nodes.arm] if target == "arm-64-linux" else [nodes.arm, nodes.plain]
        assert {short(span["node"]) for span in job["spans"]} <= set(map(short, able))
        # The label is a claim. The node is in truth this machine, and the report says so.
        assert (job["check"]["status"], job["check"]["emulated"], job["bench"]["status"]) == ("passed", True, "counted")
    (warning,) = workspace.report["warnings"]
    assert short(nodes.odd) in warning and "llvmlite is 0.1 there" in warning


def test_a_job_that_no_node_can_take_fails_with_each_nodes_reason(workspace, nodes):
    workspace.generator("greedy")
    workspace.manifest({"source": "greedy.py", "memory": "900TB"})
    error = workspace.build("--cluster", nodes.address, status=1, **nodes.admitted)["greedy"]["error"]
    assert error.startswith("no node can take the job")
    assert (error.count("`memory` asks for more"), error.count("llvmlite is 0.1 there")) == (3, 1)


def test_jobs_of_one_entry_that_read_different_files_each_get_their_own(workspace, nodes):
    value = "int(open(f'{self.add}.txt').read()) if os.path.exists(f'{self.add}.txt') else 0"
    workspace.generator("picks", f"({value})", "import os")
    for number in (1, 2, 3):
        workspace.write(f"{number}.txt", str(10 * number))
    workspace.manifest({"source": "picks.py", "matrix": {"add": [1, 2, 3]}})
    expected = {name: job["artifacts"] for name, job in workspace.build("--no-cache").items()}
    found = workspace.build("--cluster", nodes.address, **nodes.admitted)
    assert {name: job["artifacts"] for name, job in found.items()} == expected
    assert not {job["node"] for job in found.values()} & {socket.gethostname()}
    workspace.write("2.txt", "7")
    assert workspace.build()["picks_add_2"]["why"] == "2.txt changed"


def test_a_wrong_token_is_one_line(workspace, nodes):
    workspace.generator("plain")
    workspace.manifest("plain")
    workspace.build("--cluster", nodes.address, status=2, **nodes.admitted | {"RAY_AUTH_TOKEN": "f00d"})
    assert "did not accept our token" in workspace.report["error"]


def artifacts(jobs):
    return {key: job["artifacts"] for key, job in jobs.items() if key[0].startswith("travels")}


def test_clusters_give_the_same_bytes_as_local_cores_from_any_directory(new_workspace, nodes):
    here, private, shared = (new_workspace(name) for name in ("here", "some where", "deeper é"))
    for workspace in (here, private, shared):
        fill(workspace)
    expected = artifacts(here.build("-g", "travels"))
    assert len(expected) == 4 and all(expected.values())

    on_private = private.build("--cluster", "local", status=1)
    on_shared = shared.build(status=1, RAY_ADDRESS=nodes.address, PYTHONHASHSEED="7", **nodes.admitted)
    assert len({on_shared[key]["node"] for key in expected}) >= 2

    for workspace, jobs in ((private, on_private), (shared, on_shared)):
        assert artifacts(jobs) == expected
        for key in expected:
            assert jobs[key]["check"]["status"] == "passed"
            assert jobs[key]["printed"] == "None", "a generator runs on the driver alone"
        assert jobs["broken", "host"]["error"].startswith("broken.py:13: ")
        assert "SIGABRT" in jobs["aborts", "host"]["error"]
        assert jobs["aborts", "host"]["attempts"] == jobs["broken", "host"]["attempts"] == 1
        assert {job["why"] for job in workspace.build("-g", "travels").values()} == {None}


def test_an_address_where_nothing_answers_is_a_usage_error(workspace):
    workspace.generator("plain")
    workspace.manifest("plain")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        workspace.build("--cluster", f"127.0.0.1:{unserved.getsockname()[1]}", status=2)
    assert "no Ray cluster answers" in workspace.stderr
