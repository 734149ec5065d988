"""Gives one call's outputs their shapes, and its arrays the layouts that the pipeline insists on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .formulas import Formula, evaluate, mentions

ArgumentInfo = dict[str, Any]
_ALIGNMENT = 128
_SEARCH = 4096  # how far to look for a stride that a constraint such as `stride / 16 * 16` leaves alone


class Arrays:
    """`values` has each argument's array or scalar, and None for an output until it is made.

    Up to `output_layouts`, extents may be PyTorch's symbolic integers, so they are never converted or hashed.
    """

    _evaluate = staticmethod(evaluate)

    def __init__(self, arguments: Sequence[ArgumentInfo], values: Sequence[Any]) -> None:
        self._arguments, self.values = arguments, list(values)
        self._leaves: dict[tuple[Any, ...], Any] = {}
        for place, (argument, value) in enumerate(zip(arguments, values, strict=True)):
            if "dims" not in argument:
                self._leaves["scalar", place] = value.item() if isinstance(value, np.ndarray) else value
            elif value is not None:
                self._note(place, "extent", value.shape[::-1])

    def _note(self, place: int, field: str, values: Sequence[int]) -> None:
        for dim, value in enumerate(values):
            self._leaves[field, place, dim] = value

    def _output_shapes(self, shape: Sequence[int] | None) -> dict[int, Sequence[int]]:
        """`shape` is for the outputs whose shape does not follow from the arguments. If all do, it is for all."""
        missing = [place for place, value in enumerate(self.values) if value is None]
        if shape is not None and not missing:
            raise TypeError("shape is for outputs that are left out. Pass one or the other.")
        shapes: dict[int, Sequence[int]] = {}
        is_shape_used = False
        while len(shapes) < len(missing):
            failures: dict[int, Exception] = {}
            for place in (waiting := [place for place in missing if place not in shapes]):
                try:
                    shapes[place] = self._shape_of(place)
                    self._note(place, "extent", shapes[place][::-1])
                except (KeyError, TypeError, ValueError) as failure:
                    failures[place] = failure
            if len(failures) == len(waiting):
                # A KeyError means that it waits for another output's shape.
                place = min(failures, key=lambda place: isinstance(failures[place], KeyError))
                if shape is None:
                    raise self._unknown(place) if isinstance(failures[place], KeyError) else failures[place]
                shapes[place], is_shape_used = self._asked(place, shape), True
        if shape is not None and not is_shape_used:
            if any(shapes[place] != shapes[missing[0]] for place in missing):
                raise TypeError("The outputs differ in shape. Leave shape out, or pass an array for each.")
            shapes = {place: self._asked(place, shape) for place in missing}
        return shapes

    def _asked(self, place: int, shape: Sequence[int]) -> Sequence[int]:
        name, rank = self._arguments[place]["name"], len(self._arguments[place]["dims"])
        require_shape(shape)
        if any(extent < 0 for extent in shape):
            raise ValueError(f"shape is {tuple(shape)}, and no axis of {name} can have a negative length.")
        if len(shape) != rank:
            raise TypeError(f"{name} has {rank} axes, and shape has {len(shape)}.")
        self._note(place, "extent", shape[::-1])
        return shape

    def _unknown(self, place: int) -> TypeError:
        name = self._arguments[place]["name"]
        return TypeError(f"The inputs do not decide the shape of {name}. Pass shape=(...), or an array for it.")

    def _shape_of(self, place: int) -> list[int]:
        argument = self._arguments[place]
        dims = range(len(argument["dims"]))
        for other, sibling in enumerate(self._arguments):
            if sibling.get("func") == argument["func"] and ("extent", other, 0) in self._leaves:
                return [self._leaves["extent", other, dim] for dim in reversed(dims)]
        if any(dim["length"] is None for dim in argument["dims"]):
            raise self._unknown(place)
        return [self._extent(place, dim) for dim in reversed(dims)]

    def _extent(self, place: int, dim: int) -> Any:
        length = self._arguments[place]["dims"][dim]["length"]
        first, *others = [self._evaluate(size, self._leaves) for size in length["sizes"]]
        for size, other in zip(length["sizes"][1:], others, strict=True):
            if other != first:
                raise ValueError(
                    f"{self._axis(place, dim)} cannot match both {self._source(length['sizes'][0])}, which is {first}, "
                    f"and {self._source(size)}, which is {other}. Make them agree, or pass shape=(...)."
                )
        if first <= length["above"]:
            raise self._unknown(place)
        return first

    def _axis(self, place: int, dim: int) -> str:
        return f"{self._arguments[place]['name']}.shape[{len(self._arguments[place]['dims']) - 1 - dim}]"

    def _source(self, size: Formula) -> str:
        return self._axis(*size[1:]) if isinstance(size, list) and size[0] == "extent" else "the pipeline's own limit"

    def mins(self, place: int) -> list[int]:
        return [self._value(dim["min_is"], 0) for dim in self._arguments[place]["dims"]]

    def _value(self, formula: Formula, otherwise: int) -> Any:
        """Where a formula waits on a later argument, the pipeline is left to check its constraint."""
        if not isinstance(formula, list):
            return otherwise if formula is None else formula
        try:
            return self._evaluate(formula, self._leaves)
        except KeyError:
            return otherwise

    def laid_out(self, shape: Sequence[int] | None) -> list[Any]:
        """Makes the outputs. Gives each value, or a copy if its layout does not suit the pipeline."""
        outputs = {
            argument["name"]: value
            for argument, value in zip(self._arguments, self.values, strict=True)
            if argument["output"] and value is not None
        }
        _require_apart(outputs)
        shapes, passed = self._output_shapes(shape), list(self.values)
        for place, (argument, value) in enumerate(zip(self._arguments, passed, strict=True)):
            if value is None:
                self.values[place] = passed[place] = self._allocate(place, shapes[place])
            elif "dims" in argument and not self._suits(place, value):
                passed[place] = self._allocate(place, value.shape)
                passed[place][...] = value
        return passed

    def output_layouts(self, shape: Sequence[int] | None) -> list[tuple[list[int], list[int]]]:
        """Gives each output a shape, and strides that are positive and apart. It reads only the values' shapes."""
        shapes, layouts = self._output_shapes(shape), []
        for place in (place for place, argument in enumerate(self._arguments) if argument["output"]):
            extents = list(shapes[place] if place in shapes else self.values[place].shape)[::-1]
            strides = self._dense_strides(place, extents)
            if any(stride <= 0 for stride in strides) or _overlaps(extents, strides):
                strides = [math.prod(extents[:dim]) for dim in range(len(extents))]
            layouts.append((extents[::-1], strides[::-1]))
        return layouts

    def strides(self, place: int) -> list[int]:
        """Gives the strides of an array that has been laid out, in elements, from dimension 0."""
        return [self._leaves["stride", place, dim] for dim in range(len(self._arguments[place]["dims"]))]

    def _suits(self, place: int, array: Any) -> bool:
        argument, strides = self._arguments[place], [stride // array.itemsize for stride in array.strides[::-1]]
        self._note(place, "stride", strides)
        for at, (dim, extent, stride) in enumerate(zip(argument["dims"], array.shape[::-1], strides, strict=True)):
            wanted = self._leaves["stride", place, at] = self._value(dim["stride_is"], stride)
            # NumPy's stride for an axis of one element means nothing.
            if wanted != stride and extent > 1:
                return False
        return bool(array.flags.aligned and array.ctypes.data % (argument["alignment"] or 1) == 0)

    def _dense_strides(self, place: int, extents: Sequence[int]) -> list[int]:
        """The strides that the pipeline fixes are kept, and each other dimension lies outside all before it."""
        formulas, span = [dim["stride_is"] for dim in self._arguments[place]["dims"]], 1
        self._note(place, "stride", [1] * len(formulas))
        is_free = [formula is None or mentions(formula, "stride", place) for formula in formulas]
        for dim in sorted(range(len(formulas)), key=is_free.__getitem__):
            own = ("stride", place, dim)
            for padding in range(_SEARCH if mentions(formulas[dim], *own) else 1):
                self._leaves[own] = tried = span + padding
                if (stride := self._value(formulas[dim], tried)) == tried:
                    break
            self._leaves[own], span = stride, max(span, abs(stride) * extents[dim])
        return self.strides(place)

    def _allocate(self, place: int, shape: Sequence[int]) -> Any:
        """Makes an array of zeros with the strides that the pipeline insists on."""
        argument, extents = self._arguments[place], list(shape)[::-1]
        dtype, strides = np.dtype(argument["dtype"]), self._dense_strides(place, extents)
        if _overlaps(extents, strides):
            raise ValueError(
                f"{argument['name']} cannot have the shape {tuple(shape)}: the pipeline fixes its strides at "
                f"{tuple(strides[::-1])} elements, so they would overlap. Check its number of channels, and their axis."
            )
        steps = [stride * dtype.itemsize for stride in strides]
        reaches = [step * max(extent - 1, 0) for step, extent in zip(steps, extents, strict=True)]
        before, alignment = -sum(min(reach, 0) for reach in reaches), max(_ALIGNMENT, argument["alignment"])
        memory = np.zeros(sum(map(abs, reaches)) + dtype.itemsize + alignment, np.uint8)
        return np.ndarray(tuple(shape), dtype, memory, before + -(memory.ctypes.data + before) % alignment, steps[::-1])


def require_shape(shape: Any) -> None:
    if not isinstance(shape, (tuple, list)) and not hasattr(shape, "__len__"):
        raise TypeError(f"shape must be a tuple of integers, not {shape!r}.")
    if not all(isinstance(extent, int) or hasattr(extent, "__index__") for extent in shape):
        raise TypeError(f"shape must hold only integers, not {shape!r}.")


def _overlaps(extents: Sequence[int], strides: Sequence[int]) -> bool:
    """Elements are taken to overlap unless each dimension steps over all those with smaller strides."""
    span = 1
    for stride, extent in sorted(zip(map(abs, strides), extents, strict=True)):
        if extent > 1 and stride < span:
            return 0 not in extents
        span += stride * (extent - 1)
    return False


def _require_apart(outputs: dict[str, Any]) -> None:
    for at, (name, array) in enumerate(outputs.items()):
        if not array.flags.c_contiguous and _overlaps(array.shape, [abs(s) // array.itemsize for s in array.strides]):
            raise ValueError(f"{name} is an output, and its elements overlap one another. Pass an ordinary array.")
        for other in list(outputs)[:at]:
            if np.shares_memory(array, outputs[other]):
                raise ValueError(f"The outputs {other} and {name} share memory. Pass a separate array for each.")
