"""The operators, each in farm and in PyTorch. Shapes have NumPy's axis order, which is the reverse of a Func's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as nn

from farm import hl

x, y, c = hl.vars("x y c")
repeated = hl.BoundaryConditions.repeat_edge


@dataclass(frozen=True)
class Operator:
    inputs: list[np.ndarray]  # the gradient of each is computed
    define: Callable[..., hl.Func]
    rivals: dict[str, Callable[..., torch.Tensor]]  # ways to write it in PyTorch. The fastest counts


def _uniform(*shape: int, low: float = 0, high: float = 1) -> np.ndarray:
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def _pixels(height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.meshgrid(torch.arange(height).float(), torch.arange(width).float(), indexing="ij")


def bilateral_slice() -> Operator:
    """HDRNet's layer: a grid of colour matrices is sampled at each pixel's place and guide, and applied to it."""
    size, cell, depth = 768, 48, 8

    def define(grid: hl.ImageParam, guide: hl.ImageParam, image: hl.ImageParam) -> hl.Func:
        cells, matrix, out = repeated(grid), hl.Func("matrix"), hl.Func("out")
        gx, gy, z = (x - cell // 2) // cell, (y - cell // 2) // cell, hl.clamp(guide[x, y], 0.0, 1.0) * (depth - 1)
        fx, fy = (((v - cell // 2) % cell + 0.5) / cell for v in (x, y))
        gz = hl.clamp(hl.i32(z), 0, depth - 2)

        def plane(k: hl.Expr) -> hl.Expr:
            top, bottom = (hl.lerp(cells[gx, gy + j, k, c], cells[gx + 1, gy + j, k, c], fx) for j in (0, 1))
            return hl.lerp(top, bottom, fy)

        matrix[x, y, c] = hl.lerp(plane(gz), plane(gz + 1), z - gz)
        out[x, y, c] = sum(matrix[x, y, 4 * c + k] * image[x, y, k] for k in range(3)) + matrix[x, y, 4 * c + 3]
        return out

    def rival(grid: torch.Tensor, guide: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        rows, columns = _pixels(size, size)
        level = (2 * guide.clamp(0, 1) * (depth - 1) + 1) / depth - 1
        at = torch.stack([(2 * columns + 1) / size - 1, (2 * rows + 1) / size - 1, level], -1)
        matrix = nn.grid_sample(grid[None], at[None, None], padding_mode="border", align_corners=False)
        matrix = matrix.view(3, 4, size, size)
        return (matrix[:, :3] * image).sum(1) + matrix[:, 3]

    inputs = [_uniform(12, depth, size // cell, size // cell), _uniform(size, size), _uniform(3, size, size)]
    return Operator(inputs, define, {"grid_sample": rival})


def warp() -> Operator:
    """Bilinear sampling of an image along a flow field."""
    size = 1024

    def define(image: hl.ImageParam, flow: hl.ImageParam) -> hl.Func:
        src, out = repeated(image), hl.Func("out")
        u, v = x + flow[x, y, 0], y + flow[x, y, 1]
        i, j = hl.i32(hl.floor(u)), hl.i32(hl.floor(v))
        top, bottom = (hl.lerp(src[i, j + k, c], src[i + 1, j + k, c], u - hl.floor(u)) for k in (0, 1))
        out[x, y, c] = hl.lerp(top, bottom, v - hl.floor(v))
        return out

    def sampled(image: torch.Tensor, flow: torch.Tensor) -> torch.Tensor:
        rows, columns = _pixels(size, size)
        at = torch.stack([columns + flow[0], rows + flow[1]], -1) * (2 / (size - 1)) - 1
        return nn.grid_sample(image[None], at[None], padding_mode="border", align_corners=True)[0]

    return Operator(
        [_uniform(3, size, size), _uniform(2, size, size, low=-4, high=4)], define, {"grid_sample": sampled}
    )


def diffusion() -> Operator:
    """Four steps of Perona and Malik's edge-preserving diffusion, with a conductivity for each pixel."""
    size, steps = 1024, 4

    def define(image: hl.ImageParam, conductivity: hl.ImageParam) -> hl.Func:
        u, k = image, repeated(conductivity)
        for step in range(steps):
            before, u = repeated(u, [(0, size), (0, size)]), hl.Func(f"step{step}")
            slopes = [before[x + i, y + j] - before[x, y] for i, j in ((1, 0), (-1, 0), (0, 1), (0, -1))]
            u[x, y] = before[x, y] + 0.125 * k[x, y] * sum(d / (1 + 4 * d * d) for d in slopes)
        return u

    def rival(u: torch.Tensor, conductivity: torch.Tensor) -> torch.Tensor:
        for _ in range(steps):
            p = nn.pad(u[None], (1, 1, 1, 1), mode="replicate")[0]
            slopes = [p[1:-1, 2:] - u, p[1:-1, :-2] - u, p[2:, 1:-1] - u, p[:-2, 1:-1] - u]
            u = u + 0.125 * conductivity * sum(d / (1 + 4 * d * d) for d in slopes)
        return u

    return Operator([_uniform(size, size), _uniform(size, size)[::-1].copy()], define, {"slices": rival})


