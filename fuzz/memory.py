"""Memory that shows stray accesses: guard pages at both ends, and a known byte everywhere else."""

from __future__ import annotations

import ctypes
import mmap
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

JUNK = 0xA5
_PAGE = mmap.PAGESIZE
_HEAP_ALIGNMENT = 128

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def guarded_pages(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes of junk, in whole pages, between two pages that cannot be touched."""
    usable = max(1, -(-size // _PAGE)) * _PAGE
    whole = np.frombuffer(mmap.mmap(-1, usable + 2 * _PAGE), np.uint8)
    for guard in (0, usable + _PAGE):
        if _libc.mprotect(whole.ctypes.data + guard, _PAGE, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    pages = whole[_PAGE:-_PAGE]
    pages[:] = JUNK
    return pages


class GuardedArray:
    """An array with random strides, flush against a guard page at one end."""

    def __init__(
        self, rng: Random, shape: tuple[int, ...], dtype: np.dtype[Any], any_stride: bool, is_packed: bool = False
    ) -> None:
        """`is_packed` leaves no gap between the pixels of interleaved channels."""
        axes = list(range(len(shape)))[::-1]
        if any_stride and rng.random() < 0.5:
            rng.shuffle(axes)
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in axes:
            if any_stride or axis < len(shape) - 1 - is_packed:
                step += dtype.itemsize * rng.choice((0, 0, 1, 2))
                strides[axis] = -step if rng.random() < 0.2 else step
            else:
                strides[axis] = step
            step *= max(shape[axis], 1)
        reaches = [(max(extent, 1) - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        size = sum(map(abs, reaches)) + dtype.itemsize
        self._pages = guarded_pages(size)
        start = len(self._pages) - size if rng.random() < 0.65 else 0
        self.array: NDArray[Any] = np.ndarray(
            shape, dtype, self._pages, start - sum(r for r in reaches if r < 0), strides
        )

    def untouched_outside(self) -> bool:
        """Whether the bytes between and around the elements are still junk. This overwrites the elements."""
        self.array.view(f"u{self.array.itemsize}")[...] = int.from_bytes([JUNK] * self.array.itemsize)
        return bool((self._pages == JUNK).all())


class GuardedHeap:
    """A `halide_malloc` whose blocks end at a guard page, as nearly as their alignment allows."""

    def __init__(self) -> None:
        self.problem = ""
        self._spare: dict[int, list[NDArray[np.uint8]]] = {}
        self._live: dict[int, tuple[NDArray[np.uint8], int, int]] = {}
        self.malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(self._malloc)
        self.free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._free)

    def _malloc(self, _context: int | None, size: int) -> int | None:
        if size > 1 << 30:
            return None
        count = max(1, -(-size // _PAGE))
        try:
            pages = self._spare[count].pop()
        except (KeyError, IndexError):
            pages = guarded_pages(size)
        start = (len(pages) - max(size, 1)) // _HEAP_ALIGNMENT * _HEAP_ALIGNMENT
        address: int = pages.__array_interface__["data"][0] + start
        self._live[address] = pages, start, start + size
        return address

    def _free(self, _context: int | None, address: int | None) -> None:
        if address is None:
            return
        if address not in self._live:
            self.problem = "a block was freed that is not allocated"
            return
        pages, start, end = self._live.pop(address)
        if (pages[max(start - 256, 0) : start].tobytes() + pages[end:].tobytes()).strip(bytes([JUNK])):
            self.problem = "a heap block was written outside its ends"
            return
        pages[start:end] = JUNK
        self._spare.setdefault(len(pages) // _PAGE, []).append(pages)

    def finish_call(self) -> str:
        """What went wrong since the last time, if anything."""
        problem = self.problem or ("a heap block was never freed" if self._live else "")
        self.problem = ""
        self._live.clear()
        self._spare.clear()
        return problem
