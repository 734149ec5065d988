"""The rules of the search, with workers whose answers are made up."""

import asyncio
import contextlib
import gc
import itertools
import math
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from random import Random

import pytest

from farm.build.cache.results import Cache
from farm.build.cache.sharing import SharedCache
from farm.build.executors.activity import Activity
from farm.build.executors.contract import Node
from farm.build.executors.devices import DeviceExecutor
from farm.build.job import FrozenJob, LibraryVersion, Limits, Origin
from farm.build.tasks import Outcome, WithBlob
from farm.compiler.ir.expr import i32
from farm.compiler.ir.schedule import FuncSchedule, Schedule, Split, StageSchedule, Tail
from farm.compiler.schedule_data import from_data, to_data
from farm.digests import digest
from farm.project import ManifestTarget, Tolerance
from farm.tune import tasks as studies
from farm.tune.budget import Budget
from farm.tune.candidates import TuningBase
from farm.tune.learner import Example, promise
from farm.tune.mutations import resplit
from farm.tune.nodes import TuningNodes
from farm.tune.ranking import Capabilities, Probe
from farm.tune.search import Search, clear_winner
from farm.tune.shared_trials import SharedTrials
from farm.tune.trials import Candidate, Trial, TrialStore


def split_by(factor):
    split = Split("x", "x", "xi", i32(factor), Tail.GuardWithIf)
    return Schedule({"f": FuncSchedule(stages=(StageSchedule((split,)),))})


def factor_of(data):
    return from_data(data).of("f").stage(0).directives[0].factor.value


class Pretender:
    """The manual schedule splits by 8. 16 is better, 32 looks better still but only once, and 4 is wrong."""

    def __init__(self, nodes=1):
        self.members = [Node(str(number), f"node{number}", 2) for number in range(nodes)]
        self.measured, self.blobs, self.alone, self.sharing, self.overlaps = [], set(), set(), 0, 0

    def nodes(self):
        return list(self.members)

    async def best_nodes(self, job):
        return self.nodes()

    def forget(self, sha256):
        self.blobs.discard(sha256)

    def ask_for(self, like, count):
        """There are no more."""

    async def run(self, task, job, place):
        if place.is_alone:
            assert place.node not in self.alone and (len(self.members) > 1 or not self.sharing)
            self.alone.add(place.node)
        else:
            assert self.alone <= place.avoids and (len(self.members) > 1 or not self.alone)
        self.sharing += not place.is_alone
        self.overlaps += bool(self.sharing and self.alone)
        await asyncio.sleep(0.003 if place.is_alone else 0.001)
        self.sharing -= not place.is_alone
        self.alone -= {place.node} if place.is_alone else set()
        if place.node and place.node not in (node.id for node in self.members):
            return Outcome(error="the job's node has left the cluster.", fault="unplaced")
        if not self.blobs.issuperset(job.blobs):
            return Outcome(error="its node was lost", fault="no blob")
        return replace(self.answer(task, job), node=f"node{place.node or 0}", seconds=0.1)

    def seconds(self, schedule, job):
        return {8: 1.0, 16: 0.95, 32: 0.9}.get(factor_of(schedule))

    def answer(self, task, job):
        match task:
            case Probe():
                return Outcome(Capabilities(None, "time", "made up"))
            case studies.Start():
                return Outcome(Candidate(job.versions[0].kind, to_data(split_by(8))))
            case studies.Compile(schedule) if factor_of(schedule) == 4:
                return Outcome(error="its check failed")
            case studies.Compile(schedule):
                self.blobs.add(blob := f"{job.name} {job.versions[0].kind} {schedule}")
                return Outcome(WithBlob(studies.CandidateLibrary(schedule, blob, 0.1, True, None), blob, b""))
            case studies.FindCalls():
                return Outcome(())
            case studies.ChooseSize():
                return Outcome(studies.TuningSize({}, {}))
            case studies.Time(compiled):
                self.measured.append(factor_of(compiled.schedule))
                seconds = self.seconds(compiled.schedule, job)
                return Outcome(seconds, None if seconds else "killed by SIGSEGV")
            case studies.Race(runners):
                times = [
                    1.1 if factor_of(each.schedule) == 32 else self.seconds(each.schedule, job) for each in runners
                ]
                return Outcome([[each] * 9 for each in times])


