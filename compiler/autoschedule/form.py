"""One way to write the pipeline, with the Funcs that are added to it, for which plans are made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from farm.compiler.autoschedule.cost import Model
from farm.compiler.autoschedule.derived import repackings, slices
from farm.compiler.autoschedule.gpu.shapes import parts
from farm.compiler.autoschedule.graph import Graph
from farm.compiler.ir.schedule import Derived, PackProducts, Rewrite, Schedule, made_by, source_of


def derived_names(schedule: Schedule) -> set[str]:
    """Names the Funcs that the schedule adds, and those that it makes them from."""
    return {name for each in schedule.derived for name in (*made_by(each), source_of(each))}


class Form:
    def __init__(self, written: Graph, rewrites: Sequence[Rewrite]) -> None:
        by_user, is_gpu = derived_names(written.given), written.machine.gpu
        graph = _extended(written, rewrites)
        graph = _extended(graph, [each for each in (parts if is_gpu else slices)(graph) if each.func not in by_user])
        packed = {name for each in rewrites if isinstance(each, PackProducts) for name in each.names}
        copies = () if is_gpu else repackings(graph, by_user | packed)
        self.optional = tuple(each for each in copies if by_user.isdisjoint(each.consumers))
        self.graph = _extended(graph, self.optional)
        self.model = Model(self.graph)


def _extended(graph: Graph, records: Sequence[Derived]) -> Graph:
    if not records:
        return graph
    schedule = replace(graph.given, derived=(*graph.given.derived, *records))
    return Graph(graph.written, schedule, graph.estimates, graph.machine, graph.options)
