"""What tracer.c reports of one call."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

_BLOCK = struct.Struct("<7d3Q")
_PAGE, _LONGEST_INSTRUCTION = 4096, 15


class Block(NamedTuple):
    """Straight code, as qemu cuts it. The counts are those of the busiest core."""

    runs: float
    first_streamed: float
    first_scattered: float
    second_streamed: float
    second_scattered: float
    stored: float
    usual_share: float  # of its runs, which go on to `usual_next`
    start: int
    usual_next: int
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
        return Trace(loops, tasks, fetched, list(map(_whole, blocks)))


def _whole(block: Block) -> Block:
    """An x86 instruction that crosses a page starts the next block, but qemu leaves its first bytes in this one."""
    end, after = block.start + len(block.code), block.usual_next
    if block.start < after < end and -after % _PAGE < _LONGEST_INSTRUCTION and end <= after + -after % _PAGE:
        return block._replace(code=block.code[: after - block.start], instructions=block.instructions - 1)
    return block


class Stretch(NamedTuple):
    """Blocks that mostly run one after another. If the last leads back to the first, it is an innermost loop."""

    blocks: Sequence[Block]
    is_loop: bool

    @property
    def executed(self) -> float:
        return sum(block.runs * block.instructions for block in self.blocks)

    @property
    def entries(self) -> float:
        """Of a loop, which is left as often."""
        return sum(block.runs * (1 - block.usual_share) for block in self.blocks)


def stretches(blocks: Sequence[Block]) -> list[Stretch]:
    """The most executed come first. qemu cuts code at each branch and page, and where it is long."""
    blocks = sorted(blocks, key=lambda block: (block.start, block.runs))
    starting = {block.start: at for at, block in enumerate(blocks)}
    following: dict[int, int] = {}
    for at, block in enumerate(blocks):
        after = starting.get(block.usual_next)
        if after is not None and 2 * block.runs * block.usual_share > max(block.runs, blocks[after].runs):
            following[at] = after
    followers, left, found = set(following.values()), set(range(len(blocks))), []
    for head in sorted(left, key=lambda at: at in followers):  # once the paths are taken, only loops are left
        path, place = [], head
        while place in left:
            left.remove(place)
            path.append(blocks[place])
            place = following.get(place, -1)
        if path:
            found.append(Stretch(path, place == head))
    return sorted(found, key=lambda each: -each.executed)
