"""A frozen job, opened in the process that performs a task on it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from farm.build.job import FrozenJob, LibraryVersion
from farm.build.locations import placeholder
from farm.compiler.autodiff.fitting import Fitting
from farm.compiler.autodiff.gradient import models_of
from farm.compiler.autoschedule.space import Space
from farm.compiler.errors import HalideError
from farm.compiler.interface import with_interface_of
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.ir.schedule import Schedule
from farm.compiler.schedule_data import from_data
from farm.compiler.serialisation import deserialise
from farm.execute.arguments.samples import load_samples
from farm.execute.pipeline import ScheduledPipeline
from farm.library.options import options_for
from farm.plugins.discovery import backend_for
from farm.plugins.remote import chosen_version, device_in_use
from farm.plugins.target_spec import TargetSpec
from farm.project import suggest


class LoadedJob:
    def __init__(self, job: FrozenJob, blobs: Mapping[str, bytes]) -> None:
        self.frozen, self.blobs = job, blobs
        self.warnings: list[str] = []
        try:
            for spec in job.target.specs:
                backend_for(spec).machine(spec)
        except HalideError as error:
            raise HalideError(f"{job.origin.at(job.target.line)}: {error}") from None
        self._pipelines = {version.target: self._open(version) for version in job.versions}
        algorithm, _ = self._pipelines[job.versions[-1].target]
        self.samples = load_samples(algorithm, job.inputs, self._sample_path, job.origin.place)
        self.fittings: list[Fitting] = []  # if it is a gradient: one for each version, with the pipeline behind it
        forwards = {version.target: self.pipeline(version.forward)[0] for version in job.versions if version.forward}
        self._shapes = self._checked_shapes(forwards.get(job.versions[-1].target, algorithm))
        if forwards:
            self._fit_gradients(forwards)

    @property
    def version_here(self) -> LibraryVersion:
        """The version that the library would choose on the device in use, or else on this machine."""
        chosen = chosen_version([version.target for version in self.frozen.versions], device_in_use())
        return next(version for version in self.frozen.versions if version.target == chosen)

    def as_written(self, version: LibraryVersion | None = None) -> ScheduledPipeline:
        """Gives a version before the autoscheduler has added to it. The default is the `version_here`."""
        target = (version or self.version_here).target
        options = replace(options_for(target, self.frozen.full_name), shapes=self._shapes)
        return ScheduledPipeline(*self._pipelines[target], target, options, self.samples)

    def scheduled(self, version: LibraryVersion | None = None) -> ScheduledPipeline:
        pipeline = self.as_written(version := version or self.version_here)
        if version.kind != "auto":
            return pipeline
        self.warnings += (space := space_of(pipeline)).warnings
        return replace(pipeline, schedule=space.best()[1])

    def pipeline(self, sha256: str) -> tuple[Algorithm, Schedule]:
        lines = self.frozen.locations.get(sha256)
        stand_in = partial(placeholder, sha256, self.frozen.table_lines.get(sha256))
        location = stand_in if lines is None else lines.__getitem__
        return deserialise(self.blobs[sha256], self.blobs.__getitem__, location)

    def _open(self, version: LibraryVersion) -> tuple[Algorithm, Schedule]:
        algorithm, schedule = self.pipeline(version.pipeline)
        if version.interface:
            algorithm, schedule = with_interface_of(*self.pipeline(version.interface), algorithm, schedule)
        return algorithm, from_data(version.tuned.schedule) if version.tuned else schedule

    def _fit_gradients(self, forwards: Mapping[TargetSpec, Algorithm]) -> None:
        """The manifest's samples and shapes are those of the pipeline, and its gradient's sizes follow from them."""
        sizes = {**self.samples.extents(), **dict(self._shapes)}
        for target, forward in forwards.items():
            self.fittings.append(
                fitting := Fitting(forward, backend_for(target).machine(target), sizes, self.samples.scalars)
            )
            self.warnings += fitting.warnings
            self._pipelines[target] = (gradient := fitting(self._pipelines[target][0])), self._pipelines[target][1]
        models, given = models_of(forward, gradient), dict(self._shapes)
        self._shapes = tuple(sorted((name, given[model]) for name, model in models.items() if model in given))

    def _sample_path(self, name: str) -> str:
        sha256 = self.frozen.sample_files[name]
        path = os.path.join(tempfile.gettempdir(), sha256 + Path(name).suffix)
        Path(path).write_bytes(self.blobs[sha256])
        return path

    def _checked_shapes(self, algorithm: Algorithm) -> tuple[tuple[str, tuple[int, ...]], ...]:
        job = self.frozen
        ranks = {param.name: len(param.dims) for param in algorithm.arguments if isinstance(param, BufferParam)}
        for name, extents in job.shapes.items():
            place = job.origin.place(f"shapes.{name}")
            if name not in ranks:
                raise HalideError(f"{place}: {job.name} has no buffer `{name}`. {suggest(name, ranks, 'buffers')}")
            if len(extents) != ranks[name]:
                fix = "Give an extent for each, width first."
                raise HalideError(f"{place}: `{name}` has {ranks[name]} dimensions. {fix}")
        return tuple((name, tuple(extents)) for name, extents in sorted(job.shapes.items()))


def space_of(pipeline: ScheduledPipeline) -> Space:
    """The schedules that the autoscheduler can give a pipeline. Its samples stand in for missing estimates."""
    sizes = {name: array.shape[::-1] for name, array in pipeline.samples.arrays.items()}
    machine = backend_for(pipeline.target).machine(pipeline.target)
    return Space(pipeline.algorithm, pipeline.schedule, machine, pipeline.options, sizes, pipeline.samples.scalars)
