"""Filters, geometry and colour, beside OpenCV."""

import cv2
import numpy as np

from benchmarks.everyday.kit import EDGE, c, into, repeated, x, y
from farm import hl


def gaussian5_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    edge, across, out = repeated(src), hl.Func(), hl.Func()
    taps = list(zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True))
    across[c, x, y] = sum(hl.u16(edge[c, x + i, y]) * w for i, w in taps)
    out[c, x, y] = hl.u8((sum(across[c, x, y + i] * w for i, w in taps) + 128) >> 8)
    return out, into(cv2.GaussianBlur, a, (5, 5), 0, **EDGE), 1


def rgb_to_grey(case):
    src, a = case.pixels(*case.frame, 3)
    out = hl.Func()
    out[x, y] = hl.u8((sum(hl.i32(src[i, x, y]) * w for i, w in enumerate((9798, 19235, 3735))) + 16384) >> 15)
    return out, into(cv2.cvtColor, a, cv2.COLOR_RGB2GRAY), 1


def bgr_to_rgba(case):
    src, a = case.pixels(*case.frame, 3)
    out = hl.Func()
    out[c, x, y] = hl.select(c == 3, hl.u8(255), src[hl.max(2 - c, 0), x, y])
    return out, into(cv2.cvtColor, a, cv2.COLOR_BGR2RGBA), 0


def bilinear(edge, across: float, down: float):
    """Gives floats. The scales are the input's sizes over the output's."""
    rows, out = hl.Func(), hl.Func()
    u, v = (x + 0.5) * hl.f32(across) - 0.5, (y + 0.5) * hl.f32(down) - 0.5
    i, j = hl.i32(hl.floor(u)), hl.i32(hl.floor(v))
    rows[c, x, y] = hl.lerp(hl.f32(edge[c, i, y]), hl.f32(edge[c, i + 1, y]), u - i)
    out[c, x, y] = hl.lerp(rows[c, x, j], rows[c, x, j + 1], v - j)
    return out


def resize_bilinear_rgb(case):
    (height, width), rows = case.frame, case.rows(756)
    src, a = case.pixels(height, width, 3)
    out = hl.Func()
    out[c, x, y] = hl.u8(bilinear(repeated(src), width / 1344, height / rows)[c, x, y] + 0.5)
    return out, into(cv2.resize, a, (1344, rows)), 1


def enlarge_bilinear_grey(case):
    src, a = case.pixels(case.rows(720), 1280)
    width, height = case.integer(1920), case.integer(case.frame[0])
    edge, out = repeated(src), hl.Func()
    u, v = (x + 0.5) * src.width() / width - 0.5, (y + 0.5) * src.height() / height - 0.5
    i, j = hl.i32(hl.floor(u)), hl.i32(hl.floor(v))
    upper, lower = (hl.lerp(hl.f32(edge[i, j + k]), hl.f32(edge[i + 1, j + k]), u - i) for k in (0, 1))
    out[x, y] = hl.u8(hl.lerp(upper, lower, v - j) + 0.5)
    return out, into(cv2.resize, a, case.frame[::-1]), 1


def resize_cubic_float(case):
    (height, width), rows = case.frame, case.rows(864)
    src, a = case.floats(height, width)

    def weight(distance):
        d = hl.abs(distance)
        return hl.select(d < 1, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3)

    r, across, out = hl.RDom([(-1, 4)]), hl.Func(), hl.Func()
    u, v = (x + 0.5) * hl.f32(width / 1536) - 0.5, (y + 0.5) * hl.f32(height / rows) - 0.5
    i, j = hl.i32(hl.floor(u)), hl.i32(hl.floor(v))
    across[x, y] = hl.sum(weight(i + r - u) * repeated(src)[i + r, y])
    out[x, y] = hl.sum(weight(j + r - v) * across[x, j + r])
    return out, into(cv2.resize, a, (1536, rows), interpolation=cv2.INTER_CUBIC), 1e-2


