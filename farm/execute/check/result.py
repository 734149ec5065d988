"""What a check found, as the report gives it. The driver reads this without importing the code that checks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypedDict, cast


class OutputErrors(TypedDict):
    tolerance: dict[Literal["relative", "steps", "outliers"], float]
    max_error: float
    max_relative_error: float
    outliers: int


class CountRecord(TypedDict, total=False):
    executed: int
    unit: str
    on_dsp: int  # how many of those were a DSP's packets
    reason: str  # in place of the others, if there is no count


class DifferencesRecord(TypedDict):
    directions: int
    max_relative_error: float


class Finding(TypedDict):
    """Something that the algorithm did with the user's inputs, and that is probably a mistake."""

    kind: Literal["wrap", "narrowing", "overflow", "nan", "infinity"]
    func: str
    stage: int  # 0 for the pure definition, and then each update
    location: str
    at: list[int]
    what: str
    fix: str
    undefined: bool  # so it fails a check


def finding_text(finding: Finding) -> str:
    point = ", ".join(map(str, finding["at"]))
    return f"{finding['location']}: in {finding['func']} at ({point}), {finding['what']}. {finding['fix']}"


class ExpectRecord(TypedDict):
    status: Literal["passed", "failed", "skipped"]
    against: str
    reason: str | None


class CheckRecord(TypedDict, total=False):
    """The fields of a Check that are not None."""

    status: str
    reason: str
    runner: str
    device: str
    emulated: bool
    sizes: list[dict[str, list[int]]]
    max_error: float
    outputs: dict[str, OutputErrors]
    note: str
    count: CountRecord
    differences: DifferencesRecord
    versions: dict[str, CheckRecord]
    findings: list[Finding]
    expect: ExpectRecord


@dataclass(frozen=True)
class Check:
    status: Literal["passed", "failed", "skipped"]
    reason: str | None = None
    runner: str | None = None
    emulated: bool | None = None
    device: str | None = None  # the name of the phone or board that it ran on
    sizes: list[dict[str, list[int]]] | None = None  # for each run, the extents of each buffer
    max_error: float | None = None
    outputs: dict[str, OutputErrors] | None = None  # for each output that floats feed
    note: str | None = None
    count: CountRecord | None = None  # at the first of `sizes`
    differences: DifferencesRecord | None = None  # of a gradient: how it compared with finite differences
    versions: dict[str, CheckRecord] | None = None  # of a library for several targets, each one's own check
    findings: list[Finding] | None = None
    expect: ExpectRecord | None = None

    def stated(self) -> CheckRecord:
        return cast(CheckRecord, {key: value for key, value in vars(self).items() if value is not None})


NOT_BUILT = Check("skipped", "the build failed")
NOT_CHECKED = Check("skipped", "--no-check was given")
