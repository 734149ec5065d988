"""Random pipelines to learn from. They are none of those whose speed is reported."""

from __future__ import annotations

from random import Random

import numpy as np

from farm import hl
from farm.hl.frozen.freeze import FrozenPipeline, freeze

x, y, c = hl.vars("x y c")


class _Chain:
    """Stages over an image of one channel, or of several that are interleaved or planar."""

    def __init__(self, rng: Random, is_large: bool) -> None:
        self.rng, self.layout = rng, rng.choice(("grey", "grey", "interleaved", "planar"))
        self.width, self.height = rng.choice(((1600, 900), (1000, 1400), (2500, 1500), (700, 500)))
        if is_large:  # no cache holds it
            self.width, self.height = (6000, 3500) if self.layout == "grey" else (4000, 2200)
        self.is_float = rng.random() < 0.5
        self.params, self.arrays = [], []
        source = self.input(self.shape(), np.float32 if self.is_float and rng.random() < 0.6 else np.uint8)
        edge = hl.BoundaryConditions.repeat_edge(source)
        self.stages = [self.func(hl.cast(hl.Float(32) if self.is_float else hl.UInt(16), edge[self.at()]))]

    def at(self, across=x, down=y, channel=c):
        return {"grey": (across, down), "interleaved": (channel, across, down)}.get(
            self.layout, (across, down, channel)
        )

    def shape(self):
        return self.at(self.width, self.height, 3)[::-1]

    def describe(self, buffer):
        if self.layout == "interleaved":
            buffer.dim(0).set_bounds(0, 3).dim(1).set_stride(3)

    def input(self, shape, dtype):
        self.arrays.append(np.random.default_rng(0).integers(1, 256, shape, np.uint8).astype(dtype))
        self.params.append(param := hl.ImageParam(hl.Float(32) if dtype is np.float32 else hl.UInt(8), len(shape)))
        param.set_estimates([(0, n) for n in shape[::-1]])
        if len(shape) == 3:
            self.describe(param)
        return param

    def func(self, value):
        made = hl.Func()
        made[self.at()] = value
        return made

    def mean(self, total, count):
        return total / count if self.is_float else total // count

    def stencil(self, f):
        reach, kind = self.rng.choice((1, 1, 2, 4)), self.rng.randrange(3)
        taps = range(-reach, reach + 1)
        offsets = [[(i, 0) for i in taps], [(0, j) for j in taps], [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]][
            kind
        ]
        return self.mean(sum(f[self.at(x + i, y + j)] * (1 + abs(i + j) % 3) for i, j in offsets), 32)

    def window(self, f):
        r = hl.RDom([(-2, self.rng.choice((3, 5, 9))), (-2, self.rng.choice((3, 6, 12)))])
        near = f[self.at(x + r.x, y + r.y)]
        choices = (hl.maximum, lambda e: self.mean(hl.sum(e), 64), lambda e: hl.maximum(hl.absd(e, f[self.at()])))
        return self.rng.choice(choices)(near)

    def blend(self, f):
        a, b = f[self.at()], self.rng.choice(self.stages)[self.at(x + 1)]
        return (
            self.rng.choice((hl.exp(a / -99) * b, hl.sqrt(a * a + b * b))) if self.is_float else hl.min(a, b) * 3 // 5
        )

    def curve(self, f):
        table = hl.Func()
        table[x] = hl.cast(f.type(), hl.pow(x / 255.0, 0.75) * 255)
        return table[hl.clamp(hl.i32(f[self.at()]), 0, self.rng.choice((15, 255)))]

    def halve(self, f):
        self.width, self.height = self.width // 2, self.height // 2
        return self.mean(f[self.at(2 * x, 2 * y)] + f[self.at(2 * x + 1, 2 * y)] + f[self.at(2 * x, 2 * y + 1)], 4)

    def double(self, f):
        return self.mean(f[self.at(x // 2, y // 2)] + f[self.at((x + 1) // 2, (y + 1) // 2)], 2)

    def resample(self, f):
        place = x * hl.f32(self.rng.choice((0.375, 0.875, 1.625)))
        left = hl.i32(hl.floor(place))
        return hl.cast(f.type(), hl.lerp(hl.f32(f[self.at(left)]), hl.f32(f[self.at(left + 1)]), place - left))

    def warp(self, f):
        return f[self.at(hl.i32(x * 0.75 + y * 0.25), hl.i32(y * 0.75 - x * 0.125 + 300))]

    def turn(self, f):
        self.width, self.height = self.height, self.width
        return f[self.at(y, x)]

    def scan(self, f):
        made, is_across = self.func(f[self.at()]), self.rng.random() < 0.5
        r = hl.RDom([(1, (self.width if is_across else self.height) - 1)])
        here, before = (self.at(r - back) if is_across else self.at(x, r - back) for back in (0, 1))
        made[here] = made[here] * 0.25 + made[before] * 0.75 if self.is_float else made[here] + made[before]
        return made[self.at()]

    def equalise(self, f):
        r, counts = hl.RDom([(0, self.width), (0, self.height)]), hl.Func()
        counts[x] = 0
        counts[hl.clamp(hl.i32(f[self.at(r.x, r.y, 1)] * 0.75 + 3), 0, 255)] += 1
        return f[self.at()] + hl.cast(f.type(), counts[x % 8 * 30] % 7)

    def row_total(self, f):
        r = hl.RDom([(0, self.width)])
        return hl.min(f[self.at()], self.rng.choice((hl.sum, hl.maximum))(f[self.at(r)]))


_KINDS = (
    4 * ["stencil"]
    + 2 * ["window", "blend"]
    + ["curve", "halve", "double", "resample", "warp", "turn", "scan", "row_total"]
)
_LARGE_KINDS = 6 * ["stencil"] + ["window", "blend", "halve", "double", "equalise"]


def _product(rng: Random, chain: _Chain) -> hl.Func:
    """Makes the chain one matrix product, with its operands in any layout."""
    chain.layout, chain.params, chain.arrays = "grey", [], []
    chain.width, chain.height, depth = (rng.choice((24, 100, 208, 384, 650)) for _ in range(3))
    k, turned = hl.RDom([(0, 2 * depth)]), [rng.choice((1, -1)) for _ in range(2)]
    left, right = (chain.input((n, 2 * depth)[::way], np.float32) for n, way in zip(chain.shape(), turned, strict=True))
    return chain.func(hl.sum(left[(k, y)[:: turned[0]]] * right[(k, x)[:: turned[1]]]))


def random_pipeline(seed: int, target: str) -> tuple[FrozenPipeline, list[np.ndarray]]:
    """Gives it with its arguments."""
    chain = _Chain(rng := Random(seed), is_large := seed % 100 >= 60)
    if seed % 6 == 5 and not is_large:
        out = _product(rng, chain)
    else:
        for kind in rng.choices(_LARGE_KINDS if is_large else _KINDS, k=rng.choice((1, 2, 3, 4, 6))):
            chain.stages.append(chain.func(getattr(chain, kind)(chain.stages[-1])))
        out = chain.func(hl.cast(chain.params[0].type(), chain.stages[-1][chain.at()]))
    out.set_estimates([(0, n) for n in chain.shape()[::-1]])
    chain.describe(out.output_buffer())
    return freeze([out], chain.params, hl.Target(target)), [
        *chain.arrays,
        np.zeros(chain.shape(), chain.arrays[0].dtype),
    ]
