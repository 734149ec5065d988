"""What a person types for `farm cache`, and sees of it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from farm.build import upkeep
from farm.build.cache.sharing import shown
from farm.build.run import BuildRequest
from farm.cli.display import MAX_ROWS, new_console, new_table
from farm.cli.text import printable
from farm.plugins.cache_root import cache_root, shared_cache
from farm.project import UsageError
from farm.units import scaled


def parse_bytes(text: str) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([kmgt])(i?)b?|b)|0", text.strip().lower())
    if not found:
        raise UsageError(f"--trim {text} is not a size. Give a number and a unit, as in 500MB or 2GiB.")
    return float(found[1] or 0) * float(1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")


def tend(request: BuildRequest | None, size: str | None, days: float | None, clear: bool) -> dict[str, Any]:
    """Trims as asked, and then says what is left. A `request` names the jobs to list, or to clear."""
    if days is not None and not days >= 0:
        raise UsageError(f"--older-than is a number of days, and cannot be {days:g}.")
    if request and (size or days is not None):
        raise UsageError(
            "--trim and --older-than act on the whole cache. Drop the manifest, -g and -t, or use --clear."
        )
    most_bytes = 0 if clear and not request else math.inf if size is None else parse_bytes(size)
    root = cache_root()
    before = sum(part.bytes for part in upkeep.parts(root))
    jobs = upkeep.cache_statuses(request, forget=clear) if request else []
    is_trimmed = clear or size is not None or days is not None
    if is_trimmed:
        upkeep.trim(root, most_bytes, math.inf if days is None else days * 86400)
    parts, shared = upkeep.parts(root), shared_cache()
    total = sum(part.bytes for part in parts)
    return {
        "folder": str(root),
        "shared": shared and shown(shared),
        "bytes": total,
        "freed": max(before - total, 0) if is_trimmed else None,
        "parts": list(map(asdict, parts)),
        "jobs": list(map(asdict, jobs)),
    }


def show_cache(found: Mapping[str, Any]) -> None:
    console = new_console()
    if jobs := found["jobs"]:
        table = new_table("name", "target", "next build")
        for job in sorted(jobs, key=lambda job: job["cached"] and len(jobs) > MAX_ROWS)[:MAX_ROWS]:
            table.add_row(printable(job["name"]), job["target"], printable(job["why"] or "cached"))
        console.print(table, f"{sum(job['cached'] for job in jobs)} of {len(jobs)} jobs are cached.", "", sep="\n")
    table = new_table("part", "entries", "size")
    for part in found["parts"]:
        table.add_row(part["name"], f"{part['entries']:,}", f"{scaled(part['bytes'])}B")
    console.print(table)
    lines = [f"{scaled(found['bytes'])}B in {found['folder']}"]
    lines += [f"Freed {scaled(found['freed'])}B."] if found["freed"] is not None else []
    lines += [f"Shared through {found['shared']}"] if found["shared"] else []
    console.print(printable("\n".join(lines)), soft_wrap=True)
