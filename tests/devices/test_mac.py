"""What can be tried of a Mac without one."""

import os
import signal
import struct
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import lief
import pytest

from farm import host_system
from farm.build.executors.child import run_in_child
from farm.build.job import Limits, Origin
from farm.conformance import RunnerChecks, pipelines
from farm.conformance.targets import built_for
from farm.plugins.remote import RemoteDevice, System
from farm.plugins.runners import hosted, mac
from farm.plugins.runners.devices.agent import Agent, Answer
from farm.plugins.runners.devices.survey import Survey
from farm.plugins.target_names import parse_target

LOADER = (sys.executable, str(Path(__file__).with_name("load_macho.py")))
ORIGIN = Origin("pipeline.yaml", "f.py", {})


class LoadedOnLinux(mac.MacRunner):
    def command(self, program):
        return (*LOADER, str(program))


class TestTheMachOHarness(RunnerChecks):
    target = "x86-64-osx"
    _is_emulated = False
    test_profiling_if_it_can = test_counting_if_it_can = None

    @contextmanager
    def _session(self, library):
        with closing(LoadedOnLinux().open_session(library)) as session:
            yield session


class TestASimulatorsLibrary(TestTheMachOHarness):
    target = "x86-64-ios"
    test_a_stray_read_is_an_error_and_not_a_crash = test_timing_if_it_can = test_it_answers_a_bounds_query = None


@pytest.mark.parametrize("target", ["arm-64-osx", "arm-64-ios", "arm-64-ios-simulator-no_runtime"])
def test_programs_for_apple_silicon_are_signed_and_need_only_the_system(target):
    system = System(parse_target("arm-64-osx"), "/usr/lib/dyld")
    for contents in (
        *hosted.harness_files(system, built_for(target, pipelines.COPY)).values(),
        hosted.agent_for(system),
    ):
        program = lief.MachO.parse(list(contents)).at(0)
        assert program.has_code_signature and [each.name for each in program.libraries] == [
            "/usr/lib/libSystem.B.dylib"
        ]
        assert program.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64


def test_the_agent_for_a_mac_runs_programs(tmp_path):
    (tmp_path / "agent").write_bytes(hosted.agent_for(System(parse_target("x86-64-osx"), "/usr/lib/dyld")))
    agent = Agent(["sh"])
    greeting = agent.install(f"#!/bin/sh\nexec {' '.join(LOADER)} {tmp_path}/agent\n".encode())
    answers = agent.answers(agent.start("echo hello; exit 3", ()))
    assert [next(answers), next(answers)] == [(Answer.OUTPUT, b"hello\n"), (Answer.ENDED, struct.pack("<i", 3 << 8))]
    assert greeting.extensions and not greeting.cores
    agent.close()


def test_a_mac_over_ssh_runs_apples_targets_and_no_others():
    found = Survey("uname=Darwin arm64\n/usr/lib/dyld=present\nhw.model=Mac14,2\nhw.ncpu=8\nhw.memsize=1024\n")
    device = RemoteDevice("ssh://mac", "", found.model, "", found.systems, 0)
    targets = ("arm-64-osx", "arm-64-ios", "arm-64-linux", "x86-64-osx", "arm-32-ios-armv7s", "arm-64-osx-arm_dot_prod")
    assert [target for target in targets if device.runs(parse_target(target))] == ["arm-64-osx", "arm-64-ios"]
    assert (found.memory, len(found.cores(()))) == (1024, 8)


def test_without_rlimits_a_greedy_job_is_still_stopped(monkeypatch):
    monkeypatch.setattr(host_system, "IS_MAC", True)

    def idle():
        for _ in range(500):
            time.sleep(0.01)

    limits = Limits(10, 1000)  # Linux gives the peak in kilobytes, and a Mac in bytes
    assert "reached its limit" in run_in_child(idle, limits, ORIGIN).outcome(limits, ORIGIN).error


def test_without_linuxs_signals_a_job_still_ends_with_its_parent(monkeypatch):
    monkeypatch.setattr(host_system, "IS_MAC", True)
    lifeline, our_end = os.pipe()
    if (child := os.fork()) == 0:
        os.close(our_end)
        os.setpgid(0, 0)
        host_system.end_group_with(lifeline)
        time.sleep(10)
        os._exit(0)
    os.close(our_end), os.close(lifeline)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
