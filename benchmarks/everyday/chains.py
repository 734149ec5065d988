"""Several operations in a row, for which a library makes a pass over memory each."""

import cv2
import numpy as np

from benchmarks.everyday.imaging import bilinear
from benchmarks.everyday.kit import EDGE, c, in_turn, into, repeated, runtime, x, y
from farm import hl


def edge_map(case):
    src, a = case.pixels(*case.frame, 3)
    edge, grey, out = repeated(src), hl.Func(), hl.Func()
    weighted = sum(hl.i32(edge[i, x, y]) * w for i, w in enumerate((9798, 19235, 3735)))
    grey[x, y] = hl.i16((weighted + 16384) >> 15)
    taps = (-1, 1), (0, 2), (1, 1)
    across = sum((grey[x + 1, y + j] - grey[x - 1, y + j]) * w for j, w in taps)
    down = sum((grey[x + i, y + 1] - grey[x + i, y - 1]) * w for i, w in taps)
    out[x, y] = hl.saturating_add(hl.u8_sat(hl.abs(across)), hl.u8_sat(hl.abs(down)))
    first = into(cv2.cvtColor, a, cv2.COLOR_RGB2GRAY)
    slopes = [into(cv2.Sobel, first(), cv2.CV_16S, dx, 1 - dx, **EDGE) for dx in (1, 0)]
    sizes = [into(cv2.convertScaleAbs, slope()) for slope in slopes]
    return out, in_turn(first, *slopes, *sizes, into(cv2.add, *(size() for size in sizes))), 8


def morphological_gradient(case):
    src, a = case.pixels(*case.frame)
    r, out = hl.RDom([(-2, 5), (-2, 5)]), hl.Func()
    near = repeated(src)[x + r.x, y + r.y]
    out[x, y] = hl.maximum(near) - hl.minimum(near)
    return out, into(cv2.morphologyEx, a, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)), 0


def network_input(case):
    """Resizes, scales and makes planar."""
    (height, width), rows = case.frame, case.rows(640)
    src, a = case.pixels(height, width, 3)
    out = hl.Func()
    out[x, y, c] = (bilinear(repeated(src), width / 640, height / rows)[2 - c, x, y] - 128) / 64
    return out, lambda: cv2.dnn.blobFromImage(a, 1 / 64, (640, rows), (128,) * 3, swapRB=True)[0], 0.02


def two_layer_perceptron(case):
    (src, a), (first, u), (second, v) = case.floats(case.rows(256), 384), case.floats(384, 1536), case.floats(1536, 384)
    (bias, b), k, m = case.floats(1536), hl.RDom([(0, 384)]), hl.RDom([(0, 1536)])
    hidden, out = hl.Func(), hl.Func()
    hidden[x, y] = hl.max(hl.sum(src[k, y] * first[x, k]) + bias[x], 0)
    out[x, y] = hl.sum(hidden[m, y] * second[x, m]) + src[x, y]
    nodes = [("Gemm", ["a", "u", "b"], "t", {}), ("Relu", ["t"], "h", {}), ("Gemm", ["h", "v", "a"], "o", {})]
    return out, runtime(nodes, {"a": a}, {"u": u, "b": b, "v": v}), 0.02
