"""Draws schedules for a model to rank, and judges its ranking by their times."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from farm.compiler.autoschedule.plan import Plan
from farm.compiler.autoschedule.space import Space
from farm.tune.mutations import mutated_plan


def unlike_plans(space: Space, seed: int, count: int, slowest: float) -> list[Plan]:
    """The autoscheduler's choice comes first. It expects none of the rest to take `slowest` times as long."""
    plans, rng = [space.best()[0]], Random(seed)
    for _ in range(30 * count):
        plan = mutated_plan(space, rng.choice(plans), rng)
        is_new = all(abs(math.log(space.time(plan) / space.time(other))) > 0.01 for other in plans)
        if is_new and space.time(plan) < slowest * space.time(plans[0]) and space.is_legal(space.schedule(plan)):
            plans.append(plan)
        if len(plans) == count:
            break
    return plans


def quality(errors: Sequence[np.ndarray], seconds: Sequence[Sequence[float]]) -> str:
    """For each pipeline's schedules. An error is the logarithm of the expected time over the measured one."""
    logs = map(np.log, seconds)
    losses = [own[np.argmin(error + own)] - own.min() for error, own in zip(errors, logs, strict=True)]
    figures = np.exp([np.std(np.concatenate([each - each.mean() for each in errors])), np.mean(losses), max(losses)])
    return "typical error {:.3f}x; its choice takes {:.3f}x the best one's time, at worst {:.2f}x".format(*figures)
