"""Picks the candidates worth measuring, with a forest that learns where the analytic cost model is wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from farm.tune.trials import Candidate, Trial

_TRUST = 0.5  # in the analytic model, before anything is measured
_FEWEST_TRIALS, _TREES = 6, 40


def promise(candidates: Sequence[Candidate], trials: Sequence[Trial], seed: int) -> list[float]:
    """For each, a hopeful guess at the log of its cost, less a constant. All must have features."""
    prior = np.array([_TRUST * each.features[0] for each in candidates])
    known = [trial for trial in trials if trial.candidate.features]
    costs = [trial.cost for trial in known if trial.cost]
    if len(costs) < _FEWEST_TRIALS or not candidates:
        return list(prior)
    from sklearn.ensemble import ExtraTreesRegressor

    errors = [math.log(trial.cost or max(costs)) - _TRUST * trial.candidate.features[0] for trial in known]
    forest = ExtraTreesRegressor(_TREES, random_state=seed).fit([trial.candidate.features for trial in known], errors)
    features = np.array([each.features for each in candidates])
    guesses = np.array([tree.predict(features) for tree in forest.estimators_])
    return list(prior + guesses.mean(axis=0) - guesses.std(axis=0))


def shortlist(candidates: Sequence[Candidate], trials: Sequence[Trial], count: int, rng: Random) -> list[Candidate]:
    """The most promising, with some others from the better half so that the forest has something to learn."""
    scores = promise(candidates, trials, rng.randrange(1 << 30))
    ranked = [candidates[at] for at in sorted(range(len(candidates)), key=scores.__getitem__)]
    sure = -(-count // 2)
    others = ranked[sure : max(len(ranked) // 2, count)]
    return ranked[:sure] + rng.sample(others, min(count - sure, len(others)))
