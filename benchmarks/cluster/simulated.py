"""A Ray cluster of hosts on this machine, whose nodes claim cores that it lacks and run stand-ins on them."""

from __future__ import annotations

import contextlib
import json
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.cluster.hosts import DOMAIN, ROOT, Host, Network
from farm.build.executors.cluster.environment import QUIET

ADDRESS = f"head.{DOMAIN}:6379"
# Hundreds of workers share a few real cores here, so what they do while they wait is turned down.
_LEAN = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "-1",
    "RAY_core_worker_internal_heartbeat_ms": "20000",
    "RAY_io_context_monitor_probe_interval_ms": "20000",
    "RAY_kill_idle_workers_interval_ms": "20000",
    "RAY_raylet_check_for_unexpected_worker_disconnect_interval_ms": "20000",
    "RAY_raylet_death_check_interval_milliseconds": "20000",
    "RAY_report_worker_backlog_interval_ms": "20000",
}
_SMALL = f"--object-store-memory {1 << 30} --include-log-monitor false"


class SimulatedCluster:
    def __init__(self, network: Network, folder: Path) -> None:
        self.folder, self._network, self._workers = folder, network, 0
        self.environment = {**QUIET, "RAY_AUTH_TOKEN": secrets.token_hex(32), "PYTHONPATH": str(ROOT)}
        start = f"echo {{}} > ray_bootstrap_config.yaml; ray start --head --port 6379 --num-cpus 0 {_SMALL}"
        network.host("head").run(start, self.environment)
        self.driver = network.host("driver", [folder])

    def add(self, cores: int, stand_in: Mapping[str, object] | None) -> Host:
        """`stand_in` holds the variables of `stand_ins`, less their prefix. With None the node's jobs are real."""
        self._workers += 1
        variables = {f"STAND_IN_{name}": str(value) for name, value in (stand_in or {}).items()}
        variables |= {"RAY_preload_python_modules": "benchmarks.cluster.stand_ins"} if stand_in else {}
        host = self._network.host(f"worker{self._workers}")
        host.run(f"ray start --address {ADDRESS} --num-cpus {cores} {_SMALL}", self.environment | _LEAN | variables)
        return host

    def project(self, name: str, generator: str, manifest: Mapping[str, Any]) -> Path:
        (folder := self.folder / name).mkdir()
        (folder / "generator.py").write_text(generator)
        (folder / "pipeline.yaml").write_text(json.dumps(manifest))
        return folder

    def environment_for(self, project: Path) -> dict[str, str]:
        return {**self.environment, "FARM_CACHE": str(project / "cache"), "RAY_ADDRESS": ADDRESS}

    def run(self, project: Path, command: str) -> Any:
        """On the driver. Gives the report."""
        self.driver.run(f"cd {project}; {command}", self.environment_for(project))
        return json.loads((project / "farm-out/report.json").read_text())


@contextlib.contextmanager
def simulated_cluster() -> Iterator[SimulatedCluster]:
    with tempfile.TemporaryDirectory(prefix="farm-cluster-") as folder, contextlib.closing(Network()) as network:
        yield SimulatedCluster(network, Path(folder))
