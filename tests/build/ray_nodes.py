"""A Ray cluster on loopback, run by a process of its own so that Ray is never imported into the tests."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil

from farm.build.executors.cluster.environment import private_environment

_ANSWER = "answer: "


class Nodes:
    """A head with no core. `admitted` holds the variables that let a driver in."""

    def __init__(self, cache):
        self._home = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.admitted = private_environment(Path(self._home.name))
        environment = {**os.environ, **self.admitted, "FARM_CACHE": str(cache)}
        del self.admitted["FARM_CACHE"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-P", __file__]
        self._process = subprocess.Popen(command, cwd=self._home.name, env=environment, text=True, **pipes)
        self.address = self._answer()

    def _answer(self):
        return next(line for line in self._process.stdout if line.startswith(_ANSWER)).removeprefix(_ANSWER).strip()

    def add(self, **options):
        """A node with one core. Gives its id."""
        print(json.dumps(options), file=self._process.stdin, flush=True)
        return self._answer()

    def kill_node_of(self, process):
        """As a power cut would: everything on the node ends at once, with no farewell."""
        raylet = next(parent for parent in process.parents() if parent.name() == "raylet")
        assert psutil.Process(self._process.pid) in raylet.parents()
        for each in [raylet, *raylet.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._process.communicate()
        for each in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self._home.cleanup()


def _serve():
    from ray.cluster_utils import Cluster

    cluster, small = Cluster(), {"include_dashboard": False, "object_store_memory": 100 << 20}
    try:
        cluster.add_node(num_cpus=0, **small)
        print(_ANSWER + cluster.address, flush=True)
        for options in map(json.loads, sys.stdin):
            with mock.patch.dict(os.environ, options.pop("environment", {})):
                print(_ANSWER + cluster.add_node(num_cpus=1, wait=False, **small, **options).node_id, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve()
