"""The extension module beside the Python that it stands in for. A recorder takes the pipeline's place."""

import ctypes
import gc
import importlib
import random
import sys

import numpy as np
import pytest

from farm import hl
from farm.hl.frozen.freeze import freeze
from farm.plugins.formats.in_wheel.arrays import Arrays
from farm.plugins.formats.in_wheel.values import scalar
from farm.plugins.wrappers.signature import signature
from tests.publish.test_shapes import CASES, arguments_and_values, image, line, random_extent, with_strides, x, y


@pytest.fixture
def natively(kernels):
    """Gives the outputs and each buffer's address, mins, extents and strides; or None if the call is declined."""
    plans, libraries = (importlib.import_module(f"{kernels.__name__}._farm.{name}") for name in ("plans", "libraries"))

    def call(arguments, values, shape=None):
        seen = {}

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
        def record(argv):
            for place in (place for place, argument in enumerate(arguments) if "dims" in argument):
                raw = libraries._RawBuffer.from_address(argv[place])
                seen[place] = (raw.host, *(raw.dim[: 4 * raw.dimensions][field::4] for field in range(3)))
            return 0

        plan = plans.plan(arguments, ctypes.cast(record, ctypes.c_void_p).value, False, None)
        given = [value if "dims" in each else int(value) for each, value in zip(arguments, values, strict=True)]
        outputs = plans.call_natively([plan], *given, shape)
        assert (outputs is None) == (not seen)
        return None if outputs is None else (outputs if isinstance(outputs, tuple) else (outputs,), seen)

    return call


