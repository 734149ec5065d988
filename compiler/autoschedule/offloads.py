"""Chooses the Funcs that go to a DSP: connected ones that use only integers, where that repays the call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from farm.compiler.autoschedule.graph import Graph
from farm.compiler.ir import schedule as s
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import EFFECTS
from farm.compiler.ir.schedule import INLINE, OUTERMOST, ROOT, Schedule
from farm.compiler.ir.walk import nodes
from farm.compiler.lower.funcs.derive import apply_derived
from farm.compiler.machine import Machine

_LIGHT = 3  # operations on data, as in a boundary condition


class Costed(NamedTuple):
    schedule: Schedule
    cycles: Mapping[str, float]  # of each Func at the root, with all that is computed within it


def with_offloads(graph: Graph, best: Callable[[Schedule, Machine, float], Costed]) -> tuple[Schedule, set[str]]:
    """Gives the user's schedule with the DSP's part added as if by hand, and the Funcs that this part inlines.

    `best` completes a schedule for a machine that has no DSP, given how many of the host's cycles one of its takes.
    """
    given, dsp, host = graph.given, graph.machine.dsp, replace(graph.machine, dsp=None)
    assert dsp
    if not (groups := [group for group in _groups(graph) if not all(_is_light(graph.functions[f]) for f in group)]):
        return given, set()
    apart = _rooted(given, {name for group in groups for name in _borders(graph, group)})
    on_host, on_dsp = best(apart, host, 1), best(apart, dsp.machine, dsp.cycle)
    gains = [_cycles(on_host, group) - _cycles(on_dsp, group) - dsp.call_cycles for group in groups]
    chosen = {name for group, gain in zip(groups, gains, strict=True) if gain > 0 for name in group}
    saved = sum(gain for gain in gains if gain > 0)
    fused = best(given, host, 1) if chosen and apart != given else on_host
    if not chosen or sum(on_host.cycles.values()) - saved >= sum(fused.cycles.values()):
        return given, set()
    return _joined(graph, _rooted(given, _borders(graph, chosen)), on_dsp.schedule, chosen)


def _suits(function: Function) -> bool:
    """Tells whether a DSP's vectors can do all its work."""
    is_plain = not function.extern and not any(EFFECTS in e.reads for e in function.exprs())
    return is_plain and not any(e.type.is_float or e.type.bits > 32 for e in nodes(function.exprs()))


def _is_light(function: Function) -> bool:
    return len(function.stages) == 1 and len(list(nodes(function.exprs(), lambda e: e.reads))) <= _LIGHT


def _groups(graph: Graph) -> list[set[str]]:
    groups: list[set[str]] = []
    unfit: set[str] = set()  # these cannot be kept out of their consumers
    for name, function in graph.functions.items():
        is_fixed = name in graph.kept and name in graph.inlinable
        if not _suits(function) or graph.callees[name] & unfit or graph.schedule.of(name).is_traced:
            unfit |= {name} if is_fixed else set()
        elif name not in graph.kept or is_fixed:
            near = [group for group in groups if group & graph.callees[name]]
            groups = [*(group for group in groups if group not in near), {name}.union(*near)]
    return groups


def _borders(graph: Graph, group: Set[str]) -> set[str]:
    """Gives the Funcs that one side computes and the other reads. One that is light can be computed on both."""
    feeding = {callee for name in group for callee in graph.callees[name]} - group
    read = {callee for name in graph.functions.keys() - group for callee in graph.callees[name] & group}
    return (feeding | {name for name in read if not _is_light(graph.functions[name])}) & set(graph.free)


def _rooted(schedule: Schedule, names: Set[str]) -> Schedule:
    rooted = {name: replace(schedule.of(name), compute=ROOT) for name in sorted(names)}
    return replace(schedule, funcs={**schedule.funcs, **rooted})


def _with_derived(schedule: Schedule, group: Set[str]) -> set[str]:
    names = set(group)
    for record in schedule.derived:
        owners = record.consumers if isinstance(record, s.Wrapper) and record.consumers else (s.source_of(record),)
        names |= set(s.made_by(record)) if names.issuperset(owners) else set()
    return names


def _cycles(costed: Costed, group: Set[str]) -> float:
    return sum(costed.cycles.get(name, 0) for name in sorted(_with_derived(costed.schedule, group)))


def _joined(graph: Graph, given: Schedule, on_dsp: Schedule, chosen: Set[str]) -> tuple[Schedule, set[str]]:
    names = _with_derived(on_dsp, chosen)
    added = (each for each in on_dsp.derived if each not in given.derived and names.issuperset(s.made_by(each)))
    derived = (*given.derived, *added)
    functions = apply_derived(graph.written, Schedule({}, derived))[0].by_name
    funcs = dict(given.funcs)
    for name in sorted(names & functions.keys()):
        own, levels = on_dsp.of(name), list(_levels(on_dsp, name))
        if own.compute == ROOT or name in graph.outputs:
            stages = (_offloaded(own.stage(index)) for index in range(len(functions[name].stages)))
            funcs[name] = replace(own, stages=tuple(stages))
        elif own.compute != INLINE and names.issuperset(levels):
            funcs[name] = own
    return Schedule(funcs, derived), {name for name in names if on_dsp.of(name).compute == INLINE} - graph.at_root


def _levels(schedule: Schedule, name: str) -> Iterator[str]:
    """Gives the Funcs within whose loops it is computed."""
    while name := schedule.of(name).compute.func:
        yield name


def _offloaded(stage: s.StageSchedule) -> s.StageSchedule:
    branches = tuple(replace(each, schedule=_offloaded(each.schedule)) for each in stage.specializations)
    return replace(stage, directives=(s.Offload(OUTERMOST), *stage.directives), specializations=branches)
