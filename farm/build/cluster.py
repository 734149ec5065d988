"""Runs jobs on a Ray cluster. This is the only module that imports Ray.

Nodes share no files with the driver. So the driver first runs each generator in a sandbox of its own, to learn what
it reads, and sends exactly that with the job.
"""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from farm.build.executor import CANCELLED, LocalExecutor
from farm.build.job import Job, Outcome, Task
from farm.build.node import run_on_node
from farm.build.reads import PACKAGES, World
from farm.build.toolchain import toolchain
from farm.plugins.cache_root import cache_root
from farm.project import UsageError

MAX_IN_FLIGHT = 512
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, it works on Linux
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head that `ray.init` did not start posts a report to say that reports are off. This leaves it no address.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Under `uv run`, Ray would upload the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def private_environment(home: Path) -> dict[str, str]:
    """The variables under which a Ray stays on loopback, sends nothing out and admits only us.

    Set them before Ray is imported. `home` is an empty folder that lasts as long as the cluster.
    """
    # Unless this file is in its home folder, the head asks three clouds' metadata services where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **_QUIET,
        **_LOOPBACK_ONLY,
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "FARM_CACHE": str(cache_root()),
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _reach(address: str) -> dict[str, str]:
    """Fails in seconds where Ray would retry for minutes. Gives the variables for joining that cluster."""
    if address == "auto":
        return {}
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname is None or parts.port is None:
            raise ValueError
        with socket.create_connection((parts.hostname, parts.port), timeout=10) as connection:
            is_loopback = connection.getpeername()[0] in ("127.0.0.1", "::1")
    except ValueError:
        raise UsageError(f"`{address}` is not a cluster's address. Give HOST:PORT, `auto` or `local`.") from None
    except OSError as error:
        raise UsageError(
            f"no Ray cluster answers at {address}: {error.strerror or error}. "
            "Check --cluster and RAY_ADDRESS, or use `--cluster local`."
        ) from None
    return {name: os.environ.get(name, value) for name, value in _LOOPBACK_ONLY.items()} if is_loopback else {}


def _remote_job(*arguments: Any) -> Outcome:
    import ray

    outcome = run_on_node(*arguments)
    return replace(outcome, node=f"{socket.gethostname()}/{ray.get_runtime_context().get_node_id()[:8]}")


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


class RayExecutor:
    """`address` is a running cluster's, or `local` for a private Ray that lasts until `close`."""

    def __init__(self, address: str, local: LocalExecutor, world: World) -> None:
        self._local = local
        self._world = world
        self._cancelled = threading.Event()
        self._job_environment: dict[str, str] = {}
        with contextlib.ExitStack() as cleanup:
            self._connect(address, cleanup)
            self._cleanup = cleanup.pop_all()

    def _connect(self, address: str, cleanup: contextlib.ExitStack) -> None:
        options: dict[str, Any] = {}
        if address == "local":
            # Ray's sockets lie in here, and a socket's path may hold about a hundred bytes.
            parent = None if len(tempfile.gettempdir()) < 16 else "/tmp"
            home = tempfile.TemporaryDirectory(prefix="farm-", dir=parent, ignore_cleanup_errors=True)
            self._job_environment = {"HOME": str(Path.home())}
            variables = private_environment(Path(cleanup.enter_context(home)))
            options = {"num_cpus": self._local.slots, "num_gpus": 0, "include_dashboard": False}
            options["object_store_memory"] = 256 << 20
        else:
            variables = {**_QUIET, **_reach(address)}
        cleanup.enter_context(_environment(variables))
        import ray

        cleanup.callback(ray.shutdown)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        except Exception as error:
            raise UsageError(f"cannot use the Ray cluster `{address}`: {error or type(error).__name__}") from None
        self.slots = min(_cores(), MAX_IN_FLIGHT)
        if not self.slots:
            raise UsageError(f"the Ray cluster at {address} has no node with a CPU. Add one, or build without it.")
        # Ray retries only a lost worker or node. A job's own failure comes back as an Outcome.
        self._remote = ray.remote(num_cpus=1, max_retries=2, scheduling_strategy="SPREAD")(_remote_job)

    def nodes(self) -> list[str]:
        return sorted(_node_cores())

    def run(self, task: Task, job: Job, alone_on: str | None = None) -> Outcome:
        """With `alone_on`, one of `nodes`, the job waits until it can have all of that node's cores."""
        traced = self._local.run("trace", job)
        if traced.error is not None:
            return traced
        try:
            outcome = self._submit(task, replace(job, bundle=self._world.bundle(traced.reads)), alone_on)
        except Exception as error:
            return Outcome(error=f"the cluster could not run the job: {_last_line(error)}")
        differing = [
            read.partition(":")[2]
            for read, state in outcome.reads.items()
            if read != PACKAGES and traced.reads.get(read, state) != state
        ]
        if differing and outcome.error is None:
            fix = "Name files relative to the manifest or to the generator's `__file__`, so that they travel."
            return Outcome(error=f"on {outcome.node} the generator saw another {differing[-1]}. {fix}")
        return replace(outcome, reads=traced.reads)

    def _submit(self, task: Task, job: Job, alone_on: str | None) -> Outcome:
        import ray

        remote = self._remote
        if alone_on:
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(alone_on, soft=False)
            remote = remote.options(num_cpus=_node_cores().get(alone_on, 1), scheduling_strategy=there)
        pending = remote.remote(task, job, toolchain(), self._job_environment)
        while not ray.wait([pending], timeout=0.5)[0]:
            # Ray would wait for ever, in silence, for a node to join.
            if self._cancelled.is_set() or not _cores():
                ray.cancel(pending, force=True)
                return CANCELLED if self._cancelled.is_set() else Outcome(error="the cluster has lost all its CPUs.")
        outcome: Outcome = ray.get(pending)
        return outcome

    def cancel(self) -> None:
        self._cancelled.set()
        self._local.cancel()

    def close(self) -> None:
        self._cleanup.close()


def _node_cores() -> dict[str, float]:
    import ray

    return {node["NodeID"]: cores for node in ray.nodes() if node["Alive"] and (cores := node["Resources"].get("CPU"))}


def _cores() -> int:
    import ray

    return int(ray.cluster_resources().get("CPU", 0))
