"""A pipeline asks for no more of an input than Halide would, so the buffers that a program already passes still do."""

import numpy as np
import pytest

from farm import hl

x, outer, inner = hl.Var("x"), hl.Var("outer"), hl.Var("inner")
source, pixels, numbers = (hl.ImageParam(type_, 1) for type_ in (hl.Int(32), hl.UInt(8), hl.Int(32)))

# The range of each for x from 0 to 9.
COORDINATES = {
    "halving_add": (hl.halving_add(x, 7), 3, 8),
    "halving_sub": (hl.halving_sub(x, 7), -4, 1),
    "rounding_shift_right": (hl.rounding_shift_right(x, 2), 0, 2),
    "rounding_shift_left": (hl.rounding_shift_left(x, 2), 0, 36),
    "saturating_sub": (hl.saturating_sub(x, 3), -3, 6),
    "mul_shift_right": (hl.mul_shift_right(x, hl.i32(3), 1), 0, 13),
    "rounded pixel": (hl.i32(hl.rounding_shift_right(pixels[x], 4)), 0, 16),
    "scaled pixel": (hl.i32(hl.mul_shift_right(pixels[x], hl.u8(10), 8)), 0, 9),
    "remainder": (x - x // 2 * 2, 0, 1),
    "multiple": (x - x % 4, 0, 8),
    "excess": (hl.min(x, 5) - x, -4, 0),
    "select that goes one way": (hl.select((x < 0) | (x > 50), 1000, x), 0, 9),
    "select that goes both": (hl.select(x < 5, x, 20), 0, 20),
    "abs": (hl.i32(hl.abs(x - 50)), 41, 50),
    "limited abs": (hl.min(hl.i32(hl.abs(numbers[x])), 9), 0, 9),
    "reads that cancel": (x + (source[x + 20] - source[x + 20]) + source[x - 20] * 0, 0, 9),
    "through int64": (hl.i32(hl.i64(x) * 3 // 2), 0, 13),
}


def required(output):
    asked = [hl.Buffer.make_bounds_query(each.type(), [1]) for each in (source, pixels, numbers)]
    output.compile_to_callable([source, pixels, numbers])(*asked, hl.Buffer(hl.Int(32), [10]))
    return asked[0].dim(0).min(), asked[0].dim(0).max()


@pytest.mark.parametrize("name", COORDINATES)
def test_a_coordinate(name):
    coordinate, *ends = COORDINATES[name]
    output = hl.Func()
    output[x] = source[coordinate]
    assert required(output) == tuple(ends)


@pytest.mark.parametrize("fixed", ["min and extent", "min"])
def test_a_clamp_that_never_acts_still_limits_the_region(fixed):
    """The simplifier drops it, and term by term the coordinate could be anywhere from -4 to 9."""
    output = hl.Func()
    output[x] = source[hl.clamp(x - x // 2, 0, 5)]
    output.bound(x, 0, 10) if fixed != "min" else output.output_buffer().dim(0).set_min(0)
    assert required(output) == (0, 5)


def test_a_guarded_split_of_a_region_that_moves():
    producer, output = hl.Func(), hl.Func()
    producer[x] = source[x]
    output[x] = producer[x] + producer[3]
    producer.compute_at(output, x).split(x, outer, inner, 2, hl.TailStrategy.GuardWithIf).reorder(outer, inner)
    assert required(output) == (0, 9)


def test_a_window_that_slides_by_vectors():
    producer, output = hl.Func(), hl.Func()
    producer[x] = source[x]
    output[x] = producer[x] + producer[x + 6]
    output.vectorize(x, 4, hl.TailStrategy.GuardWithIf)
    producer.store_root().compute_at(output, x).vectorize(x, 4, hl.TailStrategy.GuardWithIf)
    assert required(output) == (0, 15)


def test_fused_loops_over_a_window_that_may_be_empty_stay_within_it():
    y, both = hl.vars("y both")
    image, (producer, output) = hl.ImageParam(hl.Int(32), 2), hl.funcs("producer output")
    producer[x, y] = image[x, y]
    output[x, y] = producer[x // 2, y]
    producer.store_root().compute_at(output.reorder(y, x), x).fuse(x, y, both).split(both, outer, inner, 4)
    output.infer_input_bounds([8, 4])
    assert [(image.get().dim(d).min(), image.get().dim(d).max()) for d in (0, 1)] == [(0, 3), (0, 3)]


def sliding_stencils(fold):
    """Gives three chained stencils, of which the first two slide by pairs of rows within strips of 32."""
    y, strip, pair, row = hl.vars("y strip pair row")
    image, (first, second, output) = hl.ImageParam(hl.Int(32), 2), hl.funcs("first second output")
    first[x, y] = image[x, y] * 2
    second[x, y] = first[x, y - 1] + first[x, y] + first[x, y + 1]
    output[x, y] = second[x, y - 1] + second[x, y] + second[x, y + 1]
    output.bound(y, 0, 64).split(y, pair, row, 2).split(pair, strip, pair, 16)
    for stage in (first, second):
        stage.store_at(output, strip).compute_at(output, pair).fold_storage(y, fold).unroll(y, 2)
    return image, output


def test_chained_windows_need_only_the_rows_and_the_folds_that_halide_needs():
    image, output = sliding_stencils(fold=4)
    rows = np.arange(68 * 3, dtype=np.int32).reshape(68, 3) ** 2
    given = hl.Buffer(rows)
    given.set_min([0, -2])
    image.set(given)
    expected = 2 * sum(weight * rows[at : at + 64] for at, weight in enumerate((1, 2, 3, 2, 1)))
    np.testing.assert_array_equal(output.realize([3, 64]), expected)


@pytest.mark.parametrize("directive", ["bound_storage", "bound_extent"])
def test_a_size_that_suits_halide_grows_to_fill_the_first_window(directive):
    first, second, output = hl.funcs("first second output")
    first[x] = x * x
    second[x] = first[x - 1] + first[x + 1]
    output[x] = second[x - 1] + second[x + 1]
    second.store_root().compute_at(output, x)
    getattr(first.compute_at(output, x), directive)(x, 3)
    np.testing.assert_array_equal(output.realize([9]), 4 * np.arange(9) ** 2 + 8)


def test_a_fold_that_is_smaller_than_the_last_window_fails():
    image, output = sliding_stencils(fold=2)
    output.infer_input_bounds([3, 64])
    assert [image.get().dim(1).min(), image.get().dim(1).max()] == [-2, 65]
    with pytest.raises(hl.HalideError, match=r"fold factor \(2\) of dimension y of second"):
        output.realize([3, 64])


gain = hl.Param(hl.Float(32), "gain")
FOLDED = {
    "abs": (hl.i32(hl.abs(x - 3)), 0, 6),
    "absd": (hl.i32(hl.absd(x, 3)), 0, 6),
    "scaled": (hl.i32(hl.f32(x) * gain), 0, 13),
    "scaled in int64": (hl.i32(hl.i64(x) * hl.i64(gain) >> 1), 0, 4),
    "squared": (x * x, 0, 81),
    "squared backwards": ((9 - x) * (9 - x), 0, 81),
}


@pytest.mark.parametrize("name", FOLDED)
@pytest.mark.parametrize("has_producer", [False, True])
def test_the_vectors_that_a_guard_rules_out_ask_for_nothing(name, has_producer):
    coordinate, *ends = FOLDED[name]
    producer, output, image = hl.Func(), hl.Func(), hl.ImageParam(hl.Int(32), 1)
    producer[x] = image[x]
    output[x] = producer[coordinate]
    output.split(x, x, outer, 32, hl.TailStrategy.GuardWithIf).split(outer, outer, inner, 8).vectorize(inner)
    if has_producer:
        producer.compute_at(output, x)
    gain.set(1.5)
    output.infer_input_bounds([10])
    assert [image.get().dim(0).min(), image.get().dim(0).max()] == ends


choice = hl.Param(hl.Int(32), "choice", 4)
# Each gives an output from a producer, and then the range of the input that eight points need.
ARMS = {
    "above": (lambda f: hl.select(x > 0, f[x - 1], f[x]), 0, 6),
    "below": (lambda f: hl.select(x < 7, f[x + 1], 0), 1, 7),
    "equal": (lambda f: hl.select(x == 0, f[x], f[x - 1]), -1, 6),
    "mirrored": (lambda f: hl.select(x * 2 < choice, f[9 - x], f[x]), 2, 9),
    "a switch": (lambda f: hl.select(choice == 2, f[x - 1], f[x]), 0, 7),
    "an index": (lambda f: hl.select(x > 0, f[hl.clamp(f[x - 1], 0, 3)], 0), -1, 6),
}


@pytest.mark.parametrize("name", ARMS)
@pytest.mark.parametrize("slides", [False, True])
def test_a_func_is_needed_only_where_its_arm_is_chosen(name, slides):
    value, low, high = ARMS[name]
    image, results = hl.ImageParam(hl.Int(32), 1), []
    for is_inlined in (True, False):
        producer, output = hl.funcs("producer output")
        producer[x] = image[x] * 2
        output[x] = value(producer)
        if not is_inlined:
            producer.store_root().compute_at(output, x) if slides else producer.compute_root()
        first, last = (-9, 20) if is_inlined else (low, high)
        given = hl.Buffer(np.arange(first, last + 1, dtype=np.int32))
        given.set_min([first])
        image.set(given)
        results.append(np.asarray(output.realize([8])))
    np.testing.assert_array_equal(*results)
