"""Each case is a function that defines an output, and a comment marks the line of the finding that it should give."""

import inspect
import re

import numpy as np
import pytest

from farm import hl
from farm.execute.arguments.calls import BufferDim, CallSpec
from farm.execute.arguments.given import GivenCall, sample_call
from farm.execute.arguments.samples import Samples, image_for, usual_scalars
from farm.execute.findings.search import search
from farm.execute.pipeline import ScheduledPipeline
from farm.hl.buffers.image_files import decode_image
from farm.hl.expressions.source_lines import recording_lines
from farm.hl.frozen.freeze import freeze
from farm.hl.generators.loading import instantiate, load_generators
from farm.library.options import options_for
from farm.plugins.host import host_target
from tests.running.conftest import PHOTOGRAPH, REPOSITORY

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)
x, y = hl.vars("x y")


def searched(case, pixels=PIXELS, given=("src",), **options):
    src, out = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Func("out")
    with recording_lines():
        edge = hl.BoundaryConditions.repeat_edge(src)
        out[x, y] = case(edge[x, y], edge[x + 1, y], edge)
    algorithm = freeze([out], [src], hl.get_host_target(), embed=True).algorithm
    shape = (BufferDim(0, pixels.shape[1], 1), BufferDim(0, pixels.shape[0], pixels.shape[1]))
    call = CallSpec({each.name: shape for each in algorithm.arguments}, {})
    return search(GivenCall(algorithm, call, Samples({}, dict.fromkeys(given, pixels), list(given))), **options)


def cases(cls):
    return pytest.mark.parametrize("case", [pytest.param(f, id=name) for name, f in vars(cls).items() if callable(f)])


