"""What the passes share: the pipeline in its normal form, and what they learn on the way."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from farm.compiler.analysis.intervals import Box, span_of
from farm.compiler.errors import Location
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Function
from farm.compiler.ir.expr import Expr, Op, buffer_field
from farm.compiler.ir.schedule import INLINE, ROOT, Level, Schedule
from farm.compiler.ir.stmt import ExprMap
from farm.compiler.ir.types import Type
from farm.compiler.machine import Machine
from farm.compiler.options import Options


@dataclass
class Lowering:
    """One pipeline on its way through the passes: what was asked for, and what they have learnt of it."""

    algorithm: Algorithm
    schedule: Schedule
    machine: Machine
    options: Options
    normalise: ExprMap  # for any expression of the algorithm or the schedule
    functions: dict[str, Function]  # as the rewrites have left them, producers first
    remarks: dict[str, None] = dataclasses.field(default_factory=dict)
    applied: dict[str, None] = dataclasses.field(default_factory=dict)  # transformations, in words for the user
    touched: dict[str, Box] = dataclasses.field(default_factory=dict)  # of each input and output buffer that is used
    touched_if: dict[str, Expr] = dataclasses.field(default_factory=dict)  # where that is not in every call
    # For some Funcs, what is negative in a call where the limits of their coordinates overflow.
    margins: dict[str, Expr] = dataclasses.field(default_factory=dict)
    recomputed: set[str] = dataclasses.field(
        default_factory=set
    )  # the Funcs whose last tile, or border, may repeat points
    overread: set[str] = dataclasses.field(default_factory=set)  # the Funcs that a rounded-up reduction reads
    scans: set[str] = dataclasses.field(default_factory=set)  # counters of vectorised loops whose lanes have an order
    first_rows: dict[str, Expr] = dataclasses.field(default_factory=dict)  # by counter, for `fuse_stage_rows`

    def on_dsp(self) -> Lowering:
        """Gives the context for offloaded code. What is learnt in either is known to both."""
        assert self.machine.dsp
        options = dataclasses.replace(self.options, profile="")
        return dataclasses.replace(self, machine=self.machine.dsp.machine, options=options)

    def remark(self, text: str) -> None:
        """Tells the user of something that costs speed."""
        self.remarks[text] = None

    @cached_property
    def outputs(self) -> dict[str, tuple[BufferParam, ...]]:
        return {output.func: output.buffers for output in self.algorithm.outputs}

    @property
    def input_buffers(self) -> dict[str, BufferParam]:
        return self.algorithm.input_buffers

    def types_of(self, name: str) -> tuple[Type, ...]:
        """Gives the element types of a Func or an input buffer."""
        return self.functions[name].types if name in self.functions else (self.input_buffers[name].type,)

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.functions)}

    @cached_property
    def window_feeders(self) -> set[str]:
        """The Funcs, computed within a loop, that a sliding Func depends on. The sizes in their schedules may grow.

        The first iteration fills the whole window, and so needs more of them than any other. Halide spreads that work
        over extra iterations, so a size that was chosen for it leaves no room.
        """
        found: set[str] = set()
        for name, function in reversed(self.functions.items()):
            if name in found or self.schedule.of(name).is_stored_outside:
                found |= function.callees() & self.functions.keys()
        return {name for name in found if self.compute_level(name) != ROOT}

    def compute_level(self, func: str) -> Level:
        if func in self.outputs:
            return ROOT
        level = self.schedule.of(func).compute
        return ROOT if level == INLINE and self.algorithm.by_name[func].extern else level

    def is_profiled(self, func: str) -> bool:
        """Tells whether the profiler tells it apart. An inlined Func counts as part of its consumer."""
        return bool(self.options.profile) and func in self.functions and self.compute_level(func) != INLINE

    def where(self, func: str) -> Location | None:
        return self.functions[func].where if func in self.functions else None

    def field(self, op: Op, buffer: str, dim: int) -> Expr:
        return self.normalise(buffer_field(op, buffer, dim))

    def box_of(self, buffer: BufferParam) -> Box:
        return tuple(
            span_of(self.field(Op.BUFFER_MIN, buffer.name, dim), self.field(Op.BUFFER_EXTENT, buffer.name, dim))
            for dim in range(len(buffer.dims))
        )
