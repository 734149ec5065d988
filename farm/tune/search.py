"""Tunes one job: its seeds, then candidates as the budget allows, and a last race against the incumbent."""

from __future__ import annotations

import asyncio
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from farm.build.cache.sharing import SharedCache
from farm.build.lock import LockEntry
from farm.build.tasks import Outcome, Result
from farm.build.toolchain import toolchain
from farm.compiler.schedule_data import from_data, to_data
from farm.digests import digest_of_json
from farm.execute.arguments.calls import Extents
from farm.plugins.cache_root import cache_root
from farm.tune.budget import Budget, Prospects
from farm.tune.candidates import CandidateRunner, CannotTune, TuningBase, result_of
from farm.tune.learner import Example
from farm.tune.mutations import resplit, restreamed
from farm.tune.nodes import TuningNodes
from farm.tune.shared_trials import SharedTrials
from farm.tune.tasks import Baseline, ChooseSize, Count, EstimateCycles, FindCalls, Propose, Race, Start, Time
from farm.tune.trials import Candidate, Trial, TrialStore

STORE_NAME = "trials.sqlite"
_STATUSES = {"time": "timed", "cycles": "estimated", "count": "counted"}
_FINALISTS, _FEWEST_ROUNDS = 4, 7
_LEAST_GAIN, _SIGMAS = 0.985, 2.3
_LEAST_ESTIMATED_GAIN = 0.92  # a smaller one is within the model's error
_PARENTS, _PROPOSED_AT_ONCE, _MOST_EXAMPLES = 5, 6, 600
_BARREN_ROUNDS = 5
_MOST_IN_FLIGHT = 256  # more would be chosen with too little known of the others
_OUTGROWN = 2.0  # a baseline this many times slower than the best would take most of each measurement


@dataclass(frozen=True)
class SearchStatus:
    """How a search is going."""

    trials: int
    start: float  # the incumbent's cost
    best: float
    unit: str


def clear_winner(times: Sequence[Sequence[float]]) -> int:
    """Of runners timed in the same rounds. The first stays unless another beats it more often than chance would."""
    rounds = len(times[0])
    needed = rounds / 2 + _SIGMAS * math.sqrt(rounds) / 2
    ratios = [[own / held for own, held in zip(each, times[0], strict=True)] for each in times]
    gains = {at: statistics.median(each) for at, each in enumerate(ratios) if sum(r < 1 for r in each) >= needed}
    return min((at for at in gains if gains[at] <= _LEAST_GAIN), key=gains.__getitem__, default=0)