def base(kind, name="f"):
    target, origin = ManifestTarget.parse("host"), Origin("pipeline.yaml", "f.py", {"": 1})
    versions = (LibraryVersion(target.spec, kind, ""),)
    job = FrozenJob(name, target, versions, {}, {}, {}, Tolerance(), (), {}, Limits(60, None), origin)
    return TuningBase(job, name + kind)


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Gives the lock's entry and the findings of each job."""

    def tune(workers, locked=None, names="f", cache="own", shared=None):
        async def search(name):
            bases = {kind: base(kind, name) for kind in ("manual", "auto")}
            found = await Search(bases, locked, nodes, budget, lambda _: None).run({}, team)
            budget.finish(was_tuned=True)
            return found

        async def together():
            return await asyncio.wait_for(asyncio.gather(*map(search, names), budget.serve()), 60)

        monkeypatch.setenv("FARM_CACHE", str(tmp_path / cache))
        nodes, team = (
            TuningNodes(workers, workers, DeviceExecutor(), Activity(), Probe()),
            SharedCache(shared, Cache(tmp_path / cache)),
        )
        budget = Budget(600, len(names), nodes)
        return asyncio.run(together())[:-1]

    return tune


def test_failures_are_recorded_and_skipped_and_a_lucky_time_does_not_win(tune):
    ((locked, found),) = tune(workers := Pretender())
    assert (factor_of(locked.schedule), found["best"], min(filter(None, found["costs"]))) == (16, 0.95, 0.9)
    assert set(found["failures"]) == {"its check failed", "killed by SIGSEGV"} and 4 not in workers.measured
    assert workers.overlaps == 0 and not workers.blobs

    ((again, resumed),) = tune(workers := Pretender(), locked)
    assert (again, resumed["resumed"], resumed["improved"]) == (locked, found["trials"], False)
    assert not {8, 16} & set(workers.measured)


def test_a_large_output_is_streamed_if_that_is_quicker(tune):
    class Streamer(Pretender):
        def seconds(self, schedule, job):
            return None if factor_of(schedule) != 8 else 0.5 if from_data(schedule).of("f").streams else 1.0

        def answer(self, task, job):
            is_size = isinstance(task, studies.ChooseSize)
            return Outcome(studies.TuningSize({}, {}, ("f",))) if is_size else super().answer(task, job)

    ((locked, found),) = tune(Streamer())
    assert (locked.schedule["funcs"]["f"]["streams"], found["best"]) == ("True", 0.5)


class Explorer(Pretender):
    """It has so many plans to give. For the job `gains` each is better than the last, and for others none is good."""

    def __init__(self, nodes, plans=150):
        super().__init__(nodes)
        self.factors = iter(range(100, 100 + plans))

    def seconds(self, schedule, job):
        factor = factor_of(schedule)
        return 1.0 if factor < 100 else 0.99 ** (factor - 99) if job.name == "gains" else 1.5

    def answer(self, task, job):
        match task:
            case studies.Start():
                kind = job.versions[0].kind
                return Outcome(Candidate(kind, to_data(split_by(8)), {"f": [0]}, [0.0]) if kind == "auto" else None)
            case studies.Propose(_, count):
                factors = itertools.islice(self.factors, count)
                return Outcome([Candidate("auto", to_data(split_by(n)), {"f": [n]}, [0.0]) for n in factors])
        return super().answer(task, job)


def test_jobs_tune_at_once_on_every_node_and_the_one_that_gains_gets_most(tune):
    (_, gains), (_, stuck) = tune(workers := Explorer(4), names=["gains", "stuck"])
    assert gains["trials"] > 2 * stuck["trials"] > 10
    assert workers.overlaps and len(gains["measured_on"]) >= 3


def test_a_search_outlives_a_timing_node_and_the_libraries_on_it(tune):
    class Preempted(Explorer):
        def answer(self, task, job):
            if len(self.measured) == 20 and len(self.members) == 3:
                self.members, self.blobs = self.members[1:], set()
            return super().answer(task, job)

    ((locked, found),) = tune(Preempted(3, plans=50), names=["gains"])
    assert (found["trials"], found["failures"], factor_of(locked.schedule)) == (51, [], 149)


