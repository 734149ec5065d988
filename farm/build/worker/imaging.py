"""Turns an array of any type and rank into a small image. Arrays have NumPy's axis order."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from farm.build.worker.pictures import Picture
from farm.execute.check.evidence import Mismatch

LARGE, THUMBNAIL = (480, 360), (168, 120)
_MOST_CHANNELS, _MOST_ASPECT = 4, 8
_FEW_POINTS = 128 * 128  # so few are enlarged and kept exactly; more are taken for a photograph
_FEW_MARKS = 0.005  # of an image
_DIM = 16  # bytes below this are a mask or labels, and would all look black
_NOT_FINITE, _WRONG, _UNCOMPARED = (255, 0, 255), (230, 30, 30), (110, 140, 190)
_BAR, _BEHIND_BARS = (108, 156, 240), (32, 35, 42)
_NEGATIVE, _POSITIVE = np.array([60, 150, 255]), np.array([255, 170, 60])

_Size = tuple[int, int]
_Scale = tuple[float, float]  # the values that are black and white


def picture(name: str, array: NDArray[Any], room: _Size) -> Picture:
    return _drawn(name, array, room, _scale_of(array), [extent // 2 for extent in array.shape[::-1]])


def difference(mismatch: Mismatch) -> list[Picture]:
    """Draws both arrays on one scale, and where they differ."""
    got, right, is_wrong, is_compared, worst = mismatch
    scale = _scale_of(right)
    both = [_drawn(name, array, LARGE, scale, worst) for name, array in (("got", got), ("should be", right))]
    if got.size <= 1:
        return both
    plane, shown, note = _plane(right, worst)
    size = _fitted(plane, LARGE)
    pixels = np.asarray(_image(plane, scale, size)[0].convert("L")) // 32 * 12 + 160  # pale, for the marks to stand out
    image = Image.fromarray(pixels).convert("RGB")
    others = tuple(dim for dim in range(got.ndim) if dim not in shown)
    wrong, compared = (_marks(np.atleast_2d(each.T.any(axis=others).T), size) for each in (is_wrong, is_compared))
    image = Image.composite(image, Image.new("RGB", size, _UNCOMPARED), compared)
    image.paste(_WRONG, mask=wrong)
    places = [(worst[dim] + 0.5) / got.shape[::-1][dim] for dim in shown]
    centre = [side * place for side, place in zip(size, (*places, 0.5), strict=False)]
    ImageDraw.Draw(image).circle(centre, 12, outline=(0, 0, 0), width=2)
    counts = f"{np.count_nonzero(is_wrong):,} of {np.count_nonzero(is_compared):,} values"
    note = f"red is wrong{' in any slice' * bool(note)}, and the ring is the point named"
    note += "; blue was not compared" * (not np.asarray(compared).all())
    url = _url(image.quantize(16, dither=Image.Dither.NONE), is_exact=True)
    extents = list(got.shape[::-1])
    return [
        *both,
        Picture(
            name="where they differ", url=url, width=size[0], height=size[1], extents=extents, range=counts, note=note
        ),
    ]


def _drawn(name: str, array: NDArray[Any], room: _Size, scale: _Scale, through: Sequence[int]) -> Picture:
    url, size, note = "", (0, 0), ""
    if array.size > 1:
        plane, shown, sliced = _plane(array, through)
        size = _fitted(plane, room) if len(shown) == 2 else (room[0], room[0] // 2)
        image, legend = _image(plane, scale, size) if len(shown) == 2 else (_curve(plane[0, :, 0], size), "")
        url = _url(
            image, is_exact=len(shown) == 1 or plane.shape[0] * plane.shape[1] <= min(_FEW_POINTS, size[0] * size[1])
        )
        note = "; ".join(filter(None, (sliced, legend)))
    extents = list(array.shape[::-1])
    return Picture(name=name, url=url, width=size[0], height=size[1], extents=extents, range=_range(array), note=note)


def _limits(array: NDArray[Any]) -> tuple[Any, Any] | None:
    """Gives the least and greatest finite values, if there are any."""
    if not array.size:
        return None
    low, high = array.min().item(), array.max().item()
    return (low, high) if math.isfinite(low) and math.isfinite(high) else _limits(array[np.isfinite(array)])


def _range(array: NDArray[Any]) -> str:
    words = [f"{value:.4g}" if isinstance(value, float) else str(int(value)) for value in _limits(array) or ()]
    parts = [" to ".join(dict.fromkeys(words))]
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        counts = {"NaN": np.count_nonzero(np.isnan(array)), "infinite": np.count_nonzero(np.isinf(array))}
        parts += [f"{count:,} {kind}" for kind, count in counts.items() if count]
    return ", ".join(filter(None, parts))


def _scale_of(array: NDArray[Any]) -> _Scale:
    low, high = map(float, _limits(array) or (0, 1))
    if array.dtype == np.uint8 and high >= _DIM:
        return 0, 255
    if array.dtype.kind == "f" and low >= -0.1 and 0.25 <= high <= 1.1:  # an image, though a filter may overshoot
        return 0, 1
    return (low, high) if low < high else (min(low, 0), max(high, 1))


def _plane(array: NDArray[Any], through: Sequence[int]) -> tuple[NDArray[Any], list[int], str]:
    """Gives one slice, indexed `[y, x, channel]`, the dimensions that run across and down it, and which slice it is."""
    extents = array.shape[::-1]
    wide = [dim for dim, extent in enumerate(extents) if extent > 1]
    shown = sorted(sorted(wide, key=lambda dim: extents[dim] <= _MOST_CHANNELS)[:2])
    colour = [dim for dim in wide if dim not in shown and extents[dim] in (3, 4)][:1]
    fixed = [dim for dim in range(array.ndim) if dim not in (*shown, *colour)]
    plane = array.T.transpose([*fixed, *reversed(shown), *colour])[tuple(through[dim] for dim in fixed)]
    plane = plane[..., :3] if colour else np.atleast_2d(plane)[..., None]
    notes = [f"slice {through[dim]} of dimension {dim}" for dim in fixed if dim in wide]
    notes += ["the first 3 channels" for dim in colour if extents[dim] > 3]
    return plane, shown, ", ".join(notes)


def _fitted(plane: NDArray[Any], room: _Size) -> _Size:
    height, width = plane.shape[:2]
    zoom = min(room[0] / width, room[1] / height)
    zoom = int(zoom) if zoom >= 2 else zoom  # so that every value is as large as the next
    least = round(max(width, height) * zoom / _MOST_ASPECT)
    return max(round(width * zoom), least, 1), max(round(height * zoom), least, 1)


def _marks(marks: NDArray[Any], size: _Size) -> Image.Image:
    """Resizes a mask. However far it shrinks it loses no mark, and a few are made large enough to see."""
    is_fine = size[0] < 3 * marks.shape[1]
    for axis, side in enumerate(reversed(size)):
        marks = np.logical_or.reduceat(marks, np.arange(side) * marks.shape[axis] // side, axis)
    mask = Image.fromarray(marks).convert("L")
    return mask.filter(ImageFilter.MaxFilter(5)) if is_fine and marks.mean() < _FEW_MARKS else mask


def _image(plane: NDArray[Any], scale: _Scale, size: _Size) -> tuple[Image.Image, str]:
    """Gives the image, and a legend if its colours need one."""
    (low, high), (height, width) = scale, plane.shape[:2]
    some = plane[:: max(height // (2 * size[1]), 1), :: max(width // (2 * size[0]), 1)].astype(np.float64)
    legend = "" if scale in ((0, 255), (0, 1)) else f"black is {low:.4g} and white is {high:.4g}"
    with np.errstate(all="ignore"):
        if low < -high / 8 and high > -low / 8:
            shares = np.sqrt(np.abs(some / max(-low, high)).clip(0, 1))  # most differences are small
            is_grey = plane.shape[2] == 1
            colours = shares * (np.where(some < 0, _NEGATIVE, _POSITIVE) if is_grey else 255)
            legend = "blue is negative and orange positive" if is_grey else "black is 0, and signs are not shown"
        else:
            colours = (some / 2 - low / 2) / (high / 2 - low / 2) * 255  # halved, since the span itself may overflow
        levels = np.nan_to_num(colours).clip(0, 255).round().astype(np.uint8)
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    image = image.resize(size, Image.Resampling.NEAREST if 2 * width <= size[0] else Image.Resampling.LANCZOS)
    if plane.dtype.kind == "f" and (is_lost := ~np.isfinite(plane)).any():
        image = image.convert("RGB")
        image.paste(_NOT_FINITE, mask=_marks(is_lost.any(axis=2), size))
        legend = "; ".join(filter(None, (legend, "magenta is NaN or infinite")))
    return image, legend


def _curve(values: NDArray[Any], size: _Size) -> Image.Image:
    """Plots a table or a histogram. Each column reaches the greatest of its values."""
    (width, height), (low, high) = size, map(float, _limits(values) or (0, 0))
    tops = np.maximum.reduceat(values.astype(np.float64), np.arange(width) * values.size // width)
    with np.errstate(all="ignore"):
        shares = (tops - min(low, 0)) / (high - min(low, 0) or 1)
    pixels = np.where(shares[:, None] > np.linspace(1, 0, height)[:, None, None], _BAR, _BEHIND_BARS)
    pixels[:, ~np.isfinite(tops)] = _NOT_FINITE
    return Image.fromarray(pixels.astype(np.uint8))


def _url(image: Image.Image, is_exact: bool) -> str:
    kind, file = "png" if is_exact else "jpeg", io.BytesIO()
    image.save(file, kind, quality=72)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
