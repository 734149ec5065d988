"""GPU targets in a user's project."""

import ctypes.util
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.build.conftest import new_workspace, workspace  # noqa: F401
from tests.build.ray_nodes import Nodes

ROOT = Path(__file__).parents[2]
ON_GPU = (
    "self.dst.gpu_tile(x, y, *hl.vars('tx ty'), 16, 4) if self.target().has_gpu_feature() else self.dst.unroll(x, 2)"
)


@pytest.fixture
def project(workspace):  # noqa: F811
    workspace.generator("tiled", then=ON_GPU)
    return workspace


def kinds(job):
    return {artifact["kind"] for artifact in job["artifacts"]}


def test_builds_are_checked_where_there_is_a_device(project, pocl, simulated_cuda):
    project.generator("automatic", then="self.dst.set_estimates([(0, 512), (0, 64)])")
    project.manifest("tiled", "automatic", targets=["host-opencl", "host-cuda", "arm-64-android-opencl"])
    for (name, target), job in project.build(**pocl, **simulated_cuda).items():
        assert kinds(job) >= {"header", "static", "shared", "ptx" if "cuda" in target else "opencl"}
        assert job["schedule"] == ("auto" if name == "automatic" else "manual")
        assert job["check"]["status"] == ("skipped" if "android" in target else "passed")


def test_without_a_device_the_check_is_skipped_with_the_reason(project, pocl):
    project.manifest("tiled", targets=["host-cuda", "host-opencl"])
    jobs = project.build(CUDA_VISIBLE_DEVICES="", OCL_ICD_VENDORS="/nowhere")
    assert {(job["status"], job["check"]["status"]) for job in jobs.values()} == {("built", "skipped")}
    cause = "finds no device" if ctypes.util.find_library("cuda") else "there is no driver (libcuda.so.1)"
    assert cause in jobs["tiled", "host-cuda"]["check"]["reason"]
    assert "there is no device" in jobs["tiled", "host-opencl"]["check"]["reason"]
    assert project.build(**pocl)["tiled", "host-opencl"]["check"]["status"] == "passed"


def test_bench_profile_explain_and_tune(project, pocl):
    shutil.copy(ROOT / "examples" / "gpu_blur.py", project.folder)
    project.manifest({"source": "gpu_blur.py", "params": {"method": "cached"}}, targets=["host-opencl"])
    small = ("--size", "256x64")
    job = project.build(*small, verb="bench", **pocl)["gpu_blur"]
    assert job["timings"]["run_s"] > 0 and job["bench"]["over_copy"] > 0 and ", beside " in job["bench"]["processor"]
    funcs = project.build(*small, verb="profile", **pocl)["gpu_blur"]["profile"]["funcs"]
    assert max(funcs, key=lambda func: func["share"])["name"] == "dst"
    explained = project.build("--show", "stmt", "--show", "asm", verb="explain")["gpu_blur"]["explanation"]
    assert "barrier()" in explained["views"]["stmt"] and "__kernel" in explained["views"]["asm"]
    assert not explained["warnings"]
    tuned = project.build(*small, "--budget", "20", verb="tune", **pocl)["gpu_blur"]
    assert (tuned["tune"]["status"], tuned["check"]["status"], tuned["schedule"]) == ("timed", "passed", "tuned")
    assert tuned["tune"]["trials"] >= 2 and "GPUThread" in (project.folder / "farm.lock").read_text()


def test_jobs_that_run_kernels_take_a_gpu_from_ray(project, simulated_cuda, shared_cache):
    told = {"PYTHONPATH": str(Path(__file__).with_name("told"))}
    project.generator("tiled", then=ON_GPU)
    project.manifest({"source": "tiled.py", "matrix": {"add": [1, 2, 3]}}, targets=["host-cuda"])
    with Nodes(shared_cache) as nodes:
        nodes.add()
        with_gpu = nodes.add(num_gpus=1, environment=simulated_cuda | told)
        jobs = project.build("--cluster", nodes.address, **nodes.admitted)
    for job in jobs.values():
        assert (job["node"][-8:], job["check"]["status"]) == (with_gpu[-8:], "passed")
    assert all("told 0" in job["printed"] for job in jobs.values())


def test_a_wheel_uses_the_gpu_if_there_is_one(project, pocl, tmp_path):
    project.generator("tiled", value="(2 if self.target().has_gpu_feature() else 1)", then=ON_GPU)
    project.manifest(
        "tiled", targets=["x86-64-linux", "x86-64-linux-opencl"], package={"name": "either", "version": "1"}
    )
    project.start(verb="package", **pocl).communicate()
    (wheel,) = (project.folder / "farm-out/packages").rglob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    program = "import either, numpy as n; a = n.zeros((8, 32), n.uint8); print(n.unique(either.tiled(a, a.copy())))"
    for variables, printed in ((pocl, "[2]\n"), ({"OCL_ICD_VENDORS": "/nowhere"}, "[1]\n")):
        environment = project.environment | variables
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.stdout == printed, done.stderr


def test_the_benchmark_checks_and_times(simulated_cuda, use):
    use(simulated_cuda)
    command = [sys.executable, "-m", "benchmarks", "gpu", "vectors", "--scale", "0.002", "--json"]
    report = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)
    assert "simulated" in report["title"] and report["rows"]["blur vectors"]["copy ms"] > 0
