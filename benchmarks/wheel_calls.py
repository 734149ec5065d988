"""The cost of calling a wheel's function on tiny arrays, beside `np.add`."""

from __future__ import annotations

import argparse
import importlib
import itertools
import sys
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from farm.publish.module import write_module

_BATCH, _ROUNDS = 1000, 15
_MANIFEST = """
targets: [host]
generators:
  - {source: kernels.py, generator: add, matrix: {type: [float32, float64]}}
  - {source: kernels.py, generator: scale}
"""
_KERNELS = """
import halide as hl

x, y, c = hl.vars("x y c")

@hl.generator()
class add:
    type = hl.GeneratorParam(hl.Float(32))

    def configure(self):
        self.add_input("a", hl.InputBuffer(self.type, 2))
        self.add_input("b", hl.InputBuffer(self.type, 2))
        self.add_output("dst", hl.OutputBuffer(self.type, 2))

    def generate(self):
        self.dst[x, y] = self.a[x, y] + self.b[x, y]
        for buffer in (self.a, self.b, self.dst):
            buffer.set_estimates([(0, 1024), (0, 1024)])

@hl.generator()
class scale:
    src = hl.InputBuffer(hl.Float(32), 3)
    gain = hl.InputScalar(hl.Float(32))
    dst = hl.OutputBuffer(hl.Float(32), 3)

    def generate(self):
        self.dst[x, y, c] = self.src[x, y, c] * self.gain
        self.dst.reorder(c, x, y)
        for buffer in (self.src, self.dst.output_buffer()):
            buffer.dim(0).set_stride(3)
            buffer.dim(2).set_stride(1)
"""
# Each is a call of the wheel's, and the one that it is set beside.
_ARRAYS = {
    "the output is made": ("k.add(a, b)", "np.add(a, b)"),
    "the output is passed": ("k.add(a, b, out)", "np.add(a, b, out)"),
    "keywords and `shape`": ("k.add(a=a, b=b, shape=(4, 4))", "np.add(a, b)"),
    "the second dtype of two": ("k.add(wide, wide)", "np.add(wide, wide)"),
    "a new shape at each call": ("k.add(x := next(sizes), x)", "np.add(x := next(sizes), x)"),
    "a scalar, and an interleaved output": ("k.scale(rgb, 2.0)", "np.add(rgb, rgb)"),
    "three transposed arrays, all copied": ("k.add(at, bt, out_t)", "np.add(at, bt, out_t)"),
    "an input through DLPack": ("k.add(foreign, b)", "np.add(np.from_dlpack(foreign), b)"),
    "left to Python: `shape` is an array": ("k.add(a, b, shape=fours)", "np.add(a, b)"),
}
_TENSORS = {"tensors, beside `torch.add`": ("k.add(tensor, tensor)", "torch.add(tensor, tensor)")}


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks wheel-calls", description=__doc__)
    parser.add_argument("--torch", action="store_true", help="also time tensors")
    forms = _ARRAYS | (_TENSORS if parser.parse_args(words).torch else {})
    with tempfile.TemporaryDirectory(prefix="farm-") as folder:
        Path(folder, "kernels.py").write_text(_KERNELS)
        Path(folder, "pipeline.yaml").write_text(_MANIFEST)
        write_module("timed_kernels", folder, Path(folder, "pipeline.yaml"))
        sys.path.insert(0, folder)
        names = _arrays() | {"k": importlib.import_module("timed_kernels"), "np": np}
        if len(forms) > len(_ARRAYS):
            torch = importlib.import_module("torch")
            names |= {"torch": torch, "tensor": torch.ones(4, 4)}
        print("| Call on 4x4 arrays | farm, µs | NumPy, µs | Ratio |\n| --- | --: | --: | --: |")
        for form, calls in forms.items():
            if "sizes" not in calls[0]:
                np.testing.assert_array_equal(*(np.array(eval(call, names)) for call in calls))
            timers = [timeit.Timer(call, globals=names) for call in calls]
            rounds = [[timer.timeit(_BATCH) / _BATCH * 1e6 for timer in timers] for _ in range(_ROUNDS)]
            ours, theirs = map(min, zip(*rounds, strict=True))
            print(f"| {form} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.1f} |")
    return 0


def _arrays() -> dict[str, object]:
    a, b, out = np.random.default_rng(0).random((3, 4, 4), np.float32)
    foreign = SimpleNamespace(__dlpack__=a.__dlpack__, __dlpack_device__=a.__dlpack_device__)
    sizes = itertools.cycle([np.ones((rows, columns), np.float32) for rows in range(1, 9) for columns in range(1, 9)])
    arrays = {"a": a, "b": b, "out": out, "at": a.T, "bt": b.T, "out_t": out.T, "wide": a.astype(np.float64)}
    rgb = np.ones((4, 4, 3), np.float32).transpose(2, 0, 1)
    return arrays | {"rgb": rgb, "fours": np.array([4, 4]), "foreign": foreign, "sizes": sizes}