def agree(natively, arguments, values, shape=None):
    """Whatever C accepts, Python accepts with the same buffers. Tells whether C took the call."""
    values = [*values, *[None] * (len(arguments) - len(values))]
    if (found := natively(arguments, values, shape)) is None:
        return False
    (outputs, seen), arrays = found, Arrays(arguments, values)
    passed = arrays.laid_out(shape)
    for place, (host, mins, extents, strides) in seen.items():
        assert (mins, extents) == (arrays.mins(place), list(passed[place].shape[::-1]))
        assert all(a == b or n == 1 for a, b, n in zip(strides, arrays.strides(place), extents, strict=True))
        if values[place] is not None:
            assert (host == values[place].ctypes.data) == (passed[place] is values[place])
    for place, output in enumerate(outputs, len(values) - len(outputs)):
        if values[place] is None:
            assert (output.shape, output.ctypes.data) == (passed[place].shape, seen[place][0])
            assert [stride // 4 for stride in output.strides[::-1]] == seen[place][3]
        else:
            assert output is values[place]
    return True


def test_it_gives_each_shape_that_python_gives_and_no_other(natively):
    for name, (define, inputs, expected) in CASES.items():
        is_taken = agree(natively, *arguments_and_values(define, inputs))
        assert is_taken == (not isinstance(expected, str) and name != "a constraint on another output"), name


def test_formulas(natively):
    rng, taken = random.Random(1), 0

    def usual(a, n):
        first, second = rng.sample([a.width(), n, a.width() * 3 - n, hl.Expr(rng.randint(-9, 9)) - n], 2)
        scaled = rng.choice([hl.floor, hl.ceil, lambda e: e])(hl.f32(first) * hl.f32(0.7) / hl.f32(second))
        return rng.choice([first // second, first % second, hl.max(first, second), first * second, hl.i32(scaled)])

    for trial in range(80):

        def define(a, n, trial=trial):
            f = line(0)
            f.output_buffer().dim(0).set_extent(usual(a, n) + 9 if trial % 4 else random_extent(rng, [a.width(), n], 2))
            return f

        arguments, _ = arguments_and_values(define, [(1,), 0])
        for _ in range(6):
            taken += agree(natively, arguments, [np.zeros(rng.randint(1, 40), np.int32), np.array(rng.randint(-9, 9))])
    assert taken > 250


@pytest.mark.parametrize(
    "type_", [hl.Float(16), hl.BFloat(16), hl.Float(32), hl.Float(64), hl.Bool(), hl.Int(8), hl.UInt(64)]
)
def test_scalars(kernels, type_):
    plans = importlib.import_module(f"{kernels.__name__}._farm.plans")
    frozen = freeze([line(0)], [hl.Param(type_)], hl.Target("host"))
    arguments, seen, rng = signature(frozen.algorithm), [], random.Random(0)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
    def record(argv):
        seen.append(ctypes.string_at(argv[0], type_.bytes()))
        return 0

    plan, taken = plans.plan(arguments, ctypes.cast(record, ctypes.c_void_p).value, False, None), 0
    values = [
        0,
        -0.0,
        True,
        np.True_,
        np.int16(-3),
        np.float32(0.1),
        2**63,
        1e39,
        65519.9,
        65520,
        np.inf,
        np.nan,
        "1",
        None,
    ]
    values += [*range(-130, 130), *(rng.randint(-4096, 4096) * 2.0 ** rng.randint(-40, 8) for _ in range(2000))]
    for value in values:
        if plans.call_natively([plan], value, None, (1,)) is not None:
            assert seen.pop() == scalar(arguments[0], value).tobytes(), value
            taken += 1
    assert taken > (1500 if type_.is_float() else 130)


def scrambled(rng, shape):
    """An array whose axes lie in any order and direction, with gaps, and now and then on top of each other."""
    order, steps = rng.sample(range(len(shape)), len(shape)), [rng.choice([1, 1, 1, 2, -1]) for _ in shape]
    whole = np.zeros([shape[axis] * abs(steps[axis]) + rng.choice([0, 0, 7]) for axis in order], np.int32)
    array = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    array = array[tuple(map(slice, shape))]
    return np.lib.stride_tricks.as_strided(whole, shape, [4] * len(shape)) if rng.random() < 0.1 else array


@pytest.mark.parametrize(
    "strides",
    [
        {},
        {"x": None},
        {"x": 3, "c": 1},
        {"x": lambda buffer: buffer.channels(), "c": 1},
        {"y": lambda buffer: buffer.dim(1).stride() // 4 * 4},
        {"y": lambda buffer: buffer.width(), "c": lambda buffer: buffer.dim(1).stride() * buffer.height()},
        {"y": 8},
    ],
)
def test_layouts(natively, strides):
    rng, taken = random.Random(0), 0
    strides = {dim: hl.Expr() if stride is None else stride for dim, stride in strides.items()}
    arguments, _ = arguments_and_values(with_strides(**strides), [(3, 5, 9)])
    for _ in range(300):
        shape = tuple(rng.choice([1, 2, 3, 4, 8, 30] * 4 + [0]) for _ in range(3))
        values = [scrambled(rng, shape), rng.choice([None, scrambled(rng, shape)])]
        taken += agree(
            natively, arguments, values, rng.choice([None, None, None, shape, [2, 3, 4], (2, 3), (1, -1, 1)])
        )
    assert taken > 30


def test_outputs_that_share_memory_are_left_to_python(natively):
    arguments, (a,) = arguments_and_values(lambda a: [image(a[x, y]), image(a[x, y] * 2)], [(5, 9)])
    memory = np.zeros((10, 9), np.int32)
    assert agree(natively, arguments, [a, memory[:5], memory[:4:-1]])
    assert not agree(natively, arguments, [a, memory[:5], memory[8:3:-1]])


def test_no_reference_is_gained_or_lost(kernels):
    a, out = np.ones((4, 4), np.float32), np.ones((4, 4), np.float32)
    gain, shape = np.float32(2), (4, 4)

    def calls():
        for _ in range(200):
            kernels.blend(a, a.T, gain, out.T), kernels.blend(a, a, gain, out), kernels.blend(a, a, gain, shape=shape)
            kernels.negate(np.ones((3, 4, 4), np.float32))
            with pytest.raises(kernels.PipelineError):
                kernels.blend(a, a, gain, shape=(5, 5))
        gc.collect()
        return [sys.getrefcount(each) for each in (a, out, gain, shape, a.dtype)], sys.getallocatedblocks()

    (before, blocks), (after, more_blocks) = calls(), calls()
    assert before == after and more_blocks - blocks < 100
