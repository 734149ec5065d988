"""Makes atomic updates cheaper."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from farm.compiler.analysis.lanes import lane_count, lane_stride
from farm.compiler.ir import arith
from farm.compiler.ir import stmt as s
from farm.compiler.ir.arith import unwidened
from farm.compiler.ir.constants import identity_of
from farm.compiler.ir.expr import EFFECTS, Expr, Op, const, counter_var, i32, load, make
from farm.compiler.ir.schedule import LoopKind
from farm.compiler.ir.stmt import NOTHING, Stmt, block, branch, each_expr, is_vector_loop, rewrite, same
from farm.compiler.ir.types import I64, U8, U32
from farm.compiler.lower.context import Lowering
from farm.compiler.machine import Machine


def drop_needless_atomics(nest: Stmt, ctx: Lowering) -> Stmt:
    """Makes an update plain unless threads or lanes take different points of its RDom.

        for r: atomic f[i] += g[r]   ->   for r: f[i] += g[r]

    It expects each loop to have its final kind, and leaves atomic Stores only within concurrent loops over RVars.
    """

    def visit(stmt: Stmt, may_meet: bool) -> Stmt:
        if isinstance(stmt, s.Store):
            return replace(stmt, atomic=False) if stmt.atomic and not may_meet else stmt
        if isinstance(stmt, s.For) and stmt.reduces and stmt.kind.is_concurrent:
            may_meet = True
        return stmt.map(same, lambda inner: visit(inner, may_meet))

    return visit(nest, False)


def keep_partial_results(nest: Stmt, ctx: Lowering) -> Stmt:
    """Keeps a vector of partial results for a reduction across lanes, and combines them once, after its loops.

        for r: vectorized v: atomic f[i] += g[8r + v]
        ->  part[v] = 0; for r: part[v] += g[8r + v]; atomic f[i] += part[v]

    It expects loops that are not yet partitioned, and leaves the one atomic Store outside the serial loops.
    """

    def accumulated(stmt: Stmt) -> Stmt | None:
        if is_vector_loop(stmt):
            return stmt
        return _accumulated(stmt, ctx.machine) if isinstance(stmt, s.For) else None

    return rewrite(nest, accumulated)


def _accumulated(outermost: Stmt, machine: Machine) -> Stmt | None:
    loops: list[s.For] = []
    guards: list[Expr] = []
    store = outermost
    while isinstance(store, s.For | s.If):
        if isinstance(store, s.If) and store.otherwise is NOTHING:
            guards.append(store.condition)
            store = store.then
        elif isinstance(store, s.For) and store.reduces and store.kind is not LoopKind.Parallel:
            loops.append(store)
            store = store.body
        else:
            return None
    vector = next((loop for loop in loops if loop.kind is LoopKind.Vectorized), None)
    if vector is None or not isinstance(store, s.Store) or not store.atomic or len(store.writes) != 1:
        return None
    write, counters = store.writes[0], {loop.counter.name for loop in loops}
    step, limits = write.reduction_step, [e for loop in loops for e in loop.exprs()]
    if step is None or write.index.reads or any(counters & e.free for e in (write.index, *limits)):
        return None
    # The last update is made whatever the guards say, so they must have had no say in what memory it may touch.
    if any(write.buffer in e.reads or e.free & write.index.free or not e.free & counters for e in guards):
        return None
    if any(EFFECTS in e.reads for e in each_expr(outermost)):
        return None

    op, type_, name, old_lane = write.value.op, write.value.type, f"{write.buffer}.partial", vector.counter
    is_masked = any(old_lane.name in guard.free for guard in guards)
    # Grouped lanes cannot be masked, so a tail goes one lane at a time. Only fixed vectors of bytes would lose by that.
    keeps_mask = is_masked and 1 in machine.masked_access and not machine.vscale
    group = 1 if keeps_mask else _dot_group(op, step, old_lane, machine)
    if op is Op.ADD and group == 1 and not is_masked:
        step = _as_distance_sums(step, lane_count(old_lane), machine)
    lane = counter_var(old_lane.name, lane_count(old_lane) // group)
    over_lanes = replace(vector, counter=lane, stop=i32(lane_count(lane)))
    partial = load(type_, name, lane)
    places = [arith.Substitution({lane.name: arith.add(arith.mul(lane, group), place)}) for place in range(group)]

    def adding(stmt: Stmt, own: Sequence[arith.Substitution]) -> Stmt:
        if stmt is not store:
            return stmt.map(own[0], lambda inner: adding(inner, own))
        total = partial
        for place in own:
            total = arith.rebuild(write.value, (total, place(step)))
        return s.Store((s.Write(name, lane, total),))

    def rebuilt(stmt: Stmt) -> Stmt:
        if stmt is not vector:
            return stmt.map(same, rebuilt)
        # Each place has guards of its own. Where partitioning removes those, `merge_updates` joins the places.
        runs = [[place] for place in places] if is_masked else [places]
        return replace(over_lanes, body=block(adding(vector.body, run) for run in runs))

    last = arith.rebuild(write.value, (write.old_value, partial))
    stmts = (
        s.Allocate(name, type_, const(I64, lane_count(lane))),
        replace(over_lanes, body=s.Store((s.Write(name, lane, identity_of(op, type_)),))),
        rebuilt(outermost),
        replace(over_lanes, body=s.Store((replace(write, value=last),), atomic=True)),
        s.Free(name),
    )
    return branch(arith.all_of(arith.lt(loop.start, loop.stop) for loop in loops), block(stmts))


def _as_distance_sums(step: Expr, lanes: int, machine: Machine) -> Expr:
    """Lets one instruction add up neighbouring bytes or their distances, since only the total of the lanes matters."""
    narrow, rows = unwidened(step), machine.instruction_table.get((Op.DISTANCE_SUMS, U32, U8, U8))
    # Lanes that only padded a register would be added too.
    if narrow.type is not U8 or step.type.bits < 16 or not rows or lanes < rows[0].lanes or lanes & (lanes - 1):
        return step
    are_bytes = narrow.op is Op.ABSD and narrow.args[0].type is U8
    return arith.cast(step.type, make(Op.DISTANCE_SUMS, U32, narrow.args if are_bytes else (narrow, const(U8, 0))))


def _dot_group(op: Op, step: Expr, lane: Expr, machine: Machine) -> int:
    """Counts the neighbouring lanes that one instruction multiplies and adds, for a product of dense loads."""
    if op is not Op.ADD or (product := unwidened(step)).op is not Op.MUL:
        return 1
    factors = [unwidened(arg) for arg in product.args]
    if not all(each.op is Op.LOAD and lane_stride(each.args[0], lane) == 1 for each in factors):
        return 1
    for row in machine.dot_products:
        fits = any(all(map(arith.fits, pair, row.operands[1:])) for pair in (factors, factors[::-1]))
        if fits and row.result.bits == step.type.bits and lane_count(lane) % (2 * row.group) == 0:
            return row.group
    return 1
