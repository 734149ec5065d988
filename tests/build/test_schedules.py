"""Which schedule a build takes, and `farm tune` with its lock and its trials."""

import contextlib
import json
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

BLUR = """\
import halide as hl

@hl.generator()
class blur:
    src = hl.InputBuffer(hl.UInt(16), 2)
    dst = hl.OutputBuffer(hl.UInt(16), 2)

    def generate(self):
        x, y = hl.vars("x y")
        rows = hl.Func("rows")
        rows[x, y] = self.src[x, y] + self.src[x + 1, y] + self.src[x + 2, y]
        self.dst[x, y] = (rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) // {divisor}
        self.dst.set_estimates([(0, 1024), (0, 128)])
        if not self.using_autoscheduler():
            rows.compute_at(self.dst, x)
"""


def blur(workspace, divisor=9, **keys):
    workspace.write("blur.py", BLUR.format(divisor=divisor))
    workspace.manifest({"source": "blur.py", **keys})


def stored(workspace):
    path = Path(workspace.environment["FARM_CACHE"], "trials.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT key, cost FROM trials"))


def test_with_no_key_a_generator_that_schedules_nothing_is_autoscheduled(workspace):
    workspace.generator("bare", then="pass")
    workspace.generator("written")
    workspace.manifest("bare", "written", {"source": "bare.py", "name": "asked", "schedule": "manual"})
    for status in ("built", "cached"):
        jobs = workspace.build()
        assert {name: job["schedule"] for name, job in jobs.items()} == {
            "bare": "auto",
            "written": "manual",
            "asked": "manual",
        }
        assert (jobs["bare"]["status"], jobs["bare"]["check"]["status"]) == (status, "passed")
        assert "bare.py:" in workspace.stderr and "dst.set_estimates([(0, 1920), (0, 1080)])" in workspace.stderr


def test_tuned_needs_an_entry_in_the_lock(workspace):
    blur(workspace, schedule="tuned")
    assert "farm tune -g blur" in workspace.build(status=1)["blur"]["error"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"version": 1,\n<<<<<<< HEAD\n', "farm.lock:2: it is damaged"),
        ('{"version": 2, "jobs": {}}', "Upgrade farm"),
        ('{"version": 1, "jobs": {"blur": {"host": {"base": "auto"}}}}', "it is damaged"),
        ("[]", "it is damaged"),
    ],
)
def test_a_lock_that_cannot_be_trusted_is_reported_and_left_alone(workspace, text, said):
    blur(workspace)
    workspace.write("farm.lock", text)
    for verb in ("build", "tune"):
        workspace.build(status=2, verb=verb)
        assert said in workspace.stderr and (workspace.folder / "farm.lock").read_text() == text


def test_tuning_resumes_after_ctrl_c_and_its_lock_is_replayed_until_the_algorithm_changes(workspace):
    blur(workspace)
    with workspace.start("--budget", "600", verb="tune") as process:
        next(line for line in process.stderr if "trials" in line and " 1 trials" not in line)
        process.send_signal(signal.SIGINT)
        assert "Finished trials are kept" in process.communicate()[1] and process.returncode == 130
    before = stored(workspace)
    assert len(before) >= 2 and not (workspace.folder / "farm.lock").exists()

    job = workspace.build("--budget", "1", verb="tune")["blur"]
    assert (job["schedule"], job["check"]["status"], job["tune"]["resumed"]) == ("tuned", "passed", len(before))
    assert before.keys() <= stored(workspace).keys()
    assert job["tune"]["best"] <= job["tune"]["start"]
    assert "<polyline" in (workspace.folder / "farm-out/report.html").read_text()

    assert workspace.build("--no-cache")["blur"]["artifacts"] == job["artifacts"]
    blur(workspace, divisor=8)
    assert workspace.build()["blur"]["schedule"] == "manual"
    assert "has changed since blur was tuned" in workspace.stderr


def test_code_that_cannot_be_timed_is_ranked_by_cycles_or_else_by_its_count(workspace, qemu, need, tmp_path):
    need(shutil.which("llvm-mca"), "llvm")
    blur(workspace, targets=["arm-64-linux"])
    tuned = workspace.build("--budget", "0.1", "--core", "cortex-a55", verb="tune")["blur"]["tune"]
    assert (tuned["status"], tuned["unit"]) == ("estimated", "cycles") and "4 x cortex-a55" in tuned["ranked_by"]
    assert tuned["seeds"]["auto"] < tuned["seeds"]["manual"]
    error = workspace.build("--core", "cortex-z9", verb="tune", status=1)["blur"]["error"]
    assert "'cortex-z9' is not a recognized processor" in error

    (tmp_path / "qemu-aarch64").symlink_to(shutil.which("qemu-aarch64"))
    (workspace.folder / "farm.lock").unlink()
    tuned = workspace.build("--budget", "1", verb="tune", PATH=str(tmp_path))["blur"]["tune"]
    assert (tuned["status"], tuned["unit"]) == ("counted", "instructions") and "install llvm" in tuned["note"]
    assert tuned["best"] == min(tuned["costs"]) <= tuned["seeds"]["auto"] < tuned["seeds"]["manual"]
    (entry,) = json.loads((workspace.folder / "farm.lock").read_text())["jobs"]["blur"].values()
    assert "emulated" in entry["ranked_by"] and entry["base"] == "auto"


def test_a_tuned_library_takes_the_arguments_that_it_took_before(workspace, monkeypatch):
    monkeypatch.setenv("HL_NUM_THREADS", "1")  # on a busy machine, threads could lose to the scalar schedule
    by_hand = """\
            self.src.dim(0).set_stride(hl.Expr())
            self.dst.bound(y, 0, 128)
        else:
            self.src.dim(1).set_min(0)
            self.src.set_host_alignment(64)
            self.dst.bound(x, 0, 1024)
"""
    workspace.write("blur.py", BLUR.format(divisor=9) + by_hand)
    workspace.manifest("blur")
    before = workspace.build()["blur"]
    after = workspace.build("--budget", "1", verb="tune")["blur"]
    (entry,) = json.loads((workspace.folder / "farm.lock").read_text())["jobs"]["blur"].values()
    assert (entry["base"], after["schedule"], after["check"]["status"]) == ("auto", "tuned", "passed")
    assert after["arguments"] == before["arguments"]
    assert entry["schedule"]["funcs"]["dst"]["bounds"] == ["Bound('y', 0, 128)"]


def test_tuning_keeps_to_the_algorithm_that_was_built_before(workspace):
    workspace.write("blur.py", BLUR.format(divisor="(8 if self.using_autoscheduler() else 9)"))
    workspace.manifest("blur")
    assert list(workspace.build("--budget", "1", verb="tune")["blur"]["tune"]["seeds"]) == ["manual"]


def test_a_tuned_schedule_that_refuses_small_outputs_is_tuned_away(workspace):
    blur(workspace)
    workspace.build("--budget", "0.1", verb="tune")
    lock = json.loads((workspace.folder / "farm.lock").read_text())
    (entry,) = lock["jobs"]["blur"].values()
    picky = ["Split('x', 'x', 'xi', 64, ShiftInwards)", "SetKind('xi', Vectorized)"]
    entry["schedule"] = {"funcs": {"dst": {"stages": [{"directives": picky}]}}}
    workspace.write("farm.lock", json.dumps(lock))
    assert "tuned" not in workspace.build("--budget", "0.1", verb="tune")["blur"]["tune"]["seeds"]
    assert "accepts is 1 x 1" in (workspace.folder / "farm-out/host/blur.h").read_text()
