import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from farm import hl
from farm.measure import profile

x, y, c = hl.vars("x y c")
LINE = re.compile(r"^  (\S+): ([\d.]+)ms \((\d+)%\)", re.MULTILINE)


def sines(e, count):
    for _ in range(count):
        e = hl.sin(e)
    return e


@pytest.mark.parametrize("sampler", ["thread", "timer"])
def test_the_costly_func_of_thirty_in_an_innermost_loop_is_found(sampler):
    funcs, out, r = [hl.Func(f"link{i}") for i in range(30)], hl.Func("out"), hl.RDom([(0, 100)])
    funcs[0][c, x] = hl.f32(x + c)
    for i in range(1, 30):
        funcs[i][c, x] = sines(funcs[i - 1][c, x], 200) if i == 13 else funcs[i - 1][c, x] * 2
    out[c, x] = 0.0
    out[c, x] += r * funcs[-1][c, x]
    out.update().reorder(c, x, r)
    for func in funcs:
        func.compute_at(out, c)
    result = profile(out, [3, 10], sampler=sampler, seconds=0.6)
    largest = max(result.funcs, key=lambda func: func.share)
    assert (largest.name, largest.share >= 0.4) == (funcs[13].name(), True)
    assert sum(func.share for func in result.funcs) == pytest.approx(1)
    assert sum(func.seconds for func in result.funcs) == pytest.approx(result.total_s / result.runs)
    assert json.loads(result.to_json())["funcs"][14]["name"] == largest.name


@pytest.mark.parametrize("fused_at", [y, x], ids=["rows", "points"])
def test_funcs_in_fused_and_parallel_loops_are_told_apart(monkeypatch, fused_at):
    monkeypatch.setenv("HL_NUM_THREADS", "3")
    costly, cheap, out = hl.funcs("costly cheap out")
    costly[x, y], cheap[x, y] = sines(hl.f32(x + y), 10), hl.f32(x - y)
    out[x, y] = costly[x, y] + cheap[x, y]
    for func in (costly, cheap):
        func.compute_root().parallel(y)
    costly.compute_with(cheap, fused_at)
    result = profile(out, [400, 300], seconds=0.3)
    largest = max(result.funcs, key=lambda func: func.share)
    assert (largest.name, 1 < largest.threads <= 3) == (costly.name(), True)


def staged():
    whole, row, lanes, out = hl.funcs("whole row lanes out")
    whole[x, y] = x * y
    row[x, y] = (whole[x, y], hl.u8(y))
    lanes[x, y] = row[x, y][0] + row[x, y][1] + hl.sum(hl.RDom([(0, 3)]).x * x)
    out[x, y] = lanes[x, y]
    whole.compute_root()
    row.compute_at(out, y)
    lanes.compute_at(out.vectorize(x, 8), x).vectorize(x)
    return out


def test_memory_is_given_to_each_func():
    result = profile(staged(), [200, 50], seconds=0.01)
    _, whole, row, lanes, out = result.funcs  # the sum is inlined
    # Rows may be padded.
    assert (whole.heap_allocations, whole.heap_peak) == (result.runs, pytest.approx(200 * 50 * 4, rel=0.15))
    assert (row.heap_allocations, row.heap_peak) == (2 * result.runs, pytest.approx(200 * 5, rel=0.3))
    assert (lanes.heap_peak, lanes.stack_peak >= 8 * 4, out.heap_peak, whole.stack_peak) == (0, True, 0, 0)
    assert (result.heap_allocations, result.heap_peak) == (3 * result.runs, whole.heap_peak + row.heap_peak)


@pytest.mark.parametrize("feature", ["profile", "profile_by_timer"])
def test_the_jit_reports_each_run_through_the_print_handler(feature, capsys):
    out, target, lines = staged(), hl.Target(f"host-{feature}"), []
    plain = np.array(out.realize([64, 8]))
    np.testing.assert_array_equal(out.realize([64, 8], target), plain)
    printed = capsys.readouterr().out
    assert (printed.splitlines()[0], printed.count("runs: 1 ")) == (out.name(), 1)
    assert LINE.findall(printed)[-1][0] == out.name()
    hl.set_print_handler(lines.append)
    try:
        out.compile_to_callable([], target)(plain)
    finally:
        hl.set_print_handler(None)
    assert ([bool(LINE.match(line)) for line in lines], capsys.readouterr().out) == ([False] * 4 + [True] * 5, "")


def test_the_profiler_is_refused_where_it_cannot_run(tmp_path):
    for target, message in [
        ("wasm-32-wasmrt-profile", "profile needs Linux or Android"),
        ("x86-64-linux-profile-profile_by_timer", "Choose one"),
    ]:
        with pytest.raises(hl.HalideError, match=message):
            staged().compile_to_object(str(tmp_path / "out.o"), [], "out", hl.Target(target))
    with pytest.raises(hl.HalideError, match="no sampler `signal`"):
        profile(staged(), sampler="signal")


APP = """
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "add.h"
#include "plain.h"
static uint8_t from[1 << 20], to[1 << 20];
static void run_until_sampled(halide_buffer_t *in, halide_buffer_t *out) {
    do add(in, out); while (farm_profiles()->samples < 2);
}
int main(void) {
    halide_dimension_t shape[] = {{0, 1024, 1}, {0, 1024, 1024}};
    halide_buffer_t in = {.host = from, .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = shape}, out = in;
    out.host = to;
    alarm(60);
    run_until_sampled(&in, &out);
    halide_profiler_reset();
    int status = 1;
    if (!fork()) alarm(60), run_until_sampled(&in, &out), _exit(0);
    wait(&status);
    for (int i = 0; i < 7; i++) add(&in, &out), plain(&in, &out);
    return status || farm_profiles()->next;
}
"""


@pytest.mark.parametrize("feature", ["profile", "profile_by_timer"])
def test_a_built_library_reports_at_exit(feature, workspace, need):
    need(shutil.which("cc"), "a C compiler")
    workspace.generator("add", then="self.dst.parallel(y)")
    profiled = {"source": "add.py", "targets": [f"host-{feature}"]}
    workspace.manifest(profiled, {"source": "add.py", "name": "plain"})
    assert {job["check"]["status"] for job in workspace.build().values()} == {"passed"}
    workspace.write("app.c", APP)
    ours, plain = workspace.folder / f"farm-out/host-{feature}", workspace.folder / "farm-out/host"
    assert not any(b"farm_profile" in file.read_bytes() for file in plain.iterdir())
    command = ["cc", f"-I{ours}", f"-I{plain}", "app.c", plain / "plain.a", ours / "add.a", "-pthread", "-lm"]
    subprocess.run(command, cwd=workspace.folder, check=True)
    printed = subprocess.run("./a.out", cwd=workspace.folder, check=True, capture_output=True, text=True).stdout
    assert (printed.splitlines()[0], printed.count("runs: 7 ")) == ("add", 1)
    assert [name for name, _, _ in LINE.findall(printed)] == ["overhead", "dst"]


@pytest.mark.usefixtures("qemu")
def test_profiled_code_for_a_phone_passes_its_check(workspace):
    workspace.generator("add", then="self.dst.parallel(y)")
    workspace.manifest("add", targets=["arm-64-android-profile", "arm-32-linux-profile_by_timer"])
    assert {job["check"]["status"] for job in workspace.build().values()} == {"passed"}
