"""Keeps the host's and the device's copies of a buffer in step."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import TRUE, Op
from farm.compiler.ir.kernel import KernelBuffer, Launch, OnDevice, OnHost, loaded_by, stored_by
from farm.compiler.ir.offload import RemoteCall
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, block, each_of, each_stmt, same, statements
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering


def place_transfers(nest: Stmt, ctx: Lowering) -> Stmt:
    """Tells the runtime when the host is about to use a buffer that a device may have changed.

        launch: f[t] = ...; g[x] = f[x]   ->   launch: f[t] = ...; bring f to the host; g[x] = f[x]

    It expects the host's accesses to be final, and leaves no memory on the host for a Func that only kernels use. A
    launch does the same for its kernel, and the buffers' dirty flags then decide whether anything is copied. A Func
    that passes between the host and a DSP lies in memory that both reach, and is never copied.
    """
    return _Transfers(nest, ctx).visit(nest) if ctx.machine.gpu or ctx.machine.dsp else nest


def _passed(stmt: Stmt) -> tuple[KernelBuffer, ...]:
    if isinstance(stmt, Launch):
        return stmt.kernel.buffers
    return stmt.routine.buffers if isinstance(stmt, RemoteCall) else ()


def keeps_some_values(ctx: Lowering, func: str) -> bool:
    """Tells whether `undef` may leave what the caller had in an output."""
    stages = ctx.functions[func].stages
    if not stages:
        return False
    return stages[0].predicate is not TRUE or any(e.op is Op.UNDEF for e in nodes(stages[0].values))


class _Transfers:
    def __init__(self, nest: Stmt, ctx: Lowering) -> None:
        self.inputs = ctx.input_buffers.keys()
        self.on_device = {buffer.name for stmt in each_stmt(nest) for buffer in _passed(stmt)}
        self.shares = ctx.machine.dsp is not None
        # A caller may hand over any buffer with its latest values on the device.
        self.tracked = {each.name for each in ctx.algorithm.arguments} | (set() if self.shares else self.on_device)
        written = self.written(nest)
        self.on_host = written | loaded_by(nest).keys()
        kept = (b.name for func, own in ctx.outputs.items() if keeps_some_values(ctx, func) for b in own)
        self.overwritten = frozenset(self.on_device - written - self.inputs - set(kept))

    def written(self, stmt: Stmt) -> set[str]:
        names = set(stored_by(stmt))
        for each in each_stmt(stmt):
            if isinstance(each, s.CallExtern):
                names |= {arg.corners[0].name for arg in each.args if isinstance(arg, s.View)} - self.inputs
            elif isinstance(each, s.Memoized):
                names |= {name for name, _ in each.buffers}
        return names

    def is_plain(self, stmt: Stmt) -> bool:
        """Tells whether nothing in it concerns the device."""
        return not any(
            isinstance(each, Launch | RemoteCall)
            or (isinstance(each, s.Allocate | s.Free) and each.buffer in self.on_device)
            for each in each_stmt(stmt)
        )

    def is_contended(self, loop: s.For) -> bool:
        """Tells whether one side may change a buffer while the other uses it. Copies and caches move it whole."""
        passed = [buffer for stmt in each_stmt(loop) for buffer in _passed(stmt)]
        written = self.written(loop)
        changed = written | {buffer.name for buffer in passed if buffer.is_written}
        both = (written | loaded_by(loop).keys()) & {buffer.name for buffer in passed}
        return bool((both & changed) - {each.buffer for each in each_of(s.Allocate, loop)})

    def visit(self, body: Stmt) -> Stmt:
        result: list[Stmt] = []
        for is_plain, run in groupby(statements(body), self.is_plain):
            if not is_plain:
                result += map(self.mixed, run)
                continue
            stmts = block(run)
            written = self.written(stmts)
            used = sorted((written | loaded_by(stmts).keys()) & self.tracked)
            result += [*(OnHost(name, name in written) for name in used), stmts]
        return block(result)

    def mixed(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Launch() | RemoteCall():
                return replace(stmt, overwrites=self.overwritten & {buffer.name for buffer in _passed(stmt)})
            case s.Allocate(name, type_, size):
                memory = OnDevice(name, type_, arith.mul(size, type_.bytes), self.shares)
                return block([stmt, memory]) if name in self.on_host and not self.shares else memory
            case s.For(kind=LoopKind.Parallel) if self.is_contended(stmt):
                stmt = replace(stmt, kind=LoopKind.Serial)
            case s.Memoized():
                # The cache is in the host's memory.
                names = [name for name, _ in stmt.buffers if name in self.tracked]
                body = block([self.visit(stmt.body), *(OnHost(name, False) for name in names)])
                return block([replace(stmt, body=body), *(OnHost(name, True) for name in names)])
        return stmt.map(same, self.visit)
