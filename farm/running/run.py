"""Runs one job on the user's files, writes its outputs, and only then looks for findings."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from farm.atomic import write_files
from farm.build.executors.contract import Place
from farm.build.executors.pool import Executors
from farm.build.executors.sandbox import Sandbox
from farm.build.findings import reported
from farm.build.freeze.freezer import Freezer, PreparedJob
from farm.build.job import FrozenJob, Job
from farm.build.locations import with_lines
from farm.build.report.records import shortened
from farm.build.run import BuildRequest, open_cache, plan_jobs, with_devices
from farm.build.tasks import Outcome, Result, Task, TaskCall
from farm.build.worker.build_task import BuildTask, BuiltFile
from farm.execute.check.result import Finding
from farm.project import UsageError, scalar_sample
from farm.running.arguments import fit, guard, match, parse_words
from farm.running.choice import choose_pipeline, choose_target
from farm.running.records import Computed, Interface, OutputFile, Unsuitable
from farm.running.tasks import MODULES, CallLibrary, Describe, EvaluateFuncs, Search


@dataclass(frozen=True)
class RunRequest:
    words: Sequence[str]  # each is ARGUMENT=VALUE
    func: str | None = None
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    findings: bool = True


@dataclass
class RunReport:
    name: str
    target: str
    error: str | None = None
    runner: str | None = None
    outputs: list[OutputFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    printed: str = ""
    findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.error is None and not any(each["undefined"] for each in self.findings)

    def to_json(self) -> str:
        outputs = [{key: value for key, value in vars(each).items() if key != "contents"} for each in self.outputs]
        return json.dumps({"version": 1, "ok": self.ok, "jobs": [vars(self) | {"outputs": outputs}]}, indent=1)


class RunProgress:
    """It is told what happens. This one does nothing with that."""

    def noted(self, note: str) -> None:
        """Something was chosen, converted or left out."""

    def wrote(self, computed: Computed) -> None:
        """Its files are in place."""


class _Failed(Exception):
    """The job is at fault, not the command line."""


def run(request: BuildRequest, asked: RunRequest, progress: RunProgress | None = None) -> RunReport:
    """Raises UsageError for a bad argument. A job's failure is in the report."""
    values = parse_words(asked.words)
    # Its imports take longer than all that comes before its first task.
    with closing(Sandbox(modules=MODULES)) as worker, closing(Executors(None)) as executors:
        freezer, progress, notes = Freezer(executors.local, executors.blobs), progress or RunProgress(), []

        def fitting(jobs: Sequence[Job]) -> Sequence[Job]:
            fits = []
            for each in freezer.freeze(jobs):
                described = _described(executors, worker, each.frozen) if each.frozen else Outcome(error=each.error)
                if described.result is None:
                    problem = f"these arguments may be for {each.job.name}, which fails. Mend it, or add -g NAME."
                    raise UsageError(shortened(f"{problem}\n{described.error}"))
                fits.append(fit(each.job, described.result, values, asked.func))
            best = [job for job, own in zip(jobs, fits, strict=True) if own == max(fits)]
            notes.append(f"Those arguments are {best[0].name}'s. To run another pipeline, add -g NAME.")
            return best

        every = plan_jobs(freezer, replace(request, targets=()))
        planned = choose_target(executors, request, choose_pipeline(request, every, fitting))
        report = RunReport(planned.job.name, planned.job.target.text, notes=notes)
        for note in notes:
            progress.noted(note)
        try:
            if planned.error:
                raise _Failed(planned.error)
            prepared = with_devices(executors, freezer.freeze([planned.job])[0])
            _Run(request, executors, worker, prepared, report, progress).perform(asked, values)
        except _Failed as failure:
            report.error = shortened(str(failure))
    return report


def _attempt(executors: Executors, worker: Sandbox, task: Task[Result], job: FrozenJob) -> Outcome[Result]:
    return worker.run(TaskCall(task, job, executors.blobs.select(job.blobs)), job.limits, job.origin)


