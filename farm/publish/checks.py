"""Decides from its checks whether a library may be published."""

from __future__ import annotations

from farm.build.report.records import JobReport
from farm.project import ManifestTarget

# Only a Mac runs these systems' code, and not all of it. Any other target could have been checked on Linux.
_NEEDS_A_MAC = ("osx", "ios")


def why_unchecked(job: JobReport) -> str | None:
    """Gives None if the job's check passed, and so did that of each version in its library."""
    for name, version in (job.check.versions or {}).items():
        if version["status"] != "passed":
            return f"its version for {name} never ran: {version.get('reason', 'it was skipped')}".rstrip(".")
    return None if job.check.status == "passed" else (job.check.reason or "it was skipped").rstrip(".")


def cannot_be_checked(job: JobReport) -> bool:
    """Tells whether it needs a Mac, and no runner for it was at hand."""
    runners = [job.check.runner, *(version.get("runner") for version in (job.check.versions or {}).values())]
    return ManifestTarget.parse(job.target).spec.os in _NEEDS_A_MAC and not any(runners)