def recursive_filter() -> Operator:
    """A first-order filter down the columns, whose weight varies from pixel to pixel, as in a domain transform."""
    height, width = 32, 32768  # torch.compile unrolls the loop over rows, and takes minutes to compile a longer one

    def define(image: hl.ImageParam, weight: hl.ImageParam) -> hl.Func:
        out, r = hl.Func("out"), hl.RDom([(1, image.height() - 1)])
        out[x, y] = image[x, y]
        out[x, r] = hl.lerp(image[x, r], out[x, r - 1], weight[x, r])
        return out

    def by_rows(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        rows, weights = list(image.unbind()), weight.unbind()
        for r in range(1, height):
            rows[r] = torch.lerp(rows[r], rows[r - 1], weights[r])
        return torch.stack(rows)

    def by_doubling(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        a = nn.pad(weight[1:], (0, 0, 1, 0))
        b = (1 - a) * image
        for shift in (1 << k for k in range((height - 1).bit_length())):
            a, b = a * nn.pad(a[:-shift], (0, 0, shift, 0)), b + a * nn.pad(b[:-shift], (0, 0, shift, 0))
        return b

    inputs = [_uniform(height, width), _uniform(height, width)[::-1].copy()]
    return Operator(inputs, define, {"a loop over rows": by_rows, "a parallel scan": by_doubling})


def ssim() -> Operator:
    """The map of structural similarity between two images, under a Gaussian window."""
    size, taps = 768, np.exp(-(np.arange(-5, 6) ** 2) / 4.5).astype(np.float32)
    taps /= taps.sum()

    def similarity(a, b, aa, bb, ab):
        return (
            (2 * a * b + 2**-13)
            * (2 * (ab - a * b) + 2**-10)
            / ((a * a + b * b + 2**-13) * (aa - a * a + bb - b * b + 2**-10))
        )

    def define(first: hl.ImageParam, second: hl.ImageParam) -> hl.Func:
        def mean(value: hl.Expr) -> hl.Expr:
            term, across, down = hl.Func("term"), hl.Func("across"), hl.Func("down")
            term[x, y, c] = value
            across[x, y, c] = sum(float(w) * term[x + k, y, c] for k, w in enumerate(taps))
            down[x, y, c] = sum(float(w) * across[x, y + k, c] for k, w in enumerate(taps))
            return down[x, y, c]

        out, a, b = hl.Func("out"), first[x, y, c], second[x, y, c]
        out[x, y, c] = similarity(*map(mean, (a, b, a * a, b * b, a * b)))
        return out

    def by_convolution(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        terms, window = torch.cat([a, b, a * a, b * b, a * b])[None], torch.from_numpy(taps).repeat(15, 1, 1, 1)
        means = nn.conv2d(nn.conv2d(terms, window, groups=15), window.transpose(2, 3), groups=15)
        return similarity(*means[0].chunk(5))

    def by_slices(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        terms, count = torch.stack([a, b, a * a, b * b, a * b]), size - len(taps) + 1
        across = sum(float(w) * terms[..., k : k + count] for k, w in enumerate(taps))
        return similarity(*sum(float(w) * across[..., k : k + count, :] for k, w in enumerate(taps)))

    inputs = [_uniform(3, size, size), _uniform(3, size, size)[::-1].copy()]
    return Operator(inputs, define, {"conv2d": by_convolution, "slices": by_slices})


def kernel_prediction() -> Operator:
    """Each pixel is filtered with a 5x5 kernel of its own, given as logits, as in a learnt denoiser."""
    size, side = 512, 5

    def define(image: hl.ImageParam, logits: hl.ImageParam) -> hl.Func:
        src, weight, out = hl.BoundaryConditions.constant_exterior(image, 0.0), hl.Func("weight"), hl.Func("out")
        r = hl.RDom([(0, side), (0, side)])
        weight[x, y, c] = hl.exp(logits[x, y, c])
        tap = weight[x, y, r.x + side * r.y]
        out[x, y, c] = hl.sum(tap * src[x + r.x - side // 2, y + r.y - side // 2, c]) / hl.sum(tap)
        return out

    def rival(image: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        padded, weights = nn.pad(image, [side // 2] * 4), logits.softmax(0).unbind()
        return sum(w * padded[:, k // side :, k % side :][:, :size, :size] for k, w in enumerate(weights))

    return Operator([_uniform(3, size, size), _uniform(side * side, size, size)], define, {"slices": rival})


def cost_volume() -> Operator:
    """Stereo matching: the expected disparity under a softmax of the correlations of two feature maps."""
    height, width, features, disparities = 256, 512, 8, 16

    def define(left: hl.ImageParam, right: hl.ImageParam) -> hl.Func:
        shifted, odds, out = hl.BoundaryConditions.constant_exterior(right, 0.0), hl.Func("odds"), hl.Func("out")
        k, d = hl.RDom([(0, features)]), hl.RDom([(0, disparities)])
        odds[x, y, c] = hl.exp(hl.sum(left[x, y, k] * shifted[x - c, y, k]))
        out[x, y] = hl.sum(odds[x, y, d] * d) / hl.sum(odds[x, y, d])
        return out

    def rival(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        padded = nn.pad(right, (disparities, 0))
        scores = torch.stack([(left * padded[..., disparities - d :][..., :width]).sum(0) for d in range(disparities)])
        return (scores.softmax(0) * torch.arange(disparities)[:, None, None]).sum(0)

    inputs = [_uniform(features, height, width, low=-1), _uniform(features, height, width, low=-1)[::-1].copy()]
    return Operator(inputs, define, {"slices": rival})


OPERATORS = {each.__name__: each for each in (bilateral_slice, warp, diffusion, recursive_filter, ssim)}
# These played no part in work on the compiler, and so show whether its gains are general.
ASIDE = {each.__name__: each for each in (kernel_prediction, cost_volume)}
