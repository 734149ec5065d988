"""Makes the calls that the extension module leaves to Python: the first, the unusual and the mistaken."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from numpy import ndarray

from .arrays import ArgumentInfo, Arrays
from .libraries import Library, builds, loaded
from .plans import Plan, call_natively
from .values import as_array, choose, require_fit, scalar


class Function:
    """It runs one pipeline, or picks among several by its inputs' dtypes."""

    def __init__(self, *pipelines: str) -> None:
        self.pipelines = pipelines
        self.plans: list[Plan] = []  # of those that have been loaded
        self._buffers: list[tuple[int, ArgumentInfo]] = []  # with their places. The first call lists them

    def call(self, given: Sequence[Any], shape: Sequence[int] | None) -> Any:
        """Gives the output, or a tuple of them. One that is None is made."""
        # No tensor can exist before PyTorch has been imported.
        tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        for value in given:
            if isinstance(value, tensor):
                # torch.compile runs an import for real as it traces, so this registers the operators in time.
                from .tensors import call_with_tensors

                return call_with_tensors(self, given, shape)
        return self.call_with_arrays(given, shape)

    def call_with_arrays(self, given: Sequence[Any], shape: Sequence[int] | None) -> Any:
        if not self._buffers:
            self._buffers = [
                each for each in enumerate(builds()[self.pipelines[0]][0]["arguments"]) if "dims" in each[1]
            ]
        values = list(given)
        for place, argument in self._buffers:
            if type(values[place]) is not ndarray:
                values[place] = as_array(argument, values[place])
        if (outputs := call_natively(self.plans, *values, shape)) is not None:
            return outputs
        return _call(self.load(self._pipeline_for(values)), values, shape)

    def load(self, pipeline: str) -> Library:
        """From now on the extension module can make this pipeline's calls."""
        library = loaded(pipeline)
        if library.plan and not any(plan is library.plan for plan in self.plans):
            self.plans.append(library.plan)
        return library

    def _pipeline_for(self, values: Sequence[Any]) -> str:
        if len(self.pipelines) == 1:
            return self.pipelines[0]
        signatures = [builds()[name][0]["arguments"] for name in self.pipelines]
        places = [place for place, each in enumerate(signatures[0]) if "dims" in each and not each["output"]]
        wanted = [[arguments[place]["dtype"] for place in places] for arguments in signatures]
        names = [signatures[0][place]["name"] for place in places]
        return self.pipelines[choose(names, wanted, [str(values[place].dtype) for place in places])]


def register_operators() -> None:
    """Imports PyTorch and defines this package's operators now. The first call with a tensor would do that too."""
    import_module(".tensors", __package__)


def _call(library: Library, values: list[Any], shape: Sequence[int] | None) -> Any:
    for place, argument in enumerate(library.arguments):
        if "dims" not in argument:
            values[place] = scalar(argument, values[place])
        elif values[place] is not None:
            require_fit(argument, values[place])
    arrays = Arrays(library.arguments, values)
    passed = arrays.laid_out(shape)
    library.run(arrays, passed)
    outputs = [value for argument, value in zip(library.arguments, arrays.values, strict=True) if argument["output"]]
    for output, written in zip(outputs, passed[-len(outputs) :], strict=True):
        if written is not output:
            output[...] = written
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
