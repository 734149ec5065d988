"""Calls the classes and x86-64 libraries of real AARs on a desktop JVM, since the tests have no Android."""

import base64
import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import lief
import numpy as np
import pytest

from farm.conformance.packages import _release
from farm.plugins.formats.aar import packager
from farm.plugins.formats.java.api import api_of
from farm.plugins.formats.java.names import class_name, member_names, package_name
from tests.publish.conftest import Project

HERE = Path(__file__).parent
PACKAGE = "com.example.native_.my_kit"
W, H, ROW = 37, 17, 160  # as in App.java
NOISE = np.random.default_rng(1).integers(0, 256, 8000, np.uint8)
NOISE[:32].view(np.float32)[:] = (65519, 65520, -np.inf, 2**-25, 3 * 2**-25, 1 + 2**-11, 1 + 3 * 2**-11, 6.1e-5)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpacked(folder, package, generators):
    project = Project(folder, targets=["x86-64-android"], generators=generators, package=package | {"version": "1.0"})
    shutil.copy(HERE / "java_generators.py", folder)
    project.farm("package")
    for pattern, place in (("*.aar", "aar"), ("*-sources.jar", "sources")):
        with zipfile.ZipFile(project.packages(f"maven/{pattern}")[0]) as archive:
            archive.extractall(folder / place)
    return folder


@pytest.fixture(scope="module")
def kit(tmp_path_factory, need):
    need(shutil.which("javac"), "a JDK")
    entries = [
        {"generator": "brighten", "targets": ["x86-64-android-avx2,x86-64-android"]},
        {"generator": "brighten", "name": "elsewhere", "targets": ["arm-32-android"]},
        {"generator": "scalars", "name": "when", "targets": ["x86-64-android-user_context"]},
        {"generator": "split", "targets": ["x86-64-android-c_plus_plus_name_mangling"]},
        {"generator": "picky"},
    ]
    generators = [{"source": "luma.py"}, *({"source": "java_generators.py"} | entry for entry in entries)]
    return unpacked(tmp_path_factory.mktemp("kit"), {"name": "my-kit", "group": "com.example.native"}, generators)


