"""The real adb client and server, against a stand-in for a phone."""

import os
import subprocess

import pytest

from tests.devices.conftest import until

ANDROID = "x86-64-android"


@pytest.fixture
def project(workspace):
    sized = "self.dst.set_estimates([(0, 2000), (0, 1000)]); self.src.set_estimates([(0, 2000), (0, 1000)])"
    workspace.generator("one", value="hl.u8(hl.sin(hl.f64(x)) > 0)", then=f"{sized}; self.dst.parallel(y)")
    workspace.manifest("one", targets=[ANDROID])
    return workspace


def test_the_shipped_library_runs_under_the_phones_loader(project, new_phone):
    phone = new_phone()
    job = project.build("--device", "adb://")["one"]
    assert (job["check"]["status"], job["check"]["runner"]) == ("passed", "adb")
    assert job["check"]["device"].startswith("Acme Phone 9 (")
    process = project.start("--device", f"adb://{phone.adbd.serial}", "--seconds", "0.5", verb="bench")
    (harness,) = until(lambda: [each for each in phone.processes("harness") if sum(each.cpu_times()[:2]) > 0.02])
    with open(f"/proc/{harness.pid}/exe", "rb") as program, open(f"/proc/{harness.pid}/maps") as maps:
        assert b"/system/bin/linker64" in program.read()
        assert "/data/local/tmp/farm." in next(line for line in maps if "libpipeline.so" in line)
    assert project.finish(process)["one"]["timings"]["run_s"] > 0
    assert not phone.files() and not phone.processes()


def test_tuning_opens_one_shell_and_sends_its_inputs_once(project, new_phone):
    phone = new_phone()
    project.build("--device", "adb://", "--seconds", "0.01", verb="bench")
    for_one = phone.adbd.bytes_received
    found = project.build("--device", "adb://", "--budget", "4", verb="tune")["one"]["tune"]
    assert found["trials"] >= 2 and found["measured_on"] == [f"adb://{phone.adbd.serial}"]
    assert phone.adbd.shells_opened == 2
    assert phone.adbd.bytes_received - for_one < for_one + 100_000 * found["trials"]


def test_a_lowered_ceiling_counts_as_throttling(project, new_phone):
    phone, core = new_phone(), min(os.sched_getaffinity(0))
    project.build("--device", f"adb://?cores={core}")
    phone.cpu(core, "cpufreq/cpuinfo_max_freq", 2_000_000), phone.cpu(core, "cpufreq/scaling_max_freq", 900_000)
    phone.cpu(core, "cpufreq/scaling_governor", "schedutil")
    process = project.start("--device", f"adb://?cores={core}", "--seconds", "0.01", verb="bench")
    until(lambda: phone.processes("harness"))
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(2)
    phone.cpu(core, "cpufreq/scaling_max_freq", 2_000_000)
    assert project.finish(process)["one"]["bench"]["threads"] == 1


def test_checks_move_to_another_phone_when_one_is_unplugged(project, new_phone):
    first, second = new_phone("first"), new_phone("second")
    project.manifest({"source": "one.py", "matrix": {"add": [1, 2, 3, 4]}}, targets=[ANDROID])
    process = project.start("--device", "adb://")
    until(lambda: first.processes("harness"))
    first.adbd.unplug()
    assert {job["check"]["status"] for job in project.finish(process).values()} == {"passed"}
    assert f"adb://{first.adbd.serial} was lost" in project.report["warnings"][0]
    until(lambda: not any(each.files() or each.processes() for each in (first, second)))


def test_a_phone_that_is_absent_or_unauthorised_is_named_with_the_fix(project, new_phone):
    for url, words in {
        "adb://": "finds no device. Plug it in",
        "adb://no such; phone": "turn USB debugging on",
    }.items():
        project.build("--device", url, status=2)
        assert url in project.report["error"] and words in project.report["error"]
    phone = new_phone(is_authorised=False)
    project.build("--device", "adb://", status=2)
    assert phone.adbd.serial in project.report["error"] and "accept the prompt" in project.report["error"]
    phone.adbd.unplug()
