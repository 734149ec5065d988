"""Holds built jobs to their `expect`. No verdict is cached, since a function may read anything."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from farm.build.executors.contract import Place
from farm.build.executors.pool import Executors
from farm.build.job import FrozenJob, Job
from farm.build.report.records import shortened
from farm.build.tasks import with_printed
from farm.build.worker.build_task import BuildResult
from farm.build.worker.expect_tasks import CallOnSamples, Judge, Verdict

_HELD_FOR_EACH_CORE = 4  # jobs whose arrays wait in the driver's memory


class Expectations:
    def __init__(self, executors: Executors) -> None:
        self._executors = executors
        self._room = asyncio.Semaphore(_HELD_FOR_EACH_CORE * executors.local.slots)

    async def tested(self, job: Job, frozen: FrozenJob, built: BuildResult) -> BuildResult:
        async with self._room:
            verdict = await self._verdict(job, frozen, built)
        record = verdict.record
        record["reason"] = record["reason"] and shortened(record["reason"])
        check = replace(built.check, expect=record)
        if record["status"] == "failed":
            check = replace(check, status="failed", reason=record["reason"])
        elif record["status"] == "skipped" and check.status == "passed":
            check = replace(check, status="skipped", reason=f"its `expect` did not run: {record['reason']}")
        return replace(built, check=check, difference=verdict.difference)

    async def _verdict(self, job: Job, frozen: FrozenJob, built: BuildResult) -> Verdict:
        expectation = job.entry.expect
        assert expectation is not None
        call = CallOnSamples(tuple(each for each in built.files if each.kind != "assembly"), bool(expectation.goldens))
        called = await self._executors.running(frozen.target).run(call, frozen, Place(runs_code=True))
        if (sampled := called.result) is None:
            return Verdict({"status": "failed", "against": str(expectation), "reason": called.error})
        if sampled.skipped:
            return Verdict({"status": "skipped", "against": str(expectation), "reason": sampled.skipped})
        origin = replace(frozen.origin, source=expectation.file or frozen.origin.source)
        judged = await self._executors.local.run(
            Judge(job.root, expectation, sampled), replace(frozen, inputs={}, origin=origin), Place()
        )
        verdict = judged.result or Verdict({"status": "failed", "against": str(expectation), "reason": judged.error})
        if judged.result and (reason := verdict.record["reason"]):
            verdict.record["reason"] = with_printed(reason, judged.printed)
        return verdict
