"""`Buffer`, a named view of memory, shared with NumPy. `buffer[x, y]` is `array[y, x]`."""

from __future__ import annotations

import ctypes
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.expr import Op, make
from farm.hl.buffers import dlpack
from farm.hl.buffers.devices import BufferMemory
from farm.hl.buffers.elements import from_stored, to_stored
from farm.hl.buffers.memref import MemRef, MemRefDim, RawBuffer, dense_dims
from farm.hl.buffers.protocol import BufferExporter
from farm.hl.expressions.expr import Type, wrap
from farm.hl.expressions.image import BUFFER_SUFFIX, Image
from farm.hl.expressions.tuples import as_list, call_arguments, index_nodes
from farm.hl.location import mistake
from farm.hl.naming import generated_name

Rect = Sequence[tuple[int, int]]


class BufferDimension:
    """One dimension of a Buffer, as it was when asked for."""

    def __init__(self, dim: MemRefDim) -> None:
        self._dim = dim

    def min(self) -> int:
        return self._dim.min

    def max(self) -> int:
        return self._dim.max

    def extent(self) -> int:
        return self._dim.extent

    def stride(self) -> int:
        return self._dim.stride


def _integers(values: Sequence[int]) -> list[int]:
    return [operator.index(value) for value in values]


def _permutation(order: Sequence[int], count: int) -> list[int]:
    if sorted(_integers(order)) != list(range(count)):
        raise mistake(f"The order {list(order)} must list each of the Buffer's {count} dimensions once.")
    return _integers(order)


def _unallocated(type_: Type, sizes: Sequence[int], order: Sequence[int] | None = None) -> MemRef:
    extents = _integers(sizes)
    if any(extent < 0 for extent in extents):
        raise mistake(f"The sizes of a Buffer cannot be negative, but they are {extents}.")
    order = None if order is None else _permutation(order, len(extents))
    return MemRef(type_.ir, dense_dims([(0, extent) for extent in extents], order))


