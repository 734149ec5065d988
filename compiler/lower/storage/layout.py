"""Where each point of a Func lies in memory, and how much memory that takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from farm.compiler.analysis.intervals import Bounds, Box
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, const, counter_var, i32
from farm.compiler.ir.linear import difference, is_index, join, split
from farm.compiler.ir.prove import at_most, upper_limit
from farm.compiler.ir.schedule import Memory, PartitionPolicy, StorageDim
from farm.compiler.ir.stmt import Allocate, Failure, For, Stmt, Storage, Store, Write, branch, check
from farm.compiler.ir.types import I32, I64, Type
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.nest.sliding import LARGEST_WINDOW
from farm.compiler.machine import Machine

# A buffer that never needs more than this is given that much, so that its strides are constants.
SMALL_BYTES = 32 * 1024
_MOST_UNFOLDED = 64


class Owner(Enum):
    """Who uses a buffer: the host alone, a DSP, the threads of a GPU's block together, or one of them."""

    HOST = auto()
    DSP = auto()
    BLOCK = auto()
    THREAD = auto()


@dataclass(frozen=True)
class StorageLayout:
    buffer: str
    mins: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    folds: tuple[int, ...]  # coordinates wrap around at this; 0 where they do not

    def index(self, coordinates: tuple[Expr, ...]) -> Expr:
        fixed, data = ZERO, ZERO
        for coordinate, low, stride, fold in zip(coordinates, self.mins, self.strides, self.folds, strict=True):
            offset = arith.mod(coordinate, fold) if fold else arith.sub(coordinate, low)
            if is_index(offset):
                fixed = arith.add(fixed, _scaled(offset, stride))
            else:
                data = arith.add(data, arith.mul(offset, stride))
        return arith.add(data, _rejoined(fixed))


def _rejoined(index: Expr) -> Expr:
    """Rewrites k * (e / k) + e % k as e, which arises where a fused loop runs over dense memory."""
    for atom, factor in split(index)[0].items():
        if atom.op is Op.MOD and atom.args[1].op is Op.CONST:
            whole, divisor = atom.args
            rounded = arith.mul(arith.div(whole, divisor), divisor)
            joined = arith.add(index, arith.mul(arith.sub(arith.sub(whole, atom), rounded), factor))
            if _divisions(joined) <= _divisions(index) - 2:
                return _rejoined(joined)
    return index


def _divisions(index: Expr) -> int:
    return sum(atom.op in (Op.DIV, Op.MOD) for atom in split(index)[0])


def _scaled(offset: Expr, stride: Expr) -> Expr:
    """Multiplies the offset out, so that neighbouring accesses differ by a term that does not vary."""
    if stride.op is Op.CONST:
        return arith.mul(offset, stride)
    terms, constant = split(offset)
    total = arith.mul(stride, constant)
    for atom in [atom for atom in terms if atom.free]:
        total = arith.add(total, arith.mul(arith.mul(atom, stride), terms.pop(atom)))
    return arith.add(total, arith.mul(join(terms, 0), stride))


def given_layout(ctx: Lowering, buffer: BufferParam) -> StorageLayout:
    dims = range(len(buffer.dims))
    mins, strides = (tuple(ctx.field(op, buffer.name, d) for d in dims) for op in (Op.BUFFER_MIN, Op.BUFFER_STRIDE))
    return StorageLayout(buffer.name, mins, strides, (0,) * len(dims))


@dataclass(frozen=True)
class Allocation:
    layouts: tuple[StorageLayout, ...]  # one for each element of a Tuple
    extents: tuple[Expr, ...]
    size: Expr
    opening: tuple[Stmt, ...]


def allocation(ctx: Lowering, storage: Storage, box: Box, vector_dims: set[int], owner: Owner) -> Allocation:
    """`vector_dims` are those that vectors run along, where a fold would break them up."""
    name, function, schedule = storage.func, ctx.functions[storage.func], ctx.schedule.of(storage.func)
    order = [(function.args.index(dim.var), dim) for dim in schedule.storage or map(StorageDim, function.args)]
    element_bytes = max(type_.bytes for type_ in function.types)
    checks: list[Stmt] = []
    extents, folds = [span.extent for span in box], [0] * len(box)
    for dim, asked in order:
        # Registers cannot be numbered as the code runs, and those that are done with are free anyway.
        fits_registers = owner is Owner.THREAD and (upper_limit(extents[dim]) or LARGEST_WINDOW) <= _MOST_UNFOLDED
        if (
            dim == storage.slides
            and not fits_registers
            and (fold := _fold(ctx, storage, asked, dim in vector_dims, extents[dim]))
        ):
            extents[dim], folds[dim] = i32(fold), fold
        elif asked.bound is not None:
            bound = ctx.normalise(asked.bound)
            if name in ctx.window_feeders and (limit := upper_limit(extents[dim]) or 0) <= LARGEST_WINDOW:
                bound = arith.maximum(bound, limit)
            text = f") of dimension {asked.var} of {name} is too small to store the required region ("
            parts = "The explicit allocation bound (", bound, text, extents[dim], ")."
            checks.append(check(arith.le(extents[dim], bound), Failure.STORAGE_BOUND_TOO_SMALL, *parts))
            extents[dim] = bound
    extents = _constant_if_small(extents, element_bytes)
    strides, stride, size = [ONE] * len(box), ONE, const(I64, 1)
    for place, (dim, asked) in enumerate(order):
        if asked.alignment is not None:
            extents[dim] = _rounded_up(extents[dim], ctx.normalise(asked.alignment))
        elif place == 0 and len(order) > 1 and owner in (Owner.HOST, Owner.DSP):
            machine = (ctx.on_dsp() if owner is Owner.DSP else ctx).machine
            extents[dim] = _padded_row(extents[dim], machine, element_bytes)
        strides[dim], stride = stride, arith.mul(stride, extents[dim])
        size = arith.mul(arith.minimum(size, 1 << 31), arith.cast(I64, arith.maximum(extents[dim], 0)))
    most = (1 << 40 if ctx.options.large_buffers else (1 << 31) - 1) // element_bytes
    text = f"Total allocation for buffer {name} exceeds the maximum size of {most * element_bytes} bytes"
    fits = arith.all_of([arith.le(size, most), *map(_has_an_extent, box)])
    if fits is FALSE:
        raise HalideError(f"{text}. Compute {name} within a loop of its consumer.", function.where)
    checks.append(check(fits, Failure.ALLOCATION_TOO_LARGE, text))
    if schedule.memory is Memory.Register and size.op is not Op.CONST:
        raise HalideError(
            f"{name} is stored in registers, but its size is not a constant. "
            "Compute it within a tile of fixed size, or leave out store_in.",
            function.where,
        )
    buffers = [name if len(function.types) == 1 else f"{name}.{index}" for index in range(len(function.types))]
    mins = tuple(span.low for span in box)
    layouts = tuple(StorageLayout(buffer, mins, tuple(strides), tuple(folds)) for buffer in buffers)
    made = [Allocate(name, type_, size, schedule.memory) for name, type_ in zip(buffers, function.types, strict=True)]
    return Allocation(layouts, tuple(extents), size, (*checks, *made))


