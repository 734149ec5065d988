"""Schedules that are tried, and the SQLite file that remembers what became of each."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from farm.compiler.schedule_json import ScheduleData
from farm.digests import digest_of_json
from farm.project import UsageError


@dataclass(frozen=True)
class Candidate:
    base: str  # as in `farm.lock`
    schedule: ScheduleData
    plan: dict[str, list[int]] | None = None  # the autoscheduler's decisions, if it was made from them
    features: list[float] = field(default_factory=list)  # of the plan; the first is the log of its expected time

    @cached_property
    def key(self) -> str:
        return digest_of_json([self.base, self.schedule])


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    cost: float | None  # seconds or a count; None if it failed
    error: str | None = None
    node: str = ""  # that compiled it
    compile_s: float = 0.0


class TrialStore:
    """Trials compare only within one `context`, which stands for the pipeline, its sizes and what measured it."""

    def __init__(self, path: Path, context: str) -> None:
        self._path, self.context = path, context
        self.trials: dict[str, Trial] = {}
        self._ranked: list[Trial] = []
        with self._database() as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS trials (context TEXT, key TEXT, candidate TEXT, cost REAL, error TEXT, "
                "node TEXT, compile_s REAL, PRIMARY KEY (context, key))"
            )
            query = "SELECT candidate, cost, error, node, compile_s FROM trials WHERE context = ? ORDER BY rowid"
            rows = database.execute(query, (context,)).fetchall()
            self._remember([Trial(Candidate(**json.loads(text)), *rest) for text, *rest in rows])

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """For one transaction, since thousands of jobs may be tuned at once."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                yield database
        except (sqlite3.OperationalError, OSError) as error:
            raise UsageError(f"cannot keep trials in {self._path}: {error}. Make room, or set FARM_CACHE.") from None
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise UsageError(
                f"the trials in {self._path} are damaged: {error}. Restore the file, or delete it."
            ) from None

    def add(self, *trials: Trial) -> None:
        rows = [
            (self.context, t.candidate.key, json.dumps(asdict(t.candidate)), t.cost, t.error, t.node, t.compile_s)
            for t in trials
        ]
        with self._database() as database:
            database.executemany("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._remember(trials)

    def _remember(self, trials: Iterable[Trial]) -> None:
        self.trials.update((trial.candidate.key, trial) for trial in trials)
        self._ranked = sorted((each for each in self.trials.values() if each.cost), key=lambda each: each.cost or 0)

    def ranked(self) -> Sequence[Trial]:
        """Those that passed, best first."""
        return self._ranked

    @property
    def best(self) -> Trial | None:
        return self._ranked[0] if self._ranked else None
