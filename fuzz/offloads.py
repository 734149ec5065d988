"""Offloads random stages of a case to a DSP, which so comes first, last, in between and within the host's loops."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from fuzz.case import Case, CaseDirective

_PLACING = ("compute_root", "compute_at")


def offloaded(case: Case, rng: Random, has_vtcm: bool) -> Case:
    """A mark comes before the stage's other directives, so it follows its loop through them, and into each branch."""
    if any(each.method in ("apply_autoscheduler", "mutate") and "hvx" in str(each) for each in case.schedule):
        return case
    schedule = [each for each in case.schedule if each.method != "memoize"]  # a DSP refuses that
    placed = {*case.outputs, *(each.subject for each in schedule if each.method in _PLACING)}
    marks = []
    for func in case.funcs:
        is_together = rng.random() < 0.5
        for index, stage in enumerate(func.stages if func.name in placed else ()):
            subject = f"{func.name}.update({index - 1})" if index else func.name
            pure = [var for var, arg in zip(func.vars, stage.args, strict=True) if str(arg) == var]
            loop = (rng.choice(pure[-2:]),) if pure and rng.random() < 0.2 else ()
            marks.append((func.name if is_together else subject, CaseDirective(subject, "hexagon", loop)))
    groups = list(dict.fromkeys(group for group, _ in marks))
    chosen = {group for group in groups if rng.random() < 0.5} or {groups[-1]}
    result = [mark for group, mark in marks if group in chosen]
    for each in schedule:
        result.append(each)
        if each.result in placed and rng.random() < 0.4:
            result.append(CaseDirective(each.result, "hexagon"))
    # It is refused unless the Func lies wholly within the DSP's loops.
    inner = [each.subject for each in schedule if each.method == "compute_at" and each.arguments[0] in chosen]
    in_vtcm = [CaseDirective(name, "store_in", ("hl.MemoryType.VTCM",)) for name in inner if has_vtcm]
    return replace(case, schedule=(*result, *in_vtcm), may_be_refused=case.may_be_refused or bool(in_vtcm))
