"""Loaded into a node's workers, this replaces each sandbox with one that sleeps. The rest is real."""

from __future__ import annotations

import hashlib
import os
import pickle
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from farm.build.executors.cluster import node
from farm.build.executors.sandbox import Sandbox
from farm.build.tasks import Outcome, TaskCall, WithBlob
from farm.digests import digest_of_json

BUILD_S = float(os.environ.get("STAND_IN_BUILD_S", "0"))
COMPILE_S, TIME_S = 0.6, 0.4
_CAN_TIME = os.environ.get("STAND_IN_CAN_TIME") == "1"
_RECORDED = Path.home() / "recorded.pickle"
_hashed = cache(hashlib.sha256)


@cache
def _recorded() -> Any:
    return pickle.loads(_RECORDED.read_bytes())


class StandIn:
    alive = True

    def __init__(self, environment: Any) -> None:
        self._real = cache(lambda: Sandbox(environment))

    def run(self, call: TaskCall[Any], *limits_and_origin: Any) -> Outcome[Any]:
        started = time.perf_counter()
        if (make := getattr(self, type(call.task).__name__, None)) and (result := make(call)) is not None:
            ended = time.perf_counter()
            return Outcome(result, printed=str(os.getpid()), seconds=ended - started, ended=ended)
        outcome = self._real().run(call, *limits_and_origin)
        if make == self.BuildTask and outcome.result:
            (staged := _RECORDED.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(outcome.result))
            staged.replace(_RECORDED)
        return outcome

    def BuildTask(self, call: TaskCall[Any]) -> Any:
        """A host's first build is real. Later ones give its result, with files of the same sizes and other digests."""
        if not _RECORDED.exists():
            return None
        time.sleep(BUILD_S)
        mark = f"{call.job.name} {call.job.target.text}".encode()
        files = []
        for file in _recorded().files:
            (marked := _hashed(file.contents).copy()).update(mark)
            files.append(replace(file, contents=file.contents + mark, sha256=marked.hexdigest()))
        return replace(_recorded(), files=tuple(files))

    def Probe(self, call: TaskCall[Any]) -> Any:
        from farm.tune.ranking import Capabilities

        return Capabilities(None, "time", "a stand-in") if _CAN_TIME else Capabilities("it only compiles")

    def Propose(self, call: Any) -> Any:
        parent, rng = call.task.parents[0], Random(call.task.seed)
        return [replace(parent, base="auto", schedule=_varied(parent.schedule, rng)) for _ in range(call.task.count)]

    def Compile(self, call: Any) -> Any:
        from farm.tune.tasks import CandidateLibrary

        time.sleep(COMPILE_S)
        blob = Random(sha256 := digest_of_json(call.task.schedule)).randbytes(200_000)
        return WithBlob(CandidateLibrary(call.task.schedule, sha256, COMPILE_S, True, None), sha256, blob)

    def Time(self, call: Any) -> float:
        time.sleep(TIME_S)
        return Random(call.task.library.blob).uniform(0.9, 1.5)

    def Race(self, call: Any) -> list[list[float]]:
        return [[1.0] * 9 for _ in call.task.libraries]


def _varied(schedule: Any, rng: Random) -> Any:
    from farm.compiler.schedule_data import from_data, to_data
    from farm.tune.mutations import resplit

    varied = from_data(schedule)
    for _ in range(rng.randrange(1, 12)):
        varied = resplit(varied, rng)
    return to_data(varied)


node.Sandbox = StandIn  # type: ignore[misc,assignment]
