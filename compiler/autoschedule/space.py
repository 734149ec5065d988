"""All the schedules that the autoscheduler can give one pipeline, and the one that it picks."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from farm.compiler.autoschedule.directives import schedule_of
from farm.compiler.autoschedule.estimates import Estimates
from farm.compiler.autoschedule.form import Form, derived_names
from farm.compiler.autoschedule.gpu.search import Planner
from farm.compiler.autoschedule.graph import Graph
from farm.compiler.autoschedule.offloads import Costed, with_offloads
from farm.compiler.autoschedule.plan import ComputeAt, Plan
from farm.compiler.autoschedule.rewrites import proposed_rewrites
from farm.compiler.autoschedule.search import ALLOWANCE, Search, first_plan
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import Op
from farm.compiler.ir.kernel import Launch
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.stmt import each_of
from farm.compiler.lower.gpu.kernels import make_kernels
from farm.compiler.lower.nest.build import build_nest
from farm.compiler.lower.prepare import prepare
from farm.compiler.lower.storage.flatten import flatten_storage
from farm.compiler.machine import Machine
from farm.compiler.options import Options

_LEAST_SHARED_BYTES = 16 << 10  # that any GPU has for a block
_MANY_FUNCS = 16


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
        estimates = Estimates(algorithm, given, {**(sizes or {}), **dict(options.shapes)}, scalars or {})
        self.warnings, self.machine, self.options = estimates.warnings, machine, options
        self._written, self._inlined = Graph(algorithm, given, estimates, machine, options), set[str]()
        if machine.dsp:

            def best(own: Schedule, side: Machine, slowness: float) -> Costed:
                return Space(algorithm, own, side, options, sizes, scalars).costed(slowness)

            given, self._inlined = with_offloads(self._written, best)
            self._written = Graph(algorithm, given, estimates, machine, options)
        self.algorithm, self.given = algorithm, given
        wrapped = {name for each in given.derived for name in getattr(each, "consumers", ())}
        orders = () if machine.gpu else (True, False)
        proposed = (tuple(proposed_rewrites(self._written, derived_names(given) | wrapped, each)) for each in orders)
        self._rewrites, self._forms = list(dict.fromkeys((*proposed, ()))), list[Form]()
        self.gpu = Planner(next(self.forms()).graph) if machine.gpu else None
        if self.gpu and self.gpu.on_host:
            names = ", ".join(sorted(self.gpu.on_host))
            self.warnings.append(f"{names} will run on one core of the host, since a GPU cannot print, check or trace.")

    def forms(self) -> Iterator[Form]:
        """Gives the pipeline with each set of rewrites, and last as it was written."""
        for at, rewrites in enumerate(self._rewrites):
            if at == len(self._forms):
                self._forms.append(Form(self._written, rewrites))
            yield self._forms[at]

    def form_of(self, plan: Plan) -> Form:
        """No two forms have the same Funcs."""
        return next(form for form in self.forms() if plan.keys() == set(form.graph.free))

    def schedule(self, plan: Plan) -> Schedule:
        form, plan = self.form_of(plan), _moved(plan, self._inlined, ComputeAt.INLINE)
        return self.gpu.schedule(plan) if self.gpu else schedule_of(form.model, plan, form.optional)

    def time(self, plan: Plan) -> float:
        return (self.gpu or self.form_of(plan).model).time(plan)

    def best(self) -> tuple[Plan | None, Schedule]:
        """Gives the chosen plan and its schedule. The plan is None if only the user's own schedule can be used."""
        for plan in self._from_best_to_plainest():
            if self.is_legal(schedule := self.schedule(plan)):
                return plan, schedule
        return None, self.given

    def costed(self, slowness: float) -> Costed:
        plan, schedule = self.best()
        if plan is None:
            return Costed(schedule, dict.fromkeys(self._written.functions, math.inf))
        model = self.form_of(plan).model
        return Costed(schedule, {root.node.name: model.cycles(root, slowness) for root in model.roots(plan)})

    def _from_best_to_plainest(self) -> Iterator[Plan]:
        """The compiler may be unable to bound a region that the estimates make look harmless."""
        for found in [self._within_limits(self.gpu.best())] if self.gpu else sorted(self._searched(), key=self.time):
            yield found
            yield _moved(found, [name for name in found if found[name].place is not ComputeAt.INLINE], ComputeAt.ROOT)
        plainest = self.gpu.plainest() if self.gpu else first_plan([*self.forms()][-1].graph)
        yield _moved(plainest, plainest, ComputeAt.INLINE)

    def _searched(self) -> Iterator[Plan]:
        """A large pipeline spends all the allowance on its first form, which has every rewrite."""
        for form in self.forms():
            is_large = len(form.graph.free) > _MANY_FUNCS
            yield Search(form.model).run(ALLOWANCE if is_large else ALLOWANCE * 5 // (4 * len(self._rewrites) + 1))
            if is_large:
                return

    def is_legal(self, schedule: Schedule) -> bool:
        try:
            return not self._outgrowing(schedule)
        except HalideError:
            return False

    def _outgrowing(self, schedule: Schedule) -> set[str]:
        """Gives the Funcs that we put inside kernels, and whose memory there some call could make too large."""
        ctx = prepare(self.algorithm, schedule, self.machine, self.options)
        nest = flatten_storage(build_nest(ctx), ctx)
        if not self.gpu:
            return set()
        unfit = set()
        for launch in each_of(Launch, make_kernels(nest, ctx)):
            sizes = [size.value if size.op is Op.CONST else math.inf for size in launch.shared_bytes]
            unfit |= {b.name for b in launch.kernel.shared if sum(sizes) > _LEAST_SHARED_BYTES}
            unfit |= {b.name for b in launch.kernel.buffers if b.name.endswith(".scratch")}
        return {name for name in self.gpu.graph.free if any(buffer.startswith(f"{name}.") for buffer in unfit)}

    def _within_limits(self, plan: Plan) -> Plan:
        with suppress(HalideError):
            while unfit := {f for f in self._outgrowing(self.schedule(plan)) if plan[f].place != ComputeAt.ROOT}:
                plan = _moved(plan, unfit, ComputeAt.ROOT)
        return plan


def _moved(plan: Plan, names: Collection[str], place: ComputeAt) -> Plan:
    return {name: own._replace(place=place) if name in names else own for name, own in plan.items()}
