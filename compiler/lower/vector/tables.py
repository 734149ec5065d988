"""Computes once what is the same in every row, and turns the gathers of a resampling into shuffles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from farm.compiler.analysis.lanes import clamped_ramp, lane_count, lane_stride, periodic_ramps
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import DIVISIONS, ZERO, Expr, Op, const, counter_var, i32, load, make
from farm.compiler.ir.linear import join, split
from farm.compiler.ir.ranges import value_range
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, block, branch, check, is_vector_loop, rewrite, same
from farm.compiler.ir.types import I32, I64, U8, U16, Type
from farm.compiler.ir.walk import fold, nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.vector.channels import fused
from farm.compiler.lower.vector.lookups import Window, window_for

_MOST_VECTORS = 256  # of a table, for each step of the loop
_FEWEST_ROWS = 4
_LOWEST, _HIGHEST, _FARTHEST = map(i32, range(3))  # what is noted of a table of indices
_FIRST_NOTES = {_LOWEST: I32.max, _HIGHEST: I32.min, _FARTHEST: 0}


def tabulate_loops(nest: Stmt, ctx: Lowering) -> Stmt:
    """Hoists the costly vectors of a loop that `tabulate` names, if they read no memory, out of the loops around it.

        for y: for x: f[x, y] = g[int(0.7 * x), y]   ->   for x: t[x] = int(0.7 * x); for y: for x: f[x, y] = g[t[x], y]

    With a reach, each group of lanes loads one window and shuffles it. The tables tell whether the windows are wide
    enough, and if not the loop gathers. It expects loops that are not yet partitioned, so that clamps go into tables.
    It leaves alone a store under a guard that depends on the loop.
    """
    numbers = count()

    def visit(stmt: Stmt, around: tuple[_Enclosing, ...]) -> Stmt:
        if not isinstance(stmt, s.For):
            return stmt.map(same, lambda inner: visit(inner, around))
        if is_vector_loop(stmt):
            return stmt
        if stmt.table_reach is not None and stmt.kind is LoopKind.Serial:
            return _Tabulator(ctx, stmt, around, numbers).result()
        own = _Enclosing(stmt)
        loop = stmt.map(same, lambda inner: visit(inner, (*around, own)))
        return block([*own.before, loop, *own.after])

    return visit(nest, ())


@dataclass
class _Enclosing:
    """A loop, and the statements that make and free the tables which it does not change."""

    loop: s.For
    before: list[Stmt] = field(default_factory=list)
    after: list[Stmt] = field(default_factory=list)


@dataclass(frozen=True)
class _Table:
    name: str
    place: _Enclosing
    size: Expr
    index: Expr  # of the lane's element


def _is_costly(e: Expr, lane: Expr) -> bool:
    varying = nodes((e,), lambda each: lane.name in each.free)
    return any(each.type.is_float or each.op in DIVISIONS or each.op is Op.SHR for each in varying)


def _write(name: str, index: Expr, value: Expr) -> Stmt:
    return s.Store((s.Write(name, index, value),))


class _Tabulator:
    def __init__(self, ctx: Lowering, loop: s.For, around: Sequence[_Enclosing], numbers: Iterator[int]) -> None:
        self._ctx, self._around, self._numbers, self._reach = ctx, around, numbers, loop.table_reach
        self._loop = replace(loop, table_reach=None)
        self._tables: dict[tuple[Expr, Expr], _Table | None] = {}
        self._windows: dict[tuple[str, Window], tuple[Expr, Expr]] = {}  # the index, and whether it serves

    def result(self) -> Stmt:
        body = rewrite(self._loop.body, lambda stmt: fused(stmt, self._ctx, has_tables=True))
        shuffling = self._stmt(body, (), shuffles=bool(self._reach))
        if not any(self._tables.values()):
            return self._loop
        how = ", and resamples by shuffles" * bool(self._windows)
        self._ctx.applied[f"{self._loop.counter.name} takes what is the same in every row from tables{how}."] = None
        if not self._windows:
            return replace(self._loop, body=shuffling)
        gathering = self._stmt(body, (), shuffles=False)
        all_serve = arith.all_of(serves for _, serves in self._windows.values())
        return branch(all_serve, replace(self._loop, body=shuffling), replace(self._loop, body=gathering))

    def _stmt(self, stmt: Stmt, loops: tuple[s.For, ...], shuffles: bool) -> Stmt:
        counters = [self._loop.counter.name, *(each.counter.name for each in loops)]
        match stmt:
            case s.For() if stmt.start is ZERO and stmt.stop.op is Op.CONST and stmt.kind is not LoopKind.Parallel:
                return stmt.map(same, lambda inner: self._stmt(inner, (*loops, stmt), shuffles))
            case s.For():
                return stmt
            case s.If(condition) if not condition.free.isdisjoint(counters):
                return stmt  # a window may cover only what is read whatever the step
            case s.Store(writes) if any(map(is_vector_loop, loops)):
                memo: dict[Expr, Expr] = {}
                changed = (replace(each, value=self._value(each.value, loops, shuffles, memo)) for each in writes)
                return replace(stmt, writes=tuple(changed))
        return stmt.map(same, lambda inner: self._stmt(inner, loops, shuffles))

    def _value(self, root: Expr, loops: tuple[s.For, ...], shuffles: bool, memo: dict[Expr, Expr]) -> Expr:
        lane = next(filter(is_vector_loop, loops)).counter

        def table(e: Expr) -> _Table | None:
            return None if e.reads or e.type.is_bool or not _is_costly(e, lane) else self._table(e, loops)

        def operands(e: Expr) -> Sequence[Expr]:
            is_whole = lane.name not in e.free or (e.op is Op.LOAD and not e.args[0].reads) or table(e)
            return () if is_whole else e.args

        def combine(e: Expr, args: list[Expr]) -> Expr:
            if args or lane.name not in e.free:
                return arith.with_operands(e, args)
            if e.op is Op.LOAD:
                return load(e.type, e.name, self._index(e, loops, lane, shuffles))
            return load(e.type, found.name, found.index) if (found := table(e)) else e

        return fold(root, combine, memo, operands)

    def _index(self, read: Expr, loops: tuple[s.For, ...], lane: Expr, shuffles: bool) -> Expr:
        """Parts it into what a table holds and what is the same all over that table."""
        index = read.args[0]
        if lane_stride(index, lane) is not None or clamped_ramp(index, lane) or periodic_ramps(index, lane):
            return index
        (rest, constant), held = split(index), dict[Expr, int]()
        inner, moving = {each.counter.name for each in loops}, {self._loop.counter.name, lane.name}
        while found := [atom for atom in rest if not atom.free.isdisjoint(moving)]:
            held |= {atom: rest.pop(atom) for atom in found}
            moving |= inner & frozenset[str]().union(*[atom.free for atom in found])
        # A part of an index may overflow, but not the distance between two elements.
        origin = arith.Substitution(dict.fromkeys(moving, ZERO))(join(held, 0))
        if self._ctx.options.large_buffers or (table := self._table(arith.sub(join(held, 0), origin), loops)) is None:
            return index
        uniform = arith.add(join(rest, constant), origin)
        stride = max(abs(factor) for atom, factor in held.items() if lane.name in atom.free)
        channels = max(each.channels for each in loops)
        shape = read.type.bytes, lane_count(lane), self._reach or 0, stride, channels
        if shuffles and not read.type.is_bool and (window := window_for(self._ctx.machine, *shape)):
            return arith.add(self._windowed(table, window, lane, read.type), uniform)
        return arith.add(load(I32, table.name, table.index), uniform)

    def _table(self, e: Expr, loops: tuple[s.For, ...]) -> _Table | None:
        vector = next(filter(is_vector_loop, loops))
        if (key := (e, vector.counter)) not in self._tables:
            self._tables[key] = self._new_table(e, [each for each in loops if each is not vector], vector)
        return self._tables[key]

    def _new_table(self, e: Expr, others: list[s.For], vector: s.For) -> _Table | None:
        loop, needed = self._loop, e.free | self._loop.stop.free
        depth = max((at + 1 for at, each in enumerate(self._around) if each.loop.counter.name in needed), default=0)
        rows = math.prod(value_range(each.loop.counter)[1] + 1 for each in self._around[depth:])
        used = [each for each in others if each.counter.name in e.free]
        vectors = math.prod(each.stop.value for each in used)
        if rows < _FEWEST_ROWS or loop.counter.name not in e.free or loop.start is not ZERO or vectors > _MOST_VECTORS:
            return None
        index = loop.counter
        for each in (*used, vector):
            index = arith.add(arith.mul(index, each.stop), each.counter)

        size = arith.mul(arith.cast(I64, arith.maximum(loop.stop, 0)), vectors * vector.stop.value)
        table = _Table(f"{loop.counter.name}.table{next(self._numbers)}", self._around[depth], size, index)
        text = f"A table for {loop.counter.name} exceeds the maximum size of {I32.max} bytes"
        table.place.before.append(check(arith.le(size, I32.max // 8), s.Failure.ALLOCATION_TOO_LARGE, text))
        self._allocate(table, table.name, e.type, size)
        fill = s.For(vector.counter, vector.stop, _write(table.name, index, e), LoopKind.Vectorized)
        for each in reversed((loop, *used)):
            fill = s.For(each.counter, each.stop, fill)
        table.place.before.append(fill)
        return table

    @staticmethod
    def _allocate(table: _Table, name: str, type_: Type, size: Expr) -> None:
        table.place.before.append(s.Allocate(name, type_, size))
        table.place.after.append(s.Free(name))

    def _windowed(self, table: _Table, window: Window, lane: Expr, element: Type) -> Expr:
        """Adds tables of where each group's window starts, and of each lane's place in it.

        A window starts at its group's least element, or sooner if it would then end past all that the row reads.
        """
        if (key := (table.name, window)) in self._windows:
            return self._windows[key][0]
        stem, type_ = f"{table.name}.{len(self._windows)}", {1: U8, 2: U16, 4: I32}[element.bytes]
        starts, places, notes = f"{stem}.starts", f"{stem}.places", f"{stem}.notes"
        groups = arith.div(table.size, window.group)
        self._allocate(table, starts, I32, groups)
        self._allocate(table, places, type_, table.size)
        self._allocate(table, notes, I32, const(I64, 3))
        group, member = counter_var(f"{stem}.group", 1 << 31), counter_var(f"{stem}.member", window.group)
        at = arith.add(arith.mul(group, window.group), member)
        own, start = load(I32, table.name, at), load(I32, starts, group)
        lowest, highest, farthest = (load(I32, notes, each) for each in (_LOWEST, _HIGHEST, _FARTHEST))

        def each_group(first: Stmt, *steps: Stmt) -> Stmt:
            members = s.For(member, i32(window.group), block(steps))
            return s.For(group, arith.cast(I32, groups), block([first, members]))

        last_start = arith.sub(highest, window.entries - 1)
        table.place.before += [
            *(_write(notes, note, const(I32, value)) for note, value in _FIRST_NOTES.items()),
            each_group(
                _write(starts, group, const(I32, I32.max)),
                _write(starts, group, arith.minimum(start, own)),
                _write(notes, _LOWEST, arith.minimum(lowest, own)),
                _write(notes, _HIGHEST, arith.maximum(highest, own)),
            ),
            each_group(
                _write(starts, group, arith.minimum(start, last_start)),
                _write(places, at, arith.cast(type_, arith.sub(own, start))),
                _write(notes, _FARTHEST, arith.maximum(farthest, arith.sub(own, start))),
            ),
        ]
        first = arith.add(arith.div(arith.sub(table.index, lane), window.group), arith.div(lane, window.group))
        parts = load(I32, starts, first), arith.cast(I32, load(type_, places, table.index))
        serves = arith.both(arith.lt(farthest, window.entries), arith.le(lowest, last_start))
        self._windows[key] = make(Op.WINDOWED, I32, parts, ints=(window.group, window.entries)), serves
        return self._windows[key][0]
