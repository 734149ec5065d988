"""What each kind of GPU schedule computes, and where its Funcs end up."""

import ctypes
import math
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from farm import hl
from farm.compiler.compile import compile_to_llvm
from farm.compiler.ir.kernel import Barrier, Launch
from farm.compiler.ir.stmt import Allocate, each_stmt
from farm.compiler.options import Options
from farm.hl.frozen.freeze import freeze
from farm.plugins.discovery import backend_for
from farm.plugins.link.toolchain import RUNTIME_SOURCES

GUARD = hl.TailStrategy.GuardWithIf
x, y, z, tx, ty, tz, row, lane = hl.vars("x y z tx ty tz row lane")
IMAGE = np.random.default_rng(0).integers(0, 999, (45, 140), np.int32)


def compiled(func, target):
    frozen = freeze([func], None, target)
    return compile_to_llvm(frozen.algorithm, frozen.schedule, backend_for(target.spec).machine(target.spec), Options())


def kernel_of(func, target):
    (launch,) = [each for each in each_stmt(compiled(func, target).lowered.body) if isinstance(each, Launch)]
    return launch.kernel


def stencil():
    source, f, g = hl.Buffer(IMAGE), hl.Func("f"), hl.Func("g")
    f[x, y] = source[x, y] * 3 + source[x + 1, y]
    g[x, y] = f[x, y] - f[x + 1, y + 2]
    first = IMAGE[:, :-1] * 3 + IMAGE[:, 1:]
    return f, g, first[:-2, :-1] - first[2:, 1:]


def run(func, like, target):
    return np.asarray(func.realize(like.shape[::-1], target))


def count(kernel, kind):
    return sum(isinstance(each, kind) for each in each_stmt(kernel.body))


def test_a_stage_for_each_block_is_shared_behind_one_barrier(gpu):
    f, g, right = stencil()
    g.gpu_tile(x, y, tx, ty, 16, 4, GUARD)
    f.compute_at(g, x).gpu_threads(x, y)
    kernel = kernel_of(g, gpu)
    assert (kernel.threads, len(kernel.shared), count(kernel, Barrier), count(kernel, Allocate)) == (17 * 6, 1, 1, 0)
    assert (run(g, right, gpu) == right).all()


@pytest.mark.parametrize(("target", "word"), [("host-cuda", ".entry"), ("host-opencl", "__kernel")])
def test_the_kernels_can_be_written_to_a_file(target, word, tmp_path):
    g = stencil()[1].gpu_tile(x, y, tx, ty, 16, 4)
    g.compile_to({hl.OutputFileType.device_code: str(tmp_path / "kernels")}, [], "g", hl.Target(target))
    assert (tmp_path / "kernels").read_text().count(word) == 1


def test_a_stage_for_each_thread_is_its_own(gpu):
    f, g, right = stencil()
    g.split(y, y, row, 4, GUARD).reorder(row, x, y).unroll(row).gpu_tile(x, y, tx, ty, 16, 2, GUARD)
    f.store_at(g, tx).compute_at(g, row)
    kernel = kernel_of(g, gpu)
    assert (kernel.threads, kernel.shared, count(kernel, Barrier)) == (32, (), 0) and count(kernel, Allocate)
    assert (run(g, right, gpu) == right).all()


def test_a_window_slides_through_shared_memory(gpu):
    f, g, right = stencil()
    g.split(x, x, tx, 16, GUARD).reorder(tx, y, x).gpu(x, tx)
    f.store_at(g, x).compute_at(g, y).gpu_threads(x)
    assert (run(g, right, gpu) == right).all()


@pytest.mark.parametrize("memory", ["Auto", "Heap", "GPUShared", "Register"])
@pytest.mark.parametrize("level", [x, ty, tx], ids=["block", "row", "thread"])
def test_any_memory_at_any_level(gpu, level, memory):
    f, g, right = stencil()
    g.gpu_tile(x, y, tx, ty, 8, 4)
    f.compute_at(g, level).store_in(getattr(hl.MemoryType, memory))
    if level is not tx:
        f.gpu_threads(x)
    assert (run(g, right, gpu) == right).all()


