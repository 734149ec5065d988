"""The findings of a check, which come from the manifest's samples alone."""

from __future__ import annotations

from dataclasses import replace

from farm.compiler.errors import HalideError
from farm.execute.arguments.given import sample_call
from farm.execute.check.result import Check
from farm.execute.findings.search import search
from farm.execute.pipeline import ScheduledPipeline


def with_findings(check: Check, pipeline: ScheduledPipeline) -> Check:
    """They are of the algorithm, so a target that nothing here can run has them too."""
    samples, algorithm = pipeline.samples, pipeline.algorithm
    has_buffers = any(param.name in algorithm.input_buffers for param in algorithm.inputs)
    if not (samples.arrays if has_buffers else samples.given):
        return check
    try:
        searched = search(sample_call(pipeline.solver, samples, shapes=pipeline.options.shapes))
    except HalideError as error:
        return _noted(check, f"farm could not look for findings: {error}")
    return _noted(replace(check, findings=searched.findings or None), searched.note)


def _noted(check: Check, note: str | None) -> Check:
    return replace(check, note="\n".join(filter(None, (check.note, note))) or None)
