"""Where a loop may run past its region, which spares it a guard."""

from __future__ import annotations

from collections.abc import Iterator

from farm.compiler.autoschedule.graph import Graph, StageDomain
from farm.compiler.autoschedule.must_inline import stays_inside
from farm.compiler.autoschedule.summaries import StageSummary
from farm.compiler.autoschedule.tree import FuncNode
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import EFFECTS, Op
from farm.compiler.ir.schedule import RFactor
from farm.compiler.ir.walk import nodes


def may_overrun(graph: Graph, node: FuncNode, stage: StageDomain, var: str) -> bool:
    """Tells whether extra points along `var` ask no more of the caller's buffers, and can do no other harm."""
    is_derived = any(isinstance(record, RFactor) and record.name == node.name for record in graph.given.derived)
    if node.name in graph.outputs or is_derived or var not in graph.functions[node.name].args:
        return False
    summary = node.summaries[stage]
    coordinates = ((load.source, dim, coord) for load in summary.loads for dim, coord in enumerate(load.coords))
    moving = {(source, dim) for source, dim, coord in coordinates if var in coord.irregular or coord.slope(var)}
    users = [(node.name, summary), *_inner(child for child in node.children if child.path[-1].stage is stage)]
    for _, inner in users[1:]:
        moving |= {(source, dim) for source, dims in inner.reads.items() for dim in range(len(dims))}
    names = {name for user, own in users for name in (user, *own.inlined)}
    touched = names.union(*(own.reads for _, own in users))
    if any(name in graph.kept or name in graph.outputs or graph.schedule.of(name).bounds for name in touched):
        return False
    keys = [(name, frozenset(each for each in moving if each[0] in graph.buffers)) for name in names]
    graph.harmless |= {
        key: _is_harmless(graph, graph.functions[key[0]], moving) for key in keys if key not in graph.harmless
    }
    return all(graph.harmless[key] for key in keys)


def _inner(children: Iterator[FuncNode]) -> Iterator[tuple[str, StageSummary]]:
    for child in children:
        yield from ((child.name, summary) for summary in child.summaries.values())
        yield from _inner(iter(child.children))


def _is_harmless(graph: Graph, function: Function, moving: set[tuple[str, int]]) -> bool:
    for e in nodes(function.exprs()):
        if EFFECTS in e.reads or e.op is Op.PROMISE_CLAMPED:  # a promise says nothing of the extra points
            return False
        if e.op is Op.CALL and e.name in graph.buffers:
            dims = (dim for dim, arg in enumerate(e.args) if (e.name, dim) in moving and (arg.free or arg.reads))
            if not all(stays_inside(e.args[dim], e.name, dim, graph.normalise) for dim in dims):
                return False
    return True
