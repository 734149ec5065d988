"""Loads the user's samples of a pipeline's inputs, and chooses values for the scalars that have none."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam, ScalarParam
from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import BF16
from farm.execute.arguments.calls import FIELDS, BufferShape, CallSpec, Extents, Valuation, arguments_in
from farm.execute.arguments.layout import stored
from farm.project import scalar_sample, suggest

_LUMA = np.array([[0.299], [0.587], [0.114]])


@dataclass(frozen=True)
class Samples:
    scalars: dict[str, float]  # every scalar input
    arrays: dict[str, NDArray[Any]]  # the buffers that have a sample, in NumPy's axis order
    given: list[str] = field(default_factory=list)  # the inputs that have one

    def add(self, param: BufferParam | ScalarParam, given: str | NDArray[Any], locate: Callable[[str], str]) -> None:
        """Takes a number's text, a file's name or an array. Raises ValueError if it does not suit the input."""
        if isinstance(param, ScalarParam):
            self.scalars[param.name] = _scalar(param, given if isinstance(given, str) else "")
        elif not isinstance(given, str):
            self.arrays[param.name] = _fitted(param, given)
        elif scalar_sample(given) is not None:
            raise ValueError("this input is a buffer. Give it a .png, .jpg or .npy file.")
        else:
            self.arrays[param.name] = (_array if given.lower().endswith(".npy") else _image)(param, locate(given))
        self.given.append(param.name)

    def extents(self) -> dict[str, Extents]:
        return {name: array.shape[::-1] for name, array in self.arrays.items()}

    def covering(self, name: str, shape: BufferShape) -> NDArray[Any]:
        """Gives a buffer's sample, cropped or repeated to fit the shape."""
        sample = self.arrays[name]
        for at, axis in enumerate(reversed(shape)):
            if (axis.min, axis.extent) != (0, sample.shape[at]):
                sample = np.take(sample, np.arange(axis.min, axis.min + axis.extent), at, mode="wrap")
        return sample


def load_samples(
    algorithm: Algorithm, inputs: Mapping[str, str], locate: Callable[[str], str], place: Callable[[str], str]
) -> Samples:
    """Loads the samples that a manifest's `inputs` names. One that does not suit its input raises HalideError.

    `locate` gives a file's path on this node, and `place` the line of a key such as `inputs.src`.
    """
    params = {param.name: param for param in algorithm.inputs}
    samples = Samples({}, {})
    for name, text in inputs.items():
        try:
            if (param := params.get(name)) is None:
                raise ValueError(f"the generator has no such input. {suggest(name, params, 'inputs')}")
            samples.add(param, text, locate)
        except (ValueError, OSError, EOFError) as error:
            raise HalideError(f"{place(f'inputs.{name}')}: cannot use `{name}: {text}`: {error}") from None
    samples.scalars.update(usual_scalars(algorithm, samples.scalars))
    return samples


def usual_scalars(algorithm: Algorithm, known: Mapping[str, float]) -> dict[str, float]:
    """Gives every scalar input its known value, or else its estimate or a plain one, moved into its range."""
    unset = [param for param in algorithm.inputs if isinstance(param, ScalarParam) and param.name not in known]
    scalars = dict(known)
    for param in unset:
        # Zero, the default default, would hide most of an algorithm.
        plain = param.default or (0.75 if param.type.is_float else 3 if param.type.is_integer else 0)
        scalars[param.name] = plain if param.estimate is None else param.estimate
    for param in unset:
        low, high = _range_of(algorithm, param, scalars)
        scalars[param.name] = min(max(scalars[param.name], low), high)
    return scalars


def other_scalars(algorithm: Algorithm, usual: Mapping[str, float]) -> dict[str, float]:
    """Gives every scalar input another value in its range: if possible, not 0, 1 or that of another."""
    scalars = dict(usual)
    for at, param in enumerate(each for each in algorithm.inputs if isinstance(each, ScalarParam)):
        (low, high), share = _range_of(algorithm, param, scalars), 3 / (at + 4.5)
        inside = low + (high - low) * share
        choices = (share, inside) if param.type.is_float else (at + 3, at + 4, int(inside), high, low)
        old = usual[param.name]
        scalars[param.name] = next((new for new in choices if low <= new <= high and new != old), old)
    return scalars


