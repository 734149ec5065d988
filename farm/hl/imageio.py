"""Image files as planar arrays, `array[channel, y, x]`, which a Buffer sees as `buffer[x, y, channel]`."""

from __future__ import annotations

from typing import Any

import imageio.v2 as _imageio
import numpy as np
from numpy.typing import NDArray

__all__ = ["copy_to_interleaved", "copy_to_planar", "imread", "imwrite", "is_interleaved"]


def is_interleaved(im: Any) -> bool:
    """Whether an image seems to be `[y, x, channel]`: it has three axes, and the last could count channels."""
    shape = np.shape(im)
    return len(shape) == 3 and 1 <= shape[2] <= 4


def copy_to_interleaved(im: Any) -> NDArray[Any]:
    """A copy, with the channels moved last if they seem to be first."""
    array = np.asarray(im)
    return (np.moveaxis(array, 0, 2) if array.ndim == 3 and not is_interleaved(array) else array).copy()


def copy_to_planar(im: Any) -> NDArray[Any]:
    """A copy, with the channels moved first if they seem to be last."""
    array = np.asarray(im)
    return (np.moveaxis(array, 2, 0) if is_interleaved(array) else array).copy()


def imread(uri: Any, format: Any = None, **kwargs: Any) -> NDArray[Any]:
    return copy_to_planar(_imageio.imread(uri, format, **kwargs))


def imwrite(uri: Any, im: Any, format: Any = None, **kwargs: Any) -> None:
    _imageio.imwrite(uri, copy_to_interleaved(im), format, **kwargs)
