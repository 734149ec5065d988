"""Computes a Func only when the pipeline's parameters let something use it."""

from __future__ import annotations

from collections.abc import Iterator

from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import EFFECTS, FALSE, TRUE, Expr, Op
from farm.compiler.ir.stmt import Stmt, block, branch, each_expr, each_stmt, same
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering
from farm.compiler.lower.loops.idle_outputs import without_idle_outputs

_TALLEST_CONDITION = 12  # past this, the Func is taken to be always used


def skip_unused_stages(nest: Stmt, ctx: Lowering) -> Stmt:
    """Guards each production with the condition on which some `select` chooses its values.

        produce f; out[x] = select(p, f[x], 0)   ->   if p: produce f; out[x] = select(p, f[x], 0)

    It expects flat storage. It leaves the memory there, holding junk, for the arm that is not chosen to read.
    """
    has_switch = any(_is_switch(e) for e in nodes(each_expr(nest), lambda e: e.reads))
    return without_idle_outputs(_skipped(nest, ctx) if has_switch else nest, ctx)


def _skipped(nest: Stmt, ctx: Lowering) -> Stmt:
    # Consumers come after their producers, so from the end each Func's uses are all known when it is reached.
    used = {buffer.name: TRUE for buffer in ctx.algorithm.output_buffers}

    def visit(stmt: Stmt, given: Expr) -> Stmt:
        if isinstance(stmt, s.Block):
            return block([visit(inner, given) for inner in stmt.stmts[::-1]][::-1])
        if isinstance(stmt, s.Memoized):
            used.update(dict.fromkeys((name for name, _ in stmt.buffers), TRUE))
        if isinstance(stmt, s.Produce):
            needed = FALSE
            for name in _results(stmt):
                needed = _either(needed, used.get(name, TRUE))
            needed = TRUE if needed is FALSE or needed is given else needed
            return branch(needed, stmt.map(same, lambda inner: visit(inner, arith.both(given, needed))))
        for name, condition in _uses(stmt.exprs()):
            used[name] = _either(used.get(name, FALSE), arith.both(given, condition))
        return stmt.map(same, lambda inner: visit(inner, given))

    return visit(nest, TRUE)


def _is_switch(e: Expr) -> bool:
    """Tells whether it is a select that goes one way throughout a call. Effects in its arms happen either way."""
    condition = e.args[0] if e.op is Op.SELECT else e
    is_fixed = not condition.free and not condition.reads and EFFECTS not in e.reads
    return e.op is Op.SELECT and is_fixed and all(each.op is not Op.ANSWER for each in nodes((condition,)))


def _either(a: Expr, b: Expr) -> Expr:
    result = arith.either(a, b)
    return TRUE if result.height > _TALLEST_CONDITION or arith.invert(a) is b else result


def _results(produce: s.Produce) -> list[str]:
    inside = list(each_stmt(produce))
    own = {stmt.buffer for stmt in inside if isinstance(stmt, s.Allocate)}
    written = [write.buffer for stmt in inside if isinstance(stmt, s.Store) for write in stmt.writes]
    return [name for name in dict.fromkeys(written) if name not in own]


def _uses(roots: tuple[Expr, ...]) -> Iterator[tuple[str, Expr]]:
    """Gives each buffer that is loaded, with the condition on which that load matters."""
    matters = dict.fromkeys(roots, TRUE)
    for e in reversed(list(nodes(roots, lambda e: e.reads))):
        conditions = [matters[e]] * len(e.args)
        if e.op is Op.LOAD:
            # An index must be right even where the value is not wanted.
            conditions = [TRUE]
            yield e.name, matters[e]
        elif _is_switch(e):
            conditions[1:] = [arith.both(matters[e], each) for each in (e.args[0], arith.invert(e.args[0]))]
        for arg, condition in zip(e.args, conditions, strict=True):
            matters[arg] = _either(matters.get(arg, FALSE), condition)
