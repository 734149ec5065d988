"""The variables that Ray runs under. Set them before it is imported."""

from __future__ import annotations

import secrets
import site
from pathlib import Path

from farm.plugins.cache_root import cache_root

MANY_HOSTS = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, 0 keeps Ray on loopback on Linux too
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head that `ray.init` did not start posts a report to say that reports are off. This leaves it no address.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Under `uv run`, Ray would upload the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# For the caller of tasks. The user's own values win.
TUNED = {
    # A worker takes task after task for this long, where it would wait for the scheduler after half a second.
    "RAY_worker_lease_timeout_milliseconds": "30000",
    "RAY_enable_metrics_collection": "0",  # nobody gathers them from the driver's machine
    # So that a call whose link is cut fails soon, and can be sent elsewhere.
    "RAY_grpc_client_keepalive_time_ms": "10000",
    "RAY_grpc_client_keepalive_timeout_ms": "20000",
}


def private_environment(home: Path) -> dict[str, str]:
    """Under these a Ray stays on loopback, sends nothing out and admits only us. `home` is an empty folder."""
    # Unless this file is in its home folder, the head asks three clouds' metadata services where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **QUIET,
        MANY_HOSTS: "0",
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "FARM_CACHE": str(cache_root()),
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
