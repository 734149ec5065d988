"""Interleaving and its inverse, in the shuffles that each kind of machine does well.

With an odd stride no two lanes of one channel lie at the same place in their blocks. So a channel is gathered by
blending the blocks where they lie and permuting once, and is spread the other way round.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.spelling import element_bytes
from farm.compiler.codegen.vectors import UNUSED, as_asked, concatenate, part, shuffle

Read = Callable[[int, int], Value]  # from this offset, this many lanes

_ZIPPED_BYTES = 16  # vector units that have wider registers interleave within each part of this size


def _geometry(code: Builder, element: str, lanes: int) -> tuple[int, int]:
    """Counts the lanes in a block that the machine permutes at will (0 if none), and in a register of them."""
    machine, size = code.machine, element_bytes(element)
    register = min(machine.vector_bytes // size, lanes)
    block = register if size in machine.permutes else machine.block_bytes // size
    is_whole = block * size >= 16 and block & (block - 1) == 0 and register % block == 0 and lanes % register == 0
    return (block, register) if is_whole else (0, 0)


def _blended(code: Builder, registers: Sequence[Value], owners: Sequence[int]) -> Value:
    """Takes each lane from the same lane of the register that owns it."""
    first, *others = sorted(set(owners))
    result = registers[first]
    for number in others:
        picks = [lane + len(owners) * (owner == number) for lane, owner in enumerate(owners)]
        result = as_asked(code, (result, registers[number]), picks)
    return result


def _permuted_blocks(code: Builder, value: Value, order: Sequence[int]) -> Value:
    return as_asked(code, (value,), [start + at for start in range(0, value.lanes, len(order)) for at in order])


def channel(code: Builder, read: Read, element: str, lanes: int, step: int, first: int) -> Value:
    """Loads elements `first`, `first + step` and so on, of the `step * lanes` that may be read."""
    block, register = _geometry(code, element, lanes)
    if block and step % 2:
        owners = {(first + lane * step) % block: (first + lane * step) // block for lane in range(block)}
        pieces = []
        for start in range(0, lanes, register):
            starts = range(start * step, (start + register) * step, block * step)
            sources = [concatenate(code, [read(at + turn * block, block) for at in starts]) for turn in range(step)]
            merged = _blended(code, sources, [owners[lane % block] for lane in range(register)])
            pieces.append(_permuted_blocks(code, merged, list(owners)))
        return concatenate(code, pieces)
    if block and block == register and step > 2 and step & (step - 1) == 0:
        return _unzipped(code, [read(at * lanes, lanes) for at in range(step)])[first]
    return shuffle(code, read(0, step * lanes), None, range(first, step * lanes, step))


def interleave(code: Builder, parts: Sequence[Value], lanes: int) -> Value:
    """Makes one vector in which the parts take turns. The first part is the longest."""
    return concatenate(code, interleaved_pieces(code, parts, lanes))


def interleaved_pieces(code: Builder, parts: Sequence[Value], lanes: int) -> list[Value]:
    """Interleaves the parts, and gives the result in pieces that are not yet joined."""
    width, count = parts[0].lanes, len(parts)
    even = [part(code, each, 0, width) for each in parts]
    block, register = _geometry(code, parts[0].element, width) if lanes == count * width else (0, 0)
    if block and count % 2:
        inverse, pieces = pow(count, -1, block), []
        orders = [[(lane - at) * inverse % block for lane in range(block)] for at in range(count)]
        owners = [[(turn * block + lane % block) % count for lane in range(register)] for turn in range(count)]
        for start in range(0, width, register):
            moved = [
                _permuted_blocks(code, part(code, each, start, register), orders[at]) for at, each in enumerate(even)
            ]
            mixed = [_blended(code, moved, each) for each in owners]
            for at in range(0, register, block):
                pieces += [as_asked(code, (each,), range(at, at + block)) for each in mixed]
        return pieces
    if block and block == register and count == 4:
        return [interleave(code, [interleave(code, even[first::2], 2 * width) for first in (0, 1)], lanes)]
    return [pick(code, even, [lane % count * width + lane // count for lane in range(lanes)])]


def pick(code: Builder, parts: Sequence[Value], picks: Sequence[int]) -> Value:
    """Takes these lanes of the parts' concatenation, in one shuffle that back ends see as a structured access."""
    if len(parts) == 1:
        return shuffle(code, parts[0], None, picks)
    block, width = _geometry(code, parts[0].element, parts[0].lanes)
    if len(parts) > 2 and block and block == width and len(picks) % width == 0:
        registers = [part(code, each, start, width) for each in parts for start in range(0, each.lanes, width)]
        pieces = [_picked(code, registers, picks[at : at + width]) for at in range(0, len(picks), width)]
        return concatenate(code, pieces)
    middle = 1 << (len(parts) - 1).bit_length() - 1
    a, b = concatenate(code, parts[:middle]), concatenate(code, parts[middle:])
    return shuffle(code, a, part(code, b, 0, a.lanes), picks)


