"""Writes the files that `debug_to_file` names, for `realize`. Built code opens none, so the reference computes them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from farm.atomic import write_files
from farm.compiler.errors import HalideError
from farm.hl.buffers.buffer import Buffer
from farm.hl.frozen.freeze import FrozenPipeline


@contextmanager
def writing_debug_files(frozen: FrozenPipeline, regions: Sequence[Sequence[tuple[int, int]]]) -> Iterator[None]:
    """Writes them once the block, which computes those regions of the output buffers, has succeeded."""
    algorithm = frozen.algorithm
    functions = {each.name: each for each in algorithm.functions if each.debug_file}
    inputs: dict[str, Any] = {}
    for param, source in zip(algorithm.inputs, frozen.inputs, strict=True) if functions else ():
        value = source if isinstance(source, Buffer) else source.buffer if source.is_buffer else source.value
        if isinstance(value, Buffer) and (value.memref.host or value.has_device_allocation()):
            # A copy, since an output may share its memory.
            inputs[param.name] = value.on_host().array.copy(), [dim.min for dim in value.memref.dims]
        elif value is None or isinstance(value, Buffer):
            functions = {}  # a bounds query, or a mistake that the block reports
        else:
            inputs[param.name] = value
    yield
    if not functions:
        return
    from farm.compiler.reference.evaluator import evaluate_funcs
    from farm.hl.buffers.array_files import encode_array

    by_buffer = dict(zip((each.name for each in algorithm.output_buffers), regions, strict=True))
    wanted = [by_buffer[output.buffers[0].name] for output in algorithm.outputs]
    for name, grid in evaluate_funcs(algorithm, inputs, wanted, functions).items():
        path = functions[name].debug_file
        try:
            write_files({os.path.realpath(path): encode_array(grid.arrays[0], path).contents})
        except (ValueError, OSError) as error:
            raise HalideError(f"debug_to_file cannot write {name} to {path}: {error}", functions[name].where) from None
