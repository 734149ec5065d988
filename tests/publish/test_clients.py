"""The published project, as each ecosystem's own client gets it."""

import io
import json
import os
import plistlib
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import lief
import numpy as np
import pytest
from oras.client import OrasClient

from tests.browser import posted_by
from tests.publish import servers
from tests.publish.conftest import EXAMPLES, TARGETS, run
from tests.publish.servers import PASSWORD, USER

HERE = Path(__file__).parent
GREY = f"{(77 * 200 + 150 * 100 + 29 * 50 + 128) >> 8} 0\n"


def test_pip(published, registries, tmp_path, need):
    venv.create(home := tmp_path / "environment", symlinks=True)
    (tmp_path / ".netrc").write_text(f"machine 127.0.0.1 login {USER} password {PASSWORD}\n")
    install = ["install", "--isolated", "--no-deps", "--no-cache-dir", "-i", f"{registries['pypi']}/simple", "imaging"]
    run(sys.executable, "-m", "pip", "--python", home / "bin/python", *install, env={"HOME": str(tmp_path)})
    (site,) = home.glob("lib/*/site-packages")
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    assert run(home / "bin/python", "-I", HERE / "use_wheel.py") == "all well\n"

    # A processor without AVX2 gets the other build.
    need(shutil.which("qemu-x86_64"), "qemu-user")
    script = "import imaging, numpy; imaging.luma(numpy.ones((3, 16, 32), 'B')); print(open('/proc/self/maps').read())"
    emulated = (shutil.which("qemu-x86_64"), "-cpu", "Nehalem", home / "bin/python", "-I", "-c", script)
    assert "/x86-64-linux/luma.so" in run(*emulated, env={})  # OPENBLAS_CORETYPE would force AVX2 on NumPy

    (tmp_path / "typed.py").write_text("import imaging, numpy\nimaging.vignette(numpy.ones(3, numpy.float32), 'x')\n")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--python-executable", home / "bin/python", "typed.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert 'No overload variant of "vignette"' in checked.stdout and "Found 1 error" in checked.stdout


def test_the_wheels_pass_twine_and_auditwheel(published):
    wheels = {path.name.removesuffix(".whl").split("-")[-1]: path for path in published.packages("pypi/*")}
    linux = ["manylinux_2_17_aarch64", "manylinux_2_17_x86_64"]
    assert list(wheels) == ["macosx_10_15_x86_64", "macosx_11_0_arm64", *linux, "musllinux_1_2_x86_64"]
    run(sys.executable, "-m", "twine", "check", "--strict", *wheels.values())
    for tag in (*linux, "musllinux_1_2_x86_64"):
        said = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheels[tag]).split())
        fits = said.partition("platform tag: ")[2].split('"')[1]
        assert fits in (tag, tag.replace("2_17", "2_5")), said


USE_NPM = """
const run = await luma();
const picture = { data: new Uint8ClampedArray(70 * 20 * 4), width: 70, height: 20 };
picture.data.set([200, 100, 50], (7 * 70 + 66) * 4);
const grey = new Uint8Array(70 * 20);
run(picture, { data: grey, shape: [70, 20] });
const result = `${grey[7 * 70 + 66]} ${grey[7 * 70 + 65]}\\n`;
"""


def test_npm_in_node_and_in_chromium(published, registries, credentials, tmp_path, need):
    url = registries["npm"]
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / ".npmrc").write_text(f"registry={url}/\n{url[5:]}/:_authToken={credentials['NPM_TOKEN']}\n")
    quiet = ("--no-audit", "--no-fund", "--no-update-notifier")
    run(
        "npm",
        "install",
        "imaging@1.10.0",
        *quiet,
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
    )
    imports = 'import { luma } from "imaging"; import "imaging/vignette";'
    (tmp_path / "use.mjs").write_text(f"{imports}{USE_NPM}process.stdout.write(result);")
    assert run("node", "use.mjs", cwd=tmp_path) == GREY

    need(shutil.which("chromium"), "chromium")
    (tmp_path / "use.html").write_text(
        f'<script type="module">import {{ luma }} from "./node_modules/imaging/index.mjs";{USE_NPM}'
        'fetch("/", { method: "POST", body: JSON.stringify(result) });</script>'
    )
    assert posted_by(tmp_path, "use.html") == GREY

    # Vite's development server moves a package's scripts into a folder of its own.
    need(shutil.which("vite"), "vite")
    (tmp_path / "index.html").write_text(
        f'<script type="module">import {{ luma }} from "imaging";{USE_NPM}'
        'fetch(location.hash.slice(1), { method: "POST", mode: "no-cors", body: JSON.stringify(result) });</script>'
    )
    with servers.vite(tmp_path) as vite:
        (tmp_path / "go.html").write_text(f'<script>location = "{vite}/#" + location.origin</script>')
        assert posted_by(tmp_path, "go.html") == GREY
    assert (tmp_path / "node_modules/.vite/deps/imaging.js").exists()