@pytest.mark.parametrize("level", [x, tx], ids=["block", "thread"])
def test_a_parameter_may_size_threads_and_memory(gpu, level):
    radius, f, g = hl.Param(hl.Int(32), "radius"), hl.Func("f"), hl.Func("g")
    r = hl.RDom([(0, radius)])
    f[x] = x * x
    g[x] = hl.sum(f[x + r])
    g.gpu_tile(x, tx, 16, GUARD)
    f.compute_at(g, level)
    if level is x:
        f.gpu_threads(x)
    for value in (1, 5, 40):
        radius.set(value)
        assert np.asarray(g.realize([37], gpu)).tolist() == [
            sum(n * n for n in range(at, at + value)) for at in range(37)
        ]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize(("skipped", "width"), [(0, 136), (1, 136), (0, 135)], ids=["aligned", "offset", "odd rows"])
def test_vectors_move_as_words_only_where_that_is_aligned(gpu, dtype, skipped, width):
    pixels = IMAGE[:, :width].astype(dtype)
    source, g = hl.ImageParam(hl.Buffer(pixels).type(), 2, "source"), hl.Func("g")
    g[x, y] = source[x, y] + source[x, y + 1]
    g.split(x, x, lane, 4, GUARD).vectorize(lane).gpu_tile(x, y, tx, ty, 8, 2, GUARD)
    source.set(buffer := hl.Buffer(pixels))
    buffer.set_min([-skipped, 0])
    right = (pixels[:-1] + pixels[1:])[:, skipped : skipped + 132]
    assert (run(g, right, gpu) == right).all()
    code, bits = compiled(g, gpu).device_code.text, min(32 * np.dtype(dtype).itemsize, 64)
    word = f"*(__global {'uint' if bits == 32 else 'ulong'} *)"
    assert word in code or any(f"st.global.{form}" in code for form in (f"b{bits}", "v2.b", "v4.b"))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("combine", ["add", "max"])
def test_atomic_updates(gpu, dtype, combine):
    bins, values = IMAGE % 7, ((IMAGE % 5) - 2 * (dtype[0] != "u")).astype(dtype)
    which, what, table, r = hl.Buffer(bins), hl.Buffer(values), hl.Func("table"), hl.RDom([(0, 140), (0, 45)])
    table[x] = hl.cast(what.type(), 0)
    at = hl.clamp(which[r.x, r.y], 0, 6)
    table[at] = table[at] + what[r.x, r.y] if combine == "add" else hl.max(table[at], what[r.x, r.y])
    table.gpu_tile(x, tx, 7).update().atomic().gpu_blocks(r.y).gpu_threads(r.x)
    right = np.zeros(7, dtype)
    (np.add if combine == "add" else np.maximum).at(right, bins, values)
    assert (run(table, right, gpu) == right).all()


def test_atomics_in_shared_memory(gpu):
    source, table, out, r = hl.Buffer(IMAGE), hl.Func("table"), hl.Func("out"), hl.RDom([(0, 140)])
    table[x, y] = 0
    table[source[r, y] % 8, y] += 1
    out[x, y] = table[x, y]
    out.bound(x, 0, 8).gpu(y, x)
    table.compute_at(out, y).gpu_threads(x).update().atomic().gpu_threads(r)
    right = np.array([np.bincount(each % 8, minlength=8) for each in IMAGE])
    assert (run(out, right, gpu) == right).all()


def test_a_single_thread_between_kernels(gpu):
    source, sums, out, r = hl.Buffer(IMAGE[0]), hl.Func("sums"), hl.Func("out"), hl.RDom([(1, 139)])
    sums[x] = source[x]
    sums[r] += sums[r - 1]
    out[x] = sums[x] * 2
    sums.compute_root().gpu_tile(x, tx, 16, GUARD).update().gpu_single_thread()
    assert (run(out.gpu_tile(x, tx, 16), IMAGE[0], gpu) == 2 * IMAGE[0].cumsum()).all()


