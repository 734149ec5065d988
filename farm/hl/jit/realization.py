"""Runs a pipeline on the values that its Params and ImageParams hold now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard, cast

from farm.compiler.ir.algorithm import BufferParam
from farm.hl.buffers.buffer import Buffer
from farm.hl.buffers.elements import to_bytes
from farm.hl.buffers.memref import MemRef, MemRefDim, RawBuffer, dense_dims
from farm.hl.frozen.freeze import FrozenPipeline
from farm.hl.functions.state import InputState, ParameterState
from farm.hl.jit.debug_files import writing_debug_files
from farm.hl.jit.function import JitFunction
from farm.hl.location import mistake

# A buffer's region may depend on another's, and a constraint on its own, so a query is repeated until nothing changes.
_MOST_QUERIES = 16


class Realizer:
    def __init__(self, function: JitFunction, frozen: FrozenPipeline) -> None:
        self._function, self._frozen = function, frozen
        self._answers_queries = "no_bounds_query" not in function.spec.features
        self._values = [_present_value(source) for source in frozen.inputs]

    def _inputs(self) -> list[RawBuffer | bytes | None]:
        """Gives the inputs for a bounds query, which reads none of their elements."""
        return [_shape_of(value) if isinstance(value, Buffer) else value for value in self._values]

    def _check_count(self, outputs: Sequence[object]) -> None:
        if len(outputs) != (count := len(self._frozen.algorithm.output_buffers)):
            raise mistake(f"Realization requires {len(outputs)} output(s) but pipeline produces {count} result(s).")

    def fill(self, outputs: Sequence[Buffer]) -> None:
        self._check_count(outputs)
        regions = [[(0, 0)] * len(each.memref.dims) if _is_query(each) else each.memref.region for each in outputs]
        with writing_debug_files(self._frozen, regions):
            self._function.run_on(self._values, outputs)

    def unallocated_outputs(self, sizes: Sequence[int]) -> list[MemRef]:
        for output in self._frozen.algorithm.outputs:
            if (dimensions := len(output.buffers[0].dims)) != len(sizes):
                raise mistake(
                    f"Func {output.func} is defined with {dimensions} dimensions, "
                    f"but realize() is requesting a realization with {len(sizes)} dimensions."
                )
        if any(size < 0 for size in sizes):
            raise mistake(f"The extents for an output buffer cannot be negative, but they are {list(sizes)}.")
        dims = dense_dims([(0, size) for size in sizes])
        return [MemRef(buffer.type, dims) for buffer in self._frozen.algorithm.output_buffers]

    def compute(self, sizes: Sequence[int]) -> list[Buffer]:
        """The schedule may need larger outputs than were asked for, or other strides. The caller sees only a crop."""
        wanted = needed = self.unallocated_outputs(sizes)
        region = wanted[0].region
        if self._answers_queries:
            queries = [memref.raw() for memref in wanted]
            self._function.run([*self._inputs(), *queries])
            answers = [MemRef.from_query(query) for query in queries]
            # Where the answer would leave some of the region out, the pipeline's own check says why.
            needed = answers if all(answer.covers(region) for answer in answers) else wanted
        outputs = [Buffer.from_memref(memref.allocated(zeroed=False)) for memref in needed]
        # An input with no memory makes this a query too, and must be left as it is.
        inputs = [_shape_of(each) if _is_query(each) else each for each in self._values]
        with writing_debug_files(self._frozen, [region] * len(outputs)):
            self._function.run_on(inputs, outputs)
        for output in outputs:
            output.memref = output.on_host().cropped(region)
        return outputs

    def bind_inputs(self, outputs: Sequence[Buffer]) -> None:
        """An output with no memory is a query too, and is left with the shape that the inputs are made for."""
        self._check_count(outputs)
        if not self._answers_queries:
            raise mistake("infer_input_bounds needs a bounds query. Remove no_bounds_query from the target.")
        unbound = {
            index: MemRef(parameter.type, dense_dims([(0, 0)] * len(parameter.dims)))
            for index, parameter in enumerate(self._frozen.algorithm.inputs)
            if isinstance(parameter, BufferParam) and self._values[index] is None
        }
        for _ in range(_MOST_QUERIES):
            if not self._ask(unbound, outputs):
                break
        else:
            raise mistake(f"Inferring input bounds did not converge in {_MOST_QUERIES} steps. Check the constraints.")
        for index, memref in unbound.items():
            cast(ParameterState, self._frozen.inputs[index]).buffer = Buffer.from_memref(memref.allocated())

    def _ask(self, unbound: dict[int, MemRef], outputs: Sequence[Buffer]) -> bool:
        """Update `unbound` and the outputs by one query, and tell whether that changed any."""
        if not unbound:
            return False

        def shapes() -> list[tuple[MemRefDim, ...]]:
            return [memref.dims for memref in (*unbound.values(), *(output.memref for output in outputs))]

        before, results = shapes(), list(map(_shape_of, outputs))
        queries = {index: memref.raw() for index, memref in unbound.items()}
        self._function.run([*(queries.get(index, given) for index, given in enumerate(self._inputs())), *results])
        unbound.update({index: MemRef.from_query(query) for index, query in queries.items()})
        for output, result in zip(outputs, results, strict=True):
            if _is_query(output):
                output.memref = MemRef.from_query(result)
        return shapes() != before


def _shape_of(buffer: Buffer) -> RawBuffer:
    return buffer.memref.raw() if buffer.memref.host else buffer.lend()


def _is_query(value: object) -> TypeGuard[Buffer]:
    return isinstance(value, Buffer) and not (value.memref.host or value.has_device_allocation())


def _present_value(source: InputState) -> Buffer | bytes | None:
    if isinstance(source, Buffer):
        return source
    if source.is_buffer:
        return source.buffer
    if source.value is None:
        raise mistake(f"Parameter {source.name} does not have a valid scalar value. Give it one with set().")
    return to_bytes(source.type, source.value)