def test_maven_resolves_an_aar_laid_out_for_prefab(published, registries, tmp_path, need):
    need(shutil.which("mvn"), "maven")
    repository = f"<id>team</id><url>{registries['maven']}</url>"
    (tmp_path / "settings.xml").write_text(
        f"<settings><servers><server><id>team</id><username>{USER}</username><password>{PASSWORD}</password></server>"
        f"</servers><mirrors><mirror>{repository}<mirrorOf>*</mirrorOf></mirror></mirrors></settings>"
    )
    (tmp_path / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>app</artifactId>"
        "<version>1</version><dependencies><dependency><groupId>com.example</groupId><artifactId>imaging</artifactId>"
        "<version>[1.0,2.0)</version><type>aar</type></dependency></dependencies></project>"
    )
    maven = ["mvn", "-B", "-C", "-s", "settings.xml", f"-Dmaven.repo.local={tmp_path}/repository"]
    run(*maven, with_debians_plugin(tmp_path / "repository", need), cwd=tmp_path)
    (fetched,) = tmp_path.glob("repository/com/example/imaging/1.10/*.aar")
    assert fetched.read_bytes() == published.packages("maven/*.aar")[0].read_bytes()

    with zipfile.ZipFile(fetched) as aar:
        assert ElementTree.fromstring(aar.read("AndroidManifest.xml")).get("package") == "com.example.imaging"
        assert zipfile.is_zipfile(io.BytesIO(aar.read("classes.jar")))
        facts = {"schema_version": 2, "name": "imaging", "version": "1.10", "dependencies": []}
        assert json.loads(aar.read("prefab/prefab.json")) == facts
        for name in ("luma", "vignette"):
            module = f"prefab/modules/{name}"
            assert json.loads(aar.read(f"{module}/module.json"))["export_libraries"] == []
            assert f"int {name}(".encode() in aar.read(f"{module}/include/{name}.h")
            for abi, api, machine in (("arm64-v8a", 21, "AARCH64"), ("armeabi-v7a", 24, "ARM")):
                facts = {"abi": abi, "api": api, "ndk": 21, "stl": "none", "static": False}
                assert json.loads(aar.read(f"{module}/libs/android.{abi}/abi.json")) == facts
                library = lief.parse(aar.read(f"{module}/libs/android.{abi}/lib{name}.so"))
                assert library.header.machine_type.name == machine
                assert library[lief.ELF.DynamicEntry.TAG.SONAME].name == f"lib{name}.so"


def with_debians_plugin(repository, need):
    """Maven resolves dependencies only for a plugin that asks. This lends it Debian's, and gives the goal."""
    system = Path("/usr/share/maven-repo")
    versions = sorted(system.glob("org/apache/maven/plugins/maven-compiler-plugin/[0-9]*.[0-9]*"))
    need(versions, "libmaven-compiler-plugin-java")
    repository.mkdir()
    for folder in system.iterdir():
        shutil.copytree(folder, repository / folder.name, copy_function=os.symlink, ignore_dangling_symlinks=False)
    return f"org.apache.maven.plugins:maven-compiler-plugin:{versions[-1].name}:compile"


def pull(registries, folder, wanted):
    """The file that the index lists for a target."""
    host, client = registries["oci"].split("/")[2], OrasClient(insecure=True, auth_backend="basic")
    client.auth.set_basic_auth(USER, PASSWORD)
    index = client.get_manifest(f"{host}/team/imaging:1.10", ["application/vnd.oci.image.index.v1+json"])
    entries = {entry["annotations"]["farm.target"]: entry for entry in index["manifests"]}
    assert list(entries) == [*TARGETS, "xcframework"]
    (path,) = client.pull(f"{host}/team/imaging@{entries[wanted]['digest']}", outdir=str(folder))
    return path