def _picked(code: Builder, registers: Sequence[Value], picks: Sequence[int]) -> Value:
    width = len(picks)
    owners = [each // width for each in picks]
    moved = list(registers)
    for number in sorted(set(owners)):
        own = [each % width if each // width == number else UNUSED for each in picks]
        moved[number] = shuffle(code, registers[number], None, own)
    return _blended(code, moved, owners)


def longest_row(code: Builder, size: int) -> int:
    """Counts the elements of this size in the longest rows that are worth transposing at once."""
    return (code.machine.vector_bytes if code.machine.realign else _ZIPPED_BYTES) // size


def transposed(code: Builder, rows: Sequence[Value]) -> list[Value]:
    """Gives the columns. Both sides are powers of two, and the rows are no longer than the columns."""
    block = _ZIPPED_BYTES // element_bytes(rows[0].element)
    if not code.machine.realign and len(rows) >= block and 2 * rows[0].lanes >= block:
        return _zipped(code, [part(code, row, 0, block) for row in rows])[: rows[0].lanes]
    group = len(rows) // rows[0].lanes
    return _unzipped(code, [concatenate(code, rows[at : at + group]) for at in range(0, len(rows), group)])


def _zipped(code: Builder, rows: Sequence[Value]) -> list[Value]:
    """Transposes square blocks side by side, each within its own 16 bytes of the registers."""
    block, lanes = rows[0].lanes, len(rows)
    parts, half = [concatenate(code, rows[at::block]) for at in range(block)], block // 2
    halves = [
        [start + first + at // 2 + at % 2 * lanes for start in range(0, lanes, block) for at in range(block)]
        for first in (0, half)
    ]
    for _ in range(block.bit_length() - 1):
        parts = [
            as_asked(code, pair, picks) for pair in zip(parts[:half], parts[half:], strict=True) for picks in halves
        ]
    return parts


def patterned(code: Builder, read: Read, element: str, pattern: Sequence[int]) -> Value | None:
    """Loads the elements at these offsets, reading nothing outside them. Each block shuffles a few windows."""
    block, register = _geometry(code, element, len(pattern))
    if not block:
        block = register = _ZIPPED_BYTES // element_bytes(element)
    last_start, pieces = max(pattern) + 1 - block, []
    if len(pattern) % register or last_start < min(pattern):
        return None
    for first in range(0, len(pattern), register):
        wanted = [pattern[at : at + block] for at in range(first, first + register, block)]
        sources, owners = [], [0] * register
        for turn in range(max((max(each) - min(each)) // block + 1 for each in wanted)):
            starts, picks = [min(min(each) + turn * block, last_start) for each in wanted], []
            for lane, offset in enumerate(pattern[first : first + register]):
                is_here = (offset - min(wanted[lane // block])) // block == turn
                owners[lane] = turn if is_here else owners[lane]
                picks.append(lane - lane % block + offset - starts[lane // block] if is_here else UNUSED)
            sources.append(as_asked(code, (concatenate(code, [read(start, block) for start in starts]),), picks))
        pieces.append(_blended(code, sources, owners))
    return concatenate(code, pieces)


def _unzipped(code: Builder, parts: Sequence[Value]) -> list[Value]:
    """Deinterleaves the parts' concatenation into as many vectors. Their number is a power of two."""
    for _ in range(len(parts).bit_length() - 1):
        pairs = list(zip(parts[::2], parts[1::2], strict=True))
        parts = [shuffle(code, a, b, range(odd, 2 * a.lanes, 2)) for odd in (0, 1) for a, b in pairs]
    return list(parts)
