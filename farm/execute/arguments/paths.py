"""Finds the paths through a pipeline's lowered code, and which of them a call takes. Nothing is run.

Each loop is followed at a few of its iterations, so a path that is said to be taken certainly is.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from farm.compiler.analysis.loop_order import stage_name
from farm.compiler.errors import Location
from farm.compiler.ir import arith
from farm.compiler.ir.expr import EFFECTS, FALSE, Expr, Op, i32
from farm.compiler.ir.kernel import OnDevice
from farm.compiler.ir.offload import RemoteCall
from farm.compiler.ir.schedule import LoopKind, Schedule, StageSchedule
from farm.compiler.ir.stmt import NOTHING, Allocate, Assert, Failure, For, If, Produce, Stmt, Store
from farm.compiler.ir.types import U8
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.storage.streaming import PIECE_BYTES
from farm.execute.arguments.calls import CallSpec, Valuation, arguments_in

_MOST_ITERATIONS = 200  # of a nest, that are followed at once

_Kind = Literal["branch", "streaming", "switch", "loop"]


@dataclass(frozen=True, eq=False)
class CodePath:
    """A `branch` is one that the user asked for, and `streaming` stores bypass the cache: both must be run.

    A `switch` is any other choice that the arguments alone make, and a `loop` is a part of a loop.
    """

    kind: _Kind
    guards: tuple[Expr, ...]  # the conditions on the arguments that lead to it
    title: str = ""
    where: Location | None = None

    def __str__(self) -> str:
        return f"{self.title} at {self.where}" if self.where else self.title


@dataclass(frozen=True)
class FailedAssert:
    """A check that a call fails. It would pass if `remedy` held of the arguments."""

    code: Failure
    message: str
    remedy: Expr


@dataclass
class Trace:
    taken: set[CodePath] = field(default_factory=set)
    refusal: FailedAssert | None = None
    operations: float = 0  # on single elements, roughly
    instructions: float = 0  # the same, counting those on a whole register as one
    heap_bytes: float = 0  # of all the Funcs' storage


@dataclass
class _Node:
    """A body of statements, reduced to its control flow."""

    path: CodePath | None = None
    operations: int = 0
    checks: list[Assert] = field(default_factory=list)
    allocations: list[Allocate] = field(default_factory=list)
    branches: list[tuple[Expr, _Node]] = field(default_factory=list)
    loops: list[_Loop] = field(default_factory=list)


@dataclass
class _Loop:
    stmt: For
    body: _Node
    interior: _Node | None
    repeats: CodePath  # it has several iterations, and so several tasks if it is parallel
    streams: CodePath | None


@dataclass(frozen=True)
class _Iterations:
    """Some iterations of the loops around a statement. Each stands for `weight` of them."""

    counters: Mapping[str, NDArray[Any]]
    weight: NDArray[Any]
    lanes: int = 1

    def only(self, rows: NDArray[Any]) -> _Iterations:
        counters = {name: values[rows] for name, values in self.counters.items()}
        return _Iterations(counters, self.weight[rows], self.lanes)


class Paths:
    """Lists the paths through a flattened `body`, and traces calls. The `schedule` is as the user wrote it."""

    def __init__(self, program: Lowering, schedule: Schedule, body: Stmt) -> None:
        self._program, self._schedule = program, schedule
        self.all: list[CodePath] = []
        self._shared: dict[tuple[tuple[Expr, ...], str], CodePath] = {}
        self._root = _Node()
        if program.options.shapes and isinstance(body, If):
            fast = self._once("branch", (body.condition,), "the fast path for `shapes`")
            self._root.branches.append((body.condition, _Node(fast)))
        self._add(self._root, body, (), "")

    def trace(self, call: CallSpec) -> Trace:
        tracer = _Tracer(self._program, call)
        tracer.follow(self._root, _Iterations({}, np.ones(1)), tracer.value, (), True)
        return tracer.trace

    def _path(self, kind: _Kind, guards: tuple[Expr, ...], title: str = "", where: Location | None = None) -> CodePath:
        self.all.append(CodePath(kind, guards, title, where))
        return self.all[-1]

    def _once(self, kind: _Kind, guards: tuple[Expr, ...], title: str, where: Location | None = None) -> CodePath:
        """Gives the same path for each copy that a loop's interior and border make of it."""
        if (guards, title) not in self._shared:
            self._shared[guards, title] = self._path(kind, guards, title, where)
        return self._shared[guards, title]

    def _add(self, node: _Node, stmt: Stmt, guards: tuple[Expr, ...], func: str) -> None:
        inner = stmt.children()
        match stmt:
            case Produce():
                func = stmt.func
                for index, stage in enumerate(self._schedule.of(func).stages):
                    for conditions, title, where in _branches(stage, stage_name(func, index)):
                        conditions = tuple(map(self._program.normalise, conditions))
                        path = self._once("branch", (*guards, *conditions), title, where)
                        node.branches.append((arith.all_of(conditions), _Node(path)))
            case If():
                inner = ()
                for condition, arm in ((stmt.condition, stmt.then), (arith.invert(stmt.condition), stmt.otherwise)):
                    is_switch = self._is_of_arguments(condition)
                    if is_switch or arm is not NOTHING:
                        within = (*guards, condition) if is_switch else guards
                        path = self._path("switch" if is_switch else "loop", within, f"a branch of {func}")
                        node.branches.append((condition, self._node(path, arm, func)))
            case For():
                inner = ()
                body = self._node(self._path("loop", guards), stmt.body, func)
                interior = self._node(self._path("loop", guards), stmt.interior.body, func) if stmt.interior else None
                streams = None
                if stmt.streaming:
                    large = filter(self._is_of_arguments, arith.conjuncts(stmt.streaming.condition))
                    streams = self._once("streaming", (*guards, *large), f"the stores of {func} that bypass the cache")
                node.loops.append(_Loop(stmt, body, interior, self._path("loop", guards), streams))
            case Assert():
                node.checks.append(stmt)
            case Allocate():
                node.allocations.append(stmt)
            case OnDevice(name, _, size, is_shared=True):
                node.allocations.append(Allocate(name, U8, size))
            case RemoteCall():
                inner = (stmt.inlined(),)
            case Store():
                self._add_store(node, stmt, guards)
        for each in inner:
            self._add(node, each, guards, func)

    def _node(self, path: CodePath, body: Stmt, func: str) -> _Node:
        node = _Node(path)
        self._add(node, body, path.guards, func)
        return node

    def _add_store(self, node: _Node, store: Store, guards: tuple[Expr, ...]) -> None:
        values = [write.value for write in store.writes]
        node.operations += 1 + sum(1 for _ in nodes(values, lambda e: e.reads))
        for e in nodes(values):
            if e.op is Op.REQUIRE and self._is_of_arguments(e.args[1]):
                node.checks.append(Assert(e.args[1], Failure.REQUIREMENT, e.args[2:]))
            elif e.op is Op.SELECT and (e.free or e.reads) and _is_of_scalars(e.args[0]):
                for condition in (e.args[0], arith.invert(e.args[0])):
                    node.branches.append((condition, _Node(self._once("switch", (*guards, condition), "a select"))))

    def _is_of_arguments(self, e: Expr) -> bool:
        return not e.free and EFFECTS not in e.reads and all(name in self._program.input_buffers for name in e.reads)


