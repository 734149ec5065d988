"""Picks the candidates worth measuring, with a forest that learns where the analytic cost model is wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from farm.tune.trials import Candidate

_TRUST = 0.5  # in the analytic model, before anything is measured
_FEWEST_TRIALS, _TREES = 6, 40


class Example(NamedTuple):
    """A trial, as the forest sees it."""

    features: list[float]
    cost: float | None


def promise(candidates: Sequence[Candidate], known: Sequence[Example], seed: int) -> list[float]:
    """For each, a hopeful guess at the log of its cost, less a constant. All must have features."""
    prior = np.array([_TRUST * each.features[0] for each in candidates])
    costs = [trial.cost for trial in known if trial.cost]
    if len(costs) < _FEWEST_TRIALS or not candidates:
        return list(prior)
    from sklearn.ensemble import ExtraTreesRegressor

    errors = [math.log(trial.cost or max(costs)) - _TRUST * trial.features[0] for trial in known]
    forest = ExtraTreesRegressor(_TREES, random_state=seed).fit([trial.features for trial in known], errors)
    features = np.array([each.features for each in candidates])
    guesses = np.array([tree.predict(features) for tree in forest.estimators_])
    return list(prior + guesses.mean(axis=0) - guesses.std(axis=0))


def shortlist(candidates: Sequence[Candidate], known: Sequence[Example], count: int, rng: Random) -> list[Candidate]:
    """The most promising, with some others from the better half so that the forest has something to learn."""
    scores = promise(candidates, known, rng.randrange(1 << 30))
    ranked = [candidates[at] for at in sorted(range(len(candidates)), key=scores.__getitem__)]
    sure = -(-count // 2)
    others = ranked[sure : max(len(ranked) // 2, count)]
    return ranked[:sure] + rng.sample(others, min(count - sure, len(others)))
