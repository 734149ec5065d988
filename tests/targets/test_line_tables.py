"""With `debug`, debuggers and profilers name the generator's lines, and nothing else changes."""

import re
import shutil
import subprocess
from pathlib import Path

import lief
import numpy as np
import pytest

from farm import hl
from tests.build.conftest import new_workspace, qemu, workspace  # noqa: F401

HELPER = """\
import halide as hl

def doubled(src, x, y):
    twice = hl.Func("twice")
    twice[x, y] = hl.u16(src[x, y]) * 2  # twice
    return twice
"""
GENERATOR = """\
import halide as hl
from parts.helper import doubled

@hl.generator()
class sums:
    src = hl.InputBuffer(hl.UInt(8), 2)
    dst = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        x, y = hl.vars("x y")
        twice, total, r = doubled(self.src, x, y), hl.Func("total"), hl.RDom([(0, 50)])
        total[x, y] = hl.u16(x)
        total[x, y] += twice[x + r, y]  # update
        signed = hl.i8(total[x, y] >> 4)
        self.dst[x, y] = hl.abs(signed) + hl.u8(-signed) // 3  # output
        lanes = self.natural_vector_size(hl.UInt(8))
        self.dst.vectorize(x, lanes).parallel(y)
        twice.compute_root().vectorize(x, lanes)
        total.compute_at(self.dst, y).vectorize(x, lanes)
        total.update().vectorize(x, lanes)
"""
APP = """\
#include "sums.h"
static unsigned char in[8][512], out[8][256];
int main(void) {
  halide_dimension_t wide[] = {{0, 512, 1}, {0, 8, 512}}, narrow[] = {{0, 256, 1}, {0, 8, 256}};
  halide_buffer_t src = {.host = in[0], .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = wide}, dst = src;
  dst.host = out[0], dst.dim = narrow;
  return sums(&src, &dst);
}
"""


def line_of(source, mark):
    return next(number for number, line in enumerate(source.splitlines(), 1) if line.endswith(f"# {mark}"))


TWICE = f"parts/helper.py:{line_of(HELPER, 'twice')}"
UPDATE, OUTPUT = (f"sums.py:{line_of(GENERATOR, mark)}" for mark in ("update", "output"))


def project(workspace, *targets):  # noqa: F811
    workspace.write("parts/helper.py", HELPER)
    workspace.write("sums.py", GENERATOR)
    workspace.manifest("sums", targets=list(targets))
    return workspace


def run(folder, *command):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=60).stdout


def code_of(library):
    return lief.parse(str(library)).get_section(".text")


def lines_in(library):
    """What addr2line makes of every address of a library's code."""
    code = code_of(library)
    addresses = map(hex, range(code.virtual_address, code.virtual_address + code.size, 8))
    return set(re.findall(r"^(?:\./)*(\S+\.py:\d+)", run(library.parent, "addr2line", "-e", library, *addresses), re.M))


@pytest.fixture(scope="module")
def built(new_workspace):  # noqa: F811
    made = project(new_workspace(), "host", "host-debug")
    assert {job["check"]["status"] for job in made.build().values()} == {"passed"}
    return made


@pytest.mark.parametrize("library", ["sums.a", "sums.so"])
def test_gdb_stops_at_each_definition(need, built, tmp_path, library):
    need(shutil.which("gdb") and shutil.which("gcc"), "gdb and gcc")
    (tmp_path / "app.c").write_text(APP)
    folder = built.folder / "farm-out/host-debug"
    run(tmp_path, "gcc", "app.c", f"-I{folder}", folder / library, "-lm", "-lpthread", "-o", "app")
    steps = ["set debuginfod enabled off", "set environment HL_NUM_THREADS 1", "start"]
    for place in (TWICE, UPDATE):
        steps += [f"tbreak {place}", "continue"]
    said = run(built.folder, "gdb", "-nx", "-batch", *(f"-ex={step}" for step in (*steps, "bt")), tmp_path / "app")
    # It finds the files too, and shows their text.
    assert re.search(rf"sums \(\) at (\./)?{TWICE}\n\d+\s+twice\[x, y\] = ", said), said
    assert re.search(rf"sums\.dst \(\) at (\./)?{UPDATE}\n\d+\s+total\[x, y\] \+= ", said), said
    assert re.search(rf"#\d.* in sums \(\) at (\./)?{OUTPUT}\n#\d.* in main", said), said


