"""Findings as the user gets them: at today's lines, and without those that the source marks as meant.

Comments are no part of a cached job, so the driver reads the marks on every build.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from farm.build.job import Job
from farm.build.report.records import shortened
from farm.execute.check.result import Check, Finding, finding_text

_MARK = r"(?:#|//|/\*).*?\bfarm:\s*meant\b"
_MOST = 20


def reported(findings: Sequence[Finding], job: Job) -> list[Finding]:
    """Gives the first of each kind on each line. No mark covers an overflow: the compiler assumes there is none."""
    text_of, kept = cache(_text), dict[object, Finding]()
    for finding in findings:
        file, _, number = finding["location"].rpartition(":")
        line, func = int(number) if number.isdecimal() else 0, finding["func"]
        if not line:
            file = os.path.normpath(os.path.join(job.root, job.entry.source))
        if not line and job.entry.source_file.is_cxx:
            line, statement = _cxx_definition(text_of(file), func, finding["stage"])
            is_marked = re.search(_MARK, statement) or re.search(rf"{_MARK}[\w, ]*\b{re.escape(func)}\b", text_of(file))
        else:
            is_marked = re.search(_MARK, "".join(text_of(file).split("\n")[line - 1 : line]))
        if finding["undefined"] or not is_marked:
            location = shortened(f"{file}:{line}" if line else file)
            kept.setdefault((location, finding["kind"], line or func), finding | {"location": location})
    return sorted(kept.values(), key=lambda each: not each["undefined"])[:_MOST]


def judged(check: Check, job: Job) -> Check:
    """Fails a check whose samples reach undefined behaviour."""
    if not check.findings:
        return check
    findings = reported(check.findings, job)
    if undefined := [finding_text(each) for each in findings if each["undefined"]]:
        earlier = [check.reason] if check.status == "failed" and check.reason else []
        check = replace(
            check, status="failed", reason="\n".join(["with the manifest's `inputs`,", *undefined, *earlier])
        )
    return replace(check, findings=findings or None)


def described(findings: Sequence[Finding]) -> str:
    lines, last = list(map(finding_text, findings)), findings[-1]
    if not last["undefined"] and not last["location"].endswith(".hlpipe"):
        mark = "# farm: meant" if re.search(r"\.py:\d+$", last["location"]) else "// farm: meant"
        name = "" if re.search(r":\d+$", last["location"]) else f" {last['func']}"
        lines.append(f"If that is what you mean, end the line with `{mark}{name}`.")
    return "\n".join(lines)


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _cxx_definition(source: str, func: str, stage: int) -> tuple[int, str]:
    """Halide records no lines, so this looks for a statement that defines a variable of the Func's name.

    It gives that and its line, or else 0.
    """
    name = re.escape(re.sub(r"\$\d+$", "", func))
    found = list(re.finditer(rf"^[ \t]*{name}\s*\([^;=]*\)\s*([-+*/]?)=(?!=)[^;]*;.*", source, re.MULTILINE))
    found = found[:1] + found if found and found[0][1] else found  # a first `+=` makes two stages
    return (source.count("\n", 0, found[stage].start()) + 1, found[stage][0]) if stage < len(found) else (0, "")
