"""Cuts out what a DSP is to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from farm.compiler.analysis.effects import unsupported_effects
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import Expr, Op, make
from farm.compiler.ir.kernel import KernelBuffer, loaded_by, stored_by
from farm.compiler.ir.offload import OnDsp, RemoteCall, Routine
from farm.compiler.ir.schedule import LoopKind, Memory
from farm.compiler.ir.stmt import NOTHING, Stmt, block, each_expr, each_of, is_vector_loop, map_exprs, same, statements
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

_MOST_BUFFERS = 250  # a remote call counts them in a byte


def make_routines(nest: Stmt, ctx: Lowering) -> Stmt:
    """Turns offloaded loops into routines and their calls. Neighbours share one call, and the DSP's own memory.

        allocate f; on the DSP: f[x] = ...; on the DSP: g[x] = f[x]; free f
        ->  call the DSP: allocate f; f[x] = ...; g[x] = f[x]; free f

    It expects flat storage. It leaves no OnDsp. Later passes take each routine apart from the host's code, for the
    DSP's Machine, so they make of it what they would make of the same loops with no host.
    """
    nest = _Cutter(ctx).visit(nest, {}) if ctx.machine.dsp else nest
    if any(own.memory is Memory.VTCM for own in ctx.schedule.funcs.values()):
        _check_scratchpad(nest, ctx)
    return nest


def plain_bounds(ctx: Lowering, buffers: Iterable[str]) -> tuple[Expr, ...]:
    """Gives the ends of what is used of these, as far as they are arguments and the ends take only arithmetic."""
    names = sorted({each.name for each in ctx.algorithm.arguments}.intersection(buffers))
    ends = (end for name in names for span in ctx.touched.get(name, ()) for end in span)
    return tuple(e for e in ends if not e.reads and all(each.op is not Op.ANSWER for each in nodes((e,))))


def _check_scratchpad(body: Stmt, ctx: Lowering) -> None:
    for stmt in s.each_stmt(body):
        if isinstance(stmt, RemoteCall):
            _check_scratchpad(stmt.routine.body, ctx.on_dsp())
        elif isinstance(stmt, s.Allocate) and stmt.memory is Memory.VTCM and not ctx.machine.scratchpad:
            if ctx.machine.dsp:
                problem = "the host uses it or holds it. Compute and store it within loops that hexagon() offloads"
            else:
                problem = "the target has none. That takes hvx_v65 or later, on QuRT or beside ARM"
            where = ctx.where(stmt.buffer) or ctx.where(stmt.buffer.rpartition(".")[0])
            raise HalideError(f"{stmt.buffer} is stored in VTCM, but {problem}, or leave store_in out.", where)


def _is_bookkeeping(stmt: Stmt) -> bool:
    """Tells whether either side can do it, before or after its neighbours."""
    if isinstance(stmt, s.Allocate | s.Free | s.Assert):
        return not any(e.reads for e in stmt.exprs())
    return False


def _is_offloaded(stmt: Stmt, across_funcs: bool) -> bool:
    """Tells whether the DSP does all of its work, whatever the arguments."""
    if isinstance(stmt, OnDsp):
        return True
    if isinstance(stmt, s.If):
        arms = stmt.then, stmt.otherwise
        return not stmt.condition.reads and all(_is_offloaded(arm, across_funcs) for arm in arms if arm is not NOTHING)
    if isinstance(stmt, s.Produce):
        return across_funcs and _is_offloaded(stmt.body, across_funcs)
    work = [each for each in stmt.children() if not _is_bookkeeping(each)] if isinstance(stmt, s.Block) else []
    return bool(work) and all(_is_offloaded(each, across_funcs) for each in work)


def _unmarked(stmt: Stmt) -> Stmt:
    return _unmarked(stmt.body) if isinstance(stmt, OnDsp) else stmt.map(same, _unmarked)


class _Cutter:
    def __init__(self, ctx: Lowering) -> None:
        self.ctx = ctx
        self.embedded = {buffer.name for buffer in ctx.algorithm.embedded}

    def is_offloaded(self, stmt: Stmt) -> bool:
        # The profiler sees only the host, which must therefore know which Func it is waiting for.
        return _is_offloaded(stmt, across_funcs=not self.ctx.options.profile)

    def visit(self, body: Stmt, outer: Mapping[str, Expr]) -> Stmt:
        sizes = {**outer, **{each.buffer: each.size for each in statements(body) if isinstance(each, s.Allocate)}}
        result: list[Stmt] = []
        for may_join, grouped in groupby(statements(body), lambda s: _is_bookkeeping(s) or self.is_offloaded(s)):
            run = list(grouped)
            if may_join and not all(map(_is_bookkeeping, run)):
                result += self.joined(run, sizes)
            else:
                result += (self.on_host(stmt, sizes) for stmt in run)
        return block(result)

    def on_host(self, stmt: Stmt, sizes: Mapping[str, Expr]) -> Stmt:
        if not any(each_of(OnDsp, stmt)):
            return stmt
        stmt = stmt.map(same, lambda inner: self.visit(inner, sizes))
        return replace(stmt, kind=LoopKind.Serial) if is_vector_loop(stmt) else stmt

    def joined(self, run: Sequence[Stmt], sizes: Mapping[str, Expr]) -> Iterator[Stmt]:
        """The host holds the memory that is used before or after the run, and so makes the checks that precede that."""
        own = {each.buffer for each in run if isinstance(each, s.Allocate)}
        own &= {each.buffer for each in run if isinstance(each, s.Free)}
        held = [at for at, each in enumerate(run) if isinstance(each, s.Allocate) and each.buffer not in own]
        held += [at for at, each in enumerate(run[: max(held, default=0)]) if isinstance(each, s.Assert)]
        freed = [at for at, each in enumerate(run) if isinstance(each, s.Free) and each.buffer not in own]
        yield from (run[at] for at in sorted(held))
        yield self.called(block(each for at, each in enumerate(run) if at not in (*held, *freed)), sizes)
        yield from (run[at] for at in freed)

    def called(self, marked: Stmt, sizes: Mapping[str, Expr]) -> Stmt:
        marks = list(each_of(OnDsp, marked))
        for mark in marks:
            for func, effect in unsupported_effects(mark.body, mark.func, {Op.PRINT, Op.REQUIRE}):
                raise _refusal(mark, f"{func} uses {effect}, which a DSP cannot do. Compute that part on the host.")
        funcs = (each.func for each in s.each_stmt(marked) if isinstance(each, s.Produce | OnDsp))
        body = _unmarked(marked)
        counters = {loop.counter.name for loop in each_of(s.For, body)}
        leaves = list(nodes(each_expr(body)))
        asked = [e for e in leaves if e.op is Op.ANSWER]
        if any(e.free & counters for e in asked):
            raise _refusal(marks[0], "a region depends on an extern stage. Compute the Funcs around that at the root.")
        answers = {e: make(Op.PARAM, e.type, name=f"<answer {at}>") for at, e in enumerate(asked)}
        body = map_exprs(body, arith.replacing(answers)) if answers else body
        outer = {e.name: e for e in leaves if e.op is Op.VAR and e.name not in counters}
        scalars = {e: e for e in outer.values()} | {own: e for e, own in answers.items()}

        written = stored_by(body)
        used, private = loaded_by(body) | written, {each.buffer for each in each_of(s.Allocate, body)}
        names = sorted(used.keys() - private - self.embedded)
        if len(names) > _MOST_BUFFERS:
            raise _refusal(marks[0], f"{len(names)} buffers are used, past the limit of {_MOST_BUFFERS} for one call.")
        buffers = tuple(KernelBuffer(name, used[name], name in written) for name in names)
        own_sizes = {name: sizes[name] for name in names if name in sizes}
        bounds = plain_bounds(self.ctx, names)
        routine = Routine(tuple(dict.fromkeys(funcs)), buffers, own_sizes, tuple(scalars), body, bounds)
        return RemoteCall(routine, tuple(scalars.values()))


def _refusal(mark: OnDsp, text: str) -> HalideError:
    return HalideError(f"In the offloaded loops of {mark.func}, {text}", mark.where)
