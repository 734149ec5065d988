"""What a build's own process does: compile a job, link it and check it."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

# A sandbox imports this module before it forks. This would otherwise be imported by every job.
import numpy.random  # noqa: F401

from farm.build.worker.advice import advise
from farm.build.worker.build_task import AdviceRecord, BuildResult, BuiltFile
from farm.build.worker.loaded_job import LoadedJob
from farm.build.worker.stages import loop_nest, stage_graph
from farm.compiler.limits import deep_recursion
from farm.digests import digest
from farm.execute.arguments.problem_size import usual_call
from farm.execute.check.result import NOT_CHECKED
from farm.execute.check.run import CheckOutcome, check_build
from farm.library.functions import CFunction, compile_functions
from farm.library.module import CompiledModule
from farm.plugins.discovery import backend_for, backends, runnable_among
from farm.plugins.host import host_target
from farm.plugins.wrappers.signature import signature

_MOST_STAGES_IN_A_SHOWN_NEST = 150  # it is built a second time for the report, and indents for each

backends()
runnable_among([host_target()])  # imports the runners


def compile_and_check(job: LoadedJob, is_checked: bool) -> BuildResult:
    versions = [job.scheduled(version) for version in job.frozen.versions]
    last, specs = versions[-1], job.frozen.target.specs
    started, sources = time.perf_counter(), [(each.algorithm, each.schedule, each.target) for each in versions]
    module = CompiledModule(compile_functions(sources, last.options), last.target)
    parts = module.versions_of(library := module.library(started))
    started, checked = time.perf_counter(), CheckOutcome(NOT_CHECKED)
    if is_checked:
        schedules = [each.schedule for each in versions]
        checked = check_build(library, parts, schedules, job.samples, job.frozen.tolerance, job.fittings)
    if is_checked and last.samples.given and not job.fittings:  # a gradient's samples are its pipeline's
        from farm.execute.findings.samples import with_findings

        checked = replace(checked, check=with_findings(checked.check, last))
    timings = {"compile_s": library.compile_s, "link_s": library.link_s, "check_s": time.perf_counter() - started}
    stages, machine = stage_graph(last.algorithm, last.schedule), backend_for(last.target).machine(last.target)
    is_shown = len(stages) <= _MOST_STAGES_IN_A_SHOWN_NEST
    job.warnings += [
        f"{each.where}: the library does not write {each.name} for debug_to_file. `farm run` does."
        for each in last.algorithm.functions
        if each.debug_file
    ]
    pictures, wrong = None, []
    if is_checked and (last.samples.arrays or checked.mismatch):
        from farm.build.worker.illustration import illustrate  # it needs Pillow, which most jobs are quicker without
        from farm.build.worker.imaging import difference

        pictures = partial(bytes, illustrate(last, checked.sample_run)) if last.samples.arrays else None
        wrong = difference(checked.mismatch) if checked.mismatch else []
    kinds = [version.kind for version in job.frozen.versions]
    return BuildResult(
        files=tuple(
            BuiltFile(made.kind, made.suffix, digest(made.contents), len(made.contents), made.contents)
            for made in library.artifacts
        ),
        check=checked.check,
        runnable=runnable_among(specs) if checked.awaits_tools else None,
        schedule="tuned" if "tuned" in kinds else kinds[0],
        timings=timings,
        remarks=library.remarks,
        warnings=tuple(dict.fromkeys((*job.warnings, *checked.warnings))),
        stages=stages,
        loop_nest=loop_nest(last.algorithm, last.schedule, machine) if is_shown else "",
        arguments=signature(last.algorithm, last.schedule),
        symbols=tuple(library.symbols),
        advice=_advice(module.functions[-1], job) if is_shown else (),
        pictures=pictures,
        difference=wrong,
    )


def _advice(function: CFunction, job: LoadedJob) -> list[AdviceRecord]:
    assert function.lowered
    try:
        with deep_recursion():
            found = advise(function.lowered, usual_call(function.algorithm, function.schedule, job.samples.scalars))
    except Exception as error:  # the library is good all the same
        job.warnings.append(f"farm could not work out its advice on speed: {error!r}. Please report it.")
        return []
    return [AdviceRecord(kind=each.kind, func=each.func, where=each.where, message=each.message) for each in found]