def _is_of_scalars(e: Expr) -> bool:
    return not e.free and not e.reads and any(argument.op is Op.PARAM for argument in arguments_in([e]))


def _branches(stage: StageSchedule, name: str) -> Iterator[tuple[tuple[Expr, ...], str, Location | None]]:
    """Gives the conditions, title and source line of each schedule that a stage may run with."""
    unmet: tuple[Expr, ...] = ()
    for special in stage.specializations:
        if special.failure is not None:
            return
        title = f"{name}.specialize({repr(special.condition).removeprefix('(').removesuffix(')')})"
        for conditions, inner, where in list(_branches(special.schedule, title)) or [((), title, special.where)]:
            yield (*unmet, special.condition, *conditions), inner, where
        unmet += (arith.invert(special.condition),)
    if unmet:
        yield unmet, f"{name} where no further specialization applies", stage.specializations[-1].where


def failure_of(check: Assert, value: Valuation, remedy: Expr) -> FailedAssert:
    parts = (value(part) for part in check.message)
    return FailedAssert(check.code, "".join("?" if part is None else str(np.ravel(part)[0]) for part in parts), remedy)


class _Tracer:
    def __init__(self, program: Lowering, call: CallSpec) -> None:
        self.trace, self.value = Trace(), Valuation(program.algorithm, call)
        self.register_lanes = max(1, program.machine.vector_bytes // 4)

    def follow(self, node: _Node, at: _Iterations, value: Valuation, guards: tuple[Expr, ...], is_sure: bool) -> None:
        """Adds a body's paths and costs to the trace. `is_sure` is false below a condition on unknown data."""
        trace, count = self.trace, float(at.weight.sum())
        if node.path and is_sure:
            trace.taken.add(node.path)
        trace.operations += node.operations * count
        trace.instructions += node.operations * count / min(at.lanes, self.register_lanes)
        for allocation in node.allocations:
            if (size := self._rows(allocation.size, at, value)) is not None:
                trace.heap_bytes += float(size.max()) * allocation.type.bytes
        for check in node.checks if is_sure else ():
            holds = None if trace.refusal else self._rows(check.condition, at, value)
            if holds is not None and not holds.all():
                self._refuse(check, at.only(np.argmin(holds, keepdims=True)), guards)
        for condition, inner in node.branches:
            within = guards if condition.free or condition.reads else (*guards, condition)
            if (holds := self._rows(condition, at, value)) is None or holds.all():
                self.follow(inner, at, value, within, is_sure and holds is not None)
            elif holds.any():
                self._enter(inner, at.only(holds), within, is_sure)
        for loop in node.loops:
            self._follow_loop(loop, at, value, guards, is_sure)

    def _refuse(self, check: Assert, at: _Iterations, guards: tuple[Expr, ...]) -> None:
        there = arith.Substitution({name: i32(int(values[0])) for name, values in at.counters.items()})
        holds = there(check.condition)
        remedy = arith.either(holds, arith.invert(arith.all_of(guards))) if holds is FALSE else holds
        self.trace.refusal = failure_of(check, self.value.within(at.counters), remedy)

    def _rows(self, e: Expr, at: _Iterations, value: Valuation) -> NDArray[Any] | None:
        found = value(e)
        return None if found is None else np.broadcast_to(found, at.weight.shape)

    def _enter(self, node: _Node, at: _Iterations, guards: tuple[Expr, ...], is_sure: bool) -> None:
        self.follow(node, at, self.value.within(at.counters), guards, is_sure)

    def _follow_loop(
        self, loop: _Loop, at: _Iterations, value: Valuation, guards: tuple[Expr, ...], is_sure: bool
    ) -> None:
        stmt = loop.stmt
        limits = [each for e in stmt.exprs() if (each := self._rows(e, at, value)) is not None]
        if len(limits) < len(stmt.exprs()):
            self.follow(loop.body, at, value, guards, False)
            return
        start, stop = limits[:2]
        if is_sure and (stop - start > 1).any():
            self.trace.taken.add(loop.repeats)
        if stmt.interior and loop.interior:
            first, past = limits[2:]
            is_empty = first >= past
            first, past = np.where(is_empty, stop, first), np.where(is_empty, stop, past)
            parts = [
                (loop.interior, [(first, past)], stmt.interior.step),
                (loop.body, [(start, first), (past, stop)], 1),
            ]
        else:
            first, past = start, stop
            parts = [(loop.body, [(start, stop)], 1)]
        if loop.streams and is_sure and self._streams(stmt, at, value, first < past):
            self.trace.taken.add(loop.streams)
        for node, ranges, step in parts:
            if (inner := _sampled(stmt, at, ranges, step, node)).weight.size:
                self._enter(node, inner, guards, is_sure)

    def _streams(self, loop: For, at: _Iterations, value: Valuation, runs: NDArray[Any]) -> bool:
        """Says whether some iteration bypasses the cache if the buffers are aligned, as in one call of each run."""
        assert loop.streaming
        for e, size in ((loop.streaming.condition, 0), *((s.args[0], s.type.bytes) for s in loop.streaming.starts)):
            if (found := self._rows(e, at, value)) is None:
                return False
            runs = runs & (found * size % PIECE_BYTES == 0 if size else found)
        return bool(runs.any())


def _sampled(
    loop: For, at: _Iterations, ranges: list[tuple[NDArray[Any], NDArray[Any]]], step: int, body: _Node
) -> _Iterations:
    """Picks the first, middle and last iteration of each range, for each iteration of the loops around."""
    rows, counters, weights = [], [], []
    for start, stop in ranges:
        count = np.maximum(-((start - stop) // step), 0)
        is_plain = not (body.checks or body.allocations or body.branches or body.loops)
        picks = [(count * 0, 0)] if is_plain else [(count * 0, 0), (count - 1, 1), (count // 2, 2)]
        for pick, least in picks:
            (chosen,) = np.nonzero(count > least)
            rows.append(chosen)
            counters.append((start + pick * step)[chosen])
            weights.append((at.weight * count / np.clip(count, 1, len(picks)))[chosen])
    row, counter, weight = map(np.concatenate, (rows, counters, weights))
    if row.size > _MOST_ITERATIONS:
        kept = np.linspace(0, row.size - 1, _MOST_ITERATIONS).astype(int)
        row, counter, weight = row[kept], counter[kept], weight[kept] * (weight.sum() / weight[kept].sum())
    lanes = at.lanes * (loop.stop.value if loop.kind is LoopKind.Vectorized and loop.stop.op is Op.CONST else 1)
    return _Iterations({**at.only(row).counters, loop.counter.name: counter}, weight, max(lanes, 1))
