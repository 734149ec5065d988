"""Work on frames, beside OpenCV."""

import cv2
import numpy as np

from benchmarks.everyday.kit import c, into, x, y
from farm import hl


def nv12_to_rgb(case):
    height, width = case.frame
    src, a = case.pixels(height * 3 // 2, width)
    luma = hl.max(hl.i32(src[x, y]) - 16, 0) * 1220542 + (1 << 19)
    u, v = (hl.i32(src[x // 2 * 2 + i, height + y // 2]) - 128 for i in (0, 1))
    out = hl.Func()
    out[c, x, y] = hl.u8_sat((luma + hl.mux(c, [1673527 * v, -852492 * v - 409993 * u, 2116026 * u])) >> 20)
    return out, into(cv2.cvtColor, a, cv2.COLOR_YUV2RGB_NV12), 1


def cross_fade_rgb(case):
    (first, a), (second, b) = case.pixels(*case.frame, 3), case.pixels(*case.frame, 3)
    out = hl.Func()
    out[c, x, y] = hl.u8(first[c, x, y] * 0.25 + second[c, x, y] * 0.75 + 0.5)
    return out, into(cv2.addWeighted, a, 0.25, b, 0.75, 0), 1


def frame_difference(case):
    (first, a), (second, b) = case.pixels(*case.frame), case.pixels(*case.frame)
    r, out = hl.RDom(first), hl.Func()
    out[x] = hl.sum(hl.u32(hl.absd(first[r.x, r.y], second[r.x, r.y])))
    return out, lambda: np.array([cv2.norm(a, b, cv2.NORM_L1)], np.uint32), 0


def column_sums(case):
    src, a = case.pixels(*case.frame)
    r, out = hl.RDom([(0, a.shape[0])]), hl.Func()
    out[x] = hl.sum(hl.i32(src[x, r]))
    call = into(cv2.reduce, a, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
    return out, lambda: call()[0], 0
