"""The output folder: each job's artifacts, `report.json` and `report.html`. Only files that farm wrote are replaced."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from farm.atomic import sweep, write_files
from farm.build.job import FrozenJob
from farm.build.report.earlier import EarlierResults
from farm.build.report.page import page
from farm.build.report.records import ArtifactReport, JobReport, Report
from farm.build.worker.build_task import BuiltFile
from farm.digests import digest, digest_of_file
from farm.project import UsageError

REPORT_NAME, PAGE_NAME = "report.json", "report.html"
# How each of these files begins when farm has written it.
_REPORT_START = re.compile(rb'\{\s*"version": \d+,\s*"ok": (true|false),\s*"seconds": [^,]+,\s*"warnings": \[')
_PAGE_START = re.compile(rb"<!doctype html>\s+<html lang=\"en\">\s+(<meta [^\n]*\s+){3}<title>farm: ")
_HEADER_START = re.compile(rb"/\* Made by farm for ")
_LEDGERS = ".written-by-farm"  # holds a file for each job, with the digests of its artifacts
_SET_ASIDE = "replaced"


class Delivery(NamedTuple):
    artifacts: tuple[ArtifactReport, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None


@cache
def folder_name(target: str) -> str:
    """The target as it is spelled, unless that would not be one short, ordinary name."""
    target = re.sub(r"\s*,\s*", "+", target)  # a comma would split a path that is passed on to a linker
    safe = re.sub(r"[^A-Za-z0-9_.+-]|^[.-]|\.$", "_", target)[:100]
    return safe if safe == target else f"{safe}-{digest(target.encode())[:8]}"


def begins_as(path: Path, start: re.Pattern[bytes]) -> bool:
    """Whether a file begins as one of farm's does. An empty one counts, since a power cut can leave that."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not (head := file.read(1024)) or start.match(head) is not None


class OutputFolder:
    def __init__(self, path: Path) -> None:
        """Raises UsageError if the folder cannot be made, or holds a report that is not farm's."""
        self._path = path
        self._earlier = EarlierResults(path / _LEDGERS / ".measurements")
        self._in_place: set[tuple[str, str]] = set()
        self._require_own_reports()
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {path}: {error.strerror}. Choose another with -o.") from None

    def _require_own_reports(self) -> None:
        for name, start in ((REPORT_NAME, _REPORT_START), (PAGE_NAME, _PAGE_START)):
            if os.path.lexists(self._path / name) and not begins_as(self._path / name, start):
                raise UsageError(_in_the_way(self._path / name))

    def with_earlier_results(self, jobs: Sequence[JobReport]) -> tuple[JobReport, ...]:
        found = zip(jobs, self._earlier.of(jobs), strict=True)
        return tuple(replace(job, kept=results) if results else job for job, results in found)

    def write_report(self, report: Report) -> None:
        self._require_own_reports()
        self._earlier.add(report.jobs)
        texts = {REPORT_NAME: f"{report.to_json()}\n", PAGE_NAME: page(report)}
        write_files({self._path / name: text.encode(errors="backslashreplace") for name, text in texts.items()})

    @cached_property
    def _last_report(self) -> str:
        """It lists the digests of artifacts that have no ledger, as in a copy made without hidden files."""
        return _text_of(self._path / REPORT_NAME)

    def sweep(self) -> None:
        for folder in (self._path, *self._path.glob("*/")):
            sweep(folder)

    def holder(self, job: FrozenJob) -> Callable[[str, str], bool]:
        """Gives a function that says whether the job's artifact with a suffix and a digest is already here."""
        return partial(self._holds, job)

    def _holds(self, job: FrozenJob, suffix: str, sha256: str) -> bool:
        name = _artifact_name(job, suffix)
        if (name, sha256) not in self._in_place and digest_of_file(f"{self._path}/{name}") == sha256:
            self._in_place.add((name, sha256))
        return (name, sha256) in self._in_place

    def deliver(self, job: FrozenJob, files: Sequence[BuiltFile]) -> Delivery:
        """Writes a job's artifacts. Those that have not changed keep their dates, so that `make` has nothing to do."""
        stem = _artifact_name(job, "")
        artifacts = tuple(ArtifactReport(file.kind, stem + file.suffix, file.sha256, file.size) for file in files)
        changes, old = {}, {}
        for file, artifact in zip(files, artifacts, strict=True):
            if (artifact.path, file.sha256) not in self._in_place:
                if os.access(path := f"{self._path}/{artifact.path}", os.F_OK, follow_symlinks=False):
                    if (sha256 := digest_of_file(path)) == file.sha256:
                        continue
                    old[Path(path)] = sha256
                changes[path] = file.contents
        if not changes:
            return Delivery(artifacts)
        ledger = f"{self._path}/{_LEDGERS}/{stem}"
        try:
            known = (_text_of(Path(ledger)) or self._last_report) if old else ""
            unknown = [path for path, sha256 in old.items() if not sha256 or sha256 not in known]
            if unknown and not begins_as(self._path / f"{stem}.h", _HEADER_START):
                return Delivery(error=_in_the_way(unknown[0]))
            warnings = tuple(map(self._set_aside, unknown))
            # The old digests stay listed, in case this is cut short.
            digests = {*(file.sha256 for file in files), *(old[path] or "" for path in old if path not in unknown)}
            write_files({ledger: "\n".join(sorted(digests)).encode(), **changes})
        except OSError as failure:
            return Delivery(error=f"cannot write {failure.filename}: {failure.strerror}.")
        return Delivery(artifacts, warnings)

    def _set_aside(self, path: Path) -> str:
        """A changed file beside farm's header may be damaged or may be someone's work, so it is moved and not lost."""
        names = (self._path / _SET_ASIDE / path.parent.name / f"{path.name}.{number}" for number in itertools.count(1))
        kept = next(name for name in names if not os.path.lexists(name))
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, kept)
        return f"{path} was not as farm wrote it, so it was moved to {kept}."


def _text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def write_report(folder: Path, report: Report) -> None:
    OutputFolder(folder).write_report(report)


def _in_the_way(path: Path) -> str:
    return f"{path} is in the way, and farm did not write it. Move it, or choose another folder with -o."


def _artifact_name(job: FrozenJob, suffix: str) -> str:
    return f"{folder_name(job.target.text)}/{job.name}{suffix}"