def test_three_dimensions_and_more_blocks_than_one_launch_holds(gpu):
    g = hl.Func("g")
    g[x, y, z] = x + 2 * y - z
    g.gpu_tile(x, y, z, tx, ty, tz, 2, 1, 1)
    for shape in ((2, 70_000, 2), (70_000, 1, 2)):
        deep, down, across = np.indices(shape)
        assert (run(g, deep, gpu) == across + 2 * down - deep).all()


def test_undef_keeps_what_the_output_had(gpu):
    g, values = hl.Func("g"), np.arange(40, dtype=np.int32)
    g[x] = hl.select(x % 2 == 0, -1, hl.undef(hl.Int(32)))
    g.gpu_tile(x, tx, 8).compile_to_callable([], gpu)(values)
    assert values.tolist() == [at if at % 2 else -1 for at in range(40)]


def test_an_extern_stage_between_kernels(gpu, tmp_path, need):
    need(shutil.which("gcc"), "gcc")
    header = RUNTIME_SOURCES / "abi.h"
    (tmp_path / "negate.c").write_text(f"""#include "{header}"
        int gpu_test_negate(halide_buffer_t *in, halide_buffer_t *out) {{
            if (!in->host) return in->dim[0].min = out->dim[0].min, in->dim[0].extent = out->dim[0].extent, 0;
            for (int i = 0; out->host && i < out->dim[0].extent; i++)
                ((int *)out->host)[i] = -((int *)in->host)[i + out->dim[0].min - in->dim[0].min];
            return 0;
        }}""")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "negate.so", "negate.c"], cwd=tmp_path, check=True)
    ctypes.CDLL(str(tmp_path / "negate.so"), mode=ctypes.RTLD_GLOBAL)
    f, e, g = hl.funcs("f e g")
    f[x] = x * 3
    e.define_extern("gpu_test_negate", [f], hl.Int(32), [x])
    g[x] = e[x + 1] + f[x]
    f.compute_root().gpu_tile(x, tx, 8)
    assert np.asarray(g.gpu_tile(x, tx, 8).realize([24], gpu)).tolist() == [-3] * 24


def test_scalars_of_every_width(gpu):
    values = {hl.Bool(): True, hl.Int(8): -7, hl.UInt(16): 60000, hl.Int(64): -(2**40), hl.Float(16): 1.5}
    values |= {hl.BFloat(16): -2.5, hl.Float(32): 0.25, hl.Float(64): 2.0**-40}
    g, zero = hl.Func("g"), hl.Buffer(np.zeros(4, np.uint8))
    params = [hl.Param(type_, f"p{at}") for at, type_ in enumerate(values)]
    for param, value in zip(params, values.values(), strict=True):
        param.set(value)
    g[x] = tuple(hl.f64(hl.select(zero[x] == 0, param, hl.cast(param.type(), 0))) for param in params)
    assert [each[3] for each in g.gpu_tile(x, tx, 4).realize([4], gpu)] == list(values.values())


def test_more_fixed_values_than_a_kernel_can_be_passed(gpu):
    p, g = hl.Param(hl.Int(32), "p", 3), hl.Func("g")
    g[x] = sum((x ^ (p * p + n)) for n in range(150))
    assert len(kernel_of(g.gpu_tile(x, tx, 4), gpu).scalars) < 5
    assert np.asarray(g.realize([8], gpu)).tolist() == [sum(at ^ (9 + n) for n in range(150)) for at in range(8)]


