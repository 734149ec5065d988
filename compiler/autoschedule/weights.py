"""The cost model's constants. Most are in cycles.

`python -m benchmarks fit` found them, but for `stream`, `scalar_node`, `memory` and `memory_restart`, set by hand.
"""

from __future__ import annotations

from typing import NamedTuple


class Weights(NamedTuple):
    # Factors on the cycles that `summaries` gives each operation.
    integer_op: float = 0.83
    float_op: float = 0.67
    scalar_op: float = 0.88  # in a loop that has no vectors
    wide_op: float = 2.4  # on registers of 64 bytes, which fewer ports serve

    # For one register.
    load: float = 0.59
    store: float = 0.52
    scalar_load: float = 0.56
    shuffle: float = 0.48
    zip: float = 0.75  # each step of a transpose
    scan_step: float = 0.8
    spill: float = 4.5
    collision: float = 2.7  # a step of a long walk down the columns of a wide buffer
    stream: float = 2.5  # a load from one more row of a wide buffer than the first cache can follow
    unaligned: float = 0.5  # more of a load, if every one crosses from one line to the next

    # For one lane.
    gather: float = 1.4
    scatter: float = 4.7
    table: float = 0.15
    row_load: float = 0.98  # of a transpose

    window: float = 0.49  # each instruction that shuffles a resampling's windows
    scalar_node: float = 0.4  # the least that each node of a scalar loop's body takes
    loop: float = 0.5
    row: float = 4.2
    clamp: float = 1.4  # each clamped load of a row
    summing_lanes: float = 10.0
    latency: float = 3.6  # of a float sum
    memory_latency: float = 11.0
    running_steps: float = 4.0  # the terms that a running sum costs as much as
    production: float = 9.1  # to work out a Func's region
    allocation: float = 30.0

    # Factors.
    unhidden: float = 0.46  # of the lesser of loads and arithmetic, which partly overlap
    exposed: float = 1.0  # likewise, of the lesser of those and the cache misses
    in_memory: float = 1.9  # sums that have a place in memory stay in registers only if LLVM can prove that they may
    border: float = 0.88  # more of a block that meets a clamp or a guard
    scattered: float = 1.6  # bytes fetched for each one that is read at a computed place
    memory: float = 1.3  # on the machine's `memory_cycles`

    # To fetch a byte that the first cache lacks, and one that the second lacks.
    first_byte: float = 0.022
    second_byte: float = 0.089
    # The bytes that each separate run of memory costs besides, as the prefetcher starts again.
    first_restart: float = 77.0
    memory_restart: float = 2000.0
    second_restart: float = 330.0
