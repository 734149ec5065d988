"""All the schedules that the autoscheduler can give one pipeline, and the one that it picks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from farm.compiler.autoschedule.cost import Model
from farm.compiler.autoschedule.directives import schedule_of
from farm.compiler.autoschedule.estimates import Estimates
from farm.compiler.autoschedule.graph import Graph, is_by_hand
from farm.compiler.autoschedule.helpers import repackings, slices
from farm.compiler.autoschedule.plan import Place, Plan
from farm.compiler.autoschedule.search import Search, first_plan
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import INLINE, RFactor, Schedule, Wrapper
from farm.compiler.lower.nest import build_nest
from farm.compiler.lower.prepare import prepare
from farm.compiler.machine import Machine
from farm.compiler.options import Options


def is_scheduled(algorithm: Algorithm, schedule: Schedule) -> bool:
    """Whether the user has said anything about loops or placement. Bounds and tracing do not count."""
    outputs = {output.func for output in algorithm.outputs}
    placed = (name for name, own in schedule.funcs.items() if own.compute != INLINE and name not in outputs)
    return bool(schedule.derived) or any(placed) or any(map(is_by_hand, schedule.funcs.values()))


class Space:
    """`given` is what the user has scheduled by hand. `sizes` and `scalars` stand in for missing estimates."""

    def __init__(
        self,
        algorithm: Algorithm,
        given: Schedule,
        machine: Machine,
        options: Options,
        sizes: Mapping[str, Sequence[int]] | None = None,
        scalars: Mapping[str, float] | None = None,
    ) -> None:
        self.algorithm, self.given = algorithm, given
        estimates = Estimates(algorithm, given, {**(sizes or {}), **dict(options.shapes)}, scalars or {})
        self.warnings = estimates.warnings

        def extended(graph: Graph, records: tuple[Wrapper | RFactor, ...]) -> Graph:
            schedule = replace(graph.given, derived=(*graph.given.derived, *records))
            return Graph(algorithm, schedule, estimates, machine, options) if records else graph

        graph = Graph(algorithm, given, estimates, machine, options)
        derived = {name for each in given.derived for name in (each.name, getattr(each, "wrapped", ""))}
        derived |= {each.func for each in given.derived if isinstance(each, RFactor)}
        graph = extended(graph, tuple(record for record in slices(graph) if record.func not in derived))
        self._optional = tuple(each for each in repackings(graph, derived) if derived.isdisjoint(each.consumers))
        self.graph = extended(graph, self._optional)
        self.model = Model(self.graph)

    def schedule(self, plan: Plan) -> Schedule:
        return schedule_of(self.model, plan, self._optional)

    def best(self) -> tuple[Plan | None, Schedule]:
        """The plan is None if only the user's own schedule can be used."""
        found = Search(self.model).run()
        # The compiler may be unable to bound a region that the estimates make look harmless.
        rooted = {
            name: own if own.place is Place.INLINE else own._replace(place=Place.ROOT) for name, own in found.items()
        }
        inlined = {name: own._replace(place=Place.INLINE) for name, own in first_plan(self.graph).items()}
        for plan in (found, rooted, inlined):
            if self.is_legal(schedule := self.schedule(plan)):
                return plan, schedule
        return None, self.given

    def is_legal(self, schedule: Schedule) -> bool:
        try:
            build_nest(prepare(self.algorithm, schedule, self.graph.machine, self.graph.options))
        except HalideError:
            return False
        return True
