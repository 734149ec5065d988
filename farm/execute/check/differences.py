"""Compares a gradient with finite differences of its pipeline, which the reference computes in float64.

An input is moved a little along a random direction, in which every element takes part. The gradient then predicts how
far the sum of each output times its adjoint moves.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.compiler.autodiff.finishing import as_written
from farm.compiler.autodiff.gradient import pairing
from farm.compiler.ir.algorithm import Algorithm, BufferParam, Output
from farm.compiler.lower.funcs.normalise import Normaliser
from farm.compiler.options import Options
from farm.compiler.reference import evaluate
from farm.compiler.reference.conversions import from_storage
from farm.compiler.reference.effort import Budget
from farm.execute.arguments.calls import CallSpec, region_of
from farm.execute.check.doubles import in_doubles

Arrays = Mapping[str, NDArray[Any]]

_STEPS = (1e-6, 1e-8)  # as shares of each value. The shorter is less likely to cross a kink
_MOST_DIRECTIONS = 5
_ROUNDING = 1e-15


@dataclass
class Verdict:
    directions: int = 0  # along which a result was confirmed
    max_relative_error: float = 0.0  # as a share of the size of the terms
    wrong: str | None = None  # what is wrong with a result
    undecided: list[str] = field(default_factory=list)  # the results that no direction could judge


class Differences:
    """Its methods raise what the reference does."""

    def __init__(self, forward: Algorithm, gradient: Algorithm, effort: float = math.inf) -> None:
        # As in the built pipeline, a constant divisor becomes a factor, which decides the cell of a point on an edge.
        normalise, written = Normaliser(forward, Options(), assume=False), as_written()
        functions = tuple(function.map(normalise).map(written) for function in forward.functions)
        self._forward, self._gradient = in_doubles(replace(forward, functions=functions)), gradient
        self._adjoints, self._results = pairing(forward, gradient)
        self._effort = effort

    def exact_results(self, call: CallSpec, arrays: Arrays) -> Arrays:
        """Evaluates the gradient in float64."""
        regions = [region_of(call.shapes[output.func]) for output in self._gradient.outputs]
        results = evaluate(in_doubles(self._gradient), self._inputs(call, arrays), regions, budget=Budget(self._effort))
        return dict(zip(self._results.values(), results, strict=True))

    def judge(self, call: CallSpec, arrays: Arrays, results: Arrays, relative: float, directions: int = 2) -> Verdict:
        """`call` and `arrays` are the gradient's arguments, and each result has the shape of its input."""
        inputs, verdict, random = self._inputs(call, arrays), Verdict(), np.random.default_rng(0)
        before = self._outputs(call, inputs)
        for source in (p.name for p in self._forward.inputs if isinstance(p, BufferParam) and p.type.is_float):
            values, mins = inputs[source]
            confirmed = {output: 0 for output in self._forward.outputs}
            for _ in range(_MOST_DIRECTIONS):
                direction = random.standard_normal(values.shape) * np.abs(values)
                waiting = {output: 0 for output, count in confirmed.items() if count < directions}
                for step in _STEPS:
                    if not waiting:
                        break
                    moved = [
                        self._outputs(call, {**inputs, source: (values + h * direction, mins)}) for h in (step, -step)
                    ]
                    for output in list(waiting):
                        name = self._results[output.func, source]
                        terms = results[name].astype(np.float64) * direction
                        slope, size, noise, doubt = self._slope(output, inputs, [before, *moved], step)
                        error, size = (
                            abs(float(terms.sum()) - slope),
                            size + _length(np.nan_to_num(terms, posinf=0, neginf=0)),
                        )
                        if error <= relative * size + noise:
                            del waiting[output]
                            confirmed[output] += 1
                            verdict.directions += 1
                            verdict.max_relative_error = max(verdict.max_relative_error, error / (size + noise or 1))
                        elif math.isfinite(doubt) and not error <= relative * size + noise + doubt:
                            waiting[output] += 1
                            if waiting[output] == len(_STEPS):
                                verdict.wrong = (
                                    f"{name} does not match finite differences: along a random direction of {source} "
                                    f"it gives a slope of {terms.sum():.7g}, and they give {slope:.7g}"
                                )
                                return verdict
            verdict.undecided += [self._results[output.func, source] for output, n in confirmed.items() if not n]
        return verdict

    def _inputs(self, call: CallSpec, arrays: Arrays) -> dict[str, Any]:
        inputs: dict[str, Any] = dict(call.scalars)
        for param in (each for each in self._gradient.inputs if isinstance(each, BufferParam)):
            array = arrays[param.name]
            array = np.asarray(from_storage(array, param.type), np.float64) if param.type.is_float else array
            inputs[param.name] = array, [axis.min for axis in call.shapes[param.name]]
        return inputs

    def _outputs(self, call: CallSpec, inputs: Mapping[str, Any]) -> Arrays:
        forward = self._forward
        regions = [region_of(call.shapes[self._adjoints[output.buffers[0].name]]) for output in forward.outputs]
        given = {name: (np.asarray(v[0]), v[1]) if isinstance(v, tuple) else v for name, v in inputs.items()}
        outputs = zip(
            forward.output_buffers, evaluate(forward, given, regions, budget=Budget(self._effort)), strict=True
        )
        return {b.name: np.asarray(from_storage(array, b.type), np.float64) for b, array in outputs if b.type.is_float}

    def _slope(
        self, output: Output, inputs: Mapping[str, Any], runs: list[Arrays], step: float
    ) -> tuple[float, float, float, float]:
        """Gives the slope, the size of its terms, its rounding error, and how far a kink may have moved it."""
        names = [buffer.name for buffer in output.buffers if buffer.type.is_float]
        with np.errstate(all="ignore"):
            weighted = ([(run[name] * inputs[self._adjoints[name]][0]).ravel() for name in names] for run in runs)
            middle, up, down = (np.concatenate([np.zeros(1), *parts]) for parts in weighted)
            terms, doubt = (up - down) / (2 * step), float(np.abs(up - 2 * middle + down).sum()) / step
            return float(terms.sum()), _length(terms), _ROUNDING * _length(middle) / step, doubt


def _length(terms: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(terms).sum()))
