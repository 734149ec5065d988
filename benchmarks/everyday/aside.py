"""More of each kind. The compiler was not tuned on these, so they show whether its gains are general."""

import cv2
import numpy as np

from benchmarks.everyday.imaging import bilinear
from benchmarks.everyday.kit import EDGE, c, in_turn, into, repeated, runtime, x, y, z
from farm import hl


def box9_rgba(case):
    src, a = case.pixels(*case.frame, 4)
    r, total, out = hl.RDom([(-4, 9), (-4, 9)]), hl.Func(), hl.Func()
    total[c, x, y] = 0
    total[c, x, y] += hl.i32(repeated(src)[c, x + r.x, y + r.y])
    out[c, x, y] = hl.u8((total[c, x, y] + 40) // 81)
    return out, into(cv2.blur, a, (9, 9), **EDGE), 1


def box31_float(case):
    src, a = case.floats(*case.frame)
    r, out = hl.RDom([(-15, 31), (-15, 31)]), hl.Func()
    out[x, y] = hl.sum(repeated(src)[x + r.x, y + r.y]) / 961
    return out, into(cv2.blur, a, (31, 31), **EDGE), 1e-4


def erode3_u16(case):
    src, a = case.input(case.rng.integers(0, 1 << 16, case.frame, dtype=np.uint16))
    r, out = hl.RDom([(-1, 3), (-1, 3)]), hl.Func()
    out[x, y] = hl.minimum(repeated(src)[x + r.x, y + r.y])
    return out, into(cv2.erode, a, np.ones((3, 3), np.uint8)), 0


def rotate270_float(case):
    src, a = case.floats(case.rows(1000), 1500)
    out = hl.Func()
    out[x, y] = src[src.width() - 1 - y, x]
    return out, into(cv2.rotate, a, cv2.ROTATE_90_COUNTERCLOCKWISE), 0


def resize_nearest_rgb(case):
    rows = case.rows(720)
    src, a = case.pixels(rows * 3 // 2, 1920, 3)
    out = hl.Func()
    out[c, x, y] = src[c, x * 3 // 2, y * 3 // 2]
    return out, into(cv2.resize, a, (1280, rows), interpolation=cv2.INTER_NEAREST), 0


def enlarge_bilinear_rgba(case):
    (height, width), rows = case.frame, case.rows(480)
    src, a = case.pixels(rows, 854, 4)
    out = hl.Func()
    out[c, x, y] = hl.u8(bilinear(repeated(src), 854 / width, rows / height)[c, x, y] + 0.5)
    return out, into(cv2.resize, a, (width, height)), 1


def gamma_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    (table, t), out = case.input((255 * np.linspace(0, 1, 256) ** 0.45).astype(np.uint8)), hl.Func()
    out[c, x, y] = table[hl.i32(src[c, x, y])]
    return out, into(cv2.LUT, a, t), 0


def adaptive_threshold(case):
    src, a = case.pixels(*case.frame)
    r, mean, out = hl.RDom([(-5, 11), (-5, 11)]), hl.Func(), hl.Func()
    mean[x, y] = (hl.sum(hl.i32(repeated(src)[x + r.x, y + r.y])) + 60) // 121
    out[x, y] = hl.i16(src[x, y]) - hl.i16(mean[x, y])
    first = into(cv2.blur, a, (11, 11), **EDGE)
    return out, in_turn(first, into(cv2.subtract, a, first(), dtype=cv2.CV_16S)), 1


def gram_matrix(case):
    (a, left), (b, right) = case.floats(900, case.rows(250)), case.floats(900, 410)
    k, out = hl.RDom([(0, 900)]), hl.Func()
    out[x, y] = hl.sum(a[y, k] * b[x, k])
    return out, into(np.matmul, left.T, right), 1e-3


def attention_scores(case):
    (a, left), (b, right) = case.floats(12, case.rows(197), 64), case.floats(12, 197, 64)
    k, out = hl.RDom([(0, 64)]), hl.Func()
    out[x, y, z] = hl.sum(a[k, y, z] * b[k, x, z])
    return out, into(np.matmul, left, right.transpose(0, 2, 1)), 1e-3


def conv7x7_stride2(case):
    (src, a), (weight, w) = case.floats(1, 3, case.rows(224), 224), case.floats(64, 3, 7, 7)
    r, out = hl.RDom([(0, 7), (0, 7), (0, 3)]), hl.Func()
    padded = hl.BoundaryConditions.constant_exterior(src, 0)
    out[x, y, c, z] = hl.sum(padded[2 * x + r.x - 3, 2 * y + r.y - 3, r.z, z] * weight[r.x, r.y, r.z, c])
    return out, runtime([("Conv", ["a", "w"], "o", {"pads": [3] * 4, "strides": [2, 2]})], {"a": a}, {"w": w}), 1e-3


def nearest_centres(case):
    (points, a), (centres, b) = case.floats(case.rows(2000), 128), case.floats(256, 128)
    k, r, score, out = hl.RDom([(0, 128)]), hl.RDom([(0, 256)]), hl.Func(), hl.Func()
    score[x, y] = hl.sum(points[k, y] * centres[k, x])
    out[y] = hl.i64(hl.argmax(score[r, y])[0])
    first = into(np.matmul, a, b.T)
    return out, in_turn(first, into(np.argmax, first(), axis=1)), 0


def row_minima_u8(case):
    src, a = case.pixels(*case.frame)
    r, out = hl.RDom([(0, src.width())]), hl.Func()
    out[y] = hl.minimum(src[r, y])
    return out, into(np.min, a, axis=1), 0


def global_average_pool(case):
    src, a = case.floats(case.rows(8), 512, 14, 14)
    r, out = hl.RDom([(0, 14), (0, 14)]), hl.Func()
    out[c, z] = hl.sum(src[r.x, r.y, c, z]) / 196
    call = runtime([("GlobalAveragePool", ["a"], "o", {})], {"a": a})
    return out, lambda: call()[:, :, 0, 0], 1e-4
