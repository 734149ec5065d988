"""Replaces Funcs with buffers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from farm.compiler.analysis.footprint import MARGIN, Footprint, Footprints, accesses_in
from farm.compiler.analysis.intervals import Bounds
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import Expr, Op, TraceEvent, make
from farm.compiler.ir.kernel import is_cooperative
from farm.compiler.ir.offload import OnDsp
from farm.compiler.ir.stmt import NOTHING, Stmt, block, each_stmt, is_vector_loop, statements
from farm.compiler.ir.walk import data_operands, fold
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.loops.fuse_rows import note_rows
from farm.compiler.lower.nest.tracing import event
from farm.compiler.lower.storage.layout import (
    Allocation,
    Owner,
    StorageLayout,
    allocation,
    given_layout,
    zeroed_margins,
)

_HINTS = (Op.AT_MOST, Op.AT_LEAST, Op.PROMISE_CLAMPED)
_MOST_IN_REGISTERS = 1024  # elements


def flatten_storage(nest: Stmt, ctx: Lowering) -> Stmt:
    """Gives each Func its memory, from just before its first use to just after its last, and numbers the elements.

        realize f: f(x, y) = ...   ->   allocate f[w * h]; f[(x - x0) + (y - y0) * w] = ...; free f

    It expects the nest from `build_nest`. It leaves no Realize, Provide, CALL or UNDEF, nor the hints that bounds
    inference needed, and notes in `touched` what is used of each argument.
    """
    note_rows(nest, ctx)
    return _Flattener(ctx, nest).visit(nest)


def _vector_dims(nest: Stmt) -> dict[str, set[int]]:
    lanes = {each.counter.name for each in each_stmt(nest) if is_vector_loop(each)}
    found: dict[str, set[int]] = defaultdict(set)
    for stmt in each_stmt(nest):
        if isinstance(stmt, s.Provide):
            for name, listed in [*accesses_in(stmt.exprs()).items(), (stmt.func, [{arg: None} for arg in stmt.args])]:
                found[name].update(dim for dim, args in enumerate(listed) if any(lanes & arg.free for arg in args))
    return found


def _used_on_dsp(nest: Stmt) -> set[str]:
    provides = [each for mark in s.each_of(OnDsp, nest) for each in s.each_of(s.Provide, mark)]
    return {name for each in provides for e in each.exprs() for name in e.reads} | {each.func for each in provides}


class _Flattener:
    def __init__(self, ctx: Lowering, nest: Stmt) -> None:
        self.ctx = ctx
        self.measured: dict[int, tuple[list[Footprint], Footprint]] = {}
        self.allocations: dict[str, Allocation] = {}
        self.layouts: dict[str, tuple[StorageLayout, ...]] = {}
        self.vector_dims = _vector_dims(nest)
        self.in_kernel, self.on_dsp = False, _used_on_dsp(nest) if ctx.machine.dsp else set()
        self.unhinted = arith.Rewrite(lambda e: e.args[0] if e.op in _HINTS else e)
        for name, box in Footprints(ctx.where, self._measure).of(nest).items():
            box = tuple(Bounds(*map(self.unhinted, span)) for span in box)
            if name.startswith(MARGIN):
                ctx.margins[name.removeprefix(MARGIN)] = box[0].low
                continue
            for buffer in ctx.outputs.get(name) or (ctx.input_buffers[name],):
                ctx.touched[buffer.name] = box
        for name, buffers in (ctx.outputs | {name: (b,) for name, b in ctx.input_buffers.items()}).items():
            self.layouts[name] = tuple(given_layout(ctx, buffer) for buffer in buffers)

    def _measure(self, realize: s.Realize, parts: list[Footprint], whole: Footprint) -> None:
        self.measured[id(realize)] = parts, whole

    def visit(self, stmt: Stmt) -> Stmt:
        memo: dict[Expr, Expr] = {}

        def combine(e: Expr, args: list[Expr]) -> Expr:
            if e.op is Op.CALL:
                layout = self.layouts[e.name][e.value]
                return make(Op.LOAD, e.type, (layout.index(tuple(args)),), layout.buffer)
            return arith.rebuild(e, args)

        def flat(e: Expr) -> Expr:
            return fold(self.unhinted(e), combine, memo, data_operands)

        match stmt:
            case s.Realize():
                return self._realize(stmt)
            case s.For() if stmt.kind.is_on_gpu and not self.in_kernel:
                self.in_kernel = True
                stmt, self.in_kernel = stmt.map(flat, self.visit), False
                return stmt
            case s.Provide(func, args, values, atomic):
                at = tuple(map(flat, args))
                stored = [(self.layouts[func][i], value) for i, value in enumerate(values) if value.op is not Op.UNDEF]
                writes = tuple(s.Write(layout.buffer, layout.index(at), flat(value)) for layout, value in stored)
                return s.Store(writes, atomic) if writes else NOTHING
            case s.Fetch(element) if element.name not in self.layouts:
                return NOTHING
            case s.CallExtern(symbol, extern_args):
                stmt = s.CallExtern(symbol, tuple(map(self._with_strides, extern_args)))
            case s.Memoized(func) if func not in self.layouts:  # its region is empty
                return self.visit(stmt.body)
            case s.Memoized(func, key):
                made, types = self.allocations[func], self.ctx.functions[func].types
                sizes = (
                    (own.buffer, arith.mul(made.size, t.bytes)) for own, t in zip(made.layouts, types, strict=True)
                )
                stmt = replace(stmt, key=key + made.layouts[0].mins + made.extents, buffers=tuple(sizes))
        return stmt.map(flat, self.visit)

    def _with_strides(self, arg: Expr | s.View) -> Expr | s.View:
        if isinstance(arg, s.View):
            return replace(arg, strides=self.layouts[arg.corners[0].name][arg.corners[0].value].strides)
        return arg

    def _realize(self, realize: s.Realize) -> Stmt:
        parts, whole = self.measured[id(realize)]
        first = {name: at for at, part in reversed(list(enumerate(parts))) for name in part}
        last = {name: at for at, part in enumerate(parts) for name in part}
        before: dict[int, list[Stmt]] = defaultdict(list)
        after: dict[int, list[Stmt]] = defaultdict(list)
        own: dict[str, Allocation] = {}
        owner = Owner.HOST if not self.in_kernel else Owner.BLOCK if is_cooperative(realize) else Owner.THREAD
        for storage in realize.stored:
            if (name := storage.func) not in whole:
                continue
            box = tuple(Bounds(*map(self.unhinted, span)) for span in whole[name])
            made = allocation(
                self.ctx, storage, box, self.vector_dims[name], Owner.DSP if name in self.on_dsp else owner
            )
            own[name] = self.allocations[name] = made
            before[first[name]] += made.opening
            may_be_registers = made.size.op is Op.CONST and made.size.value <= _MOST_IN_REGISTERS
            is_whole = first[name] < last[name] and storage.slides is None
            if name in self.ctx.overread and is_whole and owner is Owner.HOST and not may_be_registers:
                computed = tuple(Bounds(*map(self.unhinted, span)) for span in parts[first[name]][name])
                before[first[name]] += zeroed_margins(made, self.ctx.functions[name].types, box, computed)
            after[last[name]] += [s.Free(layout.buffer) for layout in made.layouts]
            if self.ctx.schedule.of(name).trace_realizations:
                before[first[name]].append(event(TraceEvent.BEGIN_REALIZATION, name, box))
                after[len(parts) - 1].insert(0, event(TraceEvent.END_REALIZATION, name, box))
        result: list[Stmt] = []
        for at, stmt in enumerate(statements(realize.body)):
            self.layouts.update({name: own[name].layouts for name in parts[at] if name in own and first[name] == at})
            result += [*before[at], self.visit(stmt), *after[at]]
            for name in parts[at]:
                if name in own and last[name] == at:
                    del self.layouts[name]
        return block(result)
