"""`farm package` and `farm publish`: they build, pack, ask every registry what it holds, and only then upload."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.build import run
from farm.build.executors.pool import Executors
from farm.build.freeze.freezer import Freezer
from farm.build.job import Job
from farm.build.plan import load_project
from farm.build.report.output import folder_name, write_report
from farm.build.report.records import Report
from farm.digests import digest
from farm.plugins import packages
from farm.plugins.discovery import package_types, packager_for, publisher_for
from farm.plugins.packages import PackageError, PackageFile, Standing
from farm.project import Project, RegistrySettings, UsageError
from farm.publish.checks import cannot_be_checked, why_unchecked
from farm.publish.folder import write_packages
from farm.publish.packing import PARTIAL_VERSION, FormatPackages, pack, plugin_errors
from farm.publish.release import read_libraries, release_of
from farm.publish.secrets import redacted, shown_url

FOLDER = "packages"


@dataclass
class Upload:
    type: str
    url: str  # without its path
    line: int  # of the registry, in the manifest
    file: str
    sha256: str
    status: str = "not sent"  # or uploaded, already there, would upload, conflict or failed


class PublishingProgress(run.BuildProgress):
    def uploading(self) -> None:
        """The build is over, and a registry's client may now use the terminal."""


def package(request: run.BuildRequest, progress: run.BuildProgress) -> Report:
    """Builds, and writes the packages unless a job fails. A mistake in the request raises UsageError."""
    report, _ = _build_and_pack(request, _project(request), progress)
    write_report(request.output, report)
    return report


def publish(
    request: run.BuildRequest,
    progress: PublishingProgress,
    announce: Callable[[Upload], None],
    dry_run: bool,
    unchecked: bool,
) -> Report:
    """Packs and uploads. Whatever stops that, before or during the uploads, is in the report's `error`."""
    project = _project(request)
    if not project.publish:
        raise UsageError(f"{request.manifest} names no registry. Add `publish: [{{type: pypi, url: ...}}]`.")
    report, packed = _build_and_pack(request, project, progress)
    if report.ok:
        progress.uploading()
        uploader = _Uploader(project.publish, packed, request.manifest, dry_run)
        try:
            uploader.preflight(report, unchecked)
            if not dry_run and not uploader.errors:
                uploader.send(announce)
        finally:
            more = {**report.more, "uploads": list(map(vars, uploader.uploads))}
            report = replace(report, more=more, warnings=(*report.warnings, *uploader.warnings))
            report = replace(report, error="\n".join(uploader.errors) or None)
            write_report(request.output, report)
    return report


def _project(request: run.BuildRequest) -> Project:
    project = load_project(request.manifest, run.open_cache(request))
    if project.package is None:
        raise UsageError(f"{request.manifest} names no package. Add `package: {{name: imaging, version: 1.0.0}}`.")
    return project


def _left_out(request: run.BuildRequest, report: Report) -> list[Job]:
    """Lists the manifest's jobs that -g or -t kept out of the build."""
    if not (request.generators or request.targets):
        return []
    built = {(job.name, job.target) for job in report.jobs}
    with contextlib.closing(Executors(None)) as executors:
        every = run.plan_jobs(Freezer(executors.local, executors.blobs), replace(request, generators=(), targets=()))
    return [each.job for each in every if (each.job.name, each.job.target.text) not in built]


def _build_and_pack(
    request: run.BuildRequest, project: Project, progress: run.BuildProgress
) -> tuple[Report, Mapping[str, FormatPackages]]:
    """Packs every format that has a target. One that cannot be made is an error only if it is to be published."""
    assert project.package is not None
    report = run.build(request, progress)
    if not report.ok:
        return replace(report, error="nothing was packed or published, since a job failed."), {}
    about = release_of(project.package, request.manifest.parent)
    built = read_libraries(project, report, request)
    left_out = _left_out(request, report)
    listed, packed, warnings = {registry.type: registry for registry in project.publish}, {}, []
    for type_ in dict.fromkeys([*package_types(), *listed]):
        try:
            if made := pack(type_, about, built, left_out):
                packed[type_] = made
            elif type_ in listed and not left_out:
                raise PackageError(f"it takes {packager_for(type_).wants}, and there is none. Add one to `targets`.")
        except PackageError as error:
            if type_ in listed:
                raise UsageError(f"{request.manifest}:{listed[type_].line}: {type_}: {error}") from None
            warnings.append(f"no {type_} package was made: {error}")
    files = {f"{type_}/{file.name}": file for type_, made in packed.items() for file in (*made.files, *made.partial)}
    write_packages(request.output / FOLDER, {name: file.contents for name, file in files.items()})
    warnings += dict.fromkeys(note for file in files.values() for note in file.notes)
    warnings += [
        f"{made.partial[-1].name} {_lacking(made.lacks)}, so its version is {PARTIAL_VERSION} and it is not published."
        for made in packed.values()
        if made.partial
    ]
    listing = [
        {"type": name.partition("/")[0], "path": f"{FOLDER}/{name}"}
        | {"sha256": digest(file.contents), "bytes": len(file.contents)}
        for name, file in files.items()
    ]
    return replace(report, warnings=(*report.warnings, *warnings), more={"packages": listing}), packed


