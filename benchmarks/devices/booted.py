"""Checks the examples on ARM Linux under qemu-system-aarch64, and installs and calls their wheel there."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.devices.arm_system import booted, prepare
from benchmarks.devices.ssh_server import SshUser
from farm.plugins.cache_root import cache_root

_MANIFEST = Path(__file__).parents[2] / "pipeline.yaml"
_USE_WHEEL = """
import platform, numpy as np, farm_examples
src = np.random.default_rng(0).integers(0, 256, (123, 211), np.uint8)
edge = np.pad(src, 1, "edge").astype(int)
columns = edge[:-2] + 2 * edge[1:-1] + edge[2:]
for _ in range(2):  # the first call is made from Python, and the second from C
    farm_examples.gaussian_taps_3(src, dst := np.zeros_like(src))
    assert np.array_equal(dst, (columns[:, :-2] + 2 * columns[:, 1:-1] + columns[:, 2:] + 8) >> 4)
print("The wheel gives NumPy's pixels on", platform.machine())
"""


def check() -> None:
    prepare(system := cache_root() / "benchmarks" / "arm-system")
    with tempfile.TemporaryDirectory(prefix="farm-") as folder:
        user, output = SshUser((scratch := Path(folder)) / "user"), scratch / "out"
        environment = os.environ | user.environment
        with booted(system, scratch, user) as port:

            def farm(verb: str, *more: str) -> list[dict[str, Any]]:
                choices = "-t", "arm-64-linux", "-o", output, "--device", f"ssh://root@127.0.0.1:{port}", *more
                command = [sys.executable, "-m", "farm", verb, _MANIFEST, "--json", *choices]
                return json.loads(subprocess.check_output(command, env=environment))["jobs"]

            def there(command: str, given: bytes = b"") -> str:
                login = ["ssh", "-p", str(port), "root@127.0.0.1", command]
                return subprocess.check_output(login, input=given, env=environment).decode().strip()

            for job in farm("build", "--no-cache"):
                found = job["check"]
                print(f"{job['name']}: {found['status']} through {found['runner']} on {found['device']}")
                assert (found["status"], found["runner"], found["emulated"]) == ("passed", "ssh", True)
            (timed,), (profiled,) = (farm(verb, "-g", "luma", "--seconds", "0.5") for verb in ("bench", "profile"))
            assert timed["bench"]["emulated"] and "run_s" not in timed["timings"] and profiled["profile"]["samples"]
            print(f"luma: {timed['bench']['min_s'] * 1e3:.1f} ms, emulated")
            farm("package")
            assert not (left := there("ls -A /tmp; busybox pidof agent harness; true")), f"farm left {left}"
            (wheel,) = output.glob("packages/**/*.whl")
            there(f"cat >/tmp/{wheel.name}", wheel.read_bytes())
            print(there(f"python3 -m pip install --no-index --break-system-packages --no-compile /tmp/{wheel.name}"))
            print(there("python3 -", _USE_WHEEL.encode()))
