"""What goes to an ARM board, under qemu with Debian's C library."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from farm.conformance import RunnerChecks
from farm.plugins.remote import RemoteDevice
from farm.plugins.runners import hosted, mac
from farm.plugins.runners.devices.agent import Agent
from farm.plugins.runners.devices.survey import Survey, chosen_cores, described, heat
from farm.plugins.runners.process import LocalProgram
from farm.plugins.target_names import format_target, parse_target

BOTH_WIDTHS = "uname=Linux aarch64\n/lib/ld-linux-aarch64.so.1=present\n/lib/ld-linux-armhf.so.3=present\n"
WIDE, NARROW = Survey(BOTH_WIDTHS).systems
QEMU = {64: ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"), 32: ("qemu-arm", "-L", "/usr/arm-linux-gnueabihf")}


@pytest.fixture(autouse=True)
def tools(need):
    need(all(shutil.which(qemu) and Path(root).exists() for qemu, _, root in QEMU.values()), "qemu and ARM's glibc")


class UnderQemu(mac.MacRunner):
    def missing(self, target):
        return None

    def install(self, library):
        files = hosted.harness_files(NARROW, library)
        command = (shutil.which("qemu-arm"), *QEMU[32][1:], "-E", "LD_LIBRARY_PATH=.", hosted.PROGRAM)
        program = LocalProgram(hosted.PROGRAM, files.pop(hosted.PROGRAM), lambda _: command, {})
        ((name, shared),) = files.items()
        (program.folder / name).write_bytes(shared)
        return program


class TestTheShippedLibraryOn32Bits(RunnerChecks):
    target = "arm-32-linux"
    _is_emulated = False
    test_counting_if_it_can = None

    @contextmanager
    def _session(self, library):
        with closing(UnderQemu().open_session(library)) as session:
            yield session


@pytest.mark.parametrize(
    ("system", "model", "best", "refused"),
    [
        (NARROW, "cortex-a9", "arm-32-linux", "arm-64-linux"),
        (WIDE, "cortex-a53", "arm-64-linux", "arm-64-linux-arm_dot_prod"),
        (WIDE, "cortex-a76", "arm-64-linux-arm_dot_prod-arm_fp16-armv81a", "arm-64-linux-sve2-vector_bits_128"),
        (WIDE, "max,sve256=on", "arm-64-linux-arm_fp16-armv86a", "arm-64-linux-sve2-vector_bits_128"),
    ],
)
def test_the_agent_learns_the_features_and_that_it_is_emulated(tmp_path, system, model, best, refused):
    (tmp_path / "agent").write_bytes(hosted.agent_for(system))
    (tmp_path / "agent").chmod(0o700)
    agent, emulator = Agent(["sh"]), " ".join(QEMU[system.target.bits])
    greeting = agent.install(f"#!/bin/sh\nexec {emulator} -cpu {model} {tmp_path}/agent\n".encode())
    agent.close()
    device = RemoteDevice("ssh://board", "", "", "", (system,), greeting.extensions)
    assert format_target(device.best_target) == best and not device.runs(parse_target(refused))
    assert greeting.is_emulated


def test_a_phones_cores_are_named_and_told_apart():
    parts, capacities = ["0xd46"] * 4 + ["0xd4d"] * 3 + ["0xd4e"], [182] * 4 + [725] * 3 + [1024]
    text = "".join(f"/sys/devices/system/cpu/cpu{n}/cpu_capacity={each}\n" for n, each in enumerate(capacities))
    text += "".join(
        f"processor\t: {n}\nCPU implementer\t: 0x41\nCPU part\t: {part}\n\n" for n, part in enumerate(parts)
    )
    cores = Survey(text).cores(range(8))
    assert described(chosen_cores(cores, "big")) == "1 x cortex-x3, 3 x cortex-a715"
    assert described(chosen_cores(cores, "little")) == "4 x cortex-a510"
    assert [core.number for core in chosen_cores(cores, "0,5-7")] == [0, 5, 6, 7] and not chosen_cores(cores, "7-8")


def test_a_raspberry_pi_is_throttled_only_while_its_firmware_says_so():
    (path,) = Survey("/sys/devices/platform/soc/soc:firmware/get_throttled=0\n").heat_files(())
    assert [heat(path, value) > 0 for value in ("0", "e0000", "e0008", "20002")] == [False, False, True, True]
