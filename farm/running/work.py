"""What the worker of `farm run` does. It is on the driver's machine, so it reads the user's files itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from farm.build.worker.build_task import BuiltFile
from farm.build.worker.loaded_job import LoadedJob
from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, Function, ScalarParam
from farm.compiler.ir.types import Type
from farm.compiler.reference.evaluator import evaluate_funcs
from farm.execute.arguments.calls import extents_of, spelled
from farm.execute.arguments.given import GivenCall, sample_call, stated_value
from farm.execute.arguments.samples import is_interleaved
from farm.execute.check.result import Finding
from farm.execute.once import call_once
from farm.execute.pipeline import ScheduledPipeline
from farm.hl.buffers.array_files import encode_array
from farm.plugins.contracts import Artifact
from farm.running.inputs import load_inputs
from farm.running.records import Arguments, Computed, Interface, OutputFile, Port, Unsuitable


class _BadArgument(HalideError):
    pass


def interface_of(algorithm: Algorithm) -> Interface:
    ports = [
        Port(param.name, "scalar", str(param.type), stated=stated_value(param))
        if isinstance(param, ScalarParam)
        else Port(param.name, "input" if at < len(algorithm.inputs) else "output", str(param.type), len(param.dims))
        for at, param in enumerate(algorithm.arguments)
    ]
    funcs = {
        each.name: tuple(Port(_name(each, at), "output", str(t), len(each.args)) for at, t in enumerate(each.types))
        for each in algorithm.functions
    }
    return Interface(
        tuple(ports), funcs, {each.name: each.debug_file for each in algorithm.functions if each.debug_file}
    )


def call_library(job: LoadedJob, arguments: Arguments, built: Sequence[BuiltFile]) -> Computed | Unsuitable:
    pipeline = job.scheduled()
    try:
        given, notes = _call(pipeline, arguments)
        library = pipeline.build(tuple(Artifact(each.kind, each.suffix, each.contents) for each in built))
        called, files = call_once(library, given), []
        for buffer in pipeline.algorithm.output_buffers:
            if path := arguments.outputs.get(buffer.name):
                mins, values = [axis.min for axis in given.call.shapes[buffer.name]], called.outputs[buffer.name]
                files.append(_file(buffer.name, path, buffer.type, mins, values, is_interleaved(buffer)))
    except _BadArgument as error:
        return Unsuitable(error.message)
    return Computed(tuple(files), called.runner, (*notes, *_unread(pipeline, given)), called.printed)


def inner_funcs(job: LoadedJob, arguments: Arguments, paths: Mapping[str, Mapping[int, str]]) -> Computed | Unsuitable:
    """Built code never holds the whole of most Funcs, so these come from the reference."""
    try:
        given, notes = _call(job.scheduled(), arguments)
    except _BadArgument as error:
        return Unsuitable(error.message)
    grids, files = evaluate_funcs(given.algorithm, given.inputs, given.regions, paths.keys()), []
    for name, own in paths.items():
        function = given.algorithm.by_name[name]
        try:
            if (grid := grids.get(name)) is None:
                cause = "The outputs read none of it, or only points that lie far apart."
                raise _BadArgument(f"cannot write {name}, which has no region. {cause}")
            mins = [side.start for side in grid.box]
            files += [_file(_name(function, at), own[at], function.types[at], mins, grid.arrays[at]) for at in own]
        except _BadArgument as error:
            if arguments.func:
                return Unsuitable(error.message)
            notes.append(f"{function.where}: debug_to_file {error.message}")  # which need not stop the rest
    return Computed(tuple(files), "reference", tuple(notes))


def findings_of(job: LoadedJob, arguments: Arguments) -> tuple[list[Finding], str | None]:
    from farm.execute.findings.search import search  # the outputs need not wait for its import

    searched = search(_call(job.scheduled(), arguments)[0])
    return searched.findings, searched.note


def _name(function: Function, element: int) -> str:
    return function.name if len(function.types) == 1 else f"{function.name}.{element}"


def _call(pipeline: ScheduledPipeline, arguments: Arguments) -> tuple[GivenCall, list[str]]:
    solver = pipeline.solver
    try:
        samples, notes = load_inputs(pipeline.algorithm, pipeline.samples, arguments.inputs)
        given = sample_call(solver, samples, arguments.sizes, pipeline.options.shapes)
    except HalideError as error:
        raise _BadArgument(error.message) from None
    for name in given.picked:
        size = spelled(extents_of(given.call.shapes[name]))
        notes.append(f"Nothing says how large {name} is, so farm picked {size}. To choose, add --size {name}=SIZE.")
    return given, notes


def _unread(pipeline: ScheduledPipeline, given: GivenCall) -> list[str]:
    """Two pictures of different sizes give an output of the smaller, which should not pass unseen."""
    needed, notes = pipeline.solver.needed(given.call), []
    for name, extents in given.samples.extents().items():
        if (read := extents_of(needed[name])) != extents and min(read) > 0:
            notes.append(f"{name} is {spelled(extents)}, of which the pipeline reads {spelled(read)}.")
    return notes


def _file(
    name: str, path: str, type_: Type, mins: Sequence[int], values: NDArray[Any], has_channels_first: bool = False
) -> OutputFile:
    try:
        contents, note = encode_array(values, path, has_channels_first)
    except ValueError as error:
        raise _BadArgument(f"cannot write {name} to {path}: {error}") from None
    return OutputFile(name, path, str(type_), tuple(mins), values.shape[::-1], note, contents)
