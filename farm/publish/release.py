"""Makes a Release from a build's report: it reads the libraries back, verifies them, and records their provenance."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from farm import __version__
from farm.build.report.output import folder_name
from farm.build.report.records import JobReport, Report
from farm.build.run import BuildRequest
from farm.build.toolchain import toolchain
from farm.digests import digest
from farm.plugins.contracts import Artifact
from farm.plugins.packages import Built, Release
from farm.plugins.target_names import format_target
from farm.project import ManifestTarget, Package, Project, UsageError
from farm.publish.families import families

_LICENCE_FILES = ("LICENSE", "LICENSE.txt", "LICENSE.md", "LICENCE", "LICENCE.txt", "COPYING")


def release_of(package: Package, folder: Path) -> Release:
    """Gives a Release with no libraries yet. `license` is a file, or a name whose text may lie beside the manifest."""
    name, text = package.license, None
    if name and len(name) < 200 and (folder / name).is_file():
        name, text = "SEE LICENSE IN LICENSE", (folder / name).read_bytes()
    elif name:
        text = next(((folder / file).read_bytes() for file in _LICENCE_FILES if (folder / file).is_file()), None)
    return Release(**{**vars(package), "license": name}, libraries=(), license_text=text)


def read_libraries(project: Project, report: Report, request: BuildRequest) -> list[Built]:
    family_of = families(project.entries, report.jobs)
    return [
        _read_library(job, request.output, request.root, family_of.get((job.name, job.target))) for job in report.jobs
    ]


def _read_library(job: JobReport, output: Path, root: str, family: str | None) -> Built:
    target, artifacts, digests = ManifestTarget.parse(job.target), {}, {}
    for at, each in enumerate(job.artifacts):
        earlier = sum(other.kind == each.kind for other in job.artifacts[:at])  # each version may have a DSP's library
        key = f"{each.kind}{earlier or ''}"
        contents = (output / each.path).read_bytes()
        if digest(contents) != each.sha256:
            raise UsageError(f"{output / each.path} changed after it was checked. Run the command again.")
        artifacts[key] = Artifact(each.kind, Path(each.path).name.removeprefix(job.name), contents)
        digests[key] = each.sha256
    source = os.path.relpath(os.path.join(root, job.source), root)
    provenance = {
        "name": job.name,
        "source": Path(job.source).name if Path(job.source).is_absolute() else job.source,
        "source_sha256": job.sources.get(source),
        "also_read": sorted({sha256 for path, sha256 in job.sources.items() if path != source}),
        "params": job.params,
        "schedule": job.schedule,
        "target": ",".join(map(format_target, target.specs)),
        "compiler": {"farm": __version__, "digest": toolchain()["farm"], "llvmlite": toolchain()["llvmlite"]},
        "check": {key: value for key, value in job.check.stated().items() if key in ("status", "runner", "emulated")},
        "artifacts": digests,
    }
    built = Built(job.name, folder_name(job.target), target.spec, artifacts, job.arguments, provenance, job.symbols)
    return replace(built, doc=job.doc, gradient_of=job.gradient_of, family=family)
