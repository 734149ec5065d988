"""What the code generator and the optimisation passes make of vector loops is right, on each kind of x86."""

from dataclasses import replace

import numpy as np
import pytest

from farm import hl
from farm.compiler.compile import compile_to_llvm
from farm.hl.frozen.freeze import freeze
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.host import absent_features
from farm.plugins.target_names import parse_target

x, y, c, xi, yi = hl.vars("x y c xi yi")
rng = np.random.default_rng(0)


@pytest.fixture(params=["x86-64-linux", "x86-64-linux-avx2", "x86-64-linux-avx512_sapphirerapids", "host"])
def target(request):
    if absent_features(parse_target(request.param)) or hl.get_host_target().arch != hl.TargetArch.X86:
        pytest.skip(f"this processor cannot run {request.param}")
    return hl.Target(request.param)


def run(func, sizes, target):
    return np.asarray(func.realize(sizes, target))


def compiled(func, inputs=(), **options):
    spec, frozen = parse_target("x86-64-linux-avx2"), freeze([func], list(inputs), hl.Target("x86-64-linux-avx2"))
    options = replace(options_for(spec, "f"), **options)
    return compile_to_llvm(frozen.algorithm, frozen.schedule, backend_for(spec).machine(spec), options)


def euclidean(a, b):
    quotient = np.where(b == 0, 0, a // np.where(b == 0, 1, abs(b)) * np.sign(b))
    return quotient, np.where(b == 0, 0, a - quotient * b)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32])
