"""Says where each Func of a pipeline with a DSP runs, and what crosses between the two. Nothing is run."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from farm.compiler.ir.algorithm import BufferParam
from farm.compiler.ir.expr import Expr
from farm.compiler.ir.kernel import KernelBuffer, stored_by
from farm.compiler.ir.offload import RemoteCall
from farm.compiler.ir.stmt import For, If, Stmt, each_of
from farm.compiler.lower.passes import Lowered
from farm.execute.arguments.calls import CallSpec, Valuation


def placement(lowered: Lowered, call: CallSpec) -> list[str]:
    """Gives sentences for one call. Each loop is taken to do throughout what its first iteration does."""
    ctx = lowered.ctx
    if not ctx.machine.dsp:
        return []
    routines = [each.routine for each in each_of(RemoteCall, lowered.body)]
    on_dsp, stored = {name for routine in routines for name in routine.funcs}, stored_by(lowered.body)
    on_host = {name for name in ctx.functions if name in stored or f"{name}.0" in stored}
    sides = {"the DSP": on_dsp - on_host, "the processor": on_host - on_dsp, "both": on_dsp & on_host}
    lines = [
        f"On {side}: {', '.join(sorted(own, key=ctx.position.__getitem__))}." for side, own in sides.items() if own
    ]
    value = Valuation(ctx.algorithm, call)
    arguments = {each.name for each in ctx.algorithm.arguments if isinstance(each, BufferParam)}

    def number(e: Expr) -> float | None:
        found = value.within({name: np.int64(0) for name in e.free}).number(e)
        return None if found is None else float(found)

    def crossing(made: RemoteCall, buffer: KernelBuffer) -> str:
        name = buffer.name
        count = math.prod(call.extents()[name]) if name in arguments else number(made.routine.sizes[name])
        size = "some" if count is None else f"{int(count) * buffer.type.bytes:,}"
        way = (
            "in" if not buffer.is_written else "out" if name in made.overwrites or name not in stored else "in and out"
        )
        return f"{size} byte{'s' * (size != '1')} of {name} {way}"

    def calls(stmt: Stmt, times: int) -> Iterator[str]:
        inner = stmt.children()
        if isinstance(stmt, RemoteCall):
            crossings = ", ".join(crossing(stmt, buffer) for buffer in stmt.routine.buffers)
            yield f"{times:,} call{'s' * (times != 1)} of the DSP for {stmt.routine.title}, with {crossings}."
        elif isinstance(stmt, For):
            inner, times = (stmt.body,), times * int((number(stmt.stop) or 1) - (number(stmt.start) or 0))
        elif isinstance(stmt, If) and not stmt.condition.free and (holds := number(stmt.condition)) is not None:
            inner = (stmt.then if holds else stmt.otherwise,)
        for each in inner:
            yield from calls(each, times)

    if not routines:
        return [*lines, "Nothing is offloaded to the DSP."]
    note = "An argument is copied once each way unless it is in shared memory. A Func between stages never is."
    return [*lines, *dict.fromkeys(calls(lowered.body, 1)), note]