def _lacking(jobs: Sequence[Job]) -> str:
    return f"lacks {jobs[0].name} for {jobs[0].target.text}{f' and {len(jobs) - 1} more' * (len(jobs) > 1)}"


class _Uploader:
    def __init__(
        self, registries: Sequence[RegistrySettings], packed: Mapping[str, FormatPackages], manifest: Path, dry: bool
    ) -> None:
        self._registries = [
            each for each in dict.fromkeys(registries) if each.type in packed and packed[each.type].files
        ]
        self._packed, self._manifest, self._dry_run = packed, manifest, dry
        self._pending: list[tuple[RegistrySettings, packages.Registry, PackageFile, Upload]] = []
        self.uploads: list[Upload] = []
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def _about(self, registry: RegistrySettings, text: str) -> str:
        return f"{self._manifest}:{registry.line}: {registry.type} at {shown_url(registry.url)}: {text}"

    def preflight(self, report: Report, unchecked: bool) -> None:
        """Asks every registry what it holds, and notes all that should stop the uploads. It sends nothing."""
        if not self._registries:
            self.errors.append("nothing was published, since -g or -t leaves no registry a whole package. Drop them.")
        if not unchecked:
            self._require_checks(report)
        for registry in self._registries:
            release, files = self._packed[registry.type].release, self._packed[registry.type].files
            place = (registry.type, shown_url(registry.url), registry.line)
            waiting = "would upload" if self._dry_run else "not sent"
            uploads = [Upload(*place, file.name, digest(file.contents), waiting) for file in files]
            self.uploads += uploads
            try:
                with plugin_errors(registry.type):
                    index = {"index": registry.index} if registry.index else {}
                    opened = publisher_for(registry.type).open(registry.url, release, self._manifest.parent, **index)
                    standings = [opened.standing(file) for file in files]
            except PackageError as error:
                # A dry run still lists the files, where it cannot ask.
                (self.warnings if self._dry_run else self.errors).append(
                    self._about(registry, redacted(error, registry))
                )
                continue
            for file, upload, standing in zip(files, uploads, standings, strict=True):
                if standing is Standing.ABSENT:
                    self._pending.append((registry, opened, file, upload))
                else:
                    upload.status = "already there" if standing is Standing.SAME else "conflict"
            if conflicts := [upload.file for upload in uploads if upload.status == "conflict"]:
                text = f"version {release.version} is already published with other bytes in {conflicts[0]}."
                self.errors.append(self._about(registry, f"{text} Raise `version`."))

    def _require_checks(self, report: Report) -> None:
        releases = [self._packed[registry.type].release for registry in self._registries]
        shipped = {(library.name, library.target) for release in releases for library in release.libraries}
        never_run: dict[str, None] = {}
        for job in report.jobs:
            if (job.name, folder_name(job.target)) not in shipped or not (reason := why_unchecked(job)):
                continue
            if cannot_be_checked(job):
                never_run[job.target] = None
            else:
                fix = "To publish it anyway, add --allow-unchecked."
                self.errors.append(f"{job.name} for {job.target} was not checked: {reason}. {fix}")
        if never_run:
            self.warnings.append(
                f"the libraries for {', '.join(never_run)} have never run, since farm cannot run them."
            )

    def send(self, announce: Callable[[Upload], None]) -> None:
        """A registry's files go in order, and stop at its first failure. The other registries go on."""
        failed: list[RegistrySettings] = []
        for registry, opened, file, upload in self._pending:
            if registry in failed:
                continue
            try:
                with plugin_errors(upload.type):
                    opened.upload(file)
                upload.status = "uploaded"
            except PackageError as error:
                upload.status = "failed"
                failed.append(registry)
                text = f"{redacted(error, registry)} A second run sends only what is missing."
                self.errors.append(self._about(registry, text))
            announce(upload)