def test_division_by_constants_and_by_data(target, dtype):
    limits = np.iinfo(dtype)
    a = rng.integers(limits.min, limits.max, 4096, dtype, endpoint=True)
    a[:64], a[64:128] = limits.min + np.arange(64), limits.max - np.arange(64)
    b = rng.permutation(a) >> rng.integers(0, limits.bits, a.size, dtype)
    b[0] = dtype(-1) if limits.min else 0
    constants = [d for d in (3, 7, 10, 64, 127, -1, -7, limits.max, limits.min) if d >= limits.min]
    dividend, f = hl.Buffer(a)[x], hl.Func()
    divisors = [hl.Buffer(b)[x], *(hl.cast(dividend.type(), hl.i64(int(d))) for d in constants)]
    f[x] = tuple(result for divisor in divisors for result in (dividend // divisor, dividend % divisor))
    found = f.vectorize(x, 32).realize([a.size], target)
    wanted = [each for d in (b, *constants) for each in euclidean(a.astype(np.int64), np.int64(d))]
    for got, expected in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(got, expected.astype(dtype))


@pytest.mark.parametrize("extent", [0, 32, 64, 250])
def test_sums_across_lanes(target, extent):
    a, b = (rng.integers(0, 256, (3, 256), np.uint8) for _ in range(2))
    r, outputs = hl.RDom([(0, extent)]), []
    left, right = hl.Buffer(a)[r.x, y], hl.Buffer(b)[r.x, y]
    for step in (hl.i32(hl.absd(left, right)), hl.i32(left) * right):
        outputs.append(f := hl.Func())
        f[y] = 7
        f[y] += step
        f.update().atomic().vectorize(r.x, 32)
    wide_a, wide_b = a[:, :extent].astype(int), b[:, :extent].astype(int)
    np.testing.assert_array_equal(run(outputs[0], [3], target), 7 + abs(wide_a - wide_b).sum(1))
    np.testing.assert_array_equal(run(outputs[1], [3], target), 7 + (wide_a * wide_b).sum(1))


@pytest.mark.parametrize("width", [4, 15, 16, 37, 67])
def test_short_vectors_done_together_cover_every_width(target, width):
    image = rng.random((3, width), np.float32)
    edge, f = hl.BoundaryConditions.mirror_interior(hl.Buffer(image)), hl.Func()
    f[x, y] = edge[x - 1, y] + edge[x + 2, y]
    padded = np.pad(image, ((0, 0), (1, 2)), "reflect")
    np.testing.assert_array_equal(run(f.vectorize(x, 4), [width, 3], target), padded[:, :-3] + padded[:, 3:])


def test_short_vectors_fill_the_register_only_where_the_lanes_continue():
    image, along, wrapped = hl.ImageParam(hl.Float(32), 1, "image"), hl.Func(), hl.Func()
    along[x], wrapped[x] = image[x] * 2, image[x % 4 + x // 4 * 5] * 2
    for f in (along, wrapped):
        f.bound(x, 0, 64).vectorize(x, 4)
    assert "fmul reassoc nsz contract <8 x float>" in compiled(along, [image]).llvm
    assert "<8 x float>" not in compiled(wrapped, [image]).llvm


@pytest.mark.parametrize(("offset", "width"), [(0, 4096), (0, 4099), (1, 4096)])
def test_a_large_output_is_right_whatever_its_alignment(target, offset, width):
    f = hl.Func()
    f[x, y] = x + y * 3
    f.vectorize(x, 8).parallel(y, 64)
    assert "!nontemporal" in compiled(f).llvm
    out = np.zeros(800 * width + 1, np.int32)[offset:][: 800 * width].reshape(800, width)
    f.realize(hl.Buffer(out), target)
    np.testing.assert_array_equal(out, np.arange(width) + 3 * np.arange(800)[:, None])


def test_several_runs_are_streamed_only_if_the_schedule_says_so(target):
    def planes():
        f = hl.Func("planes")
        f[x, y, c] = x + y * 3 + c
        return f.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, 8)

    assert "!nontemporal" not in compiled(planes()).llvm
    assert "!nontemporal" in compiled(planes().stream_stores()).llvm
    wanted = np.arange(2048) + 3 * np.arange(600)[:, None] + np.arange(3)[:, None, None]
    np.testing.assert_array_equal(run(planes().stream_stores(), [2048, 600, 3], target), wanted)

    row, f = hl.Func("row"), hl.Func()
    row[x] = x
    f[x, y] = row[x]
    assert "!nontemporal" not in compiled(f.vectorize(x, 8).stream_stores(False)).llvm
    row.compute_root().stream_stores()
    with pytest.raises(hl.HalideError, match="row is not an output"):
        compiled(f)


@pytest.mark.parametrize("size", [[10, 10], [2048, 1600]])
def test_a_streamed_loop_may_hold_an_inline_reduction(target, size):
    r, f = hl.RDom([(-1, 3)]), hl.Func()
    f[x, y] = hl.maximum(hl.f32((x + r) * y))
    wanted = (np.arange(size[0]) + 1) * np.arange(size[1])[:, None]
    np.testing.assert_array_equal(run(f.vectorize(x, 4), size, target), wanted)


def test_a_clamped_float_converts_alike_in_vectors_and_scalars(target):
    edges = [np.nan, np.inf, -np.inf, -3e9, 3e9, -0.9, -0.0, 254.99, 255, 255.5, 256, -1, 65536, -65536, 1e-40, 0.5]
    values, results = hl.Buffer(np.array(edges * 4, np.float32)), []
    for lanes in (1, 32):
        f = hl.Func()
        f[x] = hl.u8(hl.clamp(values[x], 0, 255)), hl.saturating_cast(hl.UInt(8), values[x])
        results.append([np.asarray(each).tolist() for each in f.vectorize(x, lanes).realize([64], target)])
    assert results[0] == results[1]
    assert [each[:5] for each in results[1]] == [[255, 255, 0, 0, 255], [0, 255, 0, 0, 255]]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize(("first", "entries"), [(0, 7), (0, 256), (-20, 100)])
def test_tables_in_registers(target, dtype, first, entries):
    table, numbers = (rng.random(entries) * 250).astype(dtype), rng.integers(-300, 300, 1024, np.int16)
    given, f = hl.Buffer(table), hl.Func()
    given.set_min([first])
    f[x] = given[hl.clamp(hl.Buffer(numbers)[x], first, first + entries - 1)]
    wanted = table[np.clip(numbers, first, first + entries - 1) - first]
    np.testing.assert_array_equal(run(f.vectorize(x, 64), [1024], target), wanted)


@pytest.mark.parametrize("taps", [1, 2, 3, 4, 7])
def test_gathers_of_neighbours_far_from_the_origin(target, taps):
    image, rows = rng.integers(0, 1000, (40, 50), np.int32), rng.integers(0, 40, 64, np.int32)
    far, f = hl.Buffer(image), hl.Func()
    far.set_min([0, 100_000_000])
    row = hl.clamp(hl.Buffer(rows)[x], 0, 39) + 100_000_000
    f[x] = sum(far[x % 43 + tap, row] * (tap + 1) for tap in range(taps))
    wanted = sum(image[rows, np.arange(64) % 43 + tap] * (tap + 1) for tap in range(taps))
    np.testing.assert_array_equal(run(f.vectorize(x, 16), [64], target), wanted)


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_interleaved_channels(target, channels):
    pixels, f = rng.integers(0, 256, (2, 130, channels), np.uint8), hl.Func()
    f[c, x, y] = hl.Buffer(pixels)[channels - 1 - c, x, y] + hl.u8(c)
    f.bound(c, 0, channels).unroll(c).vectorize(x, 64).output_buffer().dim(1).set_stride(channels)
    wanted = pixels[..., ::-1] + np.arange(channels, dtype=np.uint8)
    np.testing.assert_array_equal(run(f, [channels, 130, 2], target), wanted)


def test_a_fused_loop_over_dense_memory_has_dense_loads():
    image, f = hl.ImageParam(hl.UInt(8), 2, "image"), hl.Func()
    f[c, x] = image[c, x] + 1
    for buffer in (image, f.output_buffer()):
        buffer.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    text = compiled(f.fuse(c, x, xi).vectorize(xi, 32), [image]).llvm
    assert "load <32 x i8>" in text
    assert "extractelement" not in text


def test_a_short_sum_of_bytes_is_done_in_16_bits(target):
    image, r, f = rng.integers(200, 256, (9, 70), np.uint8), hl.RDom([(0, 5), (0, 5)]), hl.Func()
    f[x, y] = hl.u8(hl.sum(hl.i32(hl.Buffer(image)[x + r.x, y + r.y])) / 25)
    f.bound(x, 0, 64).vectorize(x, 32)
    wanted = sum(image[j : j + 5, i : i + 64].astype(int) for i in range(5) for j in range(5)) // 25
    np.testing.assert_array_equal(run(f, [64, 5], target), wanted)
    assert "add <32 x i32>" not in compiled(f).llvm


def test_stated_shapes_add_a_guarded_copy_with_constant_loops():
    image, f = hl.ImageParam(hl.Float(32), 2, "image"), hl.Func("f")
    f[x, y] = image[x, y] + image[x + 1, y]
    text = str(compiled(f.vectorize(x, 8), [image], shapes=(("image", (65, 48)), ("f", (64, 48)))).lowered)
    assert "image.extent.0 == 65" in text
    assert "in range(48)" in text
    assert "in range(f.extent.1)" in text


def test_fast_reciprocals_are_close_and_keep_their_limits(target):
    values = np.exp(rng.uniform(-60, 60, 256)).astype(np.float32)
    values[:4] = 0, np.inf, 1, 4
    f = hl.Func()
    f[x] = hl.fast_inverse(hl.Buffer(values)[x]), hl.fast_inverse_sqrt(hl.Buffer(values)[x])
    inverse, root = f.vectorize(x, 16).realize([256], target)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(inverse, 1 / values, rtol=4e-4)
        np.testing.assert_allclose(root, values**-0.5, rtol=4e-4)


@pytest.mark.parametrize("first", [-3, 0, 4])
def test_upsampling_from_either_parity(target, first):
    row, f = rng.integers(0, 60, 100, np.uint8), hl.Func()
    edge = hl.BoundaryConditions.repeat_edge(hl.Buffer(row))
    f[x] = edge[x // 2] * 3 + edge[x // 2 - 1 + x % 2 * 2]
    out = hl.Buffer(hl.UInt(8), [211])
    out.set_min([first])
    f.vectorize(x, 32).realize(out, target)
    at = np.arange(first, first + 211)
    np.testing.assert_array_equal(
        out, row.take(at // 2, mode="clip") * 3 + row.take(at // 2 - 1 + at % 2 * 2, mode="clip")
    )


@pytest.mark.parametrize("lanes", [2, 3, 4, 16, 32])
@pytest.mark.parametrize(("wide", "narrow"), [(np.uint16, np.uint8), (np.uint32, np.uint16), (np.int64, np.int32)])
def test_a_narrowed_tail_of_one_lane_leaves_its_neighbours(target, wide, narrow, lanes):
    source, memory = np.full(lanes + 1, 0x0101, wide), np.full(lanes + 9, 7, narrow)
    f, out = hl.Func(), hl.Buffer(memory[: lanes + 1])
    f[x] = hl.cast(out.type(), hl.Buffer(source)[x])
    f.bound(x, 0, lanes + 1).split(x, x, xi, lanes, hl.TailStrategy.GuardWithIf).vectorize(xi).unroll(x)
    f.realize(out, target)
    assert memory.tolist() == [*source.astype(narrow).tolist(), *[7] * 8]
