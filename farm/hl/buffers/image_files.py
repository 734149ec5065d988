"""Decodes PNG and JPEG files with all of their bits, and the right way up."""

from __future__ import annotations

import io
import logging
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

# libpng warns of the colour profile of many an ordinary file, and no profile is applied here.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

# For each EXIF orientation: whether to transpose the stored pixels, and then the step along the rows and the columns.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class UnknownFormat(ValueError):
    """The file is neither a PNG nor a JPEG."""


def decode_image(contents: bytes) -> NDArray[Any]:
    """Gives the pixels as uint8 or uint16, indexed `[y, x, channel]`: grey or RGB, and then alpha if there is any.

    Raises ValueError or OSError for a file that cannot be decoded.
    """
    try:
        with Image.open(io.BytesIO(contents), formats=("PNG", "JPEG")) as image:
            if image.format == "PNG":
                pixels = imagecodecs.png_decode(contents)  # Pillow keeps only 8 bits of most 16-bit kinds
            else:
                pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except UnidentifiedImageError:
        raise UnknownFormat("it is not a PNG or a JPEG. Save it again as one.") from None
    except Image.DecompressionBombError:
        raise ValueError("it has too many pixels. Crop it.") from None
    except (imagecodecs.PngError, SyntaxError) as error:
        raise ValueError(f"it is damaged ({error}). Save it again.") from None
    is_transposed, down, across = _UPRIGHT.get(orientation, (False, 1, 1))
    pixels = np.atleast_3d(pixels)
    return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::down, ::across]
