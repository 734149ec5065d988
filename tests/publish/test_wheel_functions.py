"""What a wheel's functions take, and the threads that they run on."""

import inspect
import os
import pickle
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.publish.conftest import run

A, B = np.random.default_rng(0).integers(1, 5, (2, 6, 7)).astype(np.float32)
BLENDED = A * B * 2


def script(kernels, text, *folders):
    path = os.pathsep.join(map(str, [Path(kernels.__file__).parents[2], *folders]))
    environment = {"PYTHONPATH": path, "HL_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1"}
    start = "import os, sys, numpy as np, lab.kernels as lab\na = np.ones((64, 64), 'f')\n"
    return run(sys.executable, "-c", start + text, env=environment, timeout=60).split()


def test_a_usual_call_runs_no_python_but_the_function_itself(kernels):
    calls = [
        (A, B, 2),
        (np.asfortranarray(A), B, np.float32(2), np.zeros((7, 6), "f").T),
        (A.astype("d"), B.astype("d"), 2.0),
    ]
    for arguments in calls:
        kernels.blend(*arguments)
        entered = []
        sys.setprofile(lambda frame, event, _, to=entered: event == "call" and to.append(frame.f_code.co_name))
        try:
            result = kernels.blend(*arguments)
        finally:
            sys.setprofile(None)
        assert entered == ["blend"] and result.dtype == arguments[0].dtype and (result == BLENDED).all()


def test_a_function_has_its_generators_docstring(kernels):
    said = 'Mixes "a" into b\\n, as \\N{in} """ C:\\ does.\n\nA second paragraph, with an é.\n\nAxes run'
    assert inspect.getdoc(kernels.blend).startswith(said)
    assert "a: a 2-D array of float32 or float64" in kernels.blend.__doc__
    assert str(inspect.signature(kernels.blend)) == "(a, b, gain, dst=None, *, shape=None)"
    assert pickle.loads(pickle.dumps(kernels.blend)) is kernels.blend


def test_one_function_picks_by_dtype_and_the_other_keys_stay_in_its_name(kernels):
    assert not hasattr(kernels, "mix")
    threes = np.full((2, 2), 3, np.uint8)
    assert kernels.mix_power_1(threes, threes, 10).tolist() == [[90, 90]] * 2
    assert kernels.mix_power_2(threes, threes, 10).tolist() == [[270 - 256] * 2] * 2
    assert kernels.mix_power_2(threes.astype("f"), threes.astype("f"), 10).tolist() == [[270, 270]] * 2
    with pytest.raises(TypeError, match="a must be of float32 or float64, not of uint8"):
        kernels.blend(threes, threes, 1)
    with pytest.raises(TypeError, match="b must be of float32, to go with a, not of float64"):
        kernels.blend(A, B.astype("d"), 1)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"gain": 256}, OverflowError, "gain is a uint8, which cannot hold 256"),
        ({"gain": -1}, OverflowError, "cannot hold -1"),
        ({"gain": 1.0}, TypeError, "gain must be a uint8 number"),
        ({"gain": np.array(1)}, TypeError, "gain must be a uint8 number"),
        ({"b": np.ones(4, "B")}, TypeError, "b must be a 2-D array of uint8, not 1-D"),
        ({"b": np.ones((2, 3), "B")}, ValueError, r"cannot match both"),
        ({"dst": np.frombuffer(b"1234", "B").reshape(2, 2)}, TypeError, "dst is an output"),
        ({"dst": np.ones((2, 2), "b")}, TypeError, "dst must be a 2-D array of uint8"),
        ({"dst": np.ones((2, 2), "B"), "shape": (2, 2)}, TypeError, "one or the other"),
        ({"shape": (2, -2)}, ValueError, "negative length"),
        ({"shape": (2, 2.0)}, TypeError, "shape must hold only integers"),
        ({"shape": 2}, TypeError, "shape must be a tuple"),
    ],
)
def test_a_mistake_is_named_once_the_function_is_warm(kernels, change, kind, words):
    good = {"a": np.ones((2, 2), "B"), "b": np.ones((2, 2), "B"), "gain": 255}
    assert kernels.mix_power_1(**good).tolist() == [[255, 255]] * 2
    with pytest.raises(kind, match=words):
        kernels.mix_power_1(**good | change)