def halve_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    r, out = hl.RDom([(0, 2), (0, 2)]), hl.Func()
    out[c, x, y] = hl.u8((hl.sum(hl.u16(src[c, 2 * x + r.x, 2 * y + r.y])) + 2) // 4)
    return out, into(cv2.resize, a, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 1


def dilate7(case):
    src, a = case.pixels(*case.frame)
    r, out = hl.RDom([(-3, 7), (-3, 7)]), hl.Func()
    out[x, y] = hl.maximum(repeated(src)[x + r.x, y + r.y])
    return out, into(cv2.dilate, a, np.ones((7, 7), np.uint8)), 0


def erode21_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    r, out = hl.RDom([(-10, 21), (-10, 21)]), hl.Func()
    out[c, x, y] = hl.minimum(repeated(src)[c, x + r.x, y + r.y])
    return out, into(cv2.erode, a, np.ones((21, 21), np.uint8)), 0


def box15(case):
    src, a = case.pixels(*case.frame)
    r, out = hl.RDom([(-7, 15), (-7, 15)]), hl.Func()
    out[x, y] = hl.u8((hl.sum(hl.u16(repeated(src)[x + r.x, y + r.y])) + 112) // 225)
    return out, into(cv2.blur, a, (15, 15), **EDGE), 1


def box_of_any_radius(case):
    (src, a), radius = case.pixels(*case.frame), case.integer(20)
    side = 2 * radius + 1
    r, out = hl.RDom([(-radius, side), (-radius, side)]), hl.Func()
    out[x, y] = hl.u8(hl.sum(hl.i32(repeated(src)[x + r.x, y + r.y])) * (1.0 / (side * side)) + 0.5)
    return out, into(cv2.blur, a, (41, 41), **EDGE), 1


def gaussian11_float(case):
    (src, a), (taps, w) = case.floats(*case.frame), case.input(cv2.getGaussianKernel(11, 2, cv2.CV_32F).ravel())
    r, out = hl.RDom([(0, 11), (0, 11)]), hl.Func()
    out[x, y] = hl.sum(taps[r.x] * taps[r.y] * repeated(src)[x + r.x - 5, y + r.y - 5])
    return out, into(cv2.sepFilter2D, a, -1, w, w, **EDGE), 1e-4


def filter5x5(case):
    (src, a), (taps, w) = case.pixels(*case.frame), case.input(case.rng.random((5, 5), np.float32) / 12)
    r, out = hl.RDom([(0, 5), (0, 5)]), hl.Func()
    out[x, y] = hl.u8_sat(hl.sum(taps[r.x, r.y] * repeated(src)[x + r.x - 2, y + r.y - 2]) + 0.5)
    return out, into(cv2.filter2D, a, -1, w, **EDGE), 1


def sobel_x(case):
    src, a = case.pixels(*case.frame)
    wide, out = hl.Func(), hl.Func()
    wide[x, y] = hl.i16(repeated(src)[x, y])
    out[x, y] = sum((wide[x + 1, y + j] - wide[x - 1, y + j]) * w for j, w in ((-1, 1), (0, 2), (1, 1)))
    return out, into(cv2.Sobel, a, cv2.CV_16S, 1, 0, **EDGE), 0


def pyramid_down_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    edge, down, out = hl.BoundaryConditions.repeat_edge(src), hl.Func(), hl.Func()
    taps = list(zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True))
    down[c, x, y] = sum(hl.u16(edge[c, x, 2 * y + i]) * w for i, w in taps)
    out[c, x, y] = hl.u8((sum(down[c, 2 * x + i, y] * w for i, w in taps) + 128) >> 8)
    return out, into(cv2.pyrDown, a, **EDGE), 0


def transpose_u8(case):
    src, a = case.pixels(*case.frame)
    out = hl.Func()
    out[x, y] = src[y, x]
    return out, into(cv2.transpose, a), 0


def rotate90_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    out = hl.Func()
    out[c, x, y] = src[c, y, src.dim(2).extent() - 1 - x]
    return out, into(cv2.rotate, a, cv2.ROTATE_90_CLOCKWISE), 0


def mirror_rgb(case):
    src, a = case.pixels(*case.frame, 3)
    out = hl.Func()
    out[c, x, y] = src[c, src.dim(1).extent() - 1 - x, y]
    return out, into(cv2.flip, a, 1), 0


def row_sums_running(case):
    src, a = case.input(case.rng.integers(0, 256, case.frame, dtype=np.int32))
    r, out = hl.RDom([(1, a.shape[1] - 1)]), hl.Func()
    out[x, y] = src[x, y]
    out[r, y] += out[r - 1, y]
    return out, into(np.cumsum, a, axis=1, dtype=np.int32), 0


def integral_image(case):
    src, a = case.pixels(*case.frame)
    r, s, out = hl.RDom([(1, a.shape[1] - 1)]), hl.RDom([(1, a.shape[0] - 1)]), hl.Func()
    out[x, y] = hl.i32(src[x, y])
    out[r, y] += out[r - 1, y]
    out[x, s] += out[x, s - 1]
    sums = cv2.integral(a)
    return out, lambda: cv2.integral(a, sums)[1:, 1:], 0


def histogram(case):
    src, a = case.pixels(*case.frame)
    r, out = hl.RDom(src), hl.Func()
    out[x] = 0
    out[hl.i32(src[r.x, r.y])] += 1
    return out, lambda: cv2.calcHist([a], [0], None, [256], [0, 256]).ravel().astype(np.int32), 0
