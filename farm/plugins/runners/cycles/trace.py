"""What tracer.c reports of one call."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

_BLOCK = struct.Struct("<7d3Q")


class Block(NamedTuple):
    """Straight code, as qemu cuts it. The counts are those of the busiest core."""

    runs: float
    entries: float  # the runs that came from earlier in the code
    first_streamed: float
    first_scattered: float
    second_streamed: float
    second_scattered: float
    stored: float
    start: int
    latch: int
    instructions: int
    code: bytes


class Trace(NamedTuple):
    loops: float  # parallel ones
    tasks: float
    fetched: float  # lines, by all the cores
    blocks: Sequence[Block]

    @staticmethod
    def read(records: Sequence[memoryview]) -> Trace:
        blocks = [Block(*_BLOCK.unpack_from(each), bytes(each[_BLOCK.size :])) for each in records[1:]]  # type: ignore[call-arg]
        loops, tasks, fetched = struct.unpack("<3d", records[0])
        return Trace(loops, tasks, fetched, blocks)


class Stretch(NamedTuple):
    """One block, or all those of an innermost loop."""

    blocks: Sequence[Block]
    is_loop: bool

    @property
    def executed(self) -> float:
        return sum(block.runs * block.instructions for block in self.blocks)


def stretches(blocks: Sequence[Block]) -> list[Stretch]:
    """The most executed come first. qemu cuts a loop's body at each branch and page, and where it is long."""
    left, found = {block.start: block for block in sorted(blocks, key=lambda block: block.runs)}, []
    for head in sorted(left.values(), key=lambda block: block.entries - block.runs):
        body = [head]
        while body[-1].start < head.latch and (after := left.get(body[-1].start + len(body[-1].code))):
            if after.runs < head.runs / 2:
                break
            body.append(after)
        if head.start in left and head.entries < head.runs and body[-1].start == head.latch:
            found.append(Stretch([left.pop(block.start) for block in body], True))
    taken = {id(block) for each in found for block in each.blocks}
    found += [Stretch([block], False) for block in blocks if id(block) not in taken]
    return sorted(found, key=lambda each: -each.executed)
