"""Compares a library's outputs with what the user's own function or golden files say that they should be."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.execute.arguments.samples import is_interleaved, read_array
from farm.execute.check.compare import allowance_for, errors_between
from farm.execute.check.evidence import Mismatch
from farm.hl.buffers.array_files import as_pixels
from farm.hl.buffers.image_files import decode_image
from farm.project import Tolerance, suggest

Arrays = Mapping[str, NDArray[Any]]


class Unmet(Exception):
    """The outputs are not as expected, or nothing that they can be compared with was given."""

    def __init__(self, message: str, mismatch: Mismatch | None = None) -> None:
        super().__init__(message)
        self.mismatch = mismatch


def compare_with_function(
    algorithm: Algorithm, function: Callable[..., Any], inputs: Mapping[str, Any], outputs: Arrays, asked: Tolerance
) -> None:
    """Passes the inputs by name if the function has their names, or else in order. What it raises is passed on."""
    signature = inspect.signature(function)
    for by_position, by_name in (((), inputs), (tuple(inputs.values()), {})):
        try:
            signature.bind(*by_position, **by_name)
        except TypeError:
            continue
        for name, right in _named(function(*by_position, **by_name), list(outputs)).items():
            _compare(algorithm, name, outputs[name], _numbers(name, right), asked)
        return
    raise Unmet(f"it takes {signature}, but the pipeline's inputs are ({', '.join(inputs)}). Give it those.")


def compare_with_file(algorithm: Algorithm, name: str, path: str, outputs: Arrays, asked: Tolerance) -> None:
    _require_output(name, outputs)
    got, slack = outputs[name], 0.0
    try:
        if path.lower().endswith(".npy"):
            right = read_array(path)
        else:
            pixels = decode_image(Path(path).read_bytes())
            right, white = _laid_out(pixels, got, _buffer(algorithm, name)[2]), np.iinfo(pixels.dtype).max
            if got.dtype.kind == "f":  # a picture has only the nearest step, and nothing outside 0 to 1
                got, right, slack = np.clip(got, 0, 1), right / white, 0.5 / white
            elif got.dtype.kind == "b":
                right = right != 0
        if right.dtype.kind not in "biuf":
            raise ValueError(f"it holds {right.dtype}. Save it as {got.dtype}.")
    except (ValueError, OSError, EOFError) as error:
        raise Unmet(f"it cannot be used: {error}") from None
    _compare(algorithm, name, got, right, asked, slack)


def _numbers(name: str, given: object) -> NDArray[Any]:
    with suppress(ValueError, TypeError):  # lists of several lengths, or a tensor on a GPU
        if (array := np.asarray(given)).dtype.kind in "biuf":
            return array
    raise Unmet(f"it gives {type(given).__name__} for {name}. Return an array of numbers.")


def _require_output(name: object, outputs: Mapping[str, object] | list[str]) -> None:
    if name not in outputs:
        raise Unmet(f"the pipeline has no output `{name}`. {suggest(str(name), outputs, 'outputs')}")


def _named(result: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(result, Mapping) and result:
        for name in result:
            _require_output(name, names)
        return result
    if len(names) == 1 and not (isinstance(result, tuple) and len(result) == 1):
        return {names[0]: result}
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise Unmet(f"the outputs are {', '.join(names)}. Return a tuple of them all, or a dict of some.")
    return dict(zip(names, result, strict=True))


def _buffer(algorithm: Algorithm, name: str) -> tuple[str, int, BufferParam]:
    found = ((output.func, at, buffer) for output in algorithm.outputs for at, buffer in enumerate(output.buffers))
    return next(each for each in found if each[2].name == name)


def _laid_out(pixels: NDArray[Any], like: NDArray[Any], buffer: BufferParam) -> NDArray[Any]:
    view = as_pixels(result := np.empty(like.shape, pixels.dtype), is_interleaved(buffer))
    if (
        pixels.shape[2] == view.shape[2] + 1
        and view.shape[2] % 2
        and (pixels[..., -1] == np.iinfo(pixels.dtype).max).all()
    ):
        pixels = pixels[..., :-1]  # many programs add an alpha that hides nothing
    if pixels.shape != view.shape:
        has, needs = (f"{w}x{h} with {c} channel{'s' * (c > 1)}" for h, w, c in (pixels.shape, view.shape))
        raise ValueError(f"it is {has}, but {buffer.name} is {needs}. Write it again with `farm run`.")
    view[...] = pixels
    return result


def _compare(
    algorithm: Algorithm, name: str, got: NDArray[Any], right: NDArray[Any], asked: Tolerance, slack: float = 0
) -> None:
    """The user's arithmetic is not the pipeline's, so a tolerance that they state holds even where no float feeds."""
    if got.shape != right.shape:
        order = "NumPy's axes are the reverse of the pipeline's, so (x, y, c) is [c, y, x]."
        raise Unmet(f"it gives {name} the shape {right.shape}, but the pipeline gives {got.shape}. {order}")
    func, element, buffer = _buffer(algorithm, name)
    usual = allowance_for(algorithm, func, element, asked)
    relative = usual.relative if usual else asked.relative or 0
    # Floats that are rounded in another way may fall on the other side of a whole number.
    steps = int(usual is not None and not buffer.type.is_bool) if asked.steps is None else asked.steps
    shape, got, right = got.shape, got.ravel(), right.ravel()
    errors, sizes = errors_between(got, right), np.nan_to_num(np.abs(right.astype(np.float64)), posinf=0)
    if buffer.type.is_float:  # where terms cancel, the error does not shrink with the value
        allowed = relative * np.maximum(sizes, sizes.mean()) + slack
    else:
        allowed = np.maximum(relative * sizes, steps)
    (wrong,) = np.nonzero(errors > allowed)
    if wrong.size > (asked.outliers or 0) * got.size:
        worst = wrong[np.argmax(errors[wrong])]
        offsets = tuple(map(int, reversed(np.unravel_index(worst, shape))))
        point, arrays = ", ".join(map(str, offsets)), (got, right, errors > allowed, np.ones(got.size, bool))
        got_whole, right_whole, is_wrong, is_compared = (array.reshape(shape) for array in arrays)
        raise Unmet(
            f"{wrong.size:,} of {got.size:,} values of {name} differ. The worst is at ({point}), where it is "
            f"{got[worst]} and should be {right[worst]}. If that is near enough, set `tolerance`.",
            Mismatch(got_whole, right_whole, is_wrong, is_compared, offsets),
        )