class Mistakes:
    def mean(a, b, f):
        return (a + b + a) // 3  # wrap

    def over_several_lines(a, b, f):
        return hl.select(
            x > 3,
            hl.u16(a) + 1,
            hl.u16(a * b),  # wrap
        )

    def difference_compared(a, b, f):
        return a - b > 10  # wrap

    def clamped_too_late(a, b, f):
        return hl.clamp(a + 100, 0, 255)  # wrap

    def divided_in_another_func(a, b, f):
        g = hl.Func()
        g[x, y] = f[x, y] + f[x, y + 1]  # wrap
        return g[x, y] >> 1

    def narrow_sum(a, b, f):
        r = hl.RDom([(0, 5)])
        return hl.sum(f[x + r, y]) // 5  # wrap

    def narrow_histogram(a, b, f):
        r, counts = hl.RDom([(0, 32), (0, 24)]), hl.Func()
        counts[x] = hl.u8(0)
        counts[f[r.x, r.y] // 128] += 1  # wrap
        return hl.f32(counts[a // 128])

    def narrow_scan(a, b, f):
        r, g = hl.RDom([(1, 31)]), hl.Func()
        g[x, y] = f[x, y]
        g[r, y] = g[r - 1, y] + f[r, y]  # wrap
        return g[x, y] // 2

    def shifted_out(a, b, f):
        return (a << 2) // 3  # wrap

    def mixed_signs(a, b, f):
        return hl.i16(a + hl.i8(0))  # wrap

    def negative_in_64_bits(a, b, f):
        return (hl.u64(a) - hl.u64(b)) // 2  # wrap

    def too_large_for_its_shift(a, b, f):
        return hl.u8(hl.u16(a) * 300 >> 8)  # wrap

    def after_an_exclusive_or(a, b, f):
        return (hl.u16(a ^ b) * 300) // 3  # wrap

    def fixed_point_gain(a, b, f):
        return hl.u32(a) * 257 * 78643 >> 16  # wrap

    def not_a_borrow(a, b, f):
        return a - b > b  # wrap

    def leaves_points_out(a, b, f):
        r, g = hl.RDom([(0, 9)]), hl.Func()
        r.where(f[x + r, y] + 100 > 150)  # wrap
        g[x, y] = 0
        g[x, y] += r + 1
        return g[x, y]

    def narrowed(a, b, f):
        return hl.u8(hl.i16(a) * 2 - hl.i16(b))  # narrowing

    def narrowed_float(a, b, f):
        return hl.u8(hl.f32(a) * 1.5)  # narrowing

    def product(a, b, f):
        return hl.i32(a) * b * 70000  # overflow

    def long_product(a, b, f):
        return hl.i64(a) * (1 << 57)  # overflow

    def total(a, b, f):
        r = hl.RDom([(0, 30)])
        return hl.sum(hl.i32(f[r, y]) * 1_000_000)  # overflow

    def signed_hash(a, b, f):
        return (hl.i32(a) ^ 77) * 374761393  # overflow

    def in_the_arm_taken(a, b, f):
        return hl.select(a > 200, hl.i32(a) * 10_000_000, 0)  # overflow

    def root_of_a_negative(a, b, f):
        g = hl.Func()
        g[x, y] = hl.sqrt(hl.f32(a) - hl.f32(b))  # nan
        return hl.u8(hl.clamp(g[x, y] * 2, 0, 255))

    def divided_by_zero(a, b, f):
        ratio = 1 / hl.f32(a // 16)  # infinity
        return ratio - ratio

    def half_precision_total(a, b, f):
        r = hl.RDom([(0, 30)])
        return hl.sum(hl.cast(hl.Float(16), f[r, y]) * 100)  # infinity

    def three_at_every_point(a, b, f):
        first = ((a | 128) + (b | 128)) // 2  # wrap
        second = ((a | 128) * 3) // 2  # wrap
        return hl.u8(hl.u16(first) + hl.u16(second) + 256)  # narrowing


@cases(Mistakes)
def test_a_mistake_is_found_at_its_line(case):
    lines, first = inspect.getsourcelines(case)
    marked = {(m[1], f"{__file__}:{first + at}") for at, line in enumerate(lines) if (m := re.search("# (.*)", line))}
    found = searched(case).findings
    assert {(each["kind"], each["location"]) for each in found} == marked
    assert all(each["undefined"] == (each["kind"] == "overflow") for each in found)


class Meant:
    def wraps_into_the_output(a, b, f):
        return a + b

    def cancels(a, b, f):
        return (a - b + b) // 3

    def sign_that_is_shifted_away(a, b, f):
        return hl.u8(hl.i16(a) * 256 >> 8) + hl.u8(hl.i16(hl.i8(a ^ 128)) + 128)

    def read_as_signed(a, b, f):
        return hl.i16(hl.i8(a // 2 - b // 2))

    def integral_image(a, b, f):
        r, g = hl.RDom([(1, 40)]), hl.Func()
        g[x, y] = hl.u16(f[x, y]) * 60
        g[r, y] += g[r - 1, y]
        return (g[x + 4, y] - g[x, y]) // 4

    def sum_that_comes_back(a, b, f):
        r = hl.RDom([(0, 4)])
        return (hl.sum(hl.u16(f[x + r + 1, y]) - hl.u16(f[x + r, y])) + 255) // 2

    def arm_not_taken(a, b, f):
        return hl.select(a > b, a - b, b - a) // 2 + hl.select(a < 100, hl.u8(hl.u16(a) * 2), 0)

    def arm_in_another_func(a, b, f):
        g = hl.Func()
        g[x, y] = hl.i32(a) * 10_000_000
        return hl.select(a < 200, g[x, y], 0)

    def guarded_floats(a, b, f):
        d = hl.f32(a // 16)
        return hl.select((d != 0) & (hl.sqrt(d - 1) > 2), 1 / d, hl.select(hl.is_nan(0 / d), 0.0, 0 / d))

    def infinity_that_vanishes(a, b, f):
        return 1 / (1 + hl.exp(hl.f32(a))) + hl.min(1 / hl.f32(a // 16), 1.0)

    def points_not_read(a, b, f):
        g = hl.Func()
        g[x] = 1 / hl.f32(x % 2 - 1) + hl.f32((x % 2) * 2_000_000_000 * 2)
        return g[2 * x]

    def points_left_out(a, b, f):
        r = hl.RDom([(0, 30)])
        r.where(f[r, 0] < 100)
        return hl.maximum(hl.i32(f[r, 0]) * 20_000_000)

    def overwritten(a, b, f):
        g = hl.Func()
        g[x, y] = 1 / hl.f32(x)
        g[0, y] = 0.0
        return g[x, y]

    def masked_by_zero(a, b, f):
        return hl.i32(a < 200) * (hl.i32(a) * 10_000_000)

    def magnitudes(a, b, f):
        return hl.absd(a, b) // 2 + hl.u8(hl.abs(hl.i16(a) - hl.i16(b))) // 2 + hl.halving_add(a, b) // 2

    def saturates_by_hand(a, b, f):
        return hl.select(a + b < a, 255, a + b) // 2

    def in_range(a, b, f):
        return hl.u32(x - 5) < 10

    def masks(a, b, f):
        return hl.u16((a + b) & 15) + hl.u16((a * b) % 64) + hl.u16((a << 3) | (a >> 5)) + hl.u16(hl.u8(x * 99) & 7)

    def bytes_of_a_word(a, b, f):
        word = hl.u32(a) * hl.u32(b) * 99
        return hl.u8(word) + hl.u8(word >> 8) + hl.u8(word >> 16) + hl.extract_bits(hl.UInt(8), word + 1, 4)

    def random(a, b, f):
        return hl.random_float() + hl.f32(hl.u8(hl.random_uint())) + hl.f32(hl.random_int() % 7)

    def multiplicative_hash(a, b, f):
        return hl.u8((hl.u32(x - 9) + hl.u32(a)) * hl.u32(2654435761) >> 24)

    def xorshift(a, b, f):
        h = hl.u32(a) * 16_000_000 + hl.u32(b) * 16_000_000
        h = h ^ (h >> 6)
        return hl.f32(h + (h << 11))

    def rolling_hash(a, b, f):
        r, h = hl.RDom([(0, 20)]), hl.Func()
        h[y] = hl.u32(5381)
        h[y] = h[y] * 33 + hl.u32(f[r, y])
        return hl.u8(h[y] // 1000)


@cases(Meant)
def test_code_that_is_right_is_quiet(case):
    assert vars(searched(case)) == {"findings": [], "note": None}


def test_a_finding_has_the_first_point_that_counts_and_its_values():
    pixels = np.full((24, 32), 10, np.uint8)
    pixels[2, 1] = pixels[7, 20] = pixels[9, 6] = 250
    (found,) = searched(lambda a, b, f: hl.select(x > 4, (a + 9) // 2, 0), pixels).findings
    assert (found["func"], found["at"]) == ("out", [20, 7])
    assert found["what"] == "250 + 9 = 259 wraps to 3 in uint8, and then feeds a division"
    assert "uint16" in found["fix"]


def test_no_number_of_wraps_hides_an_overflow():
    def case(a, b, f):
        return sum(hl.i32((a + n) // 2) for n in range(100, 110)) + hl.i32(b) * 20_000_000

    assert "overflow" in [each["kind"] for each in searched(case, np.full((8, 8), 200, np.uint8)).findings]


def test_abs_of_an_unsigned_difference_is_warned_of_at_its_line():
    with pytest.warns(RuntimeWarning, match="abs of a uint8 does nothing") as caught:
        hl.abs(hl.u8(x) - hl.u8(y))
    assert caught[0].filename == __file__


def test_made_up_inputs_give_no_findings():
    assert searched(Mistakes.product, given=()).findings == []


def test_one_point_of_a_large_picture_is_found_and_a_partial_search_says_so():
    pixels = np.zeros((3000, 3000), np.uint8)
    pixels[2900, 2990] = 255
    whole = searched(Mistakes.mean, pixels)
    assert ([each["at"] for each in whole.findings], whole.note) == ([[2990, 2900]], None)
    assert re.search(r"in [1-9]\d% of the output", searched(Mistakes.mean, pixels, effort=6e7).note)


TAKE_NO_PICTURE = ("conv_relu", "depthwise_conv", "matmul", "matmul_i8")
OURS = [path for folder in ("examples", "benchmarks/pipelines") for path in sorted((REPOSITORY / folder).glob("*.py"))]


@pytest.mark.parametrize(
    "path", [path for path in OURS if path.stem not in TAKE_NO_PICTURE], ids=lambda path: path.stem
)
def test_our_own_pipelines_are_quiet_on_a_photograph(path):
    (generator,), target = load_generators(path).values(), host_target()
    frozen, pixels = instantiate(generator, target, {}), decode_image(PHOTOGRAPH.read_bytes())[100:260, 200:456]
    algorithm = frozen.algorithm
    pictures = [each for each in algorithm.inputs if getattr(each, "dims", None) and each.dims[1].extent_estimate > 16]
    arrays = {each.name: image_for(each, np.roll(pixels, at, 1)) for at, each in enumerate(pictures)}
    samples = Samples(usual_scalars(algorithm, {}), arrays, list(arrays))
    pipeline = ScheduledPipeline(algorithm, frozen.schedule, target, options_for(target, "f"), samples)
    assert arrays
    assert vars(search(sample_call(pipeline.solver, samples))) == {"findings": [], "note": None}
