"""Finds the builds of a matrix that differ only in their inputs' types, so that one function can pick among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from farm.build.plan import variants
from farm.build.report.records import JobReport
from farm.project import Entry


def families(entries: Sequence[Entry], jobs: Sequence[JobReport]) -> dict[tuple[str, str], str]:
    """By a job's name and target. A family has the name that the matrix would give without the keys that set types."""
    found: dict[tuple[str, str], str] = {}
    for entry in (entry for entry in entries if entry.matrix):
        suffixes = {(frozenset(params.items()), bool(of)): suffix for suffix, params, of in variants("", entry)}
        matrices: dict[tuple[str, str], list[JobReport]] = {}
        for job in (job for job in jobs if job.source == entry.source):
            suffix = suffixes.get((frozenset(job.params.items()), bool(job.gradient_of)))
            if suffix and job.name.endswith(suffix):
                matrices.setdefault((job.name.removesuffix(suffix), job.target), []).append(job)
        for (stem, target), builds in matrices.items():
            for name, family in _by_other_keys(stem, entry, builds).items():
                if 1 < len(family) == len(set(map(_input_types, family))) and len(set(map(_form, family))) == 1:
                    found |= {(job.name, target): name for job in family}
    return found


def _by_other_keys(stem: str, entry: Entry, builds: Sequence[JobReport]) -> Mapping[str, list[JobReport]]:
    types, others = {job.name: _input_types(job) for job in builds}, list(entry.matrix)
    forward = [job for job in builds if not job.gradient_of]
    for first, second in combinations(forward, 2) if len(set(types.values())) > 1 else ():
        changed = [key for key in entry.matrix if first.params[key] != second.params[key]]
        if len(changed) == 1 and changed[0] in others and types[first.name] != types[second.name]:
            others.remove(changed[0])
    groups: dict[str, list[JobReport]] = {}
    for job in builds:
        named = variants(stem, replace(entry, matrix={key: [job.params[key]] for key in others}))
        name = next(name for name, _, of in named if bool(of) == bool(job.gradient_of))
        groups.setdefault(name, []).append(job)
    return groups


def _input_types(job: JobReport) -> tuple[str, ...]:
    return tuple(each["dtype"] for each in job.arguments if "dims" in each and not each["output"])


def _form(job: JobReport) -> tuple[object, ...]:
    return tuple((each["name"], each["output"], "dims" in each) for each in job.arguments)
