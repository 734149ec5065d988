"""The build cache. Blobs are stored by their digest, and results by the digest of all that was asked for.

    blobs/SHA256                an artifact, or a record
    results/KEY/READS           the digest of a record: one for each state of the files that the generator read

Everything is verified as it is read, so damage costs a rebuild and never gives a wrong result.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from farm.build.atomic import write_files
from farm.build.job import Check, File, Job, Listed, Outcome, Task, digest, digest_of_json
from farm.build.reads import World
from farm.build.toolchain import installed_tools, toolchain

NOT_CHECKED = Check("skipped", "--no-check was given")


class Cache:
    """With no folder it holds nothing. A failure to write is kept in `trouble`, since the build itself is good."""

    def __init__(self, folder: Path | None, world: World) -> None:
        self.folder = folder
        self.world = world
        self.trouble: str | None = None
        self._toolchain = digest_of_json(toolchain())

    def _blob(self, sha256: str) -> bytes | None:
        assert self.folder is not None
        try:
            contents = (self.folder / "blobs" / sha256).read_bytes()
        except (OSError, ValueError):
            return None
        return contents if digest(contents) == sha256 else None

    def records(self, question: object) -> Iterator[dict[str, Any]]:
        """Each stored answer whose reads still hold."""
        if self.folder is None:
            return
        folder = self.folder / "results" / digest_of_json([self._toolchain, question])
        try:
            pointers = [(folder / name).read_text("latin-1") for name in sorted(os.listdir(folder)) if name[0] != "."]
        except OSError:
            return
        for pointer in pointers:
            if (text := self._blob(pointer)) and self.world.matches((record := json.loads(text))["reads"]):
                yield record

    def store(self, question: object, record: Mapping[str, Any], files: tuple[File, ...] = ()) -> None:
        if self.folder is None:
            return
        text = json.dumps(record, default=sorted).encode()
        writes = {self.folder / "blobs" / file.sha256: file.contents for file in files}
        writes[self.folder / "blobs" / digest(text)] = text
        key = digest_of_json([self._toolchain, question])
        writes[self.folder / "results" / key / digest_of_json(record["reads"])] = digest(text).encode()
        try:
            write_files(writes)
        except OSError as error:
            self.trouble = f"cannot write to the cache in {self.folder}: {error.strerror}. Set FARM_CACHE to move it."

    def _question(self, task: Task, job: Job) -> object:
        entry = job.entry
        source = [task, entry.source, self.world.state(f"file:{entry.source}")]
        if task == "survey":
            return source
        check = [entry.inputs, asdict(entry.tolerance)]
        return [
            source,
            job.generator,
            job.name,
            job.params,
            [asdict(spec) for spec in job.target.specs],
            entry.shapes,
            entry.depends,
            [entry.schedule, {target: asdict(locked) for target, locked in job.locked.items()}],
            check,
        ]

    def find(self, task: Task, job: Job, checks_here: bool = True) -> Outcome | None:
        """`checks_here` is False if the check would run on other nodes, which may have gained an emulator unseen."""
        for record in self.records(self._question(task, job)):
            check = Check(**record["check"])
            may_run_now = record["tools"] is not None and (not checks_here or record["tools"] != installed_tools())
            if task == "survey" or not job.check:
                check = NOT_CHECKED
            elif check == NOT_CHECKED or may_run_now:
                continue
            files = [
                File(kind, suffix, sha256, contents)
                for kind, suffix, sha256 in record["files"]
                if (contents := self._blob(sha256)) is not None
            ]
            if len(files) == len(record["files"]):
                return Outcome(
                    files=tuple(files),
                    check=check,
                    generators=tuple(Listed(**listed) for listed in record["generators"]),
                    timings=record["timings"],
                    remarks=tuple(record["remarks"]),
                    schedule=record["schedule"],
                    warnings=tuple(record["warnings"]),
                    node=record["node"],
                    stages=record["stages"],
                    loop_nest=record["loop_nest"],
                )
        return None

    def keep(self, task: Task, job: Job, outcome: Outcome, checked_here: bool = True) -> None:
        if outcome.error is not None or not outcome.repeatable:
            return
        record = asdict(replace(outcome, files=(), printed=""))
        record["files"] = [(file.kind, file.suffix, file.sha256) for file in outcome.files]
        record["tools"] = (installed_tools() if checked_here else "") if outcome.awaits_tools else None
        self.store(self._question(task, job), record, outcome.files)
