"""What an AAR needs for Gradle and Android, neither of which the tests have."""

import io
import json
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest

from farm.conformance.packages import _release
from farm.plugins.formats.aar import group_of, packager
from farm.plugins.link import toolchain

ANDROID = "{http://schemas.android.com/apk/res/android}"
# An app that exits with the negated error code if the message is the one for this ABI. It replaces `halide_error`.
APP = """
#include "pipeline.h"
static int is_told;
void halide_error(void *context, const char *message) { is_told = message[sizeof "NAME"] == 'c'; }
void _start(void) {
    int code = NAME_argv(0) == NAME(0, 0) && NAME_metadata()->version == 1 && is_told ? -NAME(0, 0) : 99;
    __asm__ volatile("int $0x80" : : "a"(1), "b"(code));
}
"""


def aar_for(*targets):
    release = _release("maven", targets, "my-kit")
    file = packager.pack(release)[0]
    return release, file, zipfile.ZipFile(io.BytesIO(file.contents))


@pytest.mark.parametrize(("features", "named"), [("", []), ("-opencl", [("libOpenCL.so", "false")])])
def test_the_manifest_names_opencl_as_optional(features, named):
    _, _, aar = aar_for(f"arm-64-android{features}")
    found = ElementTree.fromstring(aar.read("AndroidManifest.xml")).iterfind("application/uses-native-library")
    assert [(each.get(f"{ANDROID}name"), each.get(f"{ANDROID}required")) for each in found] == named


def test_prefab_finds_a_library_for_each_abi_that_gradle_builds(tmp_path, need):
    release, file, aar = aar_for("arm-64-android", "arm-32-android", "x86-64-android")
    name = release.libraries[0].name
    for abi in ("arm64-v8a", "armeabi-v7a", "x86_64", "x86"):
        facts = json.loads(aar.read(f"prefab/modules/{name}/libs/android.{abi}/abi.json"))
        library = aar.read(f"prefab/modules/{name}/libs/android.{abi}/lib{name}.{'a' if facts['static'] else 'so'}")
        assert facts["abi"] == abi
    assert file.notes == ("Java spells `my-kit.my-kit` as `my_kit.my_kit`.",)
    assert not any(path.startswith("jni/x86/") for path in aar.namelist())

    need(shutil.which("qemu-i386"), "qemu-user")
    (tmp_path / "pipeline.h").write_bytes(aar.read(f"prefab/modules/{name}/include/{name}.h"))
    (tmp_path / "app.c").write_text(APP.replace("NAME", name))
    app = toolchain.compile_source(tmp_path / "app.c", ("--target=i686-unknown-linux-android",))
    (tmp_path / "app").write_bytes(toolchain.link_elf({"app.o": app, "pipeline.a": library}, ("-static",)))
    (tmp_path / "app").chmod(0o755)
    assert subprocess.run(["qemu-i386", tmp_path / "app"]).returncode == 1


def test_an_abi_that_phones_use_is_not_filled_in_and_the_group_is_the_name():
    release, file, aar = aar_for("arm-64-android")
    assert "abiFilters to ['arm64-v8a']" in file.notes[0] and not any("v7a" in path for path in aar.namelist())
    assert group_of(release) == "my-kit"
