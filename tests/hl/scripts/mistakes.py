"""What a program can see of its own mistakes."""

import halide as hl
import numpy as np

x, y = hl.Var("x"), hl.Var("y")
image, gain = hl.ImageParam(hl.UInt(8), 2, "image"), hl.Param(hl.Int(32), "gain", 2)
gain.set_range(1, 8)
shifted = hl.Func("shifted")
shifted[x, y] = image[x + 1, y] * gain
small = hl.Buffer(np.zeros((4, 6), np.uint8), "small")
call = shifted.compile_to_callable([image, gain])
result = np.zeros((4, 5), np.int32)


def attempt(action, quote=False):
    try:
        action()
    except Exception as error:
        print(type(error).__name__, str(error) if quote else "")
    else:
        print("no error")


def define(*steps):
    f = hl.Func()
    for key, value in steps:
        f[key] = value
    return f


attempt(lambda: shifted.realize([2, 2]))
image.set(small)
for action in (
    lambda: shifted.realize([6, 4]),
    lambda: shifted.realize([5, 5]),
    lambda: shifted.realize(hl.Buffer(hl.Float(32), [2, 2])),
    lambda: shifted.realize(hl.Buffer(hl.Int(32), [2])),
    lambda: call(small, 0, result),
    lambda: call(small, 9, result),
    lambda: call(np.zeros((4, 12), np.uint8)[:, ::2], 1, result),
    lambda: call(small, 1, result),
    lambda: small[6, 0],
    lambda: small[0, -1],
    lambda: small[0],
    lambda: bool(x < y),
    lambda: define((x, hl.require(x < 3, x, hl.Expr("is too large")))).realize([4]),
):
    attempt(action, quote=True)

for action in (
    lambda: call(small, 1),
    lambda: call(np.zeros((4, 6), np.uint16), 1, result),
    lambda: image.set(np.zeros((2, 2), np.uint8)),
    lambda: image.set(hl.Buffer(result)),
    lambda: hl.u8(x) + 256,
    lambda: hl.select(x > 0, hl.u8(x), hl.f32(x)),
    lambda: image[x],
    lambda: image[hl.f32(x), y],
    lambda: define((x, y)),
    lambda: define((x + 1, x)),
    lambda: define((x, 0), (x, 1.5)),
    lambda: define((x, x)).vectorize(y),
    lambda: define((x, x)).vectorize(x).realize([4]),
    lambda: define((x, x)).update(),
    lambda: hl.Func()[x] + 1 + x,
    lambda: abs(x),
    lambda: hl.Target("x86-65"),
):
    attempt(action)