UNARY = ("sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "atanh")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_maths(gpu, dtype):
    values = np.linspace(0.03, 0.97, 32, dtype=dtype)
    v, g = hl.Buffer(values)[x], hl.Func("g")
    pairs = [(getattr(hl, name)(v), getattr(math, name)) for name in UNARY]
    pairs += [(hl.acosh(v + 1), lambda a: math.acosh(dtype(a + 1))), (hl.pow(v, v), lambda a: a**a)]
    pairs += [(hl.atan2(v, 1 - v), lambda a: math.atan2(a, 1 - a)), (hl.round(v * 9), lambda a: round(a * 9))]
    pairs += [(hl.floor(v * -9), lambda a: math.floor(a * -9)), (hl.sin(v * 2**30), lambda a: math.sin(a * 2**30))]
    g[x] = tuple(e for e, _ in pairs)
    for found, (e, right) in zip(g.gpu_tile(x, tx, 8).realize([32], gpu), pairs, strict=True):
        wanted = [right(float(each)) for each in values]
        np.testing.assert_allclose(np.asarray(found), wanted, 2e-6 if dtype is np.float32 else 1e-13, 0, err_msg=str(e))


def test_strict_float_is_not_fused_and_halves_round_once(gpu):
    a = np.random.default_rng(1).random(64, np.float32)
    v, g = hl.Buffer(a)[x], hl.Func("g")
    g[x] = hl.strict_float(v * v - v / 3), hl.f32(hl.cast(hl.Float(16), v)), hl.f32(hl.cast(hl.BFloat(16), v))
    found = [np.asarray(each) for each in g.gpu_tile(x, tx, 8).realize([64], gpu)]
    assert (found[0] == a * a - a / np.float32(3)).all()
    assert (found[1] == a.astype(np.float16)).all() and (found[2] == a.astype(ml_dtypes.bfloat16)).all()


def test_auto_leaves_on_the_host_what_a_gpu_cannot_do(gpu, capfd):
    f, checked, g = hl.funcs("f checked g")
    f[x] = x * 2
    checked[x] = hl.require(f[x] < 100, f[x], "too large")
    g[x] = checked[x] + 1
    f.compute_root()
    hl.Pipeline(g.set_estimates([(0, 4096)])).apply_autoscheduler(gpu, hl.AutoschedulerParams("farm"))
    assert "g will run on one core of the host" in capfd.readouterr().err
    assert kernel_of(g, gpu).title == "f"
    assert np.asarray(g.realize([9], gpu)).tolist() == list(range(1, 19, 2))


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_auto_spreads_a_long_sum(gpu, dtype):
    source, total = hl.ImageParam(hl.Buffer(IMAGE.astype(dtype)).type(), 2, "source"), hl.Func("total")
    r = hl.RDom(source)
    total[()] = hl.sum(source[r.x, r.y])
    source.set_estimates([(0, 4000), (0, 3000)]).set(hl.Buffer(IMAGE.astype(dtype)))
    chosen = hl.Pipeline(total).apply_autoscheduler(gpu, hl.AutoschedulerParams("farm")).schedule_source
    assert "rfactor" in chosen and "gpu_threads" in chosen
    assert total.realize([], gpu)[()] == IMAGE.sum()


def test_one_thread_of_a_block_counts_while_the_others_wait(gpu):
    """PoCL ran the count on every thread, since a loop that they all run alike comes next."""
    image, r, level = hl.ImageParam(hl.UInt(8), 2, "image"), hl.RDom([(0, 256)]), hl.Var("level")
    image.set(hl.Buffer(pixels := IMAGE.astype(np.uint8)))
    counts, below, g = hl.funcs("counts below g")
    counts[level], below[level], each = 0, 0, hl.RDom(image)
    counts[hl.i32(image[each.x, each.y])] += 1
    below[r.x] = below[r.x - 1] + counts[r.x]
    g[x, y] = below[hl.i32(image[x, y])]
    g.gpu_tile(x, y, tx, ty, 32, 4, GUARD)
    for f in (counts, below):
        f.compute_at(g, x).split(level, level, tx, 128, GUARD).reorder(level, tx).gpu_threads(tx)
        f.update().unscheduled()
    assert (run(g, pixels, gpu) == np.bincount(pixels.ravel(), minlength=256).cumsum()[pixels]).all()