def zeroed_margins(made: Allocation, types: Sequence[Type], held: Box, computed: Box) -> Iterator[Stmt]:
    """Clears the floats past what is computed. Stale bits are often denormals, which make arithmetic crawl."""
    for layout, type_ in zip(made.layouts, types, strict=True):
        for dim in range(len(held)) if type_.is_float else ():
            margin = Bounds(arith.maximum(arith.add(computed[dim].high, 1), held[dim].low), held[dim].high)
            if at_most(held[dim].high, computed[dim].high):
                continue
            spans = (*held[:dim], margin, *held[dim + 1 :])
            counters = [counter_var(f"{layout.buffer}.margin{at}", 1 << 31) for at in range(len(spans))]
            place = layout.index(tuple(arith.add(span.low, at) for span, at in zip(spans, counters, strict=True)))
            body: Stmt = Store((Write(layout.buffer, place, const(type_, 0)),))
            for span, counter in zip(spans, counters, strict=True):
                body = For(counter, span.extent, body, partition=PartitionPolicy.Never)
            yield branch(arith.le(margin.low, margin.high), body)


def _has_an_extent(span: Bounds) -> Expr:
    """Tells whether an int32 holds it. Only constants and scalar inputs can put the two ends so far apart."""
    terms, constant = difference(span.high, span.low)
    if terms and (all(e.op is not Op.PARAM for e in nodes(terms)) or upper_limit(span.extent) is not None):
        return TRUE
    distance = const(I64, constant)
    for atom, coefficient in terms.items():
        distance = arith.add(distance, arith.mul(arith.cast(I64, atom), coefficient))
    return arith.lt(distance, I32.max)


def _fold(ctx: Lowering, storage: Storage, asked: StorageDim, has_vectors: bool, extent: Expr) -> int:
    """Tells how many points of the sliding dimension to keep, or 0 for all of them."""
    if has_vectors and ctx.schedule.of(storage.func).memory is not Memory.Register:
        ctx.remark(f"The storage of {storage.func} is not folded along {asked.var}, because vectors run along it.")
        return 0
    if asked.fold is not None and (factor := ctx.normalise(asked.fold)).op is Op.CONST:
        is_enough = storage.window is not None and storage.window <= factor.value
        if is_enough or storage.func not in ctx.window_feeders:
            return max(factor.value, 1)
    # A larger limit comes from a parameter's type, and the real window may be far smaller.
    if storage.window is None or storage.window > LARGEST_WINDOW:
        ctx.remark(f"The storage of {storage.func} is not folded along {asked.var}: its window has no fixed size.")
        return 0
    fold = 1 << (max(storage.window, 1) - 1).bit_length()
    return 0 if extent.op is Op.CONST and extent.value <= fold else fold


def _constant_if_small(extents: list[Expr], element_bytes: int) -> list[Expr]:
    limits, total = [], element_bytes
    for extent in extents:
        if (limit := upper_limit(extent)) is None or (total := total * max(limit, 1)) > SMALL_BYTES:
            return extents
        limits.append(i32(max(limit, 1)))
    return limits


def _rounded_up(extent: Expr, multiple: Expr) -> Expr:
    return arith.mul(arith.ceil_div(extent, multiple), multiple)


def _padded_row(extent: Expr, machine: Machine, element_bytes: int) -> Expr:
    """Rows that are several vectors long all start on a vector boundary. Where knowing that pays, all rows do."""
    if (lanes := machine.vector_bytes // element_bytes) <= 1:
        return extent
    least = lanes if machine.realign else 4 * lanes
    if machine.realign and extent.op is not Op.CONST:
        return _rounded_up(extent, i32(lanes))
    return arith.select(arith.ge(extent, least), _rounded_up(extent, i32(lanes)), extent)
