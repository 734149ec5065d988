"""Compares benchmarks with those of an earlier report."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farm.project import UsageError

_BenchRecord = Mapping[str, Any]  # a job's `bench`

# Two processes differ by this much even where each is steady, since their pages and code lie differently.
_LEAST_NOISE = 0.03


def read_benchmarks(path: Path) -> dict[tuple[str, str], _BenchRecord]:
    """Gives a report's benchmarks by job name and target, with those that it kept from earlier commands."""
    try:
        jobs = json.loads(path.read_bytes())["jobs"]
        held = {(job["name"], job["target"]): {**job, **job.get("earlier", {})}.get("bench", ()) for job in jobs}
        found = {key: record for key, record in held.items() if "sizes" in record}
        for record in found.values():
            change(record, record)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Give --compare a report.json.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        found = {}
    if not found:
        raise UsageError(f"{path} holds no benchmarks. Give --compare a report that `farm bench` wrote.")
    return found


def change(before: _BenchRecord | None, now: _BenchRecord) -> dict[str, Any]:
    """Gives a `verdict` of faster, slower or same, with the `ratio` of now to before; or of none, with a `reason`."""
    if before is None:
        return {"verdict": "none", "reason": "the earlier report has no figure for it"}
    for field in ("output", "sizes", "threads", "processor"):
        if before.get(field) != now.get(field):
            return {"verdict": "none", "reason": f"it ran with {field} {before.get(field)} before"}
    if "count" in now:
        ratios, noise = [now["count"]["executed"] / before["count"]["executed"]], 0.0
    else:
        ratios = [now[figure] / before[figure] for figure in ("min_s", "median_s")]
        noise = max(_LEAST_NOISE, math.hypot(before["spread"], now["spread"]))
    verdict = "slower" if min(ratios) > 1 + noise else "faster" if max(ratios) < 1 / (1 + noise) else "same"
    return {"verdict": verdict, "ratio": ratios[0], "noise": noise}