def test_only_debug_has_lines_and_its_code_is_the_same(need, built):
    need(shutil.which("addr2line"), "addr2line")
    plain, debug = (built.folder / f"farm-out/{target}/sums.so" for target in ("host", "host-debug"))
    assert lines_in(plain) == set() and lines_in(debug) >= {TWICE, UPDATE, OUTPUT}

    def instructions(library):
        return re.findall(r"^\t[a-z].*", library.with_suffix(".s").read_text(), re.M)

    assert instructions(plain) == instructions(debug) != []


def test_a_moved_line_rebuilds_only_debug_and_a_moved_project_nothing(need, built, new_workspace):  # noqa: F811
    need(shutil.which("addr2line"), "addr2line")
    moved = project(new_workspace("elsewhere"), "host", "host-debug")
    afresh = moved.build("-t", "host-debug", "--no-check")["sums"]
    for artifact in afresh["artifacts"]:
        contents = (moved.folder / "farm-out" / artifact["path"]).read_bytes()
        assert contents == (built.folder / "farm-out" / artifact["path"]).read_bytes()
        assert b"elsewhere" not in contents
    moved.environment = built.environment
    assert {job["status"] for job in moved.build().values()} == {"cached"}

    moved.write("sums.py", "\n" * 100 + GENERATOR)
    jobs = moved.build("--no-check")
    assert jobs["sums", "host"]["status"] == "cached"
    assert f"sums.py:{line_of(GENERATOR, 'update') + 100}" in lines_in(moved.folder / "farm-out/host-debug/sums.so")


def test_it_takes_the_schedule_that_was_tuned_without_it(workspace):  # noqa: F811
    shutil.copytree(Path(__file__).parents[1] / "released/first", workspace.folder, dirs_exist_ok=True)
    workspace.manifest("dot", targets=["x86-64-linux-avx2-debug"])
    assert workspace.build("--no-check")["dot"]["schedule"] == "tuned"


def test_other_targets_pass_their_checks_with_lines(need, workspace, qemu):  # noqa: F811
    need(shutil.which("llvm-dwarfdump"), "llvm")
    targets = ["arm-64-linux-debug", "hexagon-32-noos-hvx-debug", "wasm-32-wasmrt-wasm_simd128-debug"]
    for job in project(workspace, *targets).build().values():
        assert job["check"]["status"] == "passed"
        for path in (each["path"] for each in job["artifacts"] if each["kind"] in ("static", "shared", "wasm")):
            table = run(workspace.folder / "farm-out", "llvm-dwarfdump", "--debug-line", path)
            assert "helper.py" in table and re.search(rf"^0x\w+ +{line_of(GENERATOR, 'update')} ", table, re.M)


def test_the_jit_and_compile_to_take_it_too(tmp_path):
    x, doubled = hl.Var("x"), hl.Func("doubled")
    doubled[x] = 2 * x  # direct
    assert np.asarray(doubled.realize([3], hl.Target("host-debug"))).tolist() == [0, 2, 4]
    doubled.compile_to_assembly(str(tmp_path / "doubled.s"), [], "doubled", hl.Target("host-debug"))
    text, here = (tmp_path / "doubled.s").read_text(), Path(__file__)
    assert re.search(rf"\.loc\s+1 {line_of(here.read_text(), 'direct')} ", text)
    assert here.name in text and str(here.parent) not in text
