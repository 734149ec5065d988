"""Finds what in a schedule costs speed, for the warnings of `farm explain`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from farm.compiler.analysis.lanes import clamped_ramp, lane_pattern, lane_stride, periodic_ramps
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.offload import RemoteCall
from farm.compiler.ir.schedule import INLINE, LoopKind
from farm.compiler.ir.stmt import For, If, Produce, Stmt, Store, each_expr
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.passes import Lowered
from farm.execute.arguments.calls import CallSpec
from farm.measure.work import WorkEstimate

_WORTH_A_WORD = 0.02  # of all the stores
_WORTH_THREADS, _SERIAL_SHARE = 100_000, 0.2  # stores
_LEAST_REPETITION, _LEAST_WASTE = 2, 4  # times over, and operations for each point
_LONGEST_SHUFFLED_STRIDE = 4
_MATHS_COST = 10


@dataclass(frozen=True)
class Advice:
    kind: str  # scalar, gather, recomputation, sliding, serial or remark
    func: str | None
    where: str | None  # the Func's definition, as file:line
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


def advise(lowered: Lowered, nest: Stmt, call: CallSpec) -> list[Advice]:
    """Takes the `nest` as it was before any pass, and works out shares and repetitions for that call."""
    program = lowered.ctx
    work = WorkEstimate(program, nest, call)
    found = [*_scalar_loops(work), *_gathers(lowered), *_recomputation(work), *_serial_work(work)]
    for remark in program.remarks:
        subject = remark.partition(" ")[0]
        kind = "sliding" if " does not slide" in remark else "remark"
        found.append(_advice(program, kind, subject if subject in program.functions else None, remark))
    return list(dict.fromkeys(found))


def _advice(program: Lowering, kind: str, func: str | None, message: str) -> Advice:
    where = program.algorithm.by_name[func].where if func else None
    return Advice(kind, func, str(where) if where else None, message)


def _scalar_loops(work: WorkEstimate) -> Iterator[Advice]:
    total = work.total_stores
    for name, runs in work.stores_outside((LoopKind.Vectorized, LoopKind.GPUBlock)).items():
        if runs > max(1, _WORTH_A_WORD * total) and work.program.machine.vector_bytes:
            fix = "its consumer" if work.program.compute_level(name) == INLINE else "it"
            message = f"{name} has a scalar inner loop, with {runs / total:.0%} of the stores. Vectorize {fix}."
            yield _advice(work.program, "scalar", name, message)


def _is_scattered(index: Expr, lane: Expr) -> bool:
    if (step := lane_stride(index, lane)) is not None:
        return abs(step) > _LONGEST_SHUFFLED_STRIDE
    return not (
        clamped_ramp(index, lane) or periodic_ramps(index, lane) or lane_pattern(index, lane) or _is_windowed([index])
    )


def _is_windowed(exprs: Iterable[Expr]) -> bool:
    return any(e.op is Op.WINDOWED for e in nodes(exprs, lambda e: e.reads))


def _gathers(lowered: Lowered) -> Iterator[Advice]:
    """Looks only in the interiors of loops, since a border may do anything."""
    pending: list[tuple[Stmt, str | None, Expr | None]] = [(lowered.body, None, None)]
    while pending:
        stmt, func, lane = pending.pop()
        inner = stmt.children()
        if isinstance(stmt, Produce):
            func = stmt.func
        elif isinstance(stmt, RemoteCall):
            inner = (stmt.routine.body,)
        elif isinstance(stmt, If) and stmt.condition.reads and _is_windowed(each_expr(stmt.then)):
            inner = (stmt.then,)  # the other branch is for scales far from the estimate
        elif isinstance(stmt, For):
            lane = stmt.counter if stmt.kind is LoopKind.Vectorized else None if stmt.over_lanes else lane
            inner = (stmt.interior.body,) if stmt.interior else inner
        elif isinstance(stmt, Store) and lane is not None:
            for load in nodes(stmt.exprs(), lambda e: e.reads):
                if load.op is Op.LOAD and _is_scattered(load.args[0], lane):
                    is_computed = any(e.reads or e.type.is_float for e in nodes(load.args))
                    cause = "Their places are computed." if is_computed else "Vectorize along its dense dimension."
                    message = f"{func} gathers from {load.name}: a vector's lanes are not neighbours there. {cause}"
                    yield _advice(lowered.ctx, "gather", func, message)
        pending += [(each, func, lane) for each in reversed(inner)]


def _cost(function: Function) -> int:
    """Counts a Func's own operations on data, for one point. Arithmetic on coordinates is nearly free."""
    values = [value for stage in function.stages for value in stage.values]
    own = nodes(values, lambda e: e.op is not Op.CALL and e.args and (e.reads or e.type.is_float))
    return sum(_MATHS_COST if e.op is Op.MATH else 1 for e in own if e.op not in (Op.CAST, Op.LIKELY, Op.SELECT))


def _recomputation(work: WorkEstimate) -> Iterator[Advice]:
    program = work.program
    for name, times in reversed(work.repetitions().items()):
        is_inlined = program.compute_level(name) == INLINE
        cost = _cost(program.algorithm.by_name[name]) + (0 if is_inlined else 2)  # for a store and a load
        if times >= _LEAST_REPETITION and (times - 1) * cost >= _LEAST_WASTE:
            fix = "It is inlined: give it a compute_at." if is_inlined else "Compute or store it further out."
            message = f"Each point of {name} is computed up to {times:,.0f} times. {fix}"
            yield _advice(program, "recomputation", name, message)


def _serial_work(work: WorkEstimate) -> Iterator[Advice]:
    total, serial = work.total_stores, work.stores_outside((LoopKind.Parallel, LoopKind.GPUBlock))
    if total < _WORTH_THREADS or not work.program.machine.atomics:
        return
    if serial.total() == total:
        output = work.program.algorithm.outputs[0].func
        yield _advice(work.program, "serial", output, "No loop is parallel, so one core does all the work.")
        return
    for name, runs in serial.items():
        if runs > _SERIAL_SHARE * total:
            message = f"{name} is outside every parallel loop, with {runs / total:.0%} of the stores."
            yield _advice(work.program, "serial", name, message)
