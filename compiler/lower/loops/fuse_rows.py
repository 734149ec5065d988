"""Takes each row through all the stages of a scan while it is in the cache."""

from __future__ import annotations

from functools import reduce

from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, ZERO, Expr, Op, counter_var
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import Stmt, block, branch, each_of, map_exprs, rewrite, statements
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering


def fuse_stage_rows(nest: Stmt, ctx: Lowering) -> Stmt:
    """Gives the stages of a Func at the root one loop over rows, if each has such a loop outermost.

        for y: f[x, y] = ...; for y: f[r, y] += f[r - 1, y]; for s: f[x, s] += f[x, s - 1]
        ->  for y: f[x, y] = ...; f[r, y] += f[r - 1, y]; if y > 0: f[x, y] += f[x, y - 1]

    It expects flat storage, and what `note_rows` found before that. It leaves the loops apart if a stage other than
    the last looks at another row.
    """

    def fused(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, s.Produce):
            return stmt if isinstance(stmt, s.For) else None
        loops = [
            each for each in statements(stmt.body) if isinstance(each, s.For) and each.counter.name in ctx.first_rows
        ]
        if len(loops) < max(len(statements(stmt.body)), 2):
            return stmt
        firsts = [ctx.first_rows[each.counter.name] for each in loops]
        start = reduce(arith.minimum, firsts)
        stop = reduce(arith.maximum, [arith.add(first, each.stop) for first, each in zip(firsts, loops, strict=True)])
        row, bodies = counter_var(f"{stmt.func}.row", 1 << 31), []
        for first, loop in zip(firsts, loops, strict=True):
            own = arith.sub(arith.add(start, row), first)
            body = map_exprs(loop.body, arith.Substitution({loop.counter.name: own}))
            bodies.append(branch(arith.both(arith.le(ZERO, own), arith.lt(own, loop.stop)), body))
        ctx.applied[f"{stmt.func} takes each row through all its stages at once."] = None
        return s.Produce(stmt.func, s.For(row, arith.sub(stop, start), block(bodies)))

    return rewrite(nest, fused) if ctx.first_rows else nest


def note_rows(nest: Stmt, ctx: Lowering) -> None:
    """Notes the row at which each stage starts, for the Funcs with a scan whose stages `fuse_stage_rows` may join."""

    def noted(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, s.Produce) and len(ctx.functions[stmt.func].args) > 1:
            stages = statements(stmt.body)
            firsts = [_first_row(each, stmt.func, each is stages[-1]) for each in stages]
            has_scan = any(e.args != each.args for each in each_of(s.Provide, stmt) for e in _own_reads(each))
            if has_scan and all(firsts):
                ctx.first_rows |= dict(filter(None, firsts))
        return stmt if isinstance(stmt, s.For | s.Produce) else None

    rewrite(nest, noted)


def _own_reads(provide: s.Provide) -> list[Expr]:
    calls = nodes(provide.exprs(), lambda e: provide.func in e.reads)
    return [e for e in calls if e.op is Op.CALL and e.name == provide.func]


def _first_row(loop: Stmt, func: str, is_last: bool) -> tuple[str, Expr] | None:
    """Gives the loop's counter and its first row, if it walks down the last dimension and holds only this stage."""
    if not isinstance(loop, s.For) or loop.kind is not LoopKind.Serial:
        return None
    inside = list(s.each_stmt(loop))
    provides = [each for each in inside if isinstance(each, s.Provide)]
    if len(provides) != 1 or not all(isinstance(each, s.For | s.If | s.Block | s.Provide) for each in inside):
        return None
    if any(EFFECTS in e.reads or (isinstance(each, s.If) and e.reads) for each in inside for e in each.exprs()):
        return None
    row = provides[0].args[-1]
    backs = [arith.sub(row, e.args[-1]) for e in _own_reads(provides[0])]
    if not all(back is ZERO or (is_last and back.op is Op.CONST and back.value > 0) for back in backs):
        return None
    first = arith.sub(row, loop.counter)
    return None if first.free or first.reads or provides[0].func != func else (loop.counter.name, first)