class Buffer(BufferMemory, Image[int], BufferExporter):
    """`Buffer(array, name="", reverse_axes=True)` shares memory; `Buffer(type, sizes[, storage_order][, name])`
    allocates it; `Buffer()` is undefined.
    """

    _name = ""
    _has_own_name = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(args[0], Type) if args else "type" in kwargs:
            self._allocate(*args, **kwargs)
        elif args or kwargs:
            self._share(*args, **kwargs)

    def _allocate(
        self, type: Type, sizes: Sequence[int], storage_order: Sequence[int] | str | None = None, name: str = ""
    ) -> None:
        order, name = (None, storage_order) if isinstance(storage_order, str) else (storage_order, name)
        self._memref = _unallocated(type, sizes, order).allocated()
        self.set_name(name)

    def _share(self, buffer: Any, name: str = "", reverse_axes: bool = True, *, _writable: bool = True) -> None:
        on_device = None
        if dlpack.is_foreign(buffer):
            self._memref, on_device = dlpack.borrow(buffer, reverse_axes, _writable)
        elif not isinstance(buffer, Buffer):
            self._memref = MemRef.from_array(buffer, writable=_writable, reverse_axes=reverse_axes)
        elif buffer.defined():
            # As if through NumPy, which forgets the mins.
            dims = [dim._replace(min=0) for dim in buffer.exposed().dims]
            self._memref = buffer.memref.with_dims(dims if reverse_axes else dims[::-1])
        self.is_exposed = True
        self.set_name(name)
        if on_device:
            self.take_back(on_device)
        else:
            self.set_host_dirty()

    def set_name(self, name: str, /) -> None:
        if not isinstance(name, str):
            raise TypeError(f"The name of a Buffer must be a string, not {name!r}.")
        self._name, self._has_own_name = name or generated_name("b"), bool(name)

    @staticmethod
    def from_memref(memref: MemRef, name: str = "") -> Buffer:
        buffer = Buffer()
        buffer._memref = memref
        buffer.set_name(name)
        return buffer

    @cached_property
    def _raw(self) -> RawBuffer:
        """The trampoline of a Callable reads this attribute by its name."""
        return self._copy.raw if self._copy else self.memref.raw()

    def _get_raw_halide_buffer_t(self) -> int:
        """Extension modules that were built with Halide call this to take a Buffer."""
        return ctypes.addressof(self._raw)

    # Making.

    @staticmethod
    def make_bounds_query(type: Type, sizes: Sequence[int], name: str = "") -> Buffer:
        return Buffer.from_memref(_unallocated(type, sizes), name)

    @staticmethod
    def make_scalar(type: Type, name: str = "") -> Buffer:
        return Buffer(type, [], name)

    @staticmethod
    def make_interleaved(type: Type, width: int, height: int, channels: int, name: str = "") -> Buffer:
        return Buffer(type, [width, height, channels], [2, 0, 1], name)

    @staticmethod
    def make_with_shape_of(src: Buffer, name: str = "") -> Buffer:
        return Buffer.from_memref(src.memref.compacted().allocated(), name)

    def copy(self) -> Buffer:
        result = Buffer.make_with_shape_of(self)
        result.copy_from(self)
        return result

    def allocate(self) -> None:
        self.memref = self.memref.allocated()

    def deallocate(self) -> None:
        """Let go of the memory. Views of it stay valid."""
        self.memref = MemRef(self.memref.type, self.memref.dims)

    # Describing.

    def name(self) -> str:
        return self._name

    def same_as(self, other: Buffer) -> bool:
        return self is other

    def defined(self) -> bool:
        return self._memref is not None

    def type(self) -> Type:
        return Type.from_ir(self.memref.type)

    def dimensions(self) -> int:
        return len(self.memref.dims)

    def _dim(self, dimension: int) -> MemRefDim:
        if not 0 <= dimension < self.dimensions():
            raise mistake(f"Buffer {self._name} has {self.dimensions()} dimensions, so no dimension {dimension}.")
        return self.memref.dims[dimension]

    def _side(self, dimension: int) -> BufferDimension:
        """A dimension that the Buffer lacks counts as one point."""
        return self.dim(dimension) if dimension < self.dimensions() else BufferDimension(MemRefDim(0, 1, 0))

    def dim(self, dimension: int) -> BufferDimension:
        return BufferDimension(self._dim(dimension))

    def number_of_elements(self) -> int:
        return self.memref.elements

    def size_in_bytes(self) -> int:
        return self.memref.span_bytes

    def contains(self, coords: Sequence[int]) -> bool:
        self._at_most_one_each(coords)
        return self.memref.covers([(at, 1) for at in _integers(coords)])

    def _at_most_one_each(self, values: Sequence[object]) -> None:
        if len(values) > self.dimensions():
            raise ValueError("Too many arguments")

    def __repr__(self) -> str:
        if self._memref is None:
            return "<undefined halide.Buffer>"
        shape = ",".join(f"[{dim.min},{dim.extent},{dim.stride}]" for dim in self._memref.dims)
        return f"<halide.Buffer of type {self.type()} shape:[{shape}]>"

    # Views. Each change in place has a twin that leaves this Buffer alone.

    def _view(self, change: Callable[..., None], *args: Any, **kwargs: Any) -> Buffer:
        view = Buffer.from_memref(self.exposed())
        view._flags, view.is_exposed = self._flags, True
        change(view, *args, **kwargs)
        return view

    def crop(
        self,
        dimension: int | Rect = (),
        min: int | None = None,
        extent: int | None = None,
        *,
        rect: Rect | None = None,
    ) -> None:
        """`crop(dimension, min, extent)`, or `crop(rect)` with a (min, extent) for each of the first dimensions."""
        region = self.memref.region
        if min is None or extent is None:
            pairs: Any = dimension if rect is None else rect
            self._at_most_one_each(pairs)
            region[: len(pairs)] = [(operator.index(low), operator.index(size)) for low, size in pairs]
        else:
            which = operator.index(dimension)  # type: ignore[arg-type]
            self._dim(which)
            region[which] = operator.index(min), operator.index(extent)
        if any(size < 0 for _, size in region) or (self.memref.host and not self.memref.covers(region)):
            raise mistake(f"Buffer {self._name} holds the (min, extent) pairs {self.memref.region}, not {region}.")
        self.memref = self.memref.cropped(region)

    def cropped(self, *args: Any, **kwargs: Any) -> Buffer:
        return self._view(Buffer.crop, *args, **kwargs)

    def slice(self, dimension: int, pos: int | None = None) -> None:
        self.crop(dimension, self._dim(dimension).min if pos is None else pos, 1)
        dims = self.memref.dims
        self.memref = self.memref.with_dims(dims[:dimension] + dims[dimension + 1 :])

    def sliced(self, dimension: int, pos: int | None = None) -> Buffer:
        return self._view(Buffer.slice, dimension, pos)

    def embed(self, dimension: int, pos: int = 0) -> None:
        """Insert a dimension of extent 1."""
        dims = list(self.memref.dims)
        if dimension != len(dims):
            self._dim(dimension)
        stride = dims[-1].extent * dims[-1].stride if dims else 1
        dims.insert(dimension, MemRefDim(operator.index(pos), 1, stride))
        self.memref = self.memref.with_dims(dims)

    def embedded(self, dimension: int, pos: int = 0) -> Buffer:
        return self._view(Buffer.embed, dimension, pos)

    def add_dimension(self) -> None:
        self.embed(self.dimensions())

    def set_min(self, mins: Sequence[int]) -> None:
        self._at_most_one_each(mins)
        dims = list(self.memref.dims)
        dims[: len(mins)] = [dim._replace(min=low) for dim, low in zip(dims, _integers(mins), strict=False)]
        self.memref = self.memref.with_dims(dims)

    def translate(
        self, dimension: int | Sequence[int] = (), dx: int | None = None, *, delta: Sequence[int] | None = None
    ) -> None:
        """`translate(dimension, dx)`, or `translate(delta)` with a distance for each of the first dimensions."""
        distances: Any = dimension if delta is None else delta
        if dx is not None:
            self._dim(distances)
            distances = [0] * distances + [dx]
        self._at_most_one_each(distances)
        self.set_min([dim.min + step for dim, step in zip(self.memref.dims, _integers(distances), strict=False)])

    def translated(self, *args: Any, **kwargs: Any) -> Buffer:
        return self._view(Buffer.translate, *args, **kwargs)

    def transpose(
        self, d1: int | Sequence[int] = (), d2: int | None = None, *, order: Sequence[int] | None = None
    ) -> None:
        """`transpose(d1, d2)` swaps two dimensions; `transpose(order)` moves dimension i to place order[i]."""
        dims = list(self.memref.dims)
        first: Any = d1 if order is None else order
        if d2 is not None:
            dims[first], dims[d2] = self._dim(d2), self._dim(first)
        else:
            dims = [dim for _, dim in sorted(zip(_permutation(first, len(dims)), dims, strict=True))]
        self.memref = self.memref.with_dims(dims)

    def transposed(self, *args: Any, **kwargs: Any) -> Buffer:
        return self._view(Buffer.transpose, *args, **kwargs)

    def reverse_axes(self) -> Buffer:
        return self.transposed(range(self.dimensions())[::-1])

    # Elements.

    def _array_index(self, coordinates: Sequence[int]) -> tuple[int, ...]:
        dims = self.memref.dims
        if len(coordinates) != len(dims):
            raise ValueError("Incorrect number of dimensions.")
        index = []
        for dimension, (at, (low, extent, _)) in enumerate(zip(coordinates, dims, strict=True)):
            if not low <= at < low + extent:
                raise IndexError(f"index {at} is out of bounds for axis {dimension} with min={low}, extent={extent}")
            index.append(at - low)
        return tuple(index[::-1])

    def __getitem__(self, key: Any) -> Any:
        """Gives the element at integer coordinates, or else an expression that reads this Buffer."""
        coordinates = as_list(key)
        if all(isinstance(at, int | np.integer) for at in coordinates):
            return from_stored(self.memref.type, self.on_host().array.item(self._array_index(_integers(coordinates))))
        args = call_arguments(index_nodes(key), self.dimensions(), f'Buffer "{self._name}"')
        return wrap(buffer_call(self, args))

    def __setitem__(self, key: Any, value: Any) -> None:
        index = self._array_index(_integers(as_list(key)))
        self.on_host(is_written=True).array[index] = to_stored(self.memref.type, value)

    def fill(self, value: Any) -> None:
        self.on_host(is_written=True).array.fill(to_stored(self.memref.type, value))

    def all_equal(self, value: Any) -> bool:
        return bool((self.on_host().array == to_stored(self.memref.type, value)).all())

    def for_each_element(self, f: Callable[[list[int]], object]) -> None:
        """Call `f` with each element's coordinates, dimension 0 changing fastest."""
        for point in itertools.product(*(range(dim.min, dim.max + 1) for dim in reversed(self.memref.dims))):
            f(list(point[::-1]))

    def copy_from(self, source: Buffer, /) -> None:
        """Copy the elements whose coordinates both Buffers have."""
        if source.memref.type is not self.memref.type or source.dimensions() != self.dimensions():
            raise mistake(f"Cannot copy {source} into {self}: their types and numbers of dimensions must match.")
        common = [
            (max(a.min, b.min), min(a.max, b.max) + 1 - max(a.min, b.min))
            for a, b in zip(self.memref.dims, source.memref.dims, strict=True)
        ]
        theirs, ours = source.on_host(), self.on_host(is_written=True)
        if all(extent > 0 for _, extent in common):
            np.copyto(ours.cropped(common).array, theirs.cropped(common).array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array((self.on_host() if copy else self.exposed()).array.view(), dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return self.exposed().array.data


def buffer_call(buffer: Buffer, args: tuple[Node, ...]) -> Node:
    return make(Op.CALL, buffer.memref.type, args, buffer._name + BUFFER_SUFFIX, origin=buffer)
