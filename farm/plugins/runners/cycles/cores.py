"""What LLVM's model of a core leaves out: its caches, and what a miss costs."""

from __future__ import annotations

import re
from typing import NamedTuple


class Core(NamedTuple):
    """Costs are in cycles for each line of 64 bytes."""

    first: tuple[int, int]  # a cache's bytes and ways
    second: tuple[int, int]
    streams: int  # that its prefetcher follows at once
    is_in_order: bool
    first_streamed: float  # a miss of the first cache that the second answers
    first_scattered: float
    second_streamed: float
    second_scattered: float
    stored: float  # more, if the line must be written back
    shared_fetch: float  # of the memory that all the cores share


# Set by hand, and then moved halfway to a fit to timings of an Ice Lake server.
_SERVER = Core((48 << 10, 12), (1280 << 10, 20), 32, False, 2.4, 2, 8, 17, 3.5, 2)
# The sizes are usual ones, and the costs are not measured. Nothing hides a miss from a core that runs in order.
_BIG = Core((64 << 10, 4), (512 << 10, 8), 16, False, 2.4, 3, 10, 30, 4, 8)
_LITTLE = Core((32 << 10, 4), (128 << 10, 4), 4, True, 4, 9, 20, 120, 8, 10)
_BY_NAME = {
    r"cortex-(a7|a8|a9|a3[45]|a5[35]|a5[12]0)": _LITTLE,
    r"cortex-a(15|57|72|73)": _BIG._replace(first=(32 << 10, 2), streams=8),
    r"cortex-x.*|neoverse-.*": _BIG._replace(second=(1 << 20, 8)),
    r"apple-.*|oryon-.*": _BIG._replace(first=(128 << 10, 8), second=(3 << 20, 12), shared_fetch=3),
    r"haswell|broadwell|skylake|znver[1-3]": _SERVER._replace(first=(32 << 10, 8), second=(256 << 10, 8)),
}
USUAL = {("arm", 64): "cortex-a710", ("arm", 32): "cortex-a57", ("x86", 64): "icelake-server"}


def core_named(name: str, arch: str) -> Core:
    found = (core for pattern, core in _BY_NAME.items() if re.fullmatch(pattern, name))
    return next(found, _SERVER if arch == "x86" else _BIG)
