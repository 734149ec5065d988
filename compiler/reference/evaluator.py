"""Computes each Func on a box, producers first.

There is no interval arithmetic here. The boxes come from computing the coordinates of each call. Coordinates that
depend on a Func's values are known only when they are reached: the caller then waits while the box is widened.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Function, Output
from farm.compiler.ir.expr import Expr
from farm.compiler.reference.boxes import (
    Box,
    BoxData,
    blocks,
    box_around,
    contains,
    hull,
    overlap,
    padded,
    span,
    volume,
)
from farm.compiler.reference.conversions import (
    Values,
    dtype_of,
    from_storage,
    round_to,
    scalar,
    storage_dtype,
    to_storage,
)
from farm.compiler.reference.effort import Budget
from farm.compiler.reference.expressions import Arguments, ExprTape, require
from farm.compiler.reference.observers import Observer
from farm.compiler.reference.operations import NotEvaluable
from farm.compiler.reference.stages import StageRunner

# A computation that yields each other one that it must wait for, and is sent its result.
Computation: TypeAlias = Generator["Computation", Any, Any]
Inputs: TypeAlias = Mapping[str, float | tuple[NDArray[Any], Sequence[int]]]
Region: TypeAlias = Sequence[tuple[int, int]]
_Building: TypeAlias = tuple[StageRunner, BoxData, Box]

MAX_POINTS = 1 << 30
# A pure Func is computed at the points asked for, and not on their box, if that is larger than both of these.
_SMALL_BOX = 1 << 20
_BOX_POINTS_PER_USE = 64
_EXACT_WIDENINGS = 4


def evaluate(
    algorithm: Algorithm,
    inputs: Inputs,
    regions: Sequence[Region],
    initial: Sequence[NDArray[Any]] | None = None,
    *,
    windows: Sequence[Region | None] | None = None,
    budget: Budget | None = None,
    observer: Observer | None = None,
) -> list[NDArray[Any]]:
    """One array for each output buffer, given one region of (min, extent) pairs for each Output.

    An input is a number or an (array, mins) pair. Arrays have NumPy's axis order; mins and regions have Halide's.
    `initial` is what the output buffers held before, which shows through `undef`; without it they held zeros.
    With `windows`, only those parts of the regions are computed, and an Output whose window is None gives no array.
    Input sizes are the compiled code's to check: here a read past an edge gives the value at that edge.
    Raises NotEvaluable for calls to C or past the budget, and HalideError for a failed requirement.
    """
    evaluator = _evaluator(algorithm, inputs, regions, initial, budget, observer)
    parts = zip(algorithm.outputs, regions if windows is None else windows, strict=True)
    boxes = [(output, _box(window)) for output, window in parts if window is not None]
    with np.errstate(all="ignore"):
        _finish(evaluator.compute(_wanted(boxes), release=True))

    results = []
    for output, box in boxes:
        for element, buffer in enumerate(output.buffers):
            results.append(_zeros(buffer, box))
            if volume(box):
                results[-1][...] = to_storage(evaluator.grids[output.func].window(element, box), buffer.type)
    return results


def evaluate_funcs(
    algorithm: Algorithm, inputs: Inputs, regions: Sequence[Region], names: Collection[str]
) -> dict[str, BoxData]:
    """Gives some Funcs, each on as much of it as the outputs read. One that they do not read is left out."""
    evaluator = _evaluator(algorithm, inputs, regions, kept=names)
    wanted = _wanted(list(zip(algorithm.outputs, map(_box, regions), strict=True)))
    with np.errstate(all="ignore"):
        if evaluator.may_widen.isdisjoint(names):  # so their consumers need not be computed
            evaluator.plan(wanted)
            wanted = {name: wanted[name] for name in names if name in wanted}
        _finish(evaluator.compute(wanted, release=True))
    boxes = {name: evaluator.exact[name] for name in names if name in evaluator.exact}
    return {
        name: BoxData(box, tuple(evaluator.grids[name].window(at, box) for at in range(len(function.types))))
        for name, box in boxes.items()
        for function in [algorithm.by_name[name]]
    }


def forecast(
    algorithm: Algorithm, inputs: Inputs, regions: Sequence[Region], output: int, window: Region
) -> tuple[float, int]:
    """Gives the effort of one window, and the most points that it holds of a Func. Lookups by data are left out."""
    evaluator, wanted = _evaluator(algorithm, inputs, regions), {algorithm.outputs[output].func: _box(window)}
    with np.errstate(all="ignore"):
        evaluator.plan(wanted)
    return evaluator.budget.spent, max(map(volume, wanted.values()))


def _evaluator(
    algorithm: Algorithm,
    inputs: Inputs,
    regions: Sequence[Region],
    initial: Sequence[NDArray[Any]] | None = None,
    budget: Budget | None = None,
    observer: Observer | None = None,
    kept: Collection[str] = (),
) -> _Evaluator:
    for function in algorithm.functions:
        if function.extern:
            message = f"The reference cannot compute {function.name}: it calls the C function {function.extern.symbol}."
            raise NotEvaluable(message, function.where)
    arguments = _bind(algorithm, inputs)
    arguments.observer = observer or Observer()
    given = iter(initial or ())
    before: dict[str, BoxData] = {}
    for output, region in zip(algorithm.outputs, regions, strict=True):
        arrays = []
        for buffer in output.buffers:
            array = _zeros(buffer, _box(region)) if initial is None else next(given)
            arrays.append(_grid(buffer, array, [start for start, _ in region], arguments).arrays[0])
        if initial is not None:
            before[output.func] = BoxData(_box(region), tuple(arrays))
    with np.errstate(all="ignore"):
        for requirement in algorithm.requirements:
            condition, *message_parts = ExprTape((requirement.condition, *requirement.message)).values(arguments, {})
            require(condition, message_parts)
        return _Evaluator(algorithm, arguments, before, budget or Budget(), kept)


def _wanted(boxes: Sequence[tuple[Output, Box]]) -> dict[str, Box]:
    wanted: dict[str, Box] = {}
    for output, box in boxes:
        if volume(box):
            wanted[output.func] = hull(wanted.get(output.func), box)
    return wanted


def embedded_array(buffer: BufferParam) -> tuple[NDArray[Any], list[int]]:
    """Gives the contents of an embedded buffer, and its mins."""
    fields = [[0 if e is None else e.value for e in (d.min, d.extent, d.stride)] for d in buffer.dims]
    extents = [extent for _, extent, _ in reversed(fields)]
    strides = [stride * buffer.type.bytes for _, _, stride in reversed(fields)]
    first = -sum((extent - 1) * min(stride, 0) for extent, stride in zip(extents, strides, strict=True))
    array = np.ndarray(extents, storage_dtype(buffer.type), buffer.contents or b"", first, strides)
    return array, [start for start, _, _ in fields]


def _box(region: Region) -> Box:
    return tuple(range(start, start + extent) for start, extent in region)


def _zeros(buffer: BufferParam, box: Box) -> NDArray[Any]:
    return np.zeros([len(side) for side in reversed(box)], storage_dtype(buffer.type))


def _bind(algorithm: Algorithm, inputs: Inputs) -> Arguments:
    arguments = Arguments()
    for param in algorithm.inputs:
        value = inputs.get(param.name)
        if isinstance(param, BufferParam):
            if not isinstance(value, tuple):
                raise HalideError(f"The reference needs an array and its mins for the input {param.name}.")
            arguments.buffers[param.name] = _grid(param, value[0], value[1], arguments)
        else:
            value = param.default if value is None else value
            if value is None or isinstance(value, tuple):
                raise HalideError(f"The reference needs a number for the input {param.name}.")
            arguments.scalars[param.name] = scalar(value, param.type)
    for buffer in algorithm.embedded:
        arguments.buffers[buffer.name] = _grid(buffer, *embedded_array(buffer), arguments)
    return arguments


def _grid(buffer: BufferParam, array: NDArray[Any], mins: Sequence[int], arguments: Arguments) -> BoxData:
    """Checks an array against its parameter, and records its shape."""
    dtype, rank = storage_dtype(buffer.type), len(buffer.dims)
    if array.dtype != dtype or array.ndim != rank or len(mins) != rank:
        raise HalideError(
            f"{buffer.name} must hold {dtype} in {rank} dimensions, with as many mins, "
            f"but it holds {array.dtype} in {array.ndim}, with {len(mins)} mins."
        )
    strides = [stride // array.itemsize for stride in reversed(array.strides)]
    shape = list(zip(map(int, mins), reversed(array.shape), strides, strict=True))
    arguments.shapes[buffer.name] = shape
    return BoxData(_box([dim[:2] for dim in shape]), (from_storage(array, buffer.type),))


def _finish(task: Computation) -> None:
    """Runs a task and all that it waits for on a list, so that a long chain of Funcs needs no Python stack."""
    waiting, result = [task], None
    while waiting:
        try:
            waiting.append(waiting[-1].send(result))
            result = None
        except StopIteration as finished:
            waiting.pop()
            result = finished.value


class _ReadsOutside(Exception):
    """An update read its own Func outside the box on which the earlier stages were computed."""

    def __init__(self, box: Box) -> None:
        self.box = box


class _Evaluator:
    def __init__(
        self,
        algorithm: Algorithm,
        arguments: Arguments,
        before: Mapping[str, BoxData],
        budget: Budget,
        kept: Collection[str],
    ) -> None:
        self.budget = budget
        self.functions = algorithm.functions
        self.by_name = algorithm.by_name
        self.arguments = arguments
        self.before = before
        self.stages = {f.name: [StageRunner(f, at, arguments) for at in range(len(f.stages))] for f in self.functions}
        self.grids: dict[str, BoxData] = {}  # finished Funcs; right on all of `exact`, which may be less than they hold
        self.exact: dict[str, Box] = {}
        self.widenings: Counter[str] = Counter()
        self.may_widen: set[str] = set()  # the Funcs whose boxes depend on some Func's values
        self.released_after = self._lifetimes({*(output.func for output in algorithm.outputs), *kept})

    def _is_static(self, call: Expr) -> bool:
        return all(name in self.arguments.buffers for arg in call.args for name in arg.reads)

    def _lifetimes(self, outputs: set[str]) -> dict[str, list[str]]:
        """Lists for each Func those that nothing after it reads. What may be widened later keeps its producers."""
        last = {function.name: index for index, function in enumerate(self.functions)}
        for index, function in reversed(list(enumerate(self.functions))):
            for stage in self.stages[function.name]:
                for call in stage.calls:
                    if call.name != function.name:
                        again = function.name in self.may_widen
                        last[call.name] = max(last[call.name], last[function.name] if again else index)
                        if again or not self._is_static(call):
                            self.may_widen.add(call.name)
        released: dict[str, list[str]] = {}
        for name, index in last.items():
            if name not in outputs:
                released.setdefault(self.functions[index].name, []).append(name)
        return released

    def plan(self, wanted: dict[str, Box]) -> None:
        """Adds the boxes of their producers to those that are `wanted`, and spends what they will cost."""
        for function in reversed(self.functions):
            name = function.name
            if name in wanted and name in self.exact and contains(self.exact[name], wanted[name]):
                del wanted[name]
            if name in wanted:
                wanted[name] = hull(self.exact.get(name), wanted[name])
                for stage, box in zip(self.stages[name], self._stage_boxes(name, wanted[name], {}), strict=True):
                    self.budget.spend(stage.effort(box))
                    for producer, needed in self._static_reads(stage, box, own=False):
                        needed = hull(wanted.get(producer), needed)
                        if not self._too_sparse(producer, needed, volume(tuple(s for _, s in stage.domain(box)))):
                            wanted[producer] = needed

    def compute(self, wanted: dict[str, Box], release: bool = False) -> Computation:
        """Makes `grids` cover the boxes."""
        self.plan(wanted)
        for function in self.functions:
            name = function.name
            if name in wanted and not (name in self.exact and contains(self.exact[name], wanted[name])):
                yield self._realize(function, hull(self.exact.get(name), wanted[name]))
            for dead in self.released_after.get(name, ()) if release else ():
                self.grids.pop(dead, None)
                self.exact.pop(dead, None)

    def _too_sparse(self, name: str, box: Box, uses: int) -> bool:
        return len(self.stages[name]) == 1 and volume(box) > max(_SMALL_BOX, uses * _BOX_POINTS_PER_USE)

    def _static_reads(self, stage: StageRunner, box: Box, own: bool) -> Iterator[tuple[str, Box]]:
        """Gives the box of each call, of the stage's own Func or of the others, whose coordinates read no Func."""
        domain = stage.domain(box)
        if not all(side for _, side in domain):
            return
        spans: dict[Expr, range] = {}
        for call in stage.calls:
            if (call.name == stage.func) != own or stage.reads_own_point(call) or not self._is_static(call):
                continue
            spans |= {arg: self._span_over(domain, arg) for arg in call.args if arg not in spans}
            yield call.name, tuple(spans[arg] for arg in call.args)

    def _span_over(self, domain: Sequence[tuple[str, range]], coordinate: Expr) -> range:
        tape, used = ExprTape((coordinate,)), [(name, side) for name, side in domain if name in coordinate.free]
        spans = [span(tape.values(self.arguments, block)[0]) for block in blocks(used)]
        return range(min(each.start for each in spans), max(each.stop for each in spans))

    def _foreseen(self, call: Expr, read: Box, stage: StageRunner, box: Box) -> Box:
        """Widens what one block of a stage reads to what all will, in the dimensions that no Func decides."""
        domain = stage.domain(box)
        wider = tuple(
            self._span_over(domain, arg) if arg.reads <= self.arguments.buffers.keys() else side
            for arg, side in zip(call.args, read, strict=True)
        )
        uses = volume(tuple(side for _, side in domain))
        return read if stage.predicate or self._too_sparse(call.name, hull(read, wider), uses) else hull(read, wider)

    def _stage_boxes(self, name: str, box: Box, found: Mapping[int, Box]) -> list[Box]:
        """Gives where each stage must leave the Func right: on `box`, and wherever it or a later stage reads."""
        boxes = []
        for index, stage in reversed(list(enumerate(self.stages[name]))):
            for _, read in list(self._static_reads(stage, box, own=True)):
                box = hull(box, read)
            box = hull(found.get(index), box)
            boxes.append(box)
        return boxes[::-1]

    def _realize(self, function: Function, box: Box) -> Computation:
        found: dict[int, Box] = {}
        stages = self.stages[function.name]
        index = 0
        while index < len(stages):
            if index == 0:
                boxes = self._stage_boxes(function.name, box, found)
                grid = self._allocate(function, boxes[0])
            try:
                yield from self._run_stage(stages[index], grid, boxes[index])
                index += 1
            except _ReadsOutside as outside:
                wider = hull(boxes[index], outside.box)
                if index in found:
                    pure = {dimension for _, dimension in stages[index].pure}
                    wider = tuple(wider[d] if d in pure else side for d, side in enumerate(padded(wider)))
                found[index], index = wider, 0
        self.grids[function.name], self.exact[function.name] = grid, box
        self.arguments.observer.finished(function.name, grid, box)

    def _allocate(self, function: Function, box: Box) -> BoxData:
        if volume(box) > MAX_POINTS:
            sizes = " x ".join(str(len(side)) for side in box)
            raise NotEvaluable(f"The reference cannot hold {sizes} points of {function.name}.", function.where)
        shape = [len(side) for side in reversed(box)]
        grid = BoxData(box, tuple(np.zeros(shape, dtype_of(type_)) for type_ in function.types))
        if (before := self.before.get(function.name)) is not None and volume(shared := overlap(box, before.box)):
            for element in range(len(before.arrays)):
                grid.window(element, shared)[...] = before.window(element, shared)
        return grid

    def _run_stage(self, stage: StageRunner, grid: BoxData, box: Box) -> Computation:
        observer, types = self.arguments.observer, self.by_name[stage.func].types
        sums = stage.float_sums if observer.sums_exactly else []
        arrays = tuple(a.astype(np.float64) if at in sums else a for at, a in enumerate(grid.arrays))
        totals, count = BoxData(grid.box, arrays), math.prod(len(side) for _, side in stage.rvars)
        for e, before in zip(stage.accumulations, arrays, strict=False):
            observer.accumulating(e, before, 0)
        for variables in stage.steps(box):
            mask = None
            if stage.predicate:
                (mask,), _ = yield from self._run(stage.predicate, variables, None, (stage, grid, box))
                if not mask.any():
                    continue
            results, defined = yield from self._run(stage.tape, variables, mask, (stage, grid, box))
            for e, terms in zip(stage.accumulations, results[len(box) :], strict=False):
                observer.accumulating(e, terms, count)
            for element in sums:
                at = len(box) + element
                results[at] = observer.term(types[element], results[at], count).astype(np.float64)
            stage.store(totals, variables, results, defined, mask)
        for element in sums:
            rounded = round_to(totals.arrays[element], types[element])
            grid.arrays[element][...] = observer.term(types[element], rounded, 1)

    def _run(
        self,
        tape: ExprTape,
        variables: Mapping[str, Values],
        mask: Values | None,
        within: _Building | None = None,
    ) -> Computation:
        """Runs a program, answering its calls. `within` is the Func being built, and where it is right so far."""
        running = tape.run(self.arguments, variables, mask)
        values = None
        while True:
            try:
                call, coordinates = running.send(values)
            except StopIteration as finished:
                return finished.value
            if within and call.name == within[0].func:
                stage, grid, box = within
                known_inside = stage.reads_own_point(call) or self._is_static(call)
                if not known_inside and not contains(box, read := box_around(coordinates, mask)):
                    raise _ReadsOutside(read)
                values = grid.read(call.value, coordinates).copy()  # since the stage is about to change the grid
            elif call.name in self.exact and contains(self.exact[call.name], box_around(coordinates, None)):
                values = self.grids[call.name].read(call.value, coordinates)
            else:
                values = yield self._fetch(call, coordinates, mask, within)

    def _fetch(
        self, call: Expr, coordinates: Sequence[Values], mask: Values | None, within: _Building | None
    ) -> Computation:
        """Gives the values of a Func at points that may not have been computed."""
        name, read = call.name, box_around(coordinates, mask)
        if name not in self.exact or not contains(self.exact[name], read):
            box = hull(self.exact.get(name), read)
            uses = int(np.prod(np.broadcast_shapes(*(along.shape for along in coordinates))))
            if self._too_sparse(name, box, uses):
                variables = dict(zip(self.by_name[name].args, coordinates, strict=True))
                self.budget.spend(uses * len(self.stages[name][0].tape.order))
                results, _ = yield self._run(self.stages[name][0].tape, variables, mask)
                return results[len(coordinates) + call.value]
            self.widenings[name] += 1
            box = self._foreseen(call, box, within[0], within[2]) if within else box
            yield self.compute({name: padded(box) if self.widenings[name] > _EXACT_WIDENINGS else box})
        return self.grids[name].read(call.value, coordinates)
