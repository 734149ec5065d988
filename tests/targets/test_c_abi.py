"""The system's own compilers and linker, on our headers and libraries."""

import importlib.util
import subprocess
from pathlib import Path

import pytest

APP = Path(__file__).with_name("app.c")
HALIDE_HEADERS = f"-I{Path(importlib.util.find_spec('halide').origin).parent / 'include'}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, load, build, scale):
    folder = tmp_path_factory.mktemp("libraries")
    for name, generator in (("blur", load("blur")["blur"]), ("scale", scale)):
        for artifact in build(generator, "host", name).artifacts:
            (folder / (name + artifact.suffix)).write_bytes(artifact.contents)
    return folder


@pytest.mark.parametrize(
    ("compiler", "libraries"),
    [
        (["cc", "-std=c99", "-pedantic"], ["blur.a", "scale.a"]),
        (["cc", "-static", HALIDE_HEADERS, "-DWITH_HALIDE_FIRST"], ["blur.a", "scale.a"]),
        (["cc"], ["-Wl,--whole-archive", "blur.a", "scale.a", "-Wl,--no-whole-archive"]),
        (["cc"], ["blur.o", "scale.o"]),
        (["cc"], ["./blur.so", "./scale.so"]),
        (["c++", "-std=c++11", "-pedantic", "-xc++"], ["blur.a", "scale.a"]),
        (["c++", "-std=c++17", HALIDE_HEADERS, "-DWITH_HALIDE_BUFFER", "-xc++"], ["blur.a", "scale.a"]),
    ],
    ids=["alone", "after-halide", "whole-archives", "objects", "shared", "c++-alone", "before-halide-buffer"],
)
def test_a_program_links_two_pipelines(folder, compiler, libraries):
    strict = ["-Wall", "-Werror", "-Wl,--fatal-warnings"]
    command = [*compiler, *strict, "-I.", APP, "-xnone", *libraries, "-pthread", "-lm", "-o", "app"]
    subprocess.run(command, cwd=folder, check=True)
    assert subprocess.check_output(["./app"], cwd=folder, text=True, timeout=60) == "all well\n"
