"""Loads the files and numbers of the command line, over the manifest's samples."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam, ScalarParam
from farm.execute.arguments.given import stated_value
from farm.execute.arguments.samples import Samples, fixed_extent, image_for, is_interleaved, read_array
from farm.hl.buffers.image_files import decode_image

_CHANNELS = {1: "grey", 2: "grey and alpha", 3: "RGB", 4: "RGB and alpha"}


def load_inputs(algorithm: Algorithm, manifests: Samples, given: Mapping[str, str]) -> tuple[Samples, list[str]]:
    """Also says what was converted. Raises HalideError, with what was expected, for a value that does not suit."""
    samples, notes = Samples(dict(manifests.scalars), dict(manifests.arrays)), []
    for param in algorithm.inputs:
        if (text := given.get(param.name)) is None:
            if isinstance(param, ScalarParam) and param.name not in manifests.given:
                samples.scalars[param.name] = stated_value(param) or 0
            samples.given.append(param.name)
            continue
        try:
            if isinstance(param, ScalarParam):
                samples.add(param, text, str)
                continue
            array, note = (_array if text.lower().endswith(".npy") else _image)(param, text)
            samples.add(param, array, str)
        except (ValueError, OSError, EOFError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
            raise HalideError(f"cannot use `{param.name}={text}`: {cause}") from None
        notes += [f"{text} {note}."] if note else []
    return samples, notes


def _array(buffer: BufferParam, path: str) -> tuple[NDArray[Any], str | None]:
    """Image libraries put the channels last, where a planar pipeline would take them for its width."""
    array = read_array(path)
    if not (len(buffer.dims) == array.ndim == 3 and array.shape[2] <= 4 < array.shape[0]) or is_interleaved(buffer):
        return array, None
    if fixed_extent(buffer, 2) in _CHANNELS:
        return np.moveaxis(array, 2, 0), f"was read as (height, width, channel), since its shape is {array.shape}"
    fix = "If that is meant to be its channels, save np.moveaxis(array, 2, 0), or give the input estimates"
    return array, f"has the shape {array.shape}, so dimension 0 of {buffer.name} is {array.shape[2]} long. {fix}"


def _image(buffer: BufferParam, path: str) -> tuple[NDArray[Any], str | None]:
    pixels = decode_image(Path(path).read_bytes())
    array, changes = image_for(buffer, pixels), []
    channels = 1 if array.ndim == 2 else array.shape[2 if is_interleaved(buffer) else 0]
    if channels != pixels.shape[2]:
        changes.append(f"from {_CHANNELS[pixels.shape[2]]} to {_CHANNELS[channels]}")
    if np.iinfo(pixels.dtype).max > buffer.type.max:
        changes.append(f"from {pixels.dtype} to {buffer.type}, without its low bits")
    return array, f"was converted {' and '.join(changes)}" if changes else None
