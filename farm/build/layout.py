"""Gives buffers mins, extents and strides that meet the generator's constraints, and memory to match."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.algorithm import Algorithm, BufferParam, ScalarParam
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.walk import nodes
from farm.compiler.reference import storage_dtype
from farm.compiler.reference.conversions import scalar
from farm.compiler.reference.expressions import Arguments, Program

Region = tuple[tuple[int, int], ...]  # (min, extent) for each dimension


class Axis(NamedTuple):
    min: int
    extent: int
    stride: int


Shape = tuple[Axis, ...]

_FIELDS = {"min": Op.BUFFER_MIN, "extent": Op.BUFFER_EXTENT, "stride": Op.BUFFER_STRIDE}
_SEARCH = 4096  # how far to look for a value that a constraint such as `extent / 8 * 8` leaves alone


def region_of(shape: Shape) -> Region:
    return tuple((axis.min, axis.extent) for axis in shape)


def allocate(buffer: BufferParam, shape: Shape) -> NDArray[Any]:
    """Zeros with exactly those strides, in NumPy's axis order."""
    dtype = storage_dtype(buffer.type)
    reaches = [(axis.extent - 1) * axis.stride for axis in shape]
    first = -sum(reach for reach in reaches if reach < 0)
    memory = np.zeros(1 + sum(map(abs, reaches)), dtype)
    extents, strides = [axis.extent for axis in shape], [axis.stride * dtype.itemsize for axis in shape]
    return np.ndarray(extents[::-1], dtype, memory, first * dtype.itemsize, strides[::-1])


class Layout:
    """The arguments of one call, as far as they are chosen, and the values that expressions then have."""

    def __init__(self, algorithm: Algorithm, scalars: Mapping[str, float]) -> None:
        self.buffers = [param for param in algorithm.arguments if isinstance(param, BufferParam)]
        self._arguments = Arguments()
        for param in algorithm.inputs:
            if isinstance(param, ScalarParam) and param.name in scalars:
                self._arguments.scalars[param.name] = scalar(scalars[param.name], param.type)
        for buffer in (*self.buffers, *algorithm.embedded):
            self._arguments.shapes[buffer.name] = [Axis(0, 1, 1)] * len(buffer.dims)
        self.settle({buffer.name: ((0, 1),) * len(buffer.dims) for buffer in algorithm.embedded}, algorithm.embedded)

    def value(self, e: Expr) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(Program((e,)).values(self._arguments, {})[0]).item()

    def shape(self, name: str) -> Shape:
        return tuple(Axis(*axis) for axis in self._arguments.shapes[name])

    def settle(self, regions: Mapping[str, Region], buffers: tuple[BufferParam, ...] | None = None) -> dict[str, Shape]:
        """The least shapes that hold the regions, unless a constraint says otherwise."""
        chosen = self.buffers if buffers is None else buffers
        for buffer in chosen:
            self._arguments.shapes[buffer.name] = [Axis(start, extent, 1) for start, extent in regions[buffer.name]]
        shapes: dict[str, Shape] = {}
        # One buffer's constraint may name another's field, in any order.
        for _ in range(len(chosen) + 1):
            for buffer in chosen:
                self._fit_region(buffer, regions[buffer.name])
                self._fit_strides(buffer)
            before, shapes = shapes, {buffer.name: self.shape(buffer.name) for buffer in chosen}
            if shapes == before:
                break
        return shapes

    def _set(self, buffer: BufferParam, index: int, field: str, value: int) -> None:
        axes = self._arguments.shapes[buffer.name]
        axes[index] = Axis(*axes[index])._replace(**{field: value})

    def _fit(self, buffer: BufferParam, index: int, field: str, wish: int, step: int) -> int:
        """Set a field to the allowed value nearest to `wish`, in the direction of `step`."""
        self._set(buffer, index, field, wish)
        if (constraint := getattr(buffer.dims[index], field)) is None:
            return wish
        own = (_FIELDS[field], buffer.name, index)
        if any((e.op, e.name, e.value) == own for e in nodes([constraint])):
            for tried in range(wish, wish + step * _SEARCH, step):
                self._set(buffer, index, field, tried)
                if self.value(constraint) == tried:
                    return tried
            self._set(buffer, index, field, wish)
        required = int(self.value(constraint))
        self._set(buffer, index, field, required)
        return required

    def _fit_region(self, buffer: BufferParam, region: Region) -> None:
        for index, (start, extent) in enumerate(region):
            fitted = self._fit(buffer, index, "min", start, -1)
            self._fit(buffer, index, "extent", extent + max(0, start - fitted), 1)

    def _fit_strides(self, buffer: BufferParam) -> None:
        """Constant strides come first. Each other dimension takes the least stride that overlaps nothing."""
        extents = [axis.extent for axis in self.shape(buffer.name)]
        is_constant = [dim.stride is not None and dim.stride.op is Op.CONST for dim in buffer.dims]
        placed: list[tuple[int, int]] = []  # (stride, span)
        for index in sorted(range(len(extents)), key=lambda index: not is_constant[index]):
            least = min(
                start
                for start in (1, *(span for _, span in placed))
                if all(span <= start or stride >= start * extents[index] for stride, span in placed)
            )
            stride = abs(self._fit(buffer, index, "stride", least, 1))
            if stride:
                placed.append((stride, stride * max(extents[index], 1)))
