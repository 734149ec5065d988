"""The built-in plugins pass the kit, a faulty one does not, and the example works from outside."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from farm.conformance import BackendChecks, RunnerChecks
from farm.plugins.runners.native import NativeRunner
from fuzz.subjects import unavailable

ROOT = Path(__file__).parents[2]


class TestBuiltIn(BackendChecks, RunnerChecks):
    @pytest.fixture(autouse=True, params=["host", "arm-64-linux", "wasm-32-wasmrt-wasm_simd128", "hexagon-32-noos-hvx"])
    def each_target(self, request, need):
        need(not unavailable(request.param), "qemu-user")
        self.target, self.has_guard_pages = request.param, "wasm" not in request.param


def test_a_runner_that_gives_wrong_values_fails(monkeypatch):
    run = NativeRunner.run
    monkeypatch.setattr(NativeRunner, "run", lambda *args: replace(r := run(*args), outputs=(r.outputs[0][::-1],)))
    checks = RunnerChecks()
    checks.target = "host"
    with pytest.raises(AssertionError, match="fixed_point"):
        checks.test_results_match_the_reference()


def test_the_risc_v_example_installs_apart_and_runs_vector_code(tmp_path, need):
    need(shutil.which("qemu-riscv64"), "qemu-user")
    source = shutil.copytree(ROOT / "examples/riscv", tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    where = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    shutil.copy(source / "test_conformance.py", tmp_path)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_conformance.py"], check=True, **where)

    generators = [{"source": str(ROOT / "examples" / name)} for name in ("gaussian.py", "vignette.py")]
    manifest = {"targets": ["riscv-64-linux-rvv-vector_bits_128"], "generators": generators}
    (tmp_path / "pipeline.yaml").write_text(json.dumps(manifest))
    report = json.loads(subprocess.check_output([sys.executable, "-m", "farm", "build", "--json"], **where))
    for job in report["jobs"]:
        assert [job["check"][key] for key in ("status", "runner", "emulated")] == ["passed", "qemu-riscv", True]
    listings = [tmp_path / "farm-out" / job["artifacts"][-1]["path"] for job in report["jobs"]]
    vectorised = {path.stem: bool(re.search(r"\bvset\w*vli\b", path.read_text())) for path in listings}
    assert vectorised == {"gaussian": True, "vignette": False}  # this back end keeps floats scalar
