"""Layers of small neural networks, beside OpenBLAS (through NumPy) and ONNX Runtime."""

import numpy as np

from benchmarks.everyday.kit import c, into, runtime, x, y, z
from farm import hl


def linear_layer(case):
    (a, left), (b, right) = case.floats(case.rows(197), 768), case.floats(1000, 768)
    k, out = hl.RDom([(0, 768)]), hl.Func()
    out[x, y] = hl.sum(a[k, y] * b[k, x])
    return out, into(np.matmul, left, right.T), 1e-3


def product_of_any_size(case):
    (a, left), (b, right) = case.floats(case.rows(517), 1031), case.floats(1031, 333)
    k, out = hl.RDom([(0, a.width())]), hl.Func()
    out[x, y] = 0.0
    out[x, y] += a[k, y] * b[x, k]
    return out, into(np.matmul, left, right), 1e-3


def matrix_times_vector(case):
    (a, left), (b, right) = case.floats(case.rows(1000), 1280), case.floats(1280)
    k, out = hl.RDom([(0, 1280)]), hl.Func()
    out[x] = hl.sum(a[k, x] * b[k])
    return out, into(np.matmul, left, right), 1e-3


def product_int8(case):
    (a, left), (b, right) = case.pixels(case.rows(384), 768), case.input(case.rng.integers(-64, 64, (768, 512), "i1"))
    k, out = hl.RDom([(0, 768)]), hl.Func()
    out[x, y] = hl.sum(hl.i32(a[k, y]) * hl.i32(b[x, k]))
    return out, runtime([("MatMulInteger", ["a", "b"], "o", {})], {"a": left}, {"b": right}), 0


def softmax(case):
    src, a = case.floats(case.rows(1024), 1000)
    r, top, e, total, out = hl.RDom([(0, 1000)]), *hl.funcs("top e total out")
    top[y] = hl.maximum(src[r, y])
    e[x, y] = hl.exp(src[x, y] - top[y])
    total[y] = hl.sum(e[r, y])
    out[x, y] = e[x, y] / total[y]
    return out, runtime([("Softmax", ["a"], "o", {})], {"a": a}), 1e-5


def layer_norm(case):
    (src, a), (gain, g), (shift, s) = case.floats(case.rows(512), 768), case.floats(768), case.floats(768)
    r, mean, spread, out = hl.RDom([(0, 768)]), *hl.funcs("mean spread out")
    mean[y] = hl.sum(src[r, y]) / 768
    spread[y] = hl.sqrt(hl.sum((src[r, y] - mean[y]) * (src[r, y] - mean[y])) / 768 + hl.f32(1e-5))
    out[x, y] = (src[x, y] - mean[y]) / spread[y] * gain[x] + shift[x]
    return out, runtime([("LayerNormalization", ["a", "g", "s"], "o", {})], {"a": a}, {"g": g, "s": s}), 1e-4


def argmax_of_rows(case):
    src, a = case.floats(case.rows(512), 1000)
    r, out = hl.RDom([(0, 1000)]), hl.Func()
    out[y] = hl.i64(hl.argmax(src[r, y])[0])
    return out, into(np.argmax, a, axis=1), 0


def conv3x3_nchw(case):
    (src, a), (weight, w) = case.floats(1, 64, case.rows(56), 56), case.floats(64, 64, 3, 3)
    r, out = hl.RDom([(0, 3), (0, 3), (0, 64)]), hl.Func()
    padded = hl.BoundaryConditions.constant_exterior(src, 0)
    out[x, y, c, z] = hl.max(hl.sum(padded[x + r.x - 1, y + r.y - 1, r.z, z] * weight[r.x, r.y, r.z, c]), 0)
    nodes = [("Conv", ["a", "w"], "t", {"pads": [1] * 4}), ("Relu", ["t"], "o", {})]
    return out, runtime(nodes, {"a": a}, {"w": w}), 1e-3


def conv1x1_nchw(case):
    (src, a), (weight, w) = case.floats(1, 256, case.rows(28), 28), case.floats(128, 256)
    (bias, b), r, out = case.floats(128), hl.RDom([(0, 256)]), hl.Func()
    out[x, y, c, z] = hl.sum(src[x, y, r, z] * weight[r, c]) + bias[c]
    return out, runtime([("Conv", ["a", "w", "b"], "o", {})], {"a": a}, {"w": w[:, :, None, None], "b": b}), 1e-3


def depthwise3x3(case):
    (src, a), (weight, w) = case.floats(1, 32, case.rows(112), 112), case.floats(32, 1, 3, 3)
    r, out = hl.RDom([(0, 3), (0, 3)]), hl.Func()
    padded = hl.BoundaryConditions.constant_exterior(src, 0)
    out[x, y, c, z] = hl.sum(padded[x + r.x - 1, y + r.y - 1, c, z] * weight[r.x, r.y, 0, c])
    return out, runtime([("Conv", ["a", "w"], "o", {"pads": [1] * 4, "group": 32})], {"a": a}, {"w": w}), 1e-4


def max_pool(case):
    src, a = case.floats(1, 64, case.rows(112), 112)
    r, out = hl.RDom([(-1, 3), (-1, 3)]), hl.Func()
    out[x, y, c, z] = hl.maximum(hl.BoundaryConditions.repeat_edge(src)[2 * x + r.x, 2 * y + r.y, c, z])
    shape = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    return out, runtime([("MaxPool", ["a"], "o", shape)], {"a": a}), 0
