"""Keeps the results of `bench`, `profile` and `tune` from one command to the next, for as long as a library lasts."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from farm.atomic import write_files
from farm.build.report.records import JobReport
from farm.digests import digest, digest_of_json

_FORMAT = "1"  # changes with the fields of a record that the page needs


class EarlierResults:
    """They lie apart from the report, which lists only the jobs of the last command."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def _read(self) -> dict[str, Any]:
        with contextlib.suppress(OSError):
            head, _, text = self._path.read_bytes().partition(b"\n")
            if head == _head_of(text):
                return dict(json.loads(text))
        return {}

    def of(self, jobs: Iterable[JobReport]) -> list[Mapping[str, Any]]:
        """Gives each job's results, by command."""
        held = self._read()
        return [_fitting(held, job) for job in jobs]

    def add(self, jobs: Iterable[JobReport]) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        fresh = [
            (job, kind, record) for job in jobs for kind, record in job.findings.items() if _lasts(job, kind, record)
        ]
        if not fresh:
            return
        held = self._read()
        for job, kind, record in fresh:
            # A comparison was with some other report, and says nothing once that command is over.
            kept = {key: value for key, value in record.items() if key != "change"} | {"measured_at": now}
            held[_name_of(job)] = {"library": _library_of(job), "results": {**_fitting(held, job), kind: kept}}
        text = json.dumps(held).encode()
        write_files({self._path: _head_of(text) + b"\n" + text})


def _head_of(text: bytes) -> bytes:
    return f"{_FORMAT} {digest(text)}".encode()


def _name_of(job: JobReport) -> str:
    return f"{job.name} {job.target}"


def _library_of(job: JobReport) -> str:
    return digest_of_json([(artifact.kind, artifact.sha256) for artifact in job.artifacts])


def _fitting(held: Mapping[str, Any], job: JobReport) -> Mapping[str, Any]:
    entry = held.get(_name_of(job))
    return entry["results"] if entry and entry["library"] == _library_of(job) else {}


def _lasts(job: JobReport, kind: str, record: Mapping[str, Any]) -> bool:
    """Whether it describes this library: not one Func alone, nor a schedule that the build passed over."""
    if not job.artifacts or record["status"] == "skipped":
        return False
    if kind == "tune":
        return job.schedule == "tuned"
    return any(argument["name"] == record["output"] for argument in job.arguments)
