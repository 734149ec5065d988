"""Encodes a buffer's values as a file, and says what that loses."""

from __future__ import annotations

import io
import os
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_TMP_CODES = ("f4", "f8", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")
_USE_NPY = "A .npy file keeps every value."


class Encoded(NamedTuple):
    contents: bytes
    note: str | None = None  # how the file's values differ from the buffer's


def encode_array(values: NDArray[Any], path: str, is_interleaved: bool = False) -> Encoded:
    """Chooses the format by the suffix, and for one that it does not know takes Halide's `.tmp`.

    `values` has NumPy's axis order. Raises ValueError, with the fix, if the format cannot hold them.
    """
    suffix, file = "." + path.rpartition(".")[2].lower(), io.BytesIO()
    if suffix in (".png", ".jpg", ".jpeg"):
        return _picture(as_pixels(values, is_interleaved), is_png=suffix == ".png")
    if suffix == ".npy":
        np.save(file, np.asarray(values, order="C"))
        return Encoded(file.getvalue())
    values = values.astype({"b1": np.uint8, "f2": np.float32}.get(values.dtype.str[1:], values.dtype), order="C")
    if suffix == ".mat":
        from scipy.io import savemat

        savemat(file, {os.path.splitext(os.path.basename(path))[0]: values.T})
        return Encoded(file.getvalue())
    if suffix in (".tif", ".tiff"):
        import imagecodecs

        pages = values.reshape(-1, *np.atleast_2d(values).shape[-2:])
        return Encoded(bytes(imagecodecs.tiff_encode(pages, photometric="minisblack")))
    if values.ndim > 4:
        raise ValueError(f"a .tmp file holds up to 4 dimensions, not {values.ndim}. {_USE_NPY}")
    extents = (*values.shape[::-1], 1, 1, 1, 1)[:4]
    return Encoded(struct.pack("=5i", *extents, _TMP_CODES.index(values.dtype.str[1:])) + values.tobytes())


def as_pixels(values: NDArray[Any], is_interleaved: bool) -> NDArray[Any]:
    """Gives a view indexed `[y, x, channel]`. `is_interleaved` settles it where either end could be the channels."""
    if values.ndim == 2:
        return values[..., None]
    if values.ndim != 3 or min(values.shape[0], values.shape[2]) > 4:
        size = "x".join(map(str, values.shape[::-1])) or "a single value"
        raise ValueError(f"a picture has a width, a height and up to 4 channels, but this is {size}. {_USE_NPY}")
    return values if values.shape[2] <= 4 and (is_interleaved or values.shape[0] > 4) else np.moveaxis(values, 0, 2)


def _picture(pixels: NDArray[Any], is_png: bool) -> Encoded:
    import imagecodecs

    pixels, note = _whole_numbers(pixels, np.uint16 if is_png else np.uint8)
    pixels = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if is_png:  # higher levels take several times as long, to save a tenth
        return Encoded(bytes(imagecodecs.png_encode(pixels, level=1, filter=imagecodecs.PNG.FILTER.SUB)), note)
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        raise ValueError(f"a JPEG holds 1 or 3 channels, not {pixels.shape[2]}. Use a .png file.")
    lossy = "A JPEG changes the values a little. A .png or .npy file does not."
    return Encoded(bytes(imagecodecs.jpeg8_encode(pixels, level=95)), f"{note} {lossy}" if note else lossy)


def _whole_numbers(pixels: NDArray[Any], widest: type[np.uint8 | np.uint16]) -> tuple[NDArray[Any], str | None]:
    white = int(np.iinfo(widest).max)
    if pixels.dtype == widest == np.uint16 and 0 < pixels.max() < 256:
        return pixels, "Its values are all under 256 of 65535, so it looks black."
    if pixels.dtype in (np.dtype(np.uint8), np.dtype(widest)):
        return pixels, None
    if pixels.dtype.kind == "b":
        return pixels * np.uint8(255), None
    if pixels.dtype.kind == "f":
        note = f"Its floats from 0 to 1 became 0 to {white}."
        if outside := pixels.size - np.count_nonzero((pixels >= 0) & (pixels <= 1)):
            numbers = pixels[~np.isnan(pixels)]
            held = [f"{numbers.min():g} to {numbers.max():g}"] if numbers.size else []
            held += ["NaN"] * (numbers.size < pixels.size)
            note += f" {outside:,} of {pixels.size:,} were CLIPPED, since it holds {' and '.join(held)}."
        within = np.nan_to_num(np.clip(pixels, 0, 1).astype(np.float32), copy=False)
        return np.rint(within * white).astype(widest), f"{note} {_USE_NPY}"
    low, high = int(pixels.min()), int(pixels.max())
    if low < 0 or high > white:
        raise ValueError(f"it holds {low} to {high}, and this format only 0 to {white}. {_USE_NPY}")
    return pixels.astype(np.uint8 if high < 256 else widest), None
