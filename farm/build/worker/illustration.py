"""Draws a job's pictures: its samples, its outputs for them, and each stage's values."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from farm.build.worker.imaging import LARGE, THUMBNAIL, picture
from farm.build.worker.pictures import Picture, Pictures
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.reference import evaluate
from farm.compiler.reference.boxes import Box, BoxData
from farm.compiler.reference.conversions import from_storage
from farm.compiler.reference.effort import Budget, OverBudget
from farm.compiler.reference.observers import Observer
from farm.execute.arguments.calls import extents_of, spelled
from farm.execute.arguments.given import GivenCall, sample_call
from farm.execute.check.evidence import SampleRun
from farm.execute.pipeline import ScheduledPipeline
from farm.plugins.contracts import BufferRegion

_EFFORT = 1e9  # about a second
_WINDOWS = (1 << 31, 1024, 512, 256, 128, 64)  # the longest side of the outputs that is tried, in turn
_MOST_LARGE, _MOST_THUMBNAILS = 4, 48  # of inputs and of outputs each, and of Funcs


def illustrate(pipeline: ScheduledPipeline, ran: SampleRun | None) -> bytes:
    """Gives `Pictures` as JSON. What cannot be drawn costs a note, and never the job."""
    pictures = Pictures(notes=[])
    try:
        _draw(pipeline, ran, pictures)
    except HalideError as error:
        pictures["notes"].append(f"The stages were not drawn: {error.message}")
    except MemoryError:
        pictures["notes"].append("The stages were not drawn: that needs more than the job's `memory`.")
    return json.dumps(pictures).encode()


def _draw(pipeline: ScheduledPipeline, ran: SampleRun | None, pictures: Pictures) -> None:
    algorithm, samples, notes = pipeline.algorithm, pipeline.samples, pictures["notes"]
    buffers = {name: algorithm.input_buffers[name] for name in samples.arrays if name in algorithm.input_buffers}
    inputs = {name: from_storage(samples.arrays[name], buffer.type) for name, buffer in buffers.items()}
    pictures["inputs"] = _large(inputs)
    pictures["stages"] = [picture(name, array, THUMBNAIL) for name, array in list(inputs.items())[:_MOST_THUMBNAILS]]
    if ran:
        pictures["outputs"] = _large(_as_numbers(algorithm, ran.outputs))
        given = GivenCall(algorithm, ran.call, samples)
    else:
        given = sample_call(pipeline.solver, samples, shapes=pipeline.options.shapes)
    scalars = [f"{name} = {value:g}" for name, value in given.call.scalars.items()]
    random = [f"random values for {name}" for name in given.made_up if name in algorithm.input_buffers]
    if scalars or random:
        notes.append(f"With {', '.join([*scalars, *random])}.")
    outputs, thumbnails = _evaluated(given, notes)
    pictures["stages"] += thumbnails
    if not ran:
        pictures["outputs"] = _large(_as_numbers(algorithm, outputs))
        notes.append("The outputs are the evaluator's, since the check did not run the library on the whole samples.")


def _as_numbers(algorithm: Algorithm, outputs: Sequence[NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {
        each.name: from_storage(array, each.type) for each, array in zip(algorithm.output_buffers, outputs, strict=True)
    }


def _large(arrays: Mapping[str, NDArray[Any]]) -> list[Picture]:
    return [picture(name, array, LARGE) for name, array in list(arrays.items())[:_MOST_LARGE]]


class _Thumbnails(Observer):
    """Draws each Func as it is finished, so that they need not all be held. A Tuple shows its first element."""

    def __init__(self, algorithm: Algorithm) -> None:
        names = [function.name for function in algorithm.functions]
        spread = names[:: -(-len(names) // _MOST_THUMBNAILS)]
        self._wanted = {*spread, *(output.func for output in algorithm.outputs[:_MOST_LARGE])}
        self.drawn: dict[str, Picture] = {}

    def finished(self, func: str, values: BoxData, box: Box) -> None:
        if func in self._wanted:
            self.drawn[func] = picture(func, values.window(0, box), THUMBNAIL)


def _evaluated(given: GivenCall, notes: list[str]) -> tuple[list[NDArray[Any]], list[Picture]]:
    """Gives the outputs and the thumbnails, for the middle of the outputs if the whole would take long."""
    algorithm, inputs, regions = given.algorithm, given.inputs, given.regions
    for windows in dict.fromkeys(tuple(_middle(region, side) for region in regions) for side in _WINDOWS):
        with suppress(OverBudget):
            seen = _Thumbnails(algorithm)
            outputs = evaluate(algorithm, inputs, regions, windows=windows, budget=Budget(_EFFORT), observer=seen)
            if list(windows) != regions:
                part = f"the middle {spelled(extents_of(windows[0]))} of {algorithm.outputs[0].func}"
                notes.append(f"To be quick, the evaluator's pictures and ranges cover only {part}.")
            return outputs, list(seen.drawn.values())
    raise HalideError("the evaluator would take too long.")


def _middle(region: BufferRegion, side: int) -> BufferRegion:
    return tuple((start + max(extent - side, 0) // 2, min(extent, side)) for start, extent in region)