@pytest.fixture(scope="module")
def said(kit, tmp_path_factory, need):
    """What App.java prints, by case. The second AAR has another pipeline under a name that the first has too."""
    mapped = set(re.findall(r"/\S+/lib[cm]\.so\.6", Path("/proc/self/maps").read_text()))
    need(os.uname().machine == "x86_64" and len(mapped) == 2, "x86-64 and glibc")
    other = unpacked(tmp_path_factory.mktemp("other"), {"name": "other"}, [{"source": "luma.py", "name": "brighten"}])
    (links := kit / "system").mkdir()
    for path in map(Path, mapped):
        (links / path.stem).symlink_to(path)  # under Android's name
    NOISE.tofile(kit / "noise")
    jars = f"{kit}/aar/classes.jar:{other}/aar/classes.jar"
    run("javac", "-cp", jars, "-d", kit, HERE / "App.java")
    libraries = f"-Djava.library.path={kit}/aar/jni/x86_64:{other}/aar/jni/x86_64"
    options = ("-Xcheck:jni", "-Xverify:all", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", libraries)
    options += ("-Djava.util.concurrent.ForkJoinPool.common.parallelism=4",)
    environment = os.environ | {"LD_LIBRARY_PATH": str(links), "HL_NUM_THREADS": "4"}
    printed = run("java", *options, "-cp", f"{jars}:.", "App", cwd=kit, env=environment)
    assert "WARNING" not in printed
    return dict(line.split("=", 1) for line in printed.splitlines())


def written(said, case, dtype=np.uint8):
    return np.frombuffer(base64.b64decode(said[case]), dtype)


def noise(*shape):
    return NOISE[: np.prod(shape)].reshape(shape).copy()


def brighter(image, amount=9):
    return np.minimum(image.astype(int) + amount, 255)


def grey(rgb):
    return (rgb @ np.array([77, 150, 29]) + 128) >> 8


def test_each_layout_gives_the_right_pixels_and_leaves_other_bytes_alone(said):
    camera, chroma, cropped = noise(H, ROW)[:, :W], noise(H, ROW), noise(H, W)
    chroma[:, : 2 * W : 2] = brighter(chroma[:, : 2 * W : 2])
    cropped[1:3, 4:24] = brighter(camera[1:3, 4:24])
    expected = {
        "camera": brighter(camera, 200),
        "chroma": chroma,
        "in place": brighter(noise(H, W)),
        "flipped": brighter(camera)[::-1, ::-1],
        "window": brighter(camera[1:3, 5:8]),
        "cropped": cropped,
        "bitmap": grey(noise(H, ROW // 4, 4)[:, :W, :3]),
        "rgb": grey(noise(H, W, 3)),
        "planar": grey(noise(3, H, W).transpose(1, 2, 0)),
        "empty": noise(4),
        "two outputs": NOISE[1 : 1 + H * ROW].reshape(H, ROW)[:, : 2 * W],
        "other aar": grey(noise(3, H, W).transpose(1, 2, 0)),
    }
    for case, pixels in expected.items():
        np.testing.assert_array_equal(written(said, case), pixels.ravel(), case)


def test_scalars_arrive_as_their_types(said):
    expected = [1, -128, 65535, 2**32 - 1, 2.0**64, float(np.float16(0.1)), 205 / 2048, 0.1]
    assert written(said, "scalars", np.float64).tolist() == expected
    with np.errstate(all="ignore"):
        halves = NOISE[:4000].view(np.float32).astype(np.float16).astype(np.float64)
    np.testing.assert_array_equal(written(said, "halves", np.float64), halves)


def test_a_bad_argument_is_refused_by_name(said):
    expected = {
        "null": "brighten: src is null, and must be a 2-D buffer of uint8",
        "heap": "brighten: dst must be in a direct ByteBuffer",
        "read-only": "brighten: dst is an output, and must not be read-only",
        "rank": "brighten: src has 1 dimensions, and must have 2",
        "limit": "brighten: dst needs 629 bytes as uint8, and its ByteBuffer had 628",
        "position": "brighten: src needs 629 bytes as uint8, and its ByteBuffer had 0 from position to limit. Does",
        "backwards": "brighten: dst needs 629 bytes",
        "last crop": "brighten: dst needs 629 bytes",
        "wide": f"when_: dst needs {2**32} bytes",
        "overlap": "brighten: dst has elements that overlap",
        "shared": "split: high overlaps low",
        "order": "split: src holds uint16, so its ByteBuffer must have order(ByteOrder.nativeOrder())",
        "odd stride": "split: src holds uint16, so its strides must be multiples of 2 bytes",
        "channels": "luma: rgb does not fit the strides",
        "uint8": "brighten: amount is 256, and must be from 0 to 255",
        "int8": "when_: byte__ is -129, and must be from -128 to 127",
        "uint32": "when_: val_ is -1, and must be from 0 to 4294967295",
        "no data": "data is null",
        "negative": "the extent of dimension 1 is -1",
        "huge": "these extents and strides span more",
        "far": "these extents and strides span more",
        "deep": "extents must be an array of at most 16",
        "strides": "strides has 1 numbers",
        "mins": "mins[0] is 2147483647",
        "crop": "min 1 and extent 2147483647 must lie within dimension 0",
    }
    for case, start in expected.items():
        assert said[case].startswith(f"IllegalArgumentException {start}"), case
    assert said["abi"] == "UnsupportedOperationException elsewhere was not built for this process's ABI"


def test_a_pipelines_error_reaches_the_thread_that_called_it(said):
    assert said["small"].startswith("PipelineException -4 brighten: Input buffer src is accessed at 36")
    assert re.fullmatch("PipelineException -27 picky: .*\N{CAMERA} %s tag 7 !", said["pool"])
    assert said["strays"] == "0"


def test_the_sources_compile_to_the_same_classes_and_r8_keeps_them(kit, tmp_path):
    run("javac", "--release", "8", "-parameters", "-g:none", "-d", tmp_path, *kit.glob("sources/**/*.java"))
    names = [f"{PACKAGE}.{name}" for name in ("MyKit", "StridedBuffer", "PipelineException")]
    kept = r"(?m)^ *(?:public|private|static|major|flags|descriptor)\b.*|^ +\w+$|// (?:Field|Method|String) .*"
    ours, javacs = (run("javap", "-p", "-v", "-cp", path, *names) for path in (kit / "aar/classes.jar", tmp_path))
    assert re.findall(kept, ours) == re.findall(kept, javacs) and " amount\n" in ours
    assert (kit / "aar/proguard.txt").read_text().splitlines() == [f"-keep class {name} {{ *; }}" for name in names]


@pytest.mark.parametrize("abi", ["x86_64", "armeabi-v7a"])
def test_the_library_shares_no_symbol_with_the_app_and_suits_large_pages(kit, abi):
    (path,) = kit.glob(f"aar/jni/{abi}/*")
    library = lief.parse(path)
    assert path.name == library[lief.ELF.DynamicEntry.TAG.SONAME].name == f"lib{PACKAGE}.so"
    assert {symbol.name[:4] for symbol in library.exported_symbols} == {"Java", "JNI_"}
    assert not [each.name for each in library.imported_symbols if each.name.startswith(("halide", "farm", "__"))]
    assert all(each.alignment >= 16384 for each in library.segments if each.type == lief.ELF.Segment.TYPE.LOAD)


def test_names_become_legal_and_stay_apart():
    assert package_name("java.in", "3d.kit") == "java_.in._3d_kit"
    assert [class_name(name, ["StridedBuffer"]) for name in ("a.b-c", "stridedbuffer")] == ["ABC", "Stridedbuffer_"]
    spelled = member_names(["out.0", "out_0", 'é"*/', "fun", "_"])
    assert list(spelled.values()) == ["out_0_", "out_0", "____", "fun_", "__"]


def test_a_pipeline_that_java_cannot_call_is_left_to_prefab_with_a_note():
    unchecked = _release("maven", ["arm-64-android-no_asserts"])
    assert "has no Java method: with `no_asserts`" in packager.pack(unchecked)[0].notes[-1]
    plain = replace(unchecked.libraries[0], target="arm-64-android")
    buffer = plain.arguments[0]
    for reason, libraries in {
        "differ between ABIs": [plain, replace(plain, arguments=plain.arguments[1:])],
        "over 16 dimensions": [replace(plain, arguments=[buffer | {"dims": buffer["dims"] * 17}])],
        "more arguments": [replace(plain, arguments=[buffer | {"name": f"a{at}"} for at in range(256)])],
    }.items():
        api = api_of(replace(unchecked, libraries=libraries), "a.b")
        assert reason in api.notes[0] and not api.classes
