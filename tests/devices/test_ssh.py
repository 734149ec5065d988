"""The commands, through a real sshd."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing

import pytest

from benchmarks.devices.ssh_server import free_port
from farm.build.executors.attaching import attach, private_folder
from farm.conformance import RunnerChecks
from farm.plugins.discovery import runner_for
from farm.plugins.remote import using
from farm.plugins.target_names import parse_target
from tests.devices.conftest import until

LINUX, COOLER = "x86-64-linux", "sys/class/thermal/cooling_device3"
SIZED = "self.dst.set_estimates([(0, 512), (0, 512)]); self.src.set_estimates([(0, 512), (0, 512)])"


@pytest.fixture
def project(workspace):
    workspace.generator("one", then=SIZED)
    workspace.manifest("one", targets=[LINUX])
    return workspace


def is_tidy(board):
    return not board.files() and not board.processes()


def test_a_build_is_checked_on_the_device_over_one_connection_and_leaves_nothing(project, board):
    targets = [LINUX, "x86_64-linux-musl", f"{LINUX}-sse41,{LINUX}", f"{LINUX}-no_runtime", "wasm-32-wasmrt"]
    project.manifest("one", targets=targets)
    board.write("login", "echo 'Welcome. farm-has-spoken? processor : 9'; echo no mail >&2\n")
    checks = [job["check"] for job in project.build("--device", board.url).values()]
    assert [(check["status"], check["runner"]) for check in checks] == [("passed", "ssh")] * 4 + [
        ("passed", "wasmtime")
    ]
    assert checks[0]["device"].startswith("Acme Board (") and checks[0]["emulated"] is False
    assert (board.folder / "log").read_text().count("Accepted publickey") == 1
    assert is_tidy(board)


def test_a_board_needs_only_busybox_and_musl(project, board, need):
    need(
        os.path.exists("/usr/share/doc/busybox-static") and os.path.exists("/lib/ld-musl-x86_64.so.1"),
        "busybox-static and musl",
    )
    board.become_busybox()
    project.manifest("one", targets=[LINUX, "x86_64-linux-musl"])
    checks = [job["check"] for job in project.build("--device", board.url).values()]
    assert [(check["status"], check["runner"]) for check in checks] == [("passed", "ssh")] * 2
    assert is_tidy(board)


def test_a_board_that_forbids_locks_is_not_taken_for_busy(project, board, need):
    need(shutil.which("gcc"), "gcc")
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", board.root / "denied.so"]
    subprocess.run(command, input="int flock(int file, int how) { return -1; }", text=True, check=True)
    board.write("login", "export LD_PRELOAD=/denied.so\n")
    assert project.build("--device", board.url)["one"]["check"]["runner"] == "ssh"


def test_a_check_elsewhere_does_not_stand_in_for_one_on_the_device(project, board):
    assert project.build()["one"]["check"]["runner"] == "native"
    job = project.build(FARM_DEVICES=board.url)["one"]
    assert (job["status"], job["check"]["runner"], "its devices" in job["why"]) == ("built", "ssh", True)
    assert project.build(FARM_DEVICES=board.url)["one"]["status"] == "cached"


class TestTheRunner(RunnerChecks):
    target = LINUX
    test_counting_if_it_can = None

    @pytest.fixture(autouse=True)
    def on_the_board(self, board):
        (connection,), _ = attach([board.url], private_folder(), is_owner=True)
        with closing(connection), using(connection.device):
            assert runner_for(parse_target(LINUX)).name == "ssh"
            yield
        assert is_tidy(board)


def test_bench_and_profile_name_the_device(project, board):
    job = project.build("--device", board.url, "--seconds", "0.1", verb="bench", HL_NUM_THREADS="3")["one"]
    assert (job["bench"]["device"], job["bench"]["threads"]) == (board.url, 3) and job["timings"]["run_s"] > 0
    assert job["bench"]["processor"].startswith("Acme Board (")
    for sampler in ("thread", "timer"):
        found = project.build("--device", board.url, "--seconds", "0.3", "--sampler", sampler, verb="profile")["one"]
        assert found["profile"]["device"] == board.url and found["profile"]["samples"] > 0
        assert max(found["profile"]["funcs"], key=lambda func: func["share"])["name"] == "dst"


def test_targets_says_what_fits(workspace, board):
    board.cpu(0, "cache/index0/level", 1), board.cpu(0, "cache/index0/size", "48K")
    with workspace.start("--device", board.url, verb="targets") as process:
        found = json.loads(process.communicate()[0])
    (device,), runners = found["devices"], {each["target"]: each["device"] for each in found["targets"]}
    assert device["cache_bytes"] == [48 << 10] and device["best_target"].startswith(f"{LINUX}-")
    assert runners[device["best_target"]] == runners[LINUX] == board.url and runners["arm-64-linux"] is None


def test_like_devices_tune_together_and_the_work_outlives_one(project, new_board):
    first, second, other = new_board("first"), new_board("second"), new_board("other", model="Other Board")
    first.write(f"{COOLER}/type", "cpufreq-cpu0\n"), first.write(f"{COOLER}/cur_state", "0\n")
    tuning = project.start("--budget", "15", verb="tune", FARM_DEVICES=f"{other.url}, {first.url} {second.url}")
    seen = set()
    until(lambda: seen.update(each.pid for each in first.processes("harness")) or len(seen) > 4, 60)
    first.write(f"{COOLER}/cur_state", "1\n")  # so it holds on to its next measurement
    until(lambda: first.processes("harness") and second.processes("harness"))
    first.processes("agent")[0].kill()
    found = project.finish(tuning)["one"]["tune"]
    assert second.url in found["measured_on"] and other.url not in found["measured_on"] and not found["failures"]
    assert any(f"{first.url} was lost" in warning for warning in project.report["warnings"])
    lock = (project.folder / "farm.lock").read_text()
    assert "time on Acme Board (" in lock and "127.0.0.1" not in lock
    assert all(map(is_tidy, (first, second, other)))


def test_tuning_stops_with_its_trials_kept_when_the_last_device_goes(project, board):
    tuning = project.start("--budget", "100", "--device", board.url, verb="tune")
    until(lambda: "trials" in tuning.stderr.readline(), 60)
    board.processes("agent")[0].kill()
    error = project.finish(tuning, status=1)["one"]["error"]
    assert f"{board.url} was lost" in error and "cable" in error
    found = project.build("--budget", "0.1", "--device", board.url, verb="tune")["one"]["tune"]
    assert found["resumed"] > 0 and not found["failures"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_farm_in_a_long_call_leaves_nothing_on_the_device(project, board, number):
    project.build("--device", board.url)
    process = project.start("--device", board.url, "--seconds", "600", verb="profile")
    until(lambda: any(sum(each.cpu_times()[:2]) > 0.2 for each in board.processes("harness")))
    process.send_signal(number)
    process.communicate()
    until(lambda: is_tidy(board), 10)


def test_timing_keeps_to_the_chosen_cores(project, board, need):
    need(len(allowed := sorted(os.sched_getaffinity(0))) > 1, "two cores")
    for number in allowed:
        board.cpu(number, "cpu_capacity", 300 if number == allowed[0] else 1024)
    for query, cores in {"": allowed[1:], "?cores=little": allowed[:1], "?cores=all": allowed}.items():
        project.build("--device", board.url + query)
        process = project.start("--device", board.url + query, "--seconds", "0.5", verb="bench")
        busy = until(lambda: [each for each in board.processes("harness") if sum(each.cpu_times()[:2]) > 0.02])
        assert busy[0].cpu_affinity() == cores
        assert project.finish(process)["one"]["bench"]["processor"].startswith(f"Acme Board ({len(cores)} x ")


def test_timing_waits_for_a_throttled_device_off_the_jobs_clock(project, board):
    project.manifest({"source": "one.py", "timeout": 5}, targets=[LINUX])
    project.build("--device", board.url, "--no-check")
    board.write(f"{COOLER}/type", "cpufreq-cpu0\n")
    board.write(f"{COOLER}/cur_state", "2\n")
    assert project.build("--device", board.url)["one"]["check"]["status"] == "passed", "a check need not wait"
    process = project.start("--device", board.url, "--seconds", "0.1", verb="bench")
    (harness,) = until(lambda: board.processes("harness"))
    time.sleep(7.5)
    assert sum(harness.cpu_times()[:2]) < 0.05
    board.write(f"{COOLER}/cur_state", "0\n")
    assert project.finish(process)["one"]["bench"]["status"] == "timed"


def refusal(project, *urls):
    project.build(*(word for url in urls for word in ("--device", url)), status=2)
    return project.report["error"]


def test_a_device_that_cannot_serve_is_named_with_the_fix(project, board, user):
    assert "cannot keep to cores=little" in refusal(project, f"{board.url}?cores=little")
    project.manifest("one", targets=["arm-64-linux"])
    assert f"{board.url} runs none of the targets: it is {LINUX}. Add the target" in refusal(project, board.url)
    board.write("mounts", "mount -t tmpfs -o size=64k none tmp\n")
    assert f"{board.url} is full" in refusal(project, board.url)
    board.write("mounts", "mount -t tmpfs -o noexec none tmp\n")
    assert "lets no program run" in refusal(project, board.url)
    (board.folder / "authorized").write_text("")
    assert "ssh-copy-id -p" in refusal(project, board.url)
    (user.folder / "known_hosts").write_text(f"[127.0.0.1]:{board.url.rpartition(':')[2]} {user.public_key}")
    assert "host key has changed" in refusal(project, board.url)
    (user.folder / "known_hosts").write_text("")
    assert "to check its host key" in refusal(project, board.url)


def test_a_malformed_url_never_reaches_ssh(project, user):
    (user.folder / "bin/ssh").write_text(f"#!/bin/sh\ntouch {user.folder}/ran\n")
    urls = ["ssh://-oProxyCommand=x", "ssh://a;b", "ssh://$(id)@h", "ssh://h:99999", "ssh://", "pi.local", "native://x"]
    error = refusal(project, *urls, "ssh://h?cores=fast", "ssh://me:hunter2@h")
    assert error.count("is not a device") == len(urls) and "cores=big" in error and "hunter2" not in error
    assert not (user.folder / "ran").exists()


def test_an_absent_device_only_warns_while_another_serves(project, board):
    absent = f"ssh://127.0.0.1:{free_port()}"
    assert f"{absent} cannot be reached" in refusal(project, absent)
    assert project.build("--device", absent, "--device", board.url)["one"]["check"]["runner"] == "ssh"
    assert f"{absent} cannot be reached" in project.report["warnings"][0]
