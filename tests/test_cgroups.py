"""A container's limits bind farm and the libraries that it builds. The control groups here are made-up files."""

import os
import subprocess
import sys

import pytest

from farm import hl

ASKS = """
import ctypes, sys
from farm.cgroups import usable_cores, usable_memory
print(usable_cores(), ctypes.CDLL(sys.argv[1]).threads(), usable_memory() >> 20)
"""
CORES = len(os.sched_getaffinity(0))
ALL_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, f, x = tmp_path_factory.mktemp("library"), hl.Func(), hl.Var()
    f[x] = x
    f.parallel(x).compile_to_static_library(str(folder / "f"), [], "f")
    (folder / "threads.c").write_text(
        "int halide_get_num_threads(void); int threads(void) { return halide_get_num_threads(); }"
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "threads.c", "f.a", "-o", "f.so"], cwd=folder, check=True)
    return folder / "f.so"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "megabytes"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, CORES, ALL_MEMORY),
        ("0::/", {"cpu.max": "150000 100000", "memory.max": 1 << 30}, 1, 1024),
        ("0::/", {"cpu.max": "20000 100000"}, 1, ALL_MEMORY),
        ("0::/", {"cpu.max": "100000 50000"}, min(CORES, 2), ALL_MEMORY),
        ("0::/pod/a", {"pod/a/cpu.max": "max 100000", "pod/cpu.max": "1000 1000", "pod/memory.max": 1 << 29}, 1, 512),
        ("0::/pod/a", {"pod/b/cpu.max": "1000 1000"}, CORES, ALL_MEMORY),
        (
            "2:cpu,cpuacct:/a\n1:memory:/b",
            {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 1000},
            CORES,
            ALL_MEMORY,
        ),
        # Docker shows a container its own group as the root, under the host's name for it.
        (
            "3:cpuset:/c\n2:cpuacct,cpu:/docker/a\n1:memory:/docker/a",
            {"cpu/cpu.cfs_quota_us": 1000, "cpu/cpu.cfs_period_us": 1000, "memory/memory.limit_in_bytes": 1 << 30},
            1,
            1024,
        ),
    ],
)
def test_quotas_are_kept(tmp_path, library, need, groups, files, cores, megabytes):
    need(subprocess.run(["unshare", "-Urm", "true"]).returncode == 0, "user namespaces")
    for name, text in {"groups": groups, **{f"mount/{name}": text for name, text in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    script = 'mount --bind mount /sys/fs/cgroup && mount --bind groups /proc/$$/cgroup && exec "$@"'
    command = ["unshare", "-Urm", "sh", "-c", script, "sh", sys.executable, "-c", ASKS, library]
    environment = {name: value for name, value in os.environ.items() if name != "HL_NUM_THREADS"}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True, check=True).stdout
    assert printed.split() == [str(cores), str(cores), str(megabytes)]
