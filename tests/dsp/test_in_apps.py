"""Programs on the real glibc, which open the stand-in for libcdsprpc.so as a library."""

import ctypes
import io
import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import lief
import numpy as np
import pytest

from farm.plugins.discovery import backend_for, device_runner, packager_for, runner_for
from farm.plugins.feature_table import dsp_target
from farm.plugins.formats.c_archive import c_archive
from farm.plugins.link import toolchain
from farm.plugins.packages import Built, Release
from farm.plugins.remote import RemoteDevice, System
from farm.plugins.runners import fastrpc, hosted
from farm.plugins.runners.arguments import artifact
from farm.plugins.runners.devices.survey import Survey
from farm.plugins.runners.harness import SOURCES, HarnessSession
from farm.plugins.runners.process import LocalProgram
from farm.plugins.target_names import parse_target
from farm.plugins.wrappers.signature import signature
from tests.dsp import generators
from tests.dsp.conftest import TARGET, arguments, compared, generated

SYSROOT = Path("/usr/aarch64-linux-gnu")
SPEC = parse_target(TARGET)
SYSTEM, FLAGS = System(SPEC, "/lib/ld-linux-aarch64.so.1"), backend_for(SPEC).c_flags(SPEC)
EMULATOR = ("qemu-aarch64", "-L", str(SYSROOT))
FIRST, AGAIN = (f"code 0, right, opened {n}, ran 1, copied 2000 in and 2000 out" for n in (1, 0))
FULL_DISK = """long syscall(long, ...);
long write(int file, const void *data, long bytes) {
    return bytes > 4 && *(const int *)data == 0x464c457f ? -1 : syscall(64, (long)file, data, bytes);
}"""  # it takes no ELF file
ON_ARM = "code 0, right, opened 0, ran 0, copied 0 in and 0 out"


@pytest.fixture(scope="module")
def phone(tmp_path_factory, need):
    """The environment of a process that has a DSP."""
    need((SYSROOT / "lib/libc.so.6").exists(), "libc6-dev-arm64-cross")
    folder = tmp_path_factory.mktemp("phone")
    driver = {"driver.o": toolchain.compile_source(SOURCES / "as_fastrpc.c", FLAGS)}
    (folder / "libcdsprpc.so").write_bytes(toolchain.link_elf(driver, ("-shared",)))
    full = toolchain.compile_text("full.c", FULL_DISK, FLAGS)
    (folder / "libfull.so").write_bytes(toolchain.link_elf({"full.o": full}, ("-shared",)))
    (program := folder / "dsp").write_bytes(fastrpc.dsp_program(own := dsp_target(SPEC)))
    program.chmod(0o700)
    command = "\n".join(runner_for(own).command(own, program))
    return {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": str(folder), "TMPDIR": str(folder), fastrpc.COMMAND: command}


@pytest.fixture(scope="module")
def app(phone, tmp_path_factory):
    """`chain` offloads all its stages, and `other` its first. With `falls_back`, `chain` also has a plain version."""
    folder = tmp_path_factory.mktemp("apps")

    def run(steps, falls_back=False, **variables):
        if not (path := folder / f"app{falls_back}").exists():
            chain = generated("Chain", TARGET + ",arm-64-linux" * falls_back, on_dsp="abc")[0]
            libraries = chain, generated("Chain", name="other", on_dsp="a")[0]
            parts = [artifact(each, "header").decode() for each in libraries]
            parts += [(SOURCES / "start.h").read_text().replace("#pragma once", "")]
            text = "\n".join([*parts, Path(__file__).with_name("app.c").read_text()])
            inputs = {f"{at}.a": artifact(each, "static") for at, each in enumerate(libraries)}
            path.write_bytes(hosted._program(SYSTEM, {"app.o": toolchain.compile_text("app.c", text, FLAGS), **inputs}))
            path.chmod(0o700)
        settings = [word for pair in variables.items() for word in ("-E", "=".join(pair))]
        command = (*EMULATOR, *settings, str(path), *steps.split())
        done = subprocess.run(command, env=phone, capture_output=True, text=True, timeout=60, check=True)
        run.log = done.stderr
        return done.stdout.splitlines()

    return run


def skeleton_name(library):
    return lief.parse(artifact(library, "dsp"))[lief.ELF.DynamicEntry.TAG.SONAME].name


def test_plain_buffers_need_only_the_call_and_are_never_stale(app, phone):
    lines = app("call refill call fetch other refill in_place")
    assert lines == [FIRST, AGAIN, ON_ARM, FIRST.replace("2000 out", "0 out"), AGAIN]
    assert [list(each.iterdir()) for each in Path(phone["TMPDIR"]).glob("farm-dsp-*")] == [[]]


def test_a_second_call_on_resident_buffers_copies_nothing_and_opens_nothing(app):
    nothing = "code 0, right, opened 0, ran 1, copied 0 in and 0 out"
    assert app("shared call refill call free") == [nothing.replace("opened 0", "opened 1"), nothing, "host 0"]
    assert app("resident call call fetch change call fetch free") == [
        "code 0, wrong, opened 1, ran 1, copied 2000 in and 0 out",  # until it is fetched
        "code 0, wrong, opened 0, ran 1, copied 0 in and 0 out",
        "code 0, right, opened 0, ran 0, copied 0 in and 2000 out",
        "code 0, wrong, opened 0, ran 1, copied 2000 in and 0 out",
        "code 0, right, opened 0, ran 0, copied 0 in and 2000 out",
        "host 1",
    ]


def test_memory_that_fastrpc_must_copy_may_be_wrapped(app):
    assert app("wrapped call free") == [FIRST.replace("2000 out", "0 out"), "host 1"]


def test_votes_reach_the_dsp_and_end_with_the_session(app):
    assert app("ask call turbo release call") == ["available 1", FIRST, FIRST]
    assert re.findall(r"vote (\d)", app.log) == ["4", "6", "0", "6"]


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"LD_LIBRARY_PATH": ""}, "there is no DSP: libcdsprpc.so: cannot open"),
        ({"FARM_DSP_FAULT": "absent"}, "there is no DSP: this device has no compute DSP"),
        ({"FARM_DSP_FAULT": "signed"}, "the DSP refused the signature of libfarm_"),
        ({"LD_PRELOAD": "libfull.so"}, "the skeleton libfarm_"),
    ],
)
def test_a_dsp_that_cannot_be_used_is_named_or_fallen_back_from(app, variables, said):
    message, result = app("call", **variables)
    assert message.startswith(f"said Hexagon: {said}") and result.startswith("code -29, wrong")
    assert app("call shared call resident change call", falls_back=True, **variables) == [ON_ARM] * 3