def built_by_cmake(folder, lines, is_arm, need, *options):
    """Gives the command that runs the program."""
    need(shutil.which("cmake"), "cmake")
    head = ["cmake_minimum_required(VERSION 3.20)", "project(app C)", f"add_executable(app {HERE / 'app.c'})"]
    (folder / "CMakeLists.txt").write_text("\n".join([*head, *lines]))
    if is_arm:
        need(shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64"), "gcc-aarch64-linux-gnu")
        options += ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64")
        options += ("-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc", "-DCMAKE_EXE_LINKER_FLAGS=-static")
    run("cmake", "-S", folder, "-B", folder / "build", *options)
    run("cmake", "--build", folder / "build")
    return [*["qemu-aarch64"] * is_arm, folder / "build/app"]


@pytest.mark.parametrize("target", ["x86-64-linux", "arm-64-linux"])
def test_an_oci_pull_and_find_package(published, registries, tmp_path, need, target):
    with tarfile.open(pull(registries, tmp_path, target)) as archive:
        archive.extractall(tmp_path, filter="data")
    prefix = tmp_path / "imaging-1.10"
    run("sha256sum", "--check", "share/imaging/SHA256SUMS", cwd=prefix)
    lines = ["find_package(imaging 1.2 REQUIRED)", "target_link_libraries(app imaging::imaging)"]
    assert run(*built_by_cmake(tmp_path, lines, "arm" in target, need, f"-DCMAKE_PREFIX_PATH={prefix}")) == GREY
    if "x86" in target:
        need(shutil.which("pkg-config"), "pkg-config")
        flags = run("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/imaging.pc").split()
        run("gcc", HERE / "app.c", *flags, "-o", tmp_path / "plain")
        assert run(tmp_path / "plain") == GREY


def test_the_xcframework_has_a_slice_for_each_platform(published, registries, tmp_path):
    with zipfile.ZipFile(pull(registries, tmp_path, "xcframework")) as package:
        assert 'path: "imaging.xcframework"' in package.read("Package.swift").decode()
        listed = plistlib.loads(package.read("imaging.xcframework/Info.plist"))["AvailableLibraries"]
        slices = {each["LibraryIdentifier"]: each for each in listed}
        assert list(slices) == ["macos-arm64_x86_64", "ios-arm64", "ios-arm64-simulator"]
        assert slices["ios-arm64-simulator"]["SupportedPlatformVariant"] == "simulator"
        assert b'header "luma.h"' in package.read("imaging.xcframework/ios-arm64/Headers/imaging/module.modulemap")
        universal = package.read("imaging.xcframework/macos-arm64_x86_64/libimaging.a")
    magic, count, *table = np.frombuffer(universal, ">u4", 12).tolist()
    assert (magic, count) == (0xCAFEBABE, 2)
    for processor, _, start, size, _ in (table[:5], table[5:]):
        archive = universal[start : start + size]
        member = archive[archive.index(b"\xcf\xfa\xed\xfe") :]
        assert archive.startswith(b"!<arch>") and int.from_bytes(member[4:8], "little") == processor
        assert b"_luma\0" in archive and b"_vignette\0" in archive


@pytest.mark.parametrize("is_arm", [False, True])
def test_farm_add_library(tmp_path, need, is_arm):
    folder = tmp_path / "with space"
    folder.mkdir()
    source = (EXAMPLES / "luma.py").read_text().replace("WEIGHTS = (77, 150, 29)", "from weights import WEIGHTS")
    source = source.replace("    rgb =", "    bias = hl.GeneratorParam(0)\n    rgb =").replace("128)", "self.bias)")
    source = source.replace("        self.grey.vectorize", "        self.using_autoscheduler() or self.grey.vectorize")
    (folder / "luma.py").write_text(source)
    (folder / "weights.py").write_text("WEIGHTS = (77, 150, 29)")
    lines = [
        "find_package(Farm REQUIRED)",
        "farm_add_library(grey FROM luma.py GENERATOR luma FUNCTION_NAME luma TARGETS cmake-profile",
        "  PARAMS bias=128 autoscheduler.parallelism=2 AUTOSCHEDULER Halide::Adams2019 SCHEDULE written)",
        'file(WRITE ${CMAKE_BINARY_DIR}/luma.h "#include <grey.h>")',
        "file(WRITE ${CMAKE_BINARY_DIR}/schedule.txt ${written})",
        "target_link_libraries(app grey)",
    ]
    farm = Path(sys.executable).with_name("farm")
    options = f"-DFarm_DIR={run(farm, 'cmake').strip()}", f"-DFARM_EXECUTABLE={farm}"
    program = built_by_cmake(folder, lines, is_arm, need, *options)
    printed = run(*program)
    assert GREY in printed and "total time" in printed
    assert "vectorize" in Path((folder / "build/schedule.txt").read_text()).read_text()

    assert "Generating" not in run("cmake", "--build", folder / "build")
    (folder / "weights.py").write_text("WEIGHTS = (256, 0, 0)")
    run("cmake", "--build", folder / "build")
    assert "200 0\n" in run(*program)