def _range_of(algorithm: Algorithm, param: ScalarParam, scalars: Mapping[str, float]) -> list[float]:
    value = Valuation(algorithm, CallSpec({}, scalars))
    return [
        widest if limit is None or any(e.op in FIELDS for e in arguments_in([limit])) else value.number(limit)
        for limit, widest in ((param.min, param.type.min), (param.max, param.type.max))
    ]


def _scalar(param: ScalarParam, text: str) -> float:
    number = scalar_sample(text)
    if number is None:
        raise ValueError(f"this input is a {param.type} scalar. Give it a number.")
    if param.type.is_float:
        return float(number)
    if not (math.isfinite(number) and number == int(number) and param.type.min <= number <= param.type.max):
        raise ValueError(
            f"this input is a {param.type}. Give a whole number from {param.type.min} to {param.type.max}."
        )
    return int(number)


def _array(buffer: BufferParam, path: str) -> NDArray[Any]:
    return _fitted(buffer, read_array(path))


def read_array(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise ValueError(f"it is not a whole .npy file of numbers ({error}). Save it with numpy.save.") from None


def _fitted(buffer: BufferParam, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim != len(buffer.dims) or not array.size:
        raise ValueError(f"its shape is {array.shape}, but the input needs data in {len(buffer.dims)} dimensions.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype}. Save it as {buffer.type}.")
    with np.errstate(all="ignore"):
        values = array if buffer.type is BF16 and array.dtype == np.uint16 else stored(array, buffer.type)
    if not buffer.type.is_float and not np.array_equal(values, array):
        raise ValueError(f"its {array.dtype} values do not fit the input. Save it as {buffer.type}.")
    return values


def fixed_extent(buffer: BufferParam, index: int) -> int | None:
    dim = buffer.dims[index]
    return dim.extent.value if dim.extent is not None and dim.extent.op is Op.CONST else dim.extent_estimate


def is_interleaved(buffer: BufferParam) -> bool:
    return len(buffer.dims) == 3 and fixed_extent(buffer, 0) in (1, 2, 3, 4)


def _with_channels(pixels: NDArray[Any], channels: int | None) -> NDArray[Any]:
    """Converts to grey, grey and alpha, RGB or RGBA. Any other number gives RGB, with alpha if the file has it."""
    has_alpha = pixels.shape[2] % 2 == 0
    channels = channels if channels in (1, 2, 3, 4) else 3 + has_alpha
    colour = pixels[..., : pixels.shape[2] - has_alpha]
    if channels > 2:
        colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    elif colour.shape[2] == 3:
        colour = np.rint(colour @ _LUMA).astype(pixels.dtype)
    alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return colour if channels % 2 else np.concatenate([colour, alpha], axis=2)


def _image(buffer: BufferParam, path: str) -> NDArray[Any]:
    from farm.hl.buffers.image_files import decode_image  # slow to import, and most jobs have no image

    if (rank := len(buffer.dims)) not in (2, 3):
        raise ValueError(f"an image has 2 or 3 dimensions, but the input has {rank}. Use a .npy file.")
    return image_for(buffer, decode_image(Path(path).read_bytes()))


def image_for(buffer: BufferParam, pixels: NDArray[Any]) -> NDArray[Any]:
    """Gives an image as grey (x, y), as (x, y, c), or as (c, x, y) if dimension 0 is that small. Floats get 0 to 1."""
    rank, has_channels_first = len(buffer.dims), is_interleaved(buffer)
    pixels = _with_channels(pixels, 1 if rank == 2 else fixed_extent(buffer, 0 if has_channels_first else 2))
    pixels = pixels[..., 0] if rank == 2 else pixels if has_channels_first else np.moveaxis(pixels, 2, 0)
    white = int(np.iinfo(pixels.dtype).max)
    if buffer.type.is_float:
        return stored(pixels / white, buffer.type)
    return stored(pixels // max(1, (white + 1) // (int(buffer.type.max) + 1)), buffer.type)
