"""Asks the reference what one call should give: all of each output, or windows of one that is too costly."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from farm.compiler.errors import HalideError
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.ir.expr import Expr
from farm.compiler.reference import NotEvaluable, evaluate
from farm.compiler.reference.conversions import from_storage
from farm.compiler.reference.effort import Budget, OverBudget
from farm.compiler.reference.observers import Activity, ArbitraryResults, Noise, Observer, UndefinedResults
from farm.execute.arguments.calls import CallSpec, region_of
from farm.execute.arguments.solver import Refused, TooLarge
from farm.execute.check.compare import errors_between
from farm.plugins.contracts import BufferRegion

# Efforts, as the reference counts them.
_WHOLE, _WINDOWS, _SETTING_UP, _ALL_TRIALS = 1.5e8, 2e8, 1e6, 1e10
_FEW_POINTS = 1 << 18  # an output of no more is always compared whole
_LINE, _BLOCK = 4, 48  # the thickness of each kind of window
_MARGIN = 2  # how much further than a disturbed reference a library may be off
# This share of an integer output may be a step off where a disturbance so many times as strong explains it.
_FEW_STRAGGLERS, _FOR_STRAGGLERS = 0.005, 16
_FEWEST_TRIALS, _MOST_TRIALS = 4, 200
_PATIENCE, _LONG_PATIENCE = 16, 48  # trials in a row that explain nothing
_ARBITRARY_TRIALS = 8
_WORST, _RANDOM = 8, 24  # points that are examined, where there is no time for all

_AnyObserver = TypeVar("_AnyObserver", bound=Observer)


@dataclass(frozen=True)
class _Window:
    output: int
    region: BufferRegion
    arrays: list[NDArray[Any]]  # for each element of the Output
    effort: float


class Expected:
    """Holds the right outputs of a call, given `arrays` with its inputs and its outputs as they were before it.

    Raises Refused if the algorithm rejects the inputs, and TooLarge if even one window takes more than `effort`.
    """

    def __init__(self, algorithm: Algorithm, call: CallSpec, arrays: Mapping[str, NDArray[Any]], effort: float) -> None:
        self._algorithm, self._effort = algorithm, effort
        inputs: dict[str, Any] = dict(call.scalars)
        for param in algorithm.inputs:
            if isinstance(param, BufferParam):
                inputs[param.name] = arrays[param.name], [axis.min for axis in call.shapes[param.name]]
        initial = [arrays[buffer.name] for buffer in algorithm.output_buffers]
        self._regions = [region_of(call.shapes[output.buffers[0].name]) for output in algorithm.outputs]
        self._reference = partial(evaluate, algorithm, inputs, self._regions, initial)
        self._windows = [window for output in range(len(algorithm.outputs)) for window in self._choose(output)]
        self._undefined, self._searched = UndefinedResults(), 0  # and in how many windows they have been looked for

    @property
    def is_whole(self) -> bool:
        return all(window.region == self._regions[window.output] for window in self._windows)

    def right(self, output: int, element: int) -> NDArray[Any]:
        """Gives the right values in all the windows, one after another."""
        return self._joined(output, element, [window.arrays[element] for window in self._of(output)])

    def taken_from(self, array: NDArray[Any], output: int, element: int) -> NDArray[Any]:
        """Takes from a whole buffer the points that `right` gives."""
        return self._joined(output, element, self._parts(array, output))

    def places(self, output: int, shape: Sequence[int]) -> NDArray[Any]:
        """Gives the flat index, in a whole buffer, of each point that `right` gives."""
        return np.concatenate(
            [part.ravel() for part in self._parts(np.arange(math.prod(shape)).reshape(shape), output)]
        )

    def _parts(self, array: NDArray[Any], output: int) -> list[NDArray[Any]]:
        starts, parts = [start for start, _ in self._regions[output]], []
        for window in self._of(output):
            cuts = [slice(at - start, at - start + n) for start, (at, n) in zip(starts, window.region, strict=True)]
            parts.append(array[(*reversed(cuts), ...)])
        return parts

    def point(self, output: int, index: int) -> tuple[int, ...]:
        """Gives the coordinates of one of the values that `right` gives."""
        for window in self._of(output):
            if index < window.arrays[0].size:
                break
            index -= window.arrays[0].size
        offsets = reversed(np.unravel_index(index, window.arrays[0].shape))
        return tuple(start + int(offset) for (start, _), offset in zip(window.region, offsets, strict=True))

    def include(self, output: int, offsets: Sequence[Any]) -> None:
        """Adds a window at a suspect place in an output's array, unless the output is compared whole."""
        whole = self._regions[output]
        if self._of(output)[0].region != whole:
            sides = zip(whole, reversed(offsets), strict=True)
            region = tuple((start + int(at), min(_LINE, extent - int(at))) for (start, extent), at in sides)
            with suppress(OverBudget):
                self._windows.append(self._evaluate(output, region, self._effort))

    def undefined(self) -> dict[Expr, str]:
        """Finds the operations that have no defined result for these inputs, each with the cause."""
        for window in self._windows[self._searched :]:
            self._evaluate(window.output, window.region, math.inf, self._undefined)
        self._searched = len(self._windows)
        return self._undefined.found

    def activity(self) -> dict[Expr, float]:
        return self._observed(Activity()).shares()

    def undefined_points(
        self, output: int, element: int, operations: Collection[Expr], suspects: NDArray[Any]
    ) -> NDArray[Any]:
        """Marks the values that these operations' undefined results reach. It stops once all `suspects` are marked."""
        right, is_marked = self.right(output, element), np.zeros_like(suspects)
        for trial in range(_ARBITRARY_TRIALS if operations else 0):
            observer = ArbitraryResults(operations, trial)
            windows = [self._evaluate(output, each.region, self._effort, observer) for each in self._of(output)]
            is_marked |= errors_between(self._joined(output, element, [w.arrays[element] for w in windows]), right) > 0
            if trial and is_marked[suspects].all():  # the true value may be one of the extremes
                break
        return is_marked

    def unexplained(
        self, output: int, element: int, indices: NDArray[Any], errors: NDArray[Any], strength: float
    ) -> NDArray[Any]:
        """Keeps the points, worst first, that no disturbance of the reference's floats moves as far as their errors."""
        right, order = self.right(output, element), np.argsort(-errors, kind="stable")
        effort, total, is_by_point = sum(window.effort for window in self._of(output)), indices.size, False
        if effort > (_WORST + _RANDOM) * _SETTING_UP:
            some = np.concatenate([order[:_WORST], np.random.default_rng(0).permutation(order[_WORST:])[:_RANDOM]])
            one = self._evaluate(output, self._around(output, indices[order[0]]), math.inf).effort + _SETTING_UP
            if one * some.size < effort:
                order, effort, is_by_point = some, one * some.size, True
        indices, errors, has_moved = indices[order], errors[order], np.zeros(order.size, bool)
        in_vain, trials = 0, max(_FEWEST_TRIALS, int(min(_MOST_TRIALS, _ALL_TRIALS / max(effort, 1))) // 2 * 2)
        # The last trials disturb a few operations each. At a kink, as where a coordinate is whole, an operation's
        # errors all push one way, and so can drown those of the others.
        for trial in range(trials + min(trials, 2 * Noise.GROUPS)):
            group = None if trial < trials else (trial - trials) // 2
            # A point at several thresholds moves at once, but it takes longer to fall just as the library's did.
            if not indices.size or (group is None and in_vain >= (_LONG_PATIENCE if has_moved.all() else _PATIENCE)):
                continue
            # A float gets a margin beyond what a disturbance does to it, which a cast to an integer would take away.
            # That shows where rounding flips many equal values the same way, in a histogram or before a blur.
            are_few = indices.size * (total // order.size) <= _FEW_STRAGGLERS * right.size
            are_stragglers = trial > 1 and are_few and right.dtype.kind != "f" and errors.max() == 1
            size = strength * _FOR_STRAGGLERS if are_stragglers else strength
            noise = partial(Noise, trial // 2, -size if trial % 2 else size, group)
            regions = (
                [self._around(output, at) for at in indices] if is_by_point else [w.region for w in self._of(output)]
            )
            try:
                arrays = [self._evaluate(output, region, math.inf, noise()).arrays[element] for region in regions]
            except Refused:  # a requirement held by a hair, so this shows nothing
                in_vain += 1
                continue
            values = self._joined(output, element, arrays)
            moves = errors_between(values if is_by_point else values[indices], right[indices])
            is_left = errors > _MARGIN * moves
            indices, errors, has_moved = indices[is_left], errors[is_left], (has_moved | (moves > 0))[is_left]
            in_vain = in_vain + 1 if is_left.all() else 0
        # Each point that was examined stands for its share of them all.
        return np.repeat(indices, total // order.size)

    def _observed(self, observer: _AnyObserver) -> _AnyObserver:
        for window in self._windows:
            self._evaluate(window.output, window.region, math.inf, observer)
        return observer

    def _around(self, output: int, index: int) -> BufferRegion:
        return tuple((at, 1) for at in self.point(output, int(index)))

    def _of(self, output: int) -> list[_Window]:
        return [window for window in self._windows if window.output == output]

    def _joined(self, output: int, element: int, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        flat = arrays[0].ravel() if len(arrays) == 1 else np.concatenate([array.ravel() for array in arrays])
        return np.asarray(from_storage(flat, self._algorithm.outputs[output].buffers[element].type))

    def _choose(self, output: int) -> list[_Window]:
        whole = self._regions[output]
        is_small = math.prod(extent for _, extent in whole) <= _FEW_POINTS
        with suppress(OverBudget):
            return [self._evaluate(output, whole, self._effort if is_small else min(_WHOLE, self._effort))]
        regions, windows = list(dict.fromkeys(_windows_of(whole))), list[_Window]()
        for region in regions:
            left = (
                max(_WINDOWS, 4 * windows[0].effort) - sum(each.effort for each in windows) if windows else self._effort
            )
            with suppress(OverBudget):
                windows.append(self._evaluate(output, region, min(left, self._effort)))
                if len(windows) == 1 and windows[0].effort * len(regions) > _WINDOWS:
                    # Where each point depends on everything, the whole costs little more than a part.
                    with suppress(OverBudget):
                        return [self._evaluate(output, whole, min(4 * windows[0].effort, self._effort))]
        if not windows:
            raise TooLarge("the reference would take too long")
        return windows

    def _evaluate(self, output: int, region: BufferRegion, effort: float, observer: Observer | None = None) -> _Window:
        windows, budget = [region if at == output else None for at in range(len(self._regions))], Budget(effort)
        try:
            arrays = self._reference(windows=windows, budget=budget, observer=observer)
        except NotEvaluable:
            raise
        except HalideError as error:
            raise Refused(str(error)) from None
        return _Window(output, region, arrays, budget.spent)


def _windows_of(whole: BufferRegion) -> Iterator[BufferRegion]:
    """Gives windows, the most telling first: the corner with the tails, lines from edge to edge, and then blocks."""

    def window(thickness: int, places: Sequence[float], along: int = -1) -> BufferRegion:
        sides = [(extent if dim == along else min(extent, thickness)) for dim, (_, extent) in enumerate(whole)]
        return tuple(
            (start + round((extent - side) * place), side)
            for (start, extent), side, place in zip(whole, sides, places, strict=True)
        )

    rank, random = len(whole), np.random.default_rng(0)
    block = 8 * _BLOCK if rank == 1 else _BLOCK if sum(extent > _BLOCK for _, extent in whole) <= 2 else 3 * _LINE
    yield window(block, [1] * rank)
    for place in (0.5, 1, 0):
        for along in range(rank):
            if whole[along][1] > _LINE and rank > 1:
                yield window(_LINE, [place] * rank, along)
    for thickness in (block, _LINE):
        for places in ([0] * rank, [dim % 2 for dim in range(rank)], [1 - dim % 2 for dim in range(rank)], [1] * rank):
            yield window(thickness, places)
        for _ in range(3 if thickness == block else 0):
            yield window(thickness, random.random(rank).tolist())