def test_a_dsp_that_the_app_cannot_see_is_still_tried(app):
    assert app("ask call", FARM_DSP_FAULT="hidden") == ["available 1", FIRST]
    assert app("ask", FARM_DSP_FAULT="absent") == ["available 0"]


def test_the_heap_serves_when_there_is_no_shared_memory(app):
    lines = app("call other shared call free release", FARM_DSP_FAULT="no_heap")
    assert [line.partition(", opened")[0] for line in lines] == [*["code 0, right"] * 3, "host 0"]
    assert "there is no DSP" in app("other", FARM_DSP_FAULT="absent")[0]  # which first needs memory for a Func


def test_a_dsp_that_is_too_old_is_named(phone):
    library, *_ = generated("Chain", f"{TARGET}-hvx_v66", on_dsp="c")
    with closing(on_glibc(library, phone | {"FARM_DSP_FAULT": "v62"})) as session:
        result = session.run(arguments(np.zeros((4, 4), np.uint8), 1, np.zeros((4, 4), np.uint8)))
    assert result.code == -29 and "the DSP is a v62, and the pipeline was built for a v66" in result.message


def test_a_restart_fails_one_call_or_hands_it_to_the_processor(app):
    lines = app("call refill call call", FARM_DSP_FAULT="restart 3")
    assert lines[1].startswith("said Hexagon: the DSP restarted") and lines[2].startswith("code -29, wrong")
    assert (lines[0], lines[3]) == (FIRST, FIRST)
    lines = app("call refill call refill call", falls_back=True, FARM_DSP_FAULT="restart 3")
    assert lines == [FIRST, ON_ARM.replace("0 in", "2000 in"), FIRST]
    # The input may be half overwritten, so this one cannot be made again.
    assert app("shared in_place", falls_back=True, FARM_DSP_FAULT="restart 2")[1].startswith("code -29")


def test_a_first_call_after_a_restart_closes_what_other_pipelines_held(app):
    lines = app("call other call", FARM_DSP_FAULT="restart after 2")
    assert lines == [FIRST, FIRST.replace("2000 out", "0 out"), FIRST]


def test_a_wheel_releases_the_session_of_each_library_when_one_loses_it(tmp_path, monkeypatch):
    source = tmp_path / "pipeline.c"
    source.write_text(
        "int releases; int entry(void) { return -29; } void halide_hexagon_device_release(void) { releases++; }"
    )
    # Outside a wheel there is no extension module, so Python makes the call.
    monkeypatch.setitem(sys.modules, "farm.plugins.formats.in_wheel.plans", mock.Mock())
    wheel = runpy.run_module("farm.plugins.formats.in_wheel.libraries")
    for name in ("failing", "idle"):
        subprocess.run(("gcc", "-shared", "-fPIC", source, "-o", tmp_path / name), check=True)
        build = {"arguments": [], "file": str(tmp_path / name), "entry": "entry", "user_context": False}
        wheel["_libraries"][name] = wheel["Library"](name, build)
    with pytest.raises(wheel["PipelineError"], match=r"^failing: it failed$"):
        wheel["_libraries"]["failing"].run(None, [])
    assert ctypes.c_int.in_dll(ctypes.CDLL(tmp_path / "idle"), "releases").value == 1


