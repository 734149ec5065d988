"""Checks what each pass leaves, in the tests and the fuzzer, so that a fault is blamed on the pass that made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import COMPARISONS, EFFECTS, ZERO, Expr, Op, load, make
from farm.compiler.ir.kernel import Kernel, Launch, OnDevice, OnHost
from farm.compiler.ir.offload import OnDsp, RemoteCall
from farm.compiler.ir.printer import format_expr, format_stmt
from farm.compiler.ir.ranges import TRANSPARENT
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import For, Stmt, is_vector_loop, statements
from farm.compiler.ir.types import BOOL, I32, Type
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

InScope = dict[str, tuple[Type, ...]]  # the element types of each Func or buffer that may be used

_SHIFTS = (Op.SHL, Op.SHR, Op.ROUNDING_SHIFT_LEFT, Op.ROUNDING_SHIFT_RIGHT)
_AS_WRITTEN = (Op.LIKELY, Op.LIKELY_IF_INNERMOST, Op.STRICT_FLOAT, Op.MEMOIZE_TAG, Op.GT, Op.GE, Op.NE)
# What each pass removes, and no later one may bring back. A statement is judged with the loops around it.
REMOVED_EXPRS: dict[str, Callable[[Expr], bool]] = {
    "normalise_definitions": lambda e: e.op in _AS_WRITTEN,
    "resolve_undef": lambda e: any(arg.op is Op.UNDEF for arg in e.args),
    "flatten_storage": lambda e: e.op in (Op.CALL, Op.UNDEF, Op.AT_MOST, Op.AT_LEAST, Op.PROMISE_CLAMPED),
}
REMOVED_STMTS: dict[str, Callable[[Stmt, tuple[For, ...]], bool]] = {
    "flatten_storage": lambda stmt, _: isinstance(stmt, s.Realize | s.Provide),
    "make_kernels": lambda stmt, _: isinstance(stmt, For) and stmt.kind.is_on_gpu,
    "make_routines": lambda stmt, _: isinstance(stmt, OnDsp),
    "choose_vector_loops": lambda stmt, loops: is_vector_loop(stmt) and any(map(is_vector_loop, loops)),
    "drop_needless_atomics": lambda stmt, loops: (
        isinstance(stmt, s.Store) and stmt.atomic and not any(map(_updates_may_meet, loops))
    ),
    "unroll_loops": lambda stmt, _: isinstance(stmt, For) and stmt.kind is LoopKind.Unrolled,
    "legalise_vectors": lambda stmt, loops: (
        not isinstance(stmt, s.Store | s.If)
        and any(loop.counter.name in e.free for loop in filter(is_vector_loop, loops) for e in stmt.exprs())
    ),
}


class InvalidIr(AssertionError):
    """A pass has broken the IR. It is the compiler's fault, and never the user's."""


class Verifier:
    """Follows one pipeline through the passes, in order. It does nothing unless `is_on`."""

    def __init__(self, is_on: bool = True) -> None:
        self._is_on, self._in_kernel = is_on, False
        self._passes: list[str] = []
        self._checked: set[Expr | Kernel] = set()  # so that a pass costs only the nodes that it makes

    def check_definitions(self, after: str, ctx: Lowering) -> None:
        if self._starts(after):
            in_scope = {name: ctx.types_of(name) for name in (*ctx.functions, *ctx.input_buffers)}
            for function in ctx.functions.values():
                for stage in function.stages:
                    written = _accesses(s.Provide(function.name, stage.args, stage.values))
                    variables = {*function.args, *(rvar.name for rvar in stage.rvars)}
                    self._exprs((*stage.exprs(), *written), variables, in_scope)

    def check_nest(self, after: str, nest: Stmt, ctx: Lowering) -> None:
        if self._starts(after):
            in_scope = {name: ctx.types_of(name) for name in (*ctx.input_buffers, *ctx.outputs)}
            if "flatten_storage" in self._passes:
                buffers = (*ctx.input_buffers.values(), *ctx.algorithm.output_buffers)
                in_scope = {buffer.name: (buffer.type,) for buffer in buffers}
            self._ctx = ctx
            self._block(nest, (), set(), in_scope)

    def _starts(self, after: str) -> bool:
        self._passes.append(after)
        if after in REMOVED_EXPRS:
            self._checked.clear()
        return self._is_on

    def _require(self, holds: bool, fault: str, culprit: Expr | Stmt) -> None:
        if not holds:
            text = format_expr(culprit) if isinstance(culprit, Expr) else format_stmt(culprit)
            raise InvalidIr(f"After {self._passes[-1]}, this {fault}:\n{text[:1000]}")

    def _block(self, body: Stmt, loops: tuple[For, ...], variables: set[str], outer: InScope) -> None:
        in_scope = dict(outer)
        for stmt in statements(body):
            for remover in REMOVED_STMTS.keys() & self._passes:
                self._require(not REMOVED_STMTS[remover](stmt, loops), f"should be gone since {remover}", stmt)
            # A prefetch may name a Func that is stored further in, until flattening drops it.
            if not (isinstance(stmt, s.Fetch) and stmt.element.op is Op.CALL):
                self._exprs((*stmt.exprs(), *_accesses(stmt)), variables, in_scope)
            if isinstance(stmt, For | s.If | s.Assert):
                expected, operands = (I32, stmt.exprs()) if isinstance(stmt, For) else (BOOL, (stmt.condition,))
                self._require(all(e.type is expected for e in operands), "has the wrong type", stmt)
            match stmt:
                case For():
                    for inner in stmt.children():
                        self._block(inner, (*loops, stmt), variables | {stmt.counter.name}, in_scope)
                case s.Realize(stored, inner):
                    realized = {storage.func: self._ctx.types_of(storage.func) for storage in stored}
                    self._block(inner, loops, variables, in_scope | realized)
                case Launch(kernel) if kernel not in self._checked:
                    self._kernel(kernel)
                case RemoteCall(routine):
                    given = {b.name for b in routine.buffers} | {b.name for b in self._ctx.algorithm.embedded}
                    reached = {name: types for name, types in in_scope.items() if name in given}
                    self._block(routine.body, (), {e.name for e in routine.scalars}, reached)
                case s.Allocate(name, type_) | OnDevice(name, type_):
                    in_scope[name] = (type_,)
                case OnHost(name):
                    self._require(name in in_scope, f"uses names that are not in scope, {[name]}", stmt)
                case s.Free(name):
                    self._require(name in in_scope.keys() - outer, "frees what its block has not allocated", stmt)
                    del in_scope[name]
                case _:
                    for inner in stmt.children():
                        self._block(inner, loops, variables, in_scope)
        self._require(len(in_scope) == len(outer), "allocates a buffer and does not free it", body)

    def _kernel(self, kernel: Kernel) -> None:
        """Checks it once, since the passes after `make_kernels` neither enter it nor promise anything of it."""
        self._checked.add(kernel)
        variables = {e.name for e in (*kernel.blocks, kernel.thread, *kernel.scalars)}
        self._in_kernel = True
        self._block(kernel.body, (), variables, {each.name: (each.type,) for each in (*kernel.buffers, *kernel.shared)})
        self._in_kernel = False

    def _exprs(self, roots: Sequence[Expr], variables: set[str], in_scope: InScope) -> None:
        for root in roots:
            unbound = (root.free - variables) | (root.reads.difference(in_scope) - {EFFECTS})
            self._require(not unbound, f"uses names that are not in scope, {sorted(unbound)}", root)
        removers = REMOVED_EXPRS.keys() & self._passes
        for e in nodes(roots, lambda e: e not in self._checked):
            self._checked.add(e)
            self._require(_is_well_typed(e), "has the wrong type", e)
            if e.op in (Op.CALL, Op.LOAD):
                held = in_scope[e.name][e.value]
                is_wide_access = self._in_kernel and e.type.bytes > held.bytes
                self._require(e.type is held or is_wide_access, f"takes {e.name} for {e.type}, and not {held}", e)
            for remover in removers:
                self._require(not REMOVED_EXPRS[remover](e), f"should be gone since {remover}", e)


def _updates_may_meet(loop: For) -> bool:
    return loop.over_lanes or (loop.reduces and loop.kind.is_concurrent)


def _accesses(stmt: Stmt) -> list[Expr]:
    """Gives a read of each place that the statement writes or hands over, to be checked as any other read is."""
    match stmt:
        case s.Provide(func, args, values):
            return [make(Op.CALL, value.type, args, func, at) for at, value in enumerate(values)]
        case s.Store(writes):
            return [write.old_value for write in writes]
        case Launch(kernel) | RemoteCall(kernel):
            return [load(buffer.type, buffer.name, ZERO) for buffer in kernel.buffers]
    return []


def _is_well_typed(e: Expr) -> bool:
    types = [arg.type for arg in e.args]
    if e.op in COMPARISONS:
        return e.type is BOOL and types[0] is types[1]
    if e.op in _SHIFTS:
        return types[0] is e.type and types[-1].is_integer and types[-1].bits == e.type.bits
    match e.op:
        case Op.CAST | Op.SATURATING_CAST | Op.EXTERN | Op.ANSWER | Op.ADDRESS | Op.DISTANCE_SUMS:
            return True
        case Op.CALL | Op.LOAD | Op.SHAPE:
            return set(types) <= {I32}
        case Op.SELECT:
            return types == [BOOL, e.type, e.type]
        case Op.ABS | Op.ABSD | Op.REINTERPRET:
            return len(set(types)) == 1 and types[0].bits == e.type.bits
        case Op.MATH if e.name.startswith("is_"):
            return e.type is BOOL
        case Op.LERP | Op.MUL_SHIFT_RIGHT | Op.ROUNDING_MUL_SHIFT_RIGHT:
            return types[:2] == [e.type, e.type]
    return set(types[:1] if e.op in TRANSPARENT or e.op in (Op.DOT, Op.MATRIX_DOT) else types) <= {e.type}
