import os
import shutil

import pytest


@pytest.mark.usefixtures("qemu")
def test_a_check_under_an_emulator_gives_a_count_and_no_time(workspace):
    workspace.generator("add")
    workspace.manifest("add", targets=["host", "arm-64-linux", "hexagon-32-noos-hvx", "wasm-32-wasmrt"])
    for status in ("built", "cached"):
        jobs = list(workspace.build().values())
        assert {job["status"] for job in jobs} == {status}
        assert "count" not in jobs[0]["check"]
        assert [job["check"]["count"]["unit"] for job in jobs[1:]] == ["instructions", "packets", "fuel"]
        assert f"{jobs[1]['check']['count']['executed']:,} instructions" in workspace.stderr
        assert not any("run_s" in job["timings"] for job in jobs)


@pytest.mark.usefixtures("qemu")
def test_a_qemu_without_plugins_still_checks(workspace):
    refusal = "echo \"qemu: unknown option 'plugin'\" >&2; exit 1"
    real = shutil.which("qemu-aarch64")
    workspace.write("bin/qemu-aarch64", f'#!/bin/sh\nif [ "$1" = -plugin ]; then {refusal}; fi\nexec {real} "$@"\n')
    (workspace.folder / "bin/qemu-aarch64").chmod(0o700)
    workspace.generator("add")
    workspace.manifest("add", targets=["arm-64-linux"])
    check = workspace.build(PATH=f"{workspace.folder / 'bin'}:{os.environ['PATH']}")["add"]["check"]
    assert check["status"] == "passed"
    assert list(check["count"]) == ["reason"]
    assert "cannot load the counter" in workspace.stderr
