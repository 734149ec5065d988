"""Code for a GPU, and the statements by which the host runs it and shares memory with it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import ExprMap, For, Stmt, StmtMap, Store, each_expr, each_of, each_stmt
from farm.compiler.ir.types import Type
from farm.compiler.ir.walk import nodes


@dataclass(frozen=True)
class Barrier(Stmt):
    """All of a block's threads meet here, and then see what each has written."""

    orders_device_memory: bool = False  # and not only shared memory


@dataclass(frozen=True)
class KernelBuffer:
    name: str
    type: Type
    is_written: bool = True


@dataclass(frozen=True, eq=False)
class Kernel:
    """What each thread runs. It takes the buffers, then the shared memory, then the scalars.

    The body has only serial loops, Ifs, Stores, Barriers, and Allocates of constant size that are the thread's own.
    A LOAD or a Write whose type is wider than its buffer's covers several elements, and is aligned to its size.
    """

    title: str  # the stage, for messages
    blocks: tuple[Expr, ...]  # up to three counters, the innermost first
    thread: Expr  # its number within the block
    threads: int | None  # in a block, if that is always the same
    buffers: tuple[KernelBuffer, ...]  # in the device's memory
    shared: tuple[KernelBuffer, ...]
    scalars: tuple[Expr, ...]  # VARs and PARAMs of 32 or 64 bits
    body: Stmt

    def is_exclusive(self, buffer: KernelBuffer) -> bool:
        """Tells whether a thread sees no changes to it but its own."""
        return not (buffer.is_written and any(each.orders_device_memory for each in each_of(Barrier, self.body)))


@dataclass(frozen=True)
class Launch(Stmt):
    """Starts a kernel, with its buffers brought to the device first. Passes over the host's code do not enter it."""

    kernel: Kernel
    blocks: tuple[Expr, ...]
    threads: Expr
    shared_bytes: tuple[Expr, ...]
    scalars: tuple[Expr, ...]
    overwrites: frozenset[str] = frozenset()  # the buffers of which the host's copy holds nothing that matters

    def exprs(self) -> tuple[Expr, ...]:
        return (*self.blocks, self.threads, *self.shared_bytes, *self.scalars)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        blocks, shared, scalars = (tuple(map(expr, each)) for each in (self.blocks, self.shared_bytes, self.scalars))
        return replace(self, blocks=blocks, threads=expr(self.threads), shared_bytes=shared, scalars=scalars)


@dataclass(frozen=True)
class OnDevice(Stmt):
    """Until its `Free` the buffer may have memory on the device, and has none on the host unless it was allocated."""

    buffer: str
    type: Type
    bytes: Expr
    is_shared: bool = False  # the host reaches that memory, and uses it as its own

    def exprs(self) -> tuple[Expr, ...]:
        return (self.bytes,)

    def map(self, expr: ExprMap, child: StmtMap) -> Stmt:
        return replace(self, bytes=expr(self.bytes))


@dataclass(frozen=True)
class OnHost(Stmt):
    """The host is about to use the buffer, so what the device has changed comes back."""

    buffer: str
    is_written: bool


def loaded_by(stmt: Stmt) -> dict[str, Type]:
    return {e.name: e.type for e in nodes(each_expr(stmt), lambda e: e.reads) if e.op is Op.LOAD}


def stored_by(stmt: Stmt) -> dict[str, Type]:
    return {write.buffer: write.value.type for store in each_of(Store, stmt) for write in store.writes}


def is_thread_loop(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind in (LoopKind.GPUThread, LoopKind.GPULane)


def is_cooperative(stmt: Stmt) -> bool:
    """Tells whether several threads have a part in it."""
    return any(is_thread_loop(each) or isinstance(each, Barrier) for each in each_stmt(stmt))
