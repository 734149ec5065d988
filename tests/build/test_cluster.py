import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from farm.build.cluster import private_environment
from farm.build.job import Job
from farm.build.node import run_on_node
from farm.build.toolchain import toolchain

TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, include_dashboard=False)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
"""


@contextlib.contextmanager
def two_nodes(environment):
    """The address, and the variables that let a driver in. Ray is never imported into the test process."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        private = {**private_environment(Path(home)), "FARM_CACHE": environment["FARM_CACHE"]}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-c", TWO_NODES]
        with subprocess.Popen(command, cwd=home, env={**os.environ, **private}, text=True, **pipes) as cluster:
            yield next(line.strip() for line in cluster.stdout if line.startswith("127.0.0.1:")), private


def fill(workspace):
    """Sources, imports, data and a sample, some of them above the manifest."""
    workspace.write("lib/amount.py", "N = 3")
    workspace.write("../data/n.txt", "4")
    pixels = np.random.default_rng(0).integers(0, 256, (30, 200), np.uint8)
    Image.fromarray(pixels).save(workspace.folder / "photo.png")
    value = "N + int(open('../data/n.txt').read()) + self.add"
    workspace.generator("travels", value, "from lib.amount import N", "print(__file__); self.dst.vectorize(x, 16)")
    workspace.generator("broken", then="self.dst.parallel(hl.Var('z'))")
    workspace.generator("aborts", top="import os", then="'/driver/' in __file__ and os.abort()")
    entry = {"source": "travels.py", "matrix": {"add": [1, 2]}, "inputs": {"src": "photo.png"}}
    workspace.manifest(entry, "broken", "aborts", targets=["host", "wasm32-wasi"])


def test_tuning_compiles_on_every_node(workspace):
    workspace.generator("spread", then="self.dst.set_estimates([(0, 512), (0, 64)]).vectorize(x, 16)")
    workspace.manifest("spread")
    with two_nodes(workspace.environment) as (address, admitted):
        job = workspace.build("--budget", "1", "--cluster", address, verb="tune", **admitted)["spread"]
    assert (job["schedule"], job["tune"]["status"], job["tune"]["failures"]) == ("tuned", "timed", [])
    assert len(job["tune"]["nodes"]) == 2


def artifacts(jobs):
    return {key: job["artifacts"] for key, job in jobs.items() if key[0].startswith("travels")}


def test_clusters_give_the_same_bytes_as_local_cores_from_any_directory(new_workspace):
    here, private, shared = (new_workspace(name) for name in ("here", "some where", "deeper é"))
    for workspace in (here, private, shared):
        fill(workspace)
    expected = artifacts(here.build("-g", "travels"))
    assert len(expected) == 4 and all(expected.values())

    on_private = private.build("--cluster", "local", status=1)
    with two_nodes(shared.environment) as (address, admitted):
        on_shared = shared.build(status=1, RAY_ADDRESS=address, **admitted)
    assert len({on_shared[key]["node"] for key in expected}) == 2

    for workspace, jobs in ((private, on_private), (shared, on_shared)):
        assert artifacts(jobs) == expected
        for key in expected:
            assert jobs[key]["check"]["status"] == "passed"
            assert not jobs[key]["printed"].startswith(str(workspace.folder)), "it must run from the copy that was sent"
        assert jobs["broken", "host"]["error"].startswith("broken.py:13: ")
        assert "SIGABRT" in jobs["aborts", "host"]["error"]
        assert {job["status"] for job in workspace.build("-g", "travels").values()} == {"cached"}


def test_an_address_where_nothing_answers_is_a_usage_error(workspace):
    workspace.generator("plain")
    workspace.manifest("plain")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        workspace.build("--cluster", f"127.0.0.1:{unserved.getsockname()[1]}", status=2)
    assert "no Ray cluster answers" in workspace.stderr


def test_a_node_with_another_toolchain_is_named():
    outcome = run_on_node("build", Job.__new__(Job), {**toolchain(), "llvmlite": "0.1"}, {})
    assert f"llvmlite is {toolchain()['llvmlite']} there and 0.1 here" in outcome.error
