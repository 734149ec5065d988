"""Extern stages under schedules. The C function checks that it is given all that it asked for."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from farm import hl

SOURCE = """
#include <stdint.h>
typedef struct { int32_t min, extent, stride, flags; } Dim;
typedef struct { uint64_t device; void *api; int32_t *host; uint64_t flags; int32_t type, dims; Dim *dim; } Buffer;
int farm_test_calls, farm_test_largest;
static int32_t *at(Buffer *b, int x, int y) {
    x -= b->dim[0].min, y -= b->dim[1].min;
    if (x < 0 || y < 0 || x >= b->dim[0].extent || y >= b->dim[1].extent) return 0;
    return b->host + x * b->dim[0].stride + y * b->dim[1].stride;
}
int farm_test_stencil(Buffer *in, int reach, Buffer *out) {
    Dim xs = out->dim[0], ys = out->dim[1];
    if (!in->host) {
        in->dim[0].min = -(xs.min + xs.extent - 1), in->dim[0].extent = xs.extent;
        in->dim[1].min = ys.min - reach, in->dim[1].extent = ys.extent + 2 * reach;
        return 0;
    }
    __sync_fetch_and_add(&farm_test_calls, 1);
    if (in->dim[0].extent * in->dim[1].extent > farm_test_largest)
        farm_test_largest = in->dim[0].extent * in->dim[1].extent;
    for (int y = ys.min; y < ys.min + ys.extent; y++)
        for (int x = xs.min; x < xs.min + xs.extent; x++) {
            if (!at(in, -x, y - reach) || !at(in, -x, y + reach)) return 7;
            *at(out, x, y) = *at(in, -x, y - reach) + 2 * *at(in, -x, y + reach);
        }
    return 0;
}
"""
GUARD = "hl.TailStrategy.GuardWithIf"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extern")
    (folder / "stencil.c").write_text(SOURCE)
    subprocess.run([shutil.which("cc") or "cc", "-shared", "-fPIC", "stencil.c", "-o", "s.so"], cwd=folder, check=True)
    return ctypes.CDLL(folder / "s.so", mode=ctypes.RTLD_GLOBAL)


def stencil(f, reach):
    return lambda x, y: f(-x, y - reach) + 2 * f(-x, y + reach)


@pytest.mark.parametrize(
    ("schedule", "calls", "largest"),
    [
        ("pass", 2, 11 * 15),
        ("b.compute_at(out, y)", 10, 11 * 15),
        ("b.compute_at(out, y); a.compute_at(out, y); f.compute_at(out, y)", 18, 11 * 7),
        ("b.compute_at(out, x).store_root(); a.compute_at(out, y).store_root(); f.compute_at(out, y)", 99, 11 * 7),
        ("out.split(y, yo, yi, 4).parallel(yo); b.compute_at(out, yi); a.compute_at(out, yo)", 15, 11 * 10),
        (f"out.tile(x, y, xi, yi, 4, 4, {GUARD}); b.compute_at(out, x); a.compute_at(out, x)", 18, 5 * 10),
        ("out.split(x, xo, xi, 5).vectorize(xi); b.compute_at(out, xi); a.compute_at(out, xi)", 180, 2 * 7),
        ("out.unroll(x, 2); b.compute_at(out, x); a.compute_at(out, x); f.store_root().compute_at(out, x)", 90, 3 * 7),
        (f"b.tile(x, y, xo, yo, xi, yi, 4, 4, {GUARD}); a.compute_at(b, xo); f.compute_at(b, yo)", 18, 4 * 10),
        ("a.split(y, yo, yi, 4).parallel(yo); f.compute_at(a, yo)", 5, 11 * 13),
        ("a.serial(y); b.specialize(reach == 2).split(y, yo, yi, 3)", 16, 11 * 7),
    ],
)
def test_a_schedule_changes_the_calls_and_not_the_result(library, schedule, calls, largest):
    x, y, xo, yo, xi, yi = hl.vars("x y xo yo xi yi")
    f, a, b, out = (hl.Func(name) for name in ("f", "a", "b", "out"))
    reach = hl.Param(hl.Int(32), "reach", 2)
    f[x, y] = x * 100 + y * y
    a.define_extern("farm_test_stencil", [f, 1], hl.Int(32), [x, y])
    b.define_extern("farm_test_stencil", [a, reach], hl.Int(32), [x, y])
    out[x, y] = b[x, y] - 3 * b[x + 1, y]
    for each in (f, a, b):
        each.compute_root()
    exec(schedule, {"hl": hl}, locals())
    counted, biggest = (ctypes.c_int.in_dll(library, f"farm_test_{name}") for name in ("calls", "largest"))
    counted.value = biggest.value = 0
    result = np.asarray(out.realize([10, 9]))
    ys, xs = np.mgrid[:9, :10]
    twice = stencil(stencil(lambda x, y: x * 100 + y * y, 1), 2)
    np.testing.assert_array_equal(result, twice(xs, ys) - 3 * twice(xs + 1, ys))
    assert (counted.value, biggest.value) == (calls, largest)


def test_a_stage_within_a_loop_still_sizes_and_checks_its_input(library):
    x, y = hl.vars("x y")
    source, a, out = hl.ImageParam(hl.Int(32), 2, "source"), hl.Func("a"), hl.Func("out")
    a.define_extern("farm_test_stencil", [source, 3], hl.Int(32), [x, y])
    out[x, y] = a[x, y]
    a.compute_at(out, y)
    out.infer_input_bounds([4, 5])
    assert [(source.get().dim(d).min(), source.get().dim(d).extent()) for d in (0, 1)] == [(-3, 4), (-3, 11)]
    with pytest.raises(hl.HalideError, match="source is accessed at 8"):
        out.realize([4, 6])
