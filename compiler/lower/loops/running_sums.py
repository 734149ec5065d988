"""Carries an integer sum over a sliding window from one row to the next."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from farm.compiler.analysis.monotonic import Trend, trend
from farm.compiler.analysis.recurrences import slides_with, summed_term
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.expr import ZERO, Expr, Op, const, load
from farm.compiler.ir.ranges import value_range
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import NOTHING, Stmt, block, branch, check, map_exprs, rewrite, same
from farm.compiler.ir.types import I32, I64
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.context import Lowering

SHORTEST_RUNNING = 8  # terms; fewer are as quickly added afresh
FEWEST_RUNNING_ROWS = 8
_STRAIGHT = (LoopKind.Vectorized, LoopKind.Unrolled)

Path = tuple[Stmt, ...]  # the loops and branches around a statement, outermost first


def keep_running_sums(nest: Stmt, ctx: Lowering) -> Stmt:
    """Adds only the term that enters a window, and takes away the one that is about to leave.

        for y: for x: for r in n: f[x, y] += g[x, y + r]
        ->  for y: for x: if y == 0: carry[x] = the first n - 1 terms
                          carry[x] += g[x, y + n - 1]; f[x, y] += carry[x]; carry[x] -= g[x, y]

    It expects calls that are not yet flattened, each of which has one value wherever it is made. It reads only within
    the present window, so no producer need keep more. It leaves floats alone, since their errors would add up.
    """
    memory: dict[str, list[tuple[Stmt, Stmt]]] = {}  # by the counter of the loop that it outlives
    numbers = count()

    def visit(stmt: Stmt, path: Path) -> Stmt:
        if isinstance(stmt, s.For) and stmt.reduces and (found := _running(stmt, path, ctx, next(numbers))):
            rows, opening, body, closing = found
            memory.setdefault(rows.counter.name, []).append((opening, closing))
            return body
        inside = (*path, stmt) if isinstance(stmt, s.For | s.If | s.Memoized) else path
        stmt = stmt.map(same, lambda inner: visit(inner, inside))
        if isinstance(stmt, s.For) and (own := memory.pop(stmt.counter.name, None)):
            return block([*(opening for opening, _ in own), stmt, *(closing for _, closing in own)])
        return stmt

    return nest if ctx.machine.gpu else visit(nest, ())


def _running(window: s.For, path: Path, ctx: Lowering, number: int) -> tuple[s.For, Stmt, Stmt, Stmt] | None:
    """Gives the loop over rows, what goes before it, the window's new loop, and what goes after the rows."""
    inner, update = list[Stmt](), window.body
    while isinstance(update, s.For | s.If):
        inner.append(update)
        update = update.body if isinstance(update, s.For) else update.then
    is_long = window.kind is LoopKind.Serial and value_range(window.stop)[1] >= SHORTEST_RUNNING
    if not is_long or window.stop.free or not isinstance(update, s.Provide) or update.atomic:
        return None
    term, name = summed_term(update.func, update.args, update.values), window.counter.name
    if term is None or any(name in e.free for e in (*update.args, *(e for each in inner for e in each.exprs()))):
        return None
    bare = arith.Rewrite(lambda e: e.args[0] if e.op in (Op.AT_MOST, Op.AT_LEAST) else e)(term)
    depths = (
        at for at, each in enumerate(path) if isinstance(each, s.For) and slides_with(bare, each.counter.name, name)
    )
    if (depth := max(depths, default=None)) is None:
        return None
    rows, between = path[depth], [*path[depth + 1 :], *inner]
    assert isinstance(rows, s.For)
    if not _visits_alike(rows, between):
        return None

    index, size = ZERO, const(I64, 1)
    for loop in _outermost_first([each for each in between if isinstance(each, s.For)], update, ctx):
        index = arith.add(arith.mul(index, loop.stop), loop.counter)
        size = arith.minimum(arith.mul(size, arith.cast(I64, arith.maximum(loop.stop, 0))), I32.max)
    carry = load(term.type, f"{name}.running{number}", index)

    def everywhere(stmt: Stmt) -> Stmt:
        return rewrite(window.body, lambda each: stmt if each is update else None)

    def carrying(value: Expr) -> Stmt:
        return everywhere(s.Store((s.Write(carry.name, index, value),)))

    last, added = arith.sub(window.stop, 1), carrying(arith.add(carry, term))
    start = block([carrying(const(term.type, 0)), replace(window, stop=last, body=added)])
    steps = (
        branch(arith.lt(rows.counter, 1), start),
        map_exprs(added, arith.Substitution({name: last})),
        everywhere(replace(update, values=(arith.replacing({term: carry})(update.values[0]),))),
        map_exprs(carrying(arith.sub(carry, term)), arith.Substitution({name: ZERO})),
    )
    ctx.applied[f"{update.func} keeps a running sum along {rows.counter.name}."] = None
    text = f"The running sums of {update.func} exceed the maximum size of {I32.max} bytes"
    fits = check(arith.le(size, I32.max // term.type.bytes - 1), s.Failure.ALLOCATION_TOO_LARGE, text)
    opening = block([fits, s.Allocate(carry.name, term.type, size)])
    return rows, opening, branch(arith.gt(window.stop, 0), block(steps)), s.Free(carry.name)


def _visits_alike(rows: s.For, between: list[Stmt]) -> bool:
    """Tells whether each row reaches only points that the row before it reached, and the rows are many."""
    warms_up = any(e.op is Op.SELECT for e in nodes((rows.stop,)))
    if rows.kind is not LoopKind.Serial or warms_up or value_range(rows.counter)[1] < FEWEST_RUNNING_ROWS - 1:
        return False
    counters = {each.counter.name for each in (rows, *between) if isinstance(each, s.For)}
    for each in between:
        if isinstance(each, s.For):
            if each.kind not in (LoopKind.Serial, *_STRAIGHT) or not counters.isdisjoint(each.stop.free):
                return False
        elif not (isinstance(each, s.If) and _never_resumes(each, rows.counter.name)):
            return False
    return True


def _never_resumes(guard: s.If, counter: str) -> bool:
    way = trend(guard.condition, counter)
    return way is Trend.FLAT or (way is Trend.FALLS and guard.otherwise is NOTHING)


def _outermost_first(loops: list[s.For], update: s.Provide, ctx: Lowering) -> list[s.For]:
    """Orders the loops as the Func's storage has their dimensions, so that vectors are as dense here as there."""
    names = ctx.functions[update.func].args
    order = [names.index(dim.var) for dim in ctx.schedule.of(update.func).storage] or range(len(names))

    def place(loop: s.For) -> int:
        found = (at for at, dim in enumerate(order) if loop.counter.name in update.args[dim].free)
        return -next(found, len(names))

    return sorted(loops, key=place)