def test_a_skeleton_on_the_path_comes_first_and_must_be_the_right_one(app, tmp_path):
    own, another = (generated("Chain", on_dsp=each)[0] for each in ("abc", "a"))
    for contents, variable, said in (
        (artifact(another, "dsp"), "ADSP_LIBRARY_PATH", "is from another build"),
        (artifact(own, "dsp")[:5000], "DSP_LIBRARY_PATH", "could not load"),
        (artifact(own, "dsp"), "DSP_LIBRARY_PATH", FIRST),
    ):
        (tmp_path / skeleton_name(own)).write_bytes(contents)
        assert said in app("call", **{variable: str(tmp_path)})[0]


def on_glibc(library, variables):
    """A session with the harness that a device gets."""

    class Installer:
        emulated, timeout_s = True, 60

        def missing(self, target):
            return None

        def install(self, library):
            files = hosted.harness_files(System(replace(SPEC, features=frozenset()), SYSTEM.loader), library)
            program = LocalProgram("harness", files.pop(hosted.PROGRAM), lambda path: (*EMULATOR, str(path)), variables)
            program.environment["LD_LIBRARY_PATH"] += f":{program.folder}"
            for name, contents in files.items():
                (program.folder / name).write_bytes(contents)
            return program

    return HarnessSession(Installer(), library)


def test_a_device_takes_the_job_only_if_it_has_fastrpc(phone):
    def takes(text):
        found = Survey(f"uname=Linux aarch64\n/system/bin/linker64=present\n{text}")
        device = RemoteDevice("adb://1", "", "", "", found.systems, 0, has_dsp=found.has_dsp)
        return device_runner(device.url).on(device).handles(parse_target("arm-64-android-hvx"))

    assert takes("/vendor/lib64/libcdsprpc.so=present") and not takes("")
    library, *_ = generated("Chain", on_dsp="b")
    values = np.arange(1000).astype(np.uint8).reshape(5, 200), 3, np.zeros((5, 200), np.uint8)
    with closing(on_glibc(library, phone)) as session:
        result = session.run(arguments(*values))
    assert result.dsp_calls == 2 and (result.outputs[0] == compared(library, *values).outputs[0]).all()


def test_packages_carry_the_skeleton_and_declare_the_driver():
    library, parts, schedules = generated("Chain", "arm-64-android-hvx,arm-64-android", on_dsp="b")
    facts = {each.kind: each for each in library.artifacts}, signature(library.algorithm, schedules[-1]), {}
    made = Built("chain", "arm-64-android-hvx+arm-64-android", library.target, *facts, tuple(library.symbols))
    release, copy = Release("kit", "1.0", [made], group="com.example"), f"dsp/{skeleton_name(parts[0])}"
    aar = zipfile.ZipFile(io.BytesIO(packager_for("maven").pack(release)[0].contents))
    assert b'android:name="libcdsprpc.so" android:required="false"' in aar.read("AndroidManifest.xml")
    for name in ("jni/arm64-v8a/libcom.example.kit.so", "prefab/modules/chain/libs/android.arm64-v8a/libchain.so"):
        assert aar.read(copy) in aar.read(name) and "libdl.so" in lief.parse(aar.read(name)).libraries
    with tarfile.open(fileobj=io.BytesIO(c_archive(release, [made]))) as archive:
        assert archive.extractfile(f"kit-1.0/{copy}").read() == artifact(library, "dsp")
        assert b"-ldl" in archive.extractfile("kit-1.0/lib/pkgconfig/kit.pc").read()


def test_an_archive_carries_the_skeleton_of_each_version(tmp_path):
    shutil.copy(generators.__file__, tmp_path)
    manifest = {
        "targets": [f"{TARGET}-hvx_v66,{TARGET}"],
        "generators": [{"source": "generators.py", "generator": "dsp_picky"}],
        "package": {"name": "kit", "version": "1.0"},
    }
    (tmp_path / "pipeline.yaml").write_text(json.dumps(manifest))
    subprocess.run((sys.executable, "-m", "farm", "package"), cwd=tmp_path, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("farm-out/packages/oci/*.tar.gz"))) as archive:
        carried = {Path(name).name.encode() for name in archive.getnames() if "/dsp/" in name}
        asked_for = set(re.findall(rb"libfarm_\w+_skel\.so", archive.extractfile("kit-1.0/shared/dsp_picky.so").read()))
    assert carried == asked_for and len(carried) == 2
