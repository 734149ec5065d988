"""One job with no manifest, for `farm generate`. Its schedule is chosen, and its code checked, as in a build."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.build.executors.pool import Executors
from farm.build.freeze.freezer import Freezer
from farm.build.freeze.scheduling import GeneratorRunner, ScheduleChoice, choose_schedule
from farm.build.job import Job, ScheduleKind
from farm.build.lock import LOCK_NAME, read_lock
from farm.build.report.records import shortened
from farm.build.worker.loaded_job import LoadedJob
from farm.compiler.errors import HalideError
from farm.execute.check.run import check_build
from farm.frontends.reads import Reads
from farm.hl.aot.output_files import OutputFileType
from farm.hl.autoscheduling import Autoscheduler
from farm.hl.generators.flags import GeneratorFlags
from farm.hl.target.target import Target
from farm.library.functions import VersionSource
from farm.library.module import CompiledModule
from farm.plugins.target_names import format_target
from farm.plugins.target_spec import TargetSpec
from farm.project import CxxOptions, Entry, ManifestTarget, SourceFile, Tolerance, UsageError, suggest

_CODE_KINDS = {OutputFileType[name] for name in ("object", "static_library", "assembly", "llvm_assembly", "bitcode")}
_PROJECT_MARKS = (LOCK_NAME, "pipeline.yaml", ".git")
_LONGEST_S = 1e8  # the command's own -t is the limit


@dataclass(frozen=True)
class GenerateSettings:
    """What a manifest would have said."""

    schedule: ScheduleKind | None
    lock: Path | None
    tolerance: Tolerance
    check: bool
    cxx: CxxOptions


def lock_for(source: Path) -> Path | None:
    """Finds the lock in the source's folder or above it, within its project, or else in the current folder."""
    marked = (each for each in source.absolute().parents if any((each / mark).exists() for mark in _PROJECT_MARKS))
    return next((path for each in (next(marked, Path()), Path()) if (path := each / LOCK_NAME).is_file()), None)


class Generation:
    """`notes` gathers what the user should be told, and `reads` what a build system should watch."""

    def __init__(self, executors: Executors, source: Path, settings: GenerateSettings) -> None:
        if settings.cxx != CxxOptions() and not SourceFile(str(source)).is_cxx:
            raise UsageError(f"{source} is not C++, so it takes no --cxx-source, --include-dir or --cxx-flag.")
        self._executors, self._settings = executors, settings
        lock = settings.lock or lock_for(source)
        self._lock = read_lock(lock) if lock and settings.schedule in (None, "tuned") else {}
        self._freezer = Freezer(executors.local, executors.blobs, wants_lock_digests=bool(self._lock))
        entry = Entry(str(source), None, None, {}, {}, (), {}, {}, [], settings.tolerance, _LONGEST_S, {})
        entry = replace(entry, cxx=settings.cxx)
        self._job = Job(str(source), os.getcwd(), entry, "", "", {}, ManifestTarget.parse("host"))
        (found,) = self._freezer.survey([self._job])
        if found.result is None:
            raise UsageError(shortened(found.error or ""))
        self.generators = [each.name for each in found.result]
        self.notes: list[str] = []
        self.reads = Reads() | found.reads
        if lock:
            self.reads.note("file", os.path.abspath(lock))

    def run_generator(self, flags: GeneratorFlags) -> Sequence[VersionSource]:
        if flags.generator not in self.generators:
            advice = suggest(flags.generator or "", self.generators, "generators there")
            raise UsageError(f"{self._job.entry.source} holds no generator `{flags.generator}`. {advice}")
        asked, kind = flags.autoscheduler, self._settings.schedule
        if flags.is_gradient and kind == "manual":
            raise UsageError("a gradient has no schedule of its own. Leave out --schedule manual.")
        job = replace(
            self._job,
            entry=replace(self._job.entry, schedule="auto" if asked.name else kind),
            gradient_of=flags.generator if flags.is_gradient else None,
            generator=flags.generator,
            name=flags.function,
            params=flags.params,
            target=ManifestTarget(",".join(flags.spellings), flags.targets[-1], tuple(flags.targets[:-1])),
            autoscheduler={"name": asked.name, **asked.extra} if asked.name else {},
        )
        (prepared,) = self._freezer.freeze([job], self._choose)
        if (frozen := prepared.frozen) is None:
            raise UsageError(shortened(prepared.error or ""))
        self.reads |= prepared.reads
        self._loaded = loaded = LoadedJob(frozen, self._executors.blobs.select(frozen.blobs))
        versions = []
        for version in frozen.versions:
            pipeline = loaded.as_written(version) if asked.name else loaded.scheduled(version)
            schedule, target = pipeline.schedule, Target.from_spec(pipeline.target)
            if asked.name:
                schedule = Autoscheduler(target, asked)(pipeline.algorithm, schedule)
            versions.append((pipeline.algorithm, schedule, pipeline.target))
        self.notes += [prepared.printed, *(f"Warning: {text}" for text in (*prepared.warnings, *loaded.warnings))]
        return versions

    def _choose(self, job: Job, spec: TargetSpec, generate: GeneratorRunner) -> ScheduleChoice:
        """A build system may call a library by another name than the manifest's, so any entry that fits will do."""
        target, names = format_target(spec), sorted(self._lock, key=lambda name: name != job.name)
        entries = [self._lock[name][target] for name in names if target in self._lock[name]]
        if job.entry.schedule == "auto":
            entries = []
        fitting = (each for each in entries if generate(each.base == "auto").lock_digest == each.generator)
        locked = next(fitting, self._lock.get(job.name, {}).get(target) if entries else None)
        return choose_schedule(replace(job, locked={target: locked} if locked else {}), spec, generate)

    def check(self, flags: GeneratorFlags, module: CompiledModule) -> None:
        """Raises HalideError if the code is wrong."""
        if not self._settings.check or _CODE_KINDS.isdisjoint(flags.kinds):
            return
        library, versions = module.library(time.perf_counter()), module.functions[1:] or module.functions
        schedules, samples = [each.schedule for each in versions], self._loaded.samples
        checked = check_build(
            library, module.versions_of(library), schedules, samples, self._settings.tolerance, self._loaded.fittings
        )
        check, pipeline = checked.check, f"{flags.function} for {','.join(flags.spellings)}"
        if check.status == "failed":
            fix = "For `farm generate`, that is --tolerance." * ("`tolerance`" in (check.reason or ""))
            raise HalideError(f"the check of {pipeline} failed: {check.reason} {fix}".strip())
        self.notes += [f"Warning: {text}" for text in checked.warnings]
        if unchecked := check.reason or check.note:
            self.notes.append(f"{pipeline}, not checked: {unchecked}")


def tolerance_of(relative: float | None) -> Tolerance:
    """Means the same as a single number in the manifest."""
    if relative is not None and not 0 <= relative < math.inf:
        raise UsageError(f"--tolerance is the relative error to allow, such as 1e-3, and cannot be {relative:g}.")
    return Tolerance(0, 0, 0) if relative == 0 else Tolerance(relative)
