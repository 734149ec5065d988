"""What an operation is written with. It takes a Case, and gives its Func, the library's call and the error allowed."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime

from farm import hl

LibraryCall = Callable[[], np.ndarray]
EDGE = {"borderType": cv2.BORDER_REPLICATE}

x, y, z, c = hl.vars("x y z c")
repeated = hl.BoundaryConditions.repeat_edge


class Case:
    """Collects an operation's inputs. Arrays have NumPy's axis order, so `c, x, y` is an interleaved image."""

    def __init__(self, shrinkage: int = 1) -> None:
        self.params: list[Any] = []
        self.values: list[Any] = []
        self.rng = np.random.default_rng(5)
        self._shrinkage = shrinkage
        self.frame = self.rows(1080), 1920

    def rows(self, usual: int) -> int:
        """Emulators get fewer."""
        return usual if self._shrinkage == 1 else -(-usual // (4 * self._shrinkage)) * 4

    def input(self, array: np.ndarray) -> tuple[hl.ImageParam, np.ndarray]:
        kind = {"u": hl.UInt, "i": hl.Int, "f": hl.Float}[array.dtype.kind](8 * array.itemsize)
        param = hl.ImageParam(kind, array.ndim)
        describe(param, array)
        param.set_estimates([(0, n) for n in array.shape[::-1]])
        self.params.append(param)
        self.values.append(array)
        return param, array

    def integer(self, value: int) -> hl.Param:
        param = hl.Param(hl.Int(32))
        param.set_estimate(value)
        self.params.append(param)
        self.values.append(value)
        return param

    def pixels(self, *shape: int) -> tuple[hl.ImageParam, np.ndarray]:
        return self.input(self.rng.integers(0, 256, shape, dtype=np.uint8))

    def floats(self, *shape: int) -> tuple[hl.ImageParam, np.ndarray]:
        return self.input(self.rng.standard_normal(shape, dtype=np.float32))


def describe(buffer: Any, array: np.ndarray) -> None:
    """States that a short innermost axis holds packed channels, as a Halide user would."""
    if array.ndim == 3 and array.shape[-1] <= 4:
        buffer.dim(0).set_bounds(0, array.shape[-1])
        buffer.dim(1).set_stride(array.shape[-1])


def runtime(
    nodes: Sequence[tuple[str, list[str], str, dict[str, Any]]],
    inputs: Mapping[str, np.ndarray],
    weights: Mapping[str, np.ndarray] | None = None,
) -> LibraryCall:
    """A call of ONNX Runtime into a reused output. Each node is (op, inputs, output, attributes)."""
    h = onnx.helper
    declared = [h.make_tensor_value_info(n, h.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in inputs.items()]
    constants = [onnx.numpy_helper.from_array(a, n) for n, a in (weights or {}).items()]
    made = [h.make_node(op, given, [result], **attributes) for op, given, result, attributes in nodes]
    graph = h.make_graph(made, "g", declared, [h.make_empty_tensor_value_info(nodes[-1][2])], constants)
    model = h.make_model(graph, ir_version=9, opset_imports=[h.make_opsetid("", 20)])
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("HL_NUM_THREADS", "1"))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    (out,), binding = session.run(None, inputs), session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output(nodes[-1][2], "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return lambda: (session.run_with_iobinding(binding), out)[1]


def into(function: Callable[..., np.ndarray], *args: Any, **named: Any) -> LibraryCall:
    """The call, writing into its first result each time, so that neither side pays for new pages."""
    key = "out" if function.__class__ is np.ufunc or function.__module__ == "numpy" else "dst"
    out = function(*args, **named)
    return lambda: function(*args, **named, **{key: out})


def in_turn(*calls: LibraryCall) -> LibraryCall:
    """Several calls, of which each reads what an earlier one wrote."""
    return lambda: [call() for call in calls][-1]