class Search:
    def __init__(
        self,
        bases: Mapping[str, TuningBase],
        locked: LockEntry | None,
        nodes: TuningNodes,
        budget: Budget,
        show: Callable[[SearchStatus], None],
    ) -> None:
        """`bases` are `manual` and `auto`, with the one that a build would prefer first."""
        self.prospects = Prospects()
        self._bases, self._locked, self._nodes, self._budget, self._show = bases, locked, nodes, budget, show
        self._runner = CandidateRunner(bases, nodes, budget)
        self._baseline: Trial | None = None
        self._proposed: deque[Candidate] = deque()
        self._unmeasured: set[str] = set()  # the keys of those that are proposed or on their way
        self._proposing = self._barren = 0
        self._timers: set[str] = set()

    async def run(self, asked: Mapping[str, Extents], shared: SharedCache) -> tuple[LockEntry, dict[str, Any]]:
        """Gives the entry for the lock, and what the report says. Raises CannotTune, NothingRuns and Unplaceable."""
        job, runner = self._bases["auto"].job, self._runner
        await self._nodes.pool.best_nodes(job)
        self._budget.start()
        seeds = await self._seeds()
        self._meter = runner.meter = await self._nodes.meter_for(job)
        self._is_timed, processor = (kind := self._meter.kind).by == "time", kind.processor
        untuned = next(iter(seeds.values()))
        size, calls = await asyncio.gather(
            runner.on_a_core(ChooseSize(untuned.schedule, asked, kind.by), untuned.base),
            runner.on_a_core(FindCalls(untuned.schedule), untuned.base),
        )
        runner.size, runner.calls = result_of(size), result_of(calls)
        seeds = await self._with_locked(seeds)
        self._incumbent = incumbent = next(iter(seeds.values()))

        digests = {name: base.lock_digest for name, base in self._bases.items()}
        plan = seeds["auto"].plan if "auto" in seeds else None
        pipeline = digests, vars(job.target.spec), job.inputs, job.sample_files, job.shapes, vars(job.tolerance)
        context = toolchain(), pipeline, processor, runner.size.extents, plan and list(plan)
        self._store = TrialStore(cache_root() / STORE_NAME, digest_of_json(context))
        self._shared = SharedTrials(shared, self._store)
        await self._shared.exchange()
        resumed = len(self._store.trials)
        self._rng = Random(f"{resumed} {time.time() if shared.is_in_use else ''}")  # two who tune at once must differ
        try:
            await self._try_seeds(seeds)
            with runner.within_budget():
                await self._budget.spend(self)
        finally:
            self._shared.send()
        winner, start, best = await self._final()
        runner.forget_all()
        ranked_by = kind.ranked_by
        locked = LockEntry(digests[winner.base], winner.base, ranked_by, winner.schedule)
        verdict = {"start": start, "best": best, "ranked_by": ranked_by, "improved": winner.key != incumbent.key}
        return locked, self._findings(seeds, resumed) | verdict | ({"note": kind.note} if kind.note else {})

    async def _seeds(self) -> dict[str, Candidate]:
        """By where each comes from. The first is what `farm build` uses with no lock."""
        outcomes = await asyncio.gather(*(self._runner.on_a_core(Start(), base) for base in self._bases))
        if error := next((each.error for each in outcomes if each.error), None):
            raise CannotTune(error)
        return {base: each.result for base, each in zip(self._bases, outcomes, strict=True) if each.result}

    async def _with_locked(self, seeds: dict[str, Candidate]) -> dict[str, Candidate]:
        if (locked := self._locked) and locked.generator == self._bases[locked.base].lock_digest:
            tuned = Candidate(locked.base, locked.schedule)
            return seeds if (await self._runner.compile(tuned)).error else {"tuned": tuned} | seeds
        return seeds

    async def _try_seeds(self, seeds: Mapping[str, Candidate]) -> None:
        """They are tried whatever the budget. The first trial of all is the baseline, so it goes first."""
        known, incumbent = self._store.trials, self._incumbent
        for trial in known.values():
            self.prospects.note(trial.cost)
        fresh = {each.key: each for each in seeds.values() if each.key not in known and each.key != incumbent.key}
        self._unmeasured |= fresh.keys()
        compiled, *_ = await asyncio.gather(*map(self._runner.compile, (incumbent, *fresh.values())))
        result_of(compiled)
        held = known.get(incumbent.key)
        self._baseline = held if held and held.cost else self._store.best
        if held and held.cost:
            self._runner.expect(4 * held.cost if self._is_timed else 2.0)
        else:
            await self._try(incumbent)
        if error := known[incumbent.key].error:
            raise CannotTune(error)
        await asyncio.gather(*map(self._try, fresh.values()))

    @property
    def step_s(self) -> float:
        return self._runner.mean_s

    @property
    def racers(self) -> int:
        return max(len(self._meter.nodes), 1) if self._is_timed else 0

    @property
    def can_step(self) -> bool:
        return bool(self._proposed) or self._wants_proposals()

    def _wants_proposals(self) -> bool:
        """They are made ahead, in step with how many candidates the nodes take."""
        coming = len(self._proposed) + _PROPOSED_AT_ONCE * self._proposing
        in_flight = len(self._unmeasured) - len(self._proposed)
        is_short = coming <= in_flight // 2 and in_flight < _MOST_IN_FLIGHT
        return is_short and self._barren < _BARREN_ROUNDS

    async def step(self) -> None:
        if self._wants_proposals():
            await self._propose()
        else:
            await self._try(self._proposed.popleft())
        for trial in await self._shared.exchange(only_if_due=True):
            self.prospects.note(trial.cost)

    async def _propose(self) -> None:
        """New plans near the best plans, and new factors for the best of the schedules that have no plan.

        The very best is also tried with its stores streamed, and not.
        """
        ranked, rng, size = self._store.ranked(), self._rng, _PROPOSED_AT_ONCE
        planned = tuple(trial.candidate for trial in ranked if trial.candidate.plan)[:_PARENTS]
        written = [trial for trial in ranked if not trial.candidate.plan and (trial.cost or 0) < 1.2 * self._best]
        count = self._enlist(restreamed(ranked[0].candidate, self._runner.size.streamable))
        for _ in range((size // 3 if planned else size) if written else 0):
            parent = rng.choice(written[:2]).candidate
            count += self._enlist([Candidate(parent.base, to_data(resplit(from_data(parent.schedule), rng)))])
        if planned:
            # A count is blind to caches and threads, so the cost model has to speak for them.
            slack, trials = 1.25 if self._meter.kind.by == "count" else 1.7, self._store.trials
            examples = [Example(t.candidate.features, t.cost) for t in trials.values() if t.candidate.features]
            known = tuple(examples[-_MOST_EXAMPLES:]), frozenset((*trials, *self._unmeasured))
            task = Propose(planned, max(size - count, 1), rng.getrandbits(32), slack, *known)
            self._proposing += 1
            outcome = await self._runner.on_a_core(task, "auto")
            self._proposing -= 1
            count += self._enlist(_placed(outcome).result or ())
        self._barren = 0 if count else self._barren + 1

    def _enlist(self, candidates: Iterable[Candidate]) -> int:
        new = {each.key: each for each in candidates if each.key not in self._store.trials}
        self._proposed += (fresh := [each for key, each in new.items() if key not in self._unmeasured])
        self._unmeasured |= new.keys()
        return len(fresh)

    @property
    def _best(self) -> float:
        return (self._store.best.cost if self._store.best else None) or math.inf

    async def _try(self, candidate: Candidate) -> None:
        if candidate.key not in self._store.trials or candidate is self._incumbent:  # a colleague may have been first
            outcome = _placed(await self._measure(candidate))
            if outcome.result or outcome.error:
                self._record(candidate, outcome)
        self._unmeasured.discard(candidate.key)
        leaders = (trial.candidate.key for trial in self._store.ranked()[:_FINALISTS])
        self._runner.keep_only({self._incumbent.key, *leaders, *self._unmeasured})

    async def _measure(self, candidate: Candidate) -> Outcome[float]:
        best, baseline = self._best, self._baseline
        if (kind := self._meter.kind).by == "count":
            return await self._runner.measure([candidate], Count)
        if kind.by == "cycles":
            core = self._nodes.probe.core
            return await self._runner.measure([candidate], lambda own: EstimateCycles(own, core, kind.threads))
        if baseline is None:
            return await self._runner.measure([candidate], lambda own: Time(own, None, best))
        self._runner.pin(baseline.candidate)
        return await self._runner.measure(
            [candidate, baseline.candidate], lambda own, its: Time(own, Baseline(its, baseline.cost or 0), best)
        )

    def _record(self, candidate: Candidate, outcome: Outcome[float]) -> None:
        cost, before = outcome.result, self._best
        node, compile_s = self._runner.compiled_by(candidate) or (outcome.node, 0.0)
        self._store.add(Trial(candidate, cost, outcome.error, node, compile_s))
        self.prospects.note(cost)
        self._timers |= {outcome.node} if cost else set()
        self._barren = 0 if self._best < before else self._barren  # a new parent has new children
        if self._baseline is None or (self._baseline.cost or 0) > _OUTGROWN * self._best:
            self._baseline = self._store.best
        if (held := self._store.trials.get(self._incumbent.key)) and held.cost:
            self._show(SearchStatus(len(self._store.trials), held.cost, self._best, self._meter.kind.unit))

    async def _final(self) -> tuple[Candidate, float, float]:
        """The winner, the incumbent's cost and the winner's."""
        held = self._store.trials[self._incumbent.key]
        start, leaders = held.cost or math.inf, self._store.ranked()[:_FINALISTS]
        rivals = [trial.candidate for trial in leaders if trial is not held]
        # One that was measured elsewhere has not been checked here.
        compiled = await asyncio.gather(*map(self._runner.compile, rivals))
        runners = [held.candidate, *(each for each, outcome in zip(rivals, compiled, strict=True) if outcome.result)]
        if not self._is_timed:
            bar = start * (_LEAST_ESTIMATED_GAIN if self._meter.kind.by == "cycles" else 1)
            costs = [bar, *(self._store.trials[each.key].cost or math.inf for each in runners[1:])]
            winner = runners[costs.index(min(costs))]
            return winner, start, self._store.trials[winner.key].cost or start
        seconds = self._budget.race_s
        race = await self._runner.measure(runners, lambda *built: Race(built, seconds, _FEWEST_ROUNDS))
        at = clear_winner(times := result_of(_placed(race)))
        return runners[at], statistics.median(times[0]), statistics.median(times[at])

    def _findings(self, seeds: Mapping[str, Candidate], resumed: int) -> dict[str, Any]:
        trials = self._store.trials
        compile_times = [trial.compile_s for trial in trials.values() if trial.cost]
        return {
            "status": _STATUSES[self._meter.kind.by],
            "unit": self._meter.kind.unit,
            "sizes": self._runner.size.extents,
            "seeds": {name: trials[each.key].cost for name, each in seeds.items()},
            "trials": len(trials),
            "resumed": resumed,
            "failures": [trial.error for trial in trials.values() if trial.error],
            "nodes": sorted({trial.node for trial in trials.values()}),
            "measured_on": sorted(self._timers),
            "median_compile_s": round(statistics.median(compile_times), 3),
            "costs": [trial.cost for trial in trials.values()],
            "seconds": round(self._budget.spent, 1),
            "task_seconds": round(self._runner.total_s, 1),
        }


def _placed(outcome: Outcome[Result]) -> Outcome[Result]:
    if outcome.fault == "unplaced":
        raise CannotTune(f"{outcome.error}\nFinished trials are kept, and the next `farm tune` carries on.")
    return outcome
