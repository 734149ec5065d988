"""The two halves of `expect`: calling the library wherever it runs, and judging its outputs on the driver's machine.

The arrays pass between them as bytes, which the driver does not open.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from farm.build.worker.build_task import BuiltFile
from farm.build.worker.pictures import Picture
from farm.execute.check.result import ExpectRecord
from farm.project import Expectation

if TYPE_CHECKING:
    from farm.build.worker.loaded_job import LoadedJob


@dataclass(frozen=True)
class Sampled:
    arrays: bytes = field(default=b"", repr=False)  # the inputs and the outputs, by name
    skipped: str | None = None


@dataclass(frozen=True)
class Verdict:
    record: ExpectRecord
    difference: Sequence[Picture] = ()


@dataclass(frozen=True)
class CallOnSamples:
    files: tuple[BuiltFile, ...]
    has_goldens: bool
    modules = ("farm.execute.once",)

    def perform(self, job: LoadedJob) -> Sampled:
        from farm.compiler.errors import HalideError
        from farm.compiler.reference.conversions import from_storage
        from farm.execute.arguments.given import sample_call, small_call
        from farm.execute.once import CannotRun, call_once
        from farm.plugins.contracts import Artifact

        pipeline = job.scheduled()
        algorithm, samples = pipeline.algorithm, pipeline.samples
        if samples.arrays or self.has_goldens:
            given = sample_call(pipeline.solver, samples, shapes=pipeline.options.shapes)
        else:
            given = small_call(pipeline.solver, samples)
        if self.has_goldens and given.made_up:
            problem = f"a golden file is of certain inputs, but `{given.made_up[0]}` has no value"
            raise HalideError(f"{job.frozen.origin.place('expect')}: {problem}. Add it to `inputs`.")
        try:
            called = call_once(pipeline.build(tuple(Artifact(f.kind, f.suffix, f.contents) for f in self.files)), given)
        except CannotRun as error:
            return Sampled(skipped=error.message)
        inputs = {
            param.name: from_storage(given.arrays[param.name], param.type).copy()
            if param.name in given.arrays
            else (float if param.type.is_float else bool if param.type.is_bool else int)(given.call.scalars[param.name])
            for param in algorithm.inputs
        }
        return Sampled(pickle.dumps((inputs, called.outputs)))


@dataclass(frozen=True)
class Judge:
    """It runs the user's code, so it is only for the driver's machine."""

    root: str
    expectation: Expectation
    sampled: Sampled
    modules = ("farm.execute.expectation", "farm.frontends.python")

    def perform(self, job: LoadedJob) -> Verdict:
        from farm.execute.expectation import Unmet, compare_with_file, compare_with_function
        from farm.frontends.python_function import load_function

        os.chdir(self.root)
        (inputs, outputs), expectation = pickle.loads(self.sampled.arrays), self.expectation
        algorithm, tolerance, place = (
            job.as_written().algorithm,
            job.frozen.tolerance,
            job.frozen.origin.place("expect"),
        )
        against = str(expectation)
        try:
            if expectation.function:
                function = load_function(os.path.abspath(expectation.file), expectation.function)
                compare_with_function(algorithm, function, inputs, outputs, tolerance)
            for name, against in expectation.goldens.items():
                compare_with_file(algorithm, name, against, outputs, tolerance)
        except Unmet as error:
            from farm.build.worker.imaging import difference

            reason, drawn = f"{place}: against {against}, {error}", difference(error.mismatch) if error.mismatch else ()
            return Verdict({"status": "failed", "against": str(expectation), "reason": reason}, drawn)
        return Verdict({"status": "passed", "against": str(expectation), "reason": None})
