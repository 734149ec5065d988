"""Exchanges trials with a team's cache, as JSON documents that are written once and named by their digests."""

from __future__ import annotations

import asyncio
import json
import math
import time
from dataclasses import asdict, replace

from farm.build.cache.sharing import SharedCache
from farm.compiler.schedule_data import from_data
from farm.digests import digest
from farm.tune.trials import Candidate, Trial, TrialStore

_EVERY_S = 15.0


class SharedTrials:
    def __init__(self, shared: SharedCache, store: TrialStore) -> None:
        self._shared, self._store, self._folder = shared, store, f"trials/{store.context}"
        self._documents: set[str] = set()
        self._there: set[str] = set()  # the keys of trials
        self._due = 0.0

    async def exchange(self, only_if_due: bool = False) -> list[Trial]:
        """Gives those that were new here."""
        if not self._shared.is_in_use or (only_if_due and time.monotonic() < self._due):
            return []
        self._due = time.monotonic() + _EVERY_S
        documents = await asyncio.to_thread(self._shared.documents, self._folder, frozenset(self._documents))
        self._documents |= documents.keys()
        new = [trial for text in documents.values() for trial in self._take(text)]
        if document := self._unsent():
            await asyncio.to_thread(self._shared.add_document, self._folder, document)
        return new

    def send(self) -> None:
        """For when the search ends, even by Ctrl-C."""
        if self._shared.is_in_use and (document := self._unsent()):
            self._shared.add_document(self._folder, document)

    def _unsent(self) -> bytes | None:
        """The first trial that passed is always in it, to show the scale of its costs."""
        trials = [trial for key, trial in self._store.trials.items() if key not in self._there]
        first = next((trial for trial in self._store.trials.values() if trial.cost), None)
        if not (trials and first):
            return None
        self._there |= {trial.candidate.key for trial in trials}
        document = json.dumps([asdict(each) for each in (first, *trials)]).encode()
        self._documents.add(digest(document))  # so that we do not fetch our own
        return document

    def _take(self, document: bytes) -> list[Trial]:
        try:
            first, *trials = map(_trial, json.loads(document))
        except (ValueError, TypeError, KeyError, AttributeError):
            return []
        # Two people who began at once each timed the first baseline, and on different nodes.
        own = self._store.trials.get(first.candidate.key)
        scale = own.cost / first.cost if own and own.cost and first.cost else 1.0
        theirs = {each.candidate.key: replace(each, cost=each.cost and each.cost * scale) for each in (first, *trials)}
        self._there |= theirs.keys()
        new = [trial for key, trial in theirs.items() if key not in self._store.trials]
        self._store.add(*new)
        return new


def _trial(data: dict[str, object]) -> Trial:
    trial = Trial(**{**data, "candidate": Candidate(**data["candidate"])})  # type: ignore[arg-type]
    from_data(trial.candidate.schedule)
    if trial.candidate.base not in ("manual", "auto") or not (trial.cost is None or 0 < trial.cost < math.inf):
        raise ValueError
    return trial