def test_unknown_shapes_other_byte_orders_and_empty_arrays(kernels):
    kernels.halve(np.ones(4), shape=(2,))
    with pytest.raises(TypeError, match="do not decide the shape of dst"):
        kernels.halve(np.ones(4))
    with pytest.raises(TypeError, match="src must be a 1-D array of float64"):
        kernels.halve(np.ones(4, ">f8"), shape=(2,))
    assert kernels.halve(np.ones(4), shape=(0,)).shape == (0,)


def test_what_a_pipeline_leaves_alone_is_zero_or_as_it_was(kernels):
    one = np.array([0, 0x3F80, 0], np.uint16)
    for _ in range(3):
        np.full(3, 7, "f")  # NumPy reuses this memory
        assert kernels.mark(one, 1 << 60).tolist() == [0, 2, 0]
    assert kernels.mark(one, 2**64 - 1, np.full(6, 7, "f")[::2]).tolist() == [7, 16, 7]


class Foreign:
    def __init__(self, array, device=1):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: (device, 0)


def test_other_arrays_come_through_dlpack(kernels):
    out = np.zeros_like(A)
    kernels.blend(Foreign(A), Foreign(B), 2, Foreign(out))
    assert (out == BLENDED).all()
    with pytest.raises(TypeError, match="b must be on the CPU, not on a CUDA device"):
        kernels.blend(A, Foreign(B, 2), 2)


def test_other_threads_run_during_a_call(kernels):
    large, ticks, stop = np.ones((3000, 3000), np.float32), [], threading.Event()
    kernels.blend(A, B, 1)

    def tick():
        while not stop.wait(0.0002):
            ticks.append(1)

    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(60)  # so the GIL changes hands only when it is let go
    ticker.start()
    try:
        before, _ = len(ticks), [kernels.blend(large, large, 1, large) for _ in range(5)]
        assert len(ticks) > before
    finally:
        stop.set(), ticker.join(), sys.setswitchinterval(interval)


def test_a_package_has_one_pool_which_a_fork_starts_again_and_another_package_does_not_share(kernels, tmp_path):
    shutil.copytree(Path(kernels.__file__).parent, tmp_path / "other")
    text = """
import other
def threads(module):
    assert (module.blend(a, a, 2) == 2).all() and (module.halve(np.ones(64), shape=(32,)) == 1).all()
    assert (module.negate(np.ones((3, 8, 8), 'f')) == -1).all()
    return len(os.listdir('/proc/self/task'))
print(lab.set_num_threads(3), threads(lab), other.get_num_threads(), threads(other), flush=True)
if not os.fork():
    print(threads(lab), flush=True)
    sys.exit()
print(os.wait()[1], lab.set_num_threads(0), lab.get_num_threads(), 'torch' in sys.modules)
for module in (lab, other):
    try:
        module.blend(a, a, 1, shape=(65, 65))
    except module.PipelineError as error:
        print(error.code, 'Input buffer a' in str(error))
"""
    assert " ".join(script(kernels, text, tmp_path)) == "4 3 4 6 3 0 3 4 False -4 True -4 True"
    with pytest.raises(ValueError, match="count is -1"):
        kernels.set_num_threads(-1)


def test_a_python_with_no_stable_abi_does_without_the_extension(kernels):
    text = """
import importlib.machinery
importlib.machinery.EXTENSION_SUFFIXES.append('.cpython-314t-x86_64-linux-gnu.so')
for name in [name for name in sys.modules if name.startswith('lab')]:
    del sys.modules[name]
import lab.kernels as lab
print([lab.blend(a, a, 2).mean() for _ in range(2)] == [2, 2], 'lab.kernels._farm.native' in sys.modules)
"""
    assert script(kernels, text) == ["True", "False"]