def _described(executors: Executors, worker: Sandbox, job: FrozenJob) -> Outcome[Interface]:
    return _attempt(executors, worker, Describe(), replace(job, inputs={}))  # so that no sample is decoded


class _Run:
    def __init__(
        self,
        request: BuildRequest,
        executors: Executors,
        worker: Sandbox,
        prepared: PreparedJob,
        report: RunReport,
        progress: RunProgress,
    ) -> None:
        if prepared.frozen is None:
            raise _Failed(prepared.error)
        self._request, self._executors, self._worker = request, executors, worker
        self._prepared, self._frozen, self._report, self._progress = prepared, prepared.frozen, report, progress

    def perform(self, asked: RunRequest, values: Mapping[str, str]) -> None:
        job = self._prepared.job
        interface = self._result(_described(self._executors, self._worker, self._frozen))
        arguments, notes = match(job, interface, values, asked.func, asked.sizes)
        read = [text for text in arguments.inputs.values() if scalar_sample(text) is None]
        read += [str(self._request.manifest), *(os.path.join(job.root, name) for name in job.entry.pipeline_files)]
        # A golden file is an output that was kept, and this is how it is written again.
        goldens = job.entry.expect.goldens.values() if job.entry.expect else ()
        kept = {os.path.normpath(os.path.join(job.root, name)) for name in goldens}
        read += [path for kind, path in self._prepared.reads.paths if kind == "file" and path not in kept]
        inner = {name: {0: path} for name, path in interface.debug_files.items()} if asked.func is None else {}
        guard([*arguments.outputs.items(), *((name, own[0]) for name, own in inner.items())], read)
        self._note(self._prepared.printed.strip(), *self._prepared.warnings, *notes)

        if asked.func is None:
            self._write(self._on_target(CallLibrary(arguments, self._library())))
        else:
            ports = enumerate(interface.funcs[asked.func])
            inner[asked.func] = {
                at: arguments.outputs[each.name] for at, each in ports if each.name in arguments.outputs
            }
        if inner:
            self._write(self._here(EvaluateFuncs(arguments, inner)))
        if asked.findings:
            found, note = self._here(Search(arguments))
            self._report.findings = reported(found, job)
            self._note(note)
        self._note(*self._executors.warnings)

    def _library(self) -> tuple[BuiltFile, ...]:
        """Any cached build will do. A new one is kept as `--no-check` would keep it."""
        cache, job = open_cache(replace(self._request, check=False)), self._frozen
        if found := cache.find(job):
            built = found[0]
        else:
            outcome = _attempt(self._executors, self._worker, BuildTask(check=False), replace(job, locations={}))
            cache.keep(job, built := self._result(outcome), outcome.node)
            self._note(cache.trouble)
        return tuple(each for each in built.files if each.kind != "assembly")

    def _write(self, computed: Computed | Unsuitable) -> None:
        if isinstance(computed, Unsuitable):
            raise UsageError(shortened(computed.reason))
        self._note(*computed.notes)
        # Through a link, as any other program would write.
        write_files({os.path.realpath(each.path): each.contents for each in computed.files})
        self._report.outputs += computed.files
        self._report.printed += computed.printed
        self._report.runner = self._report.runner or computed.runner
        self._progress.wrote(computed)

    def _note(self, *notes: str | None) -> None:
        for note in map(shortened, filter(None, notes)):
            if note not in self._report.notes:
                self._report.notes.append(note)
                self._progress.noted(note)

    def _on_target(self, task: Task[Result]) -> Result:
        executor, outcomes = self._executors.running(self._frozen.target), []
        if executor is self._executors.local:
            return self._here(task)

        async def on_device() -> None:
            outcomes.append(await executor.run(task, self._frozen, Place(runs_code=True)))

        self._executors.complete([on_device()], lambda *_: None)
        return self._result(outcomes[0])

    def _here(self, task: Task[Result]) -> Result:
        return self._result(_attempt(self._executors, self._worker, task, self._frozen))

    def _result(self, outcome: Outcome[Result]) -> Result:
        if outcome.result is None:
            raise _Failed(with_lines(outcome.error, self._frozen.locations))
        return outcome.result