def test_a_team_never_measures_twice(tune, tmp_path):
    ((first, found),) = tune(Pretender(), shared=str(tmp_path / "team"))
    (folder,) = (tmp_path / "team/builds/trials").iterdir()
    for junk in (b"[{}]", b"7", b"\xff"):
        (folder / digest(junk)).write_bytes(junk)
    ((second, resumed),) = tune(workers := Pretender(), cache="colleague", shared=str(tmp_path / "team"))
    assert (second, resumed["resumed"]) == (first, found["trials"]) and not {8, 16} & set(workers.measured)


def test_a_colleagues_times_are_brought_to_our_scale(tmp_path):
    common, theirs = (Candidate("manual", to_data(split_by(factor))) for factor in (8, 16))
    stores = [TrialStore(tmp_path / name, "context") for name in ("slow", "quick")]
    stores[0].add(Trial(common, 3.0), Trial(theirs, 1.5))
    stores[1].add(Trial(common, 1.0))
    for store in stores:
        asyncio.run(SharedTrials(SharedCache(str(tmp_path / "team"), Cache(tmp_path)), store).exchange())
    assert [trial.cost for trial in stores[1].ranked()] == [0.5, 1.0]


@pytest.mark.parametrize("slowness", [0.5, 1, 3])
def test_a_slow_node_gives_a_candidate_the_same_time_as_a_quick_one(monkeypatch, slowness):
    @contextlib.contextmanager
    def stopwatches(job, libraries):
        yield [lambda calls, _, each=each: [calls * slowness * each.seconds] for each in libraries]

    monkeypatch.setattr(studies, "_stopwatches", stopwatches)
    candidate, baseline = (studies.CandidateLibrary({}, "", seconds, True, None) for seconds in (0.8, 1.0))
    assert studies.Time(candidate, studies.Baseline(baseline, 2.0), 2.0).perform(None) == pytest.approx(1.6)


def test_a_schedule_is_read_while_a_collection_lets_another_thread_read_one():
    first, second, others = to_data(split_by(8)), to_data(split_by(16)), []

    def interrupt(phase, _):
        if phase == "start" and sys._getframe(1).f_globals["__name__"] == "ast" and len(others) < 20:
            others.append(threads.submit(factor_of, second))
            wait(others, timeout=0.02)

    thresholds = gc.get_threshold()
    with ThreadPoolExecutor(1) as threads:
        gc.callbacks.append(interrupt)
        gc.set_threshold(1)
        try:
            factor = factor_of(first)
        finally:
            gc.set_threshold(*thresholds)
            gc.callbacks.remove(interrupt)
    assert factor == 8 and all(other.result() == 16 for other in others)


def test_noise_seldom_beats_the_incumbent_and_a_real_gain_does():
    rng = Random(0)

    def winner(*speeds):
        return clear_winner([[speed * rng.uniform(1, 1.15) for _ in range(20)] for speed in speeds])

    assert sum(winner(1, 1, 1, 1) != 0 for _ in range(200)) < 10
    assert all(winner(1, 1.05, 0.85, 1) == 2 and winner(1, 1.05) == 0 for _ in range(200))


def test_the_learner_overrules_the_cost_model():
    """The model expects the last feature to cost time, and it saves time."""
    candidates = [Candidate("auto", {"n": n}, {}, [n / 10, n % 3, n]) for n in range(30)]
    trials = [Example(each.features, math.exp(-each.features[2] / 10)) for each in candidates[::2]]
    slow, fast = candidates[3], candidates[27]
    assert (first := promise([slow, fast], [], 0))[0] < first[1]
    assert (later := promise([slow, fast], trials, 0))[0] > later[1]


def test_a_larger_factor_is_guarded():
    shifted = replace(split_by(8).of("f").stage(0).directives[0], tail=Tail.ShiftInwards)
    schedule = Schedule({"f": FuncSchedule(stages=(StageSchedule((shifted,)),))})
    splits = {resplit(schedule, Random(seed)).of("f").stage(0).directives[0] for seed in range(20)}
    assert {(each.factor.value, each.tail) for each in splits} == {(4, Tail.ShiftInwards), (16, Tail.GuardWithIf)}
