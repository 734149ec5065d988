"""From a manifest to its jobs: which generator each entry means, its matrix, its names and the filters."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from farm.build.cache.results import Cache
from farm.build.cache.stores import WHOLE
from farm.build.freeze.calls import WithReads
from farm.build.job import Job
from farm.build.lock import LOCK_NAME, Lock, LockEntry, read_lock
from farm.build.toolchain import toolchain
from farm.compiler.codegen.header import is_reserved
from farm.compiler.errors import HalideError
from farm.digests import digest_of_file, digest_of_json
from farm.frontends.contracts import GeneratorInfo
from farm.frontends.reads import Reads
from farm.plugins.host import host_target
from farm.plugins.target_names import format_target, parse_target
from farm.project import Entry, ManifestTarget, Project, UsageError, suggest

MAX_NAME = 200
_DECORATE = "Put `@hl.generator()` above its class."


@dataclass(frozen=True)
class PlannedJob:
    job: Job
    error: str | None  # if its source could not even be loaded
    reads: Reads  # in loading it


def load_project(manifest: Path, cache: Cache) -> Project:
    """The reader takes longer to import than a cached build takes in all, so its answer is cached too."""
    if not os.path.isfile(manifest):
        raise UsageError(f"there is no manifest {manifest}. Name one, or start a project with `farm init`.")
    sha256 = digest_of_file(manifest)
    key = digest_of_json([toolchain(), sha256, asdict(host_target())])
    for cached in cache.local.entries(key) if cache.local else ():
        project = Project.from_json(cached.record["project"])
        if all(_is_in_place(manifest.parent, entry) for entry in project.entries):
            return project
    from farm.manifest import read_manifest

    project = read_manifest(manifest)
    if cache.local and digest_of_file(manifest) == sha256:  # it may have been saved meanwhile
        with cache.writing():
            cache.local.add({"key": key, "variant": WHOLE, "project": project})
    return project


def _is_in_place(folder: Path, entry: Entry) -> bool:
    has_files = all(os.path.isfile(folder / name) for name in entry.files)
    return has_files and all(os.path.isdir(folder / name) for name in entry.cxx.include_dirs)


def select_targets(targets: Sequence[ManifestTarget], patterns: Sequence[str]) -> list[ManifestTarget]:
    """Those that any pattern names: by spelling, by glob or by meaning."""
    chosen: dict[str, ManifestTarget] = {}
    for pattern in patterns or ["*"]:
        try:
            spec = parse_target(pattern.lower()) if pattern else None
        except HalideError:
            spec = None
        matches = [target for target in targets if fnmatchcase(target.text.lower(), pattern.lower())]
        if not (matches := matches or [target for target in targets if target.specs == (spec,)]):
            raise UsageError(
                f"-t {pattern} matches no target. {suggest(pattern, (t.text for t in targets), 'targets')}"
            )
        chosen.update({target.text: target for target in matches})
    return [target for target in targets if target.text in chosen]


def plan(
    manifest: Path,
    project: Project,
    survey: Callable[[Sequence[Job]], Sequence[WithReads[tuple[GeneratorInfo, ...]]]],
    generators: Sequence[str],
    targets: Sequence[str],
) -> list[PlannedJob]:
    """In the manifest's order. `survey` lists the generators in each job's source."""
    root = os.path.realpath(manifest.parent)
    every_target = list({target.text: target for entry in project.entries for target in entry.targets}.values())
    wanted_targets = {target.text for target in select_targets(every_target, targets)}
    probes = {e.source_file: Job(str(manifest), root, e, "", "", {}, e.targets[0]) for e in project.entries}
    surveys = dict(zip(probes, survey(list(probes.values())), strict=True))

    lock = read_lock(manifest.with_name(LOCK_NAME))
    planned: list[PlannedJob] = []
    taken: dict[tuple[str, str], Job] = {}
    known: dict[str, None] = {}
    for entry in project.entries:
        found = surveys[entry.source_file]
        listed = None if found.result is None else _choose(manifest, entry, found.result)
        generator = listed.name if listed else entry.generator or Path(entry.source).stem
        doc = listed.doc if listed else ""
        *namespaces, stem = (entry.name or generator).split("::")
        for name, params, gradient_of in variants(stem, entry):
            # A gradient has no schedule of its own, whatever its generator has.
            own = replace(entry, schedule=None) if gradient_of and entry.schedule == "manual" else entry
            names = [
                name,
                gradient_of or name,
                stem,
                entry.name or generator,
                generator,
                *([listed.class_name] if listed else []),
            ]
            known.update(dict.fromkeys(names))
            is_wanted = not generators or any(fnmatchcase(each, pattern) for each in names for pattern in generators)
            for target in entry.targets:
                job = Job(str(manifest), root, own, generator, name, params, target, _locked(lock, own, name, target))
                job = replace(job, namespaces=tuple(namespaces), gradient_of=gradient_of, doc=doc)
                if listed:
                    _claim_name(job, taken)
                if is_wanted and target.text in wanted_targets:
                    planned.append(PlannedJob(job, found.error, found.reads))
    for pattern in generators:
        if not any(fnmatchcase(name, pattern) for name in known):
            unread = "".join(f"\n{found.error}" for found in surveys.values() if found.error)
            raise UsageError(f"-g {pattern} matches no generator. {suggest(pattern, known, 'generators')}{unread}")
    if not planned:
        raise UsageError(f"{manifest} builds none of those generators for those targets. Drop -g or -t.")
    return planned


def _locked(lock: Lock, entry: Entry, name: str, target: ManifestTarget) -> dict[str, LockEntry]:
    known = lock.get(name, {}) if entry.schedule in (None, "tuned") else {}
    found = {}
    for spec in target.specs:
        # Line tables are for looking at the code that ships, so `debug` takes that code's schedule.
        key, plain = format_target(spec), format_target(replace(spec, features=spec.features - {"debug"}))
        if locked := known.get(key) or known.get(plain):
            found[key] = locked
    return found


def _choose(manifest: Path, entry: Entry, found: Sequence[GeneratorInfo]) -> GeneratorInfo:
    def refuse(key: str, message: str) -> UsageError:
        return UsageError(f"{manifest}:{entry.lines[key]}: {message}")

    names = [listed.name for listed in found]
    if not found:
        fix = "Register its class with HALIDE_REGISTER_GENERATOR." if entry.source_file.is_cxx else _DECORATE
        raise refuse("source", f"{entry.source} holds no generator. {fix}")
    if entry.generator is None:
        matches = [listed for listed in found if not listed.is_alias] or list(found)
        if len(matches) > 1:
            raise refuse("source", f"{entry.source} holds several generators. Add `generator:` and one of {names}.")
    else:
        matches = [listed for listed in found if listed.name == entry.generator]
        matches += [listed for listed in found if listed.class_name == entry.generator]
        if not matches:
            advice = suggest(entry.generator, names, "generators there")
            raise refuse("generator", f"{entry.source} holds no generator `{entry.generator}`. {advice}")
    chosen = matches[0]
    for section, params in (("params", entry.params), ("matrix", entry.matrix)):
        for param in params:
            # A dotted name sets a port's type or rank, and `configure` may add ports.
            if "." not in param and param not in chosen.params:
                advice = suggest(param, chosen.params, "params")
                raise refuse(f"{section}.{param}", f"{chosen.name} has no GeneratorParam `{param}`. {advice}")
    return chosen


def variants(name: str, entry: Entry) -> Iterator[tuple[str, Mapping[str, str], str | None]]:
    """Gives the name and params of each build, and the name of the build that it is the gradient of, if any."""
    for values in itertools.product(*entry.matrix.values()):
        chosen = dict(zip(entry.matrix, values, strict=True))
        words = (re.sub("^-", "minus", word) for pair in chosen.items() for word in pair)
        full_name = "_".join([name, *(re.sub(r"[^A-Za-z0-9_]", "_", word) for word in words)])
        yield full_name, {**entry.params, **chosen}, None
        if entry.gradient:
            yield f"{full_name}_grad", {**entry.params, **chosen}, full_name


def _claim_name(job: Job, taken: dict[tuple[str, str], Job]) -> None:
    """Names that differ only in case collide too, since they would share a file on some systems."""
    place = job.origin.place("name")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", job.name) or len(job.name) > MAX_NAME:
        fix = f"Set `name` to at most {MAX_NAME} letters, digits and `_`, starting with a letter."
        raise UsageError(f"{place}: `{job.name[:MAX_NAME]}` cannot name a C function. {fix}")
    if is_reserved(job.name):
        raise UsageError(f"{place}: C or its library already uses `{job.name}`. Set `name: {job.name}_pipeline`.")
    first = taken.setdefault((job.name.lower(), job.target.text.lower()), job)
    if first is not job and first.entry is job.entry:
        raise UsageError(
            f"{job.origin.place('matrix')}: two of the matrix's builds are named `{job.name}`. Remove one value."
        )
    if first is not job:
        clash = f"`{job.name}` is already built for {job.target.text} by {first.origin.place('')}"
        raise UsageError(f"{place}: {clash}. Give one of them another `name`.")
