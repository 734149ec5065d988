"""Times one operator's forward and backward passes in farm and in `torch.compile`, and compares their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from benchmarks.gradients.operators import ASIDE, OPERATORS, Operator
from benchmarks.report import Row
from benchmarks.settings import Settings
from benchmarks.timing import best_times
from farm import hl
from farm.compiler.autodiff.fitting import Fitting
from farm.compiler.autodiff.gradient import gradient_of
from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.schedule import Schedule
from farm.hl.autoscheduling import Autoscheduler
from farm.hl.frozen.freeze import FrozenPipeline, freeze
from farm.hl.jit.function import JitFunction
from farm.plugins.discovery import backend_for

_ERROR = 1e-3  # of a result's root mean square
_STRAYS = 1e-3  # the share of points that may differ by more, where a sample lies on the edge of a cell


def pipelines(operator: Operator, shape: Sequence[int], target: hl.Target) -> tuple[Algorithm, Algorithm]:
    """Gives the pipeline and its gradient, as a build would. Sizes are only estimates, but buffers start at zero."""
    params = [hl.ImageParam(hl.Float(32), array.ndim, f"in{at}") for at, array in enumerate(operator.inputs)]
    out = operator.define(*params)
    for buffer, extents in zip(
        [*params, out.output_buffer()], [*(a.shape for a in operator.inputs), shape], strict=True
    ):
        buffer.set_estimates([(0, extent) for extent in extents[::-1]])
        for dim, extent in enumerate(extents[::-1]):
            buffer.dim(dim).set_min(0)
            if extent <= 4:
                buffer.dim(dim).set_extent(extent)
    frozen = freeze([out], params, target, embed=True)
    fitting = Fitting(frozen.algorithm, backend_for(target.spec).machine(target.spec))
    return frozen.algorithm, fitting(gradient_of(frozen.algorithm))


def autoscheduled(algorithm: Algorithm, target: hl.Target) -> JitFunction:
    schedule = Autoscheduler(target, hl.AutoschedulerParams("farm"))(algorithm, Schedule())
    return JitFunction(FrozenPipeline(algorithm, schedule, (None,) * len(algorithm.inputs)), target.spec)


def _call(function: JitFunction, inputs: list[np.ndarray], shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """The results are new arrays each time, as PyTorch's are."""
    results = [np.empty(shape, np.float32) for shape in shapes]
    function.run_on(list(map(hl.Buffer, inputs)), list(map(hl.Buffer, results)))
    return results


def _both_ways(function: Callable[..., torch.Tensor], inputs: list[torch.Tensor], adjoint: torch.Tensor) -> list:
    out = function(*inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, adjoint)]


def timed(name: str, settings: Settings) -> Row:
    operator, target = (OPERATORS | ASIDE)[name](), hl.Target(settings.target)
    torch.set_num_threads(settings.threads)
    tensors = [torch.from_numpy(array).requires_grad_() for array in operator.inputs]
    with torch.no_grad():
        shape = tuple(next(iter(operator.rivals.values()))(*tensors).shape)
    adjoint = np.random.default_rng(1).standard_normal(shape, np.float32)
    forward, backward = (autoscheduled(each, target) for each in pipelines(operator, shape, target))
    run_forward = partial(_call, forward, operator.inputs, [shape])
    run_backward = partial(_call, backward, [*operator.inputs, adjoint], [array.shape for array in operator.inputs])
    calls = {"farm": lambda: run_forward() + run_backward(), "forward": run_forward}
    ours = calls["farm"]()
    for way, rival in operator.rivals.items():
        calls[way] = partial(_both_ways, torch.compile(rival, fullgraph=True), tensors, torch.from_numpy(adjoint))
        for at, (got, right) in enumerate(zip(ours, (each.numpy() for each in calls[way]()), strict=True)):
            strays = np.mean(~(np.abs(got - right) <= _ERROR * np.sqrt(np.mean(np.square(right)))))
            if strays > _STRAYS:
                raise AssertionError(f"{strays:.2%} of result {at} differs from PyTorch's with {way}")
    times = best_times(calls, settings)
    theirs = min(times[way] for way in operator.rivals)
    return {
        "farm ms": times["farm"] * 1e3,
        "of which forward": times["forward"] * 1e3,
        "torch.compile ms": theirs * 1e3,
        "speed-up": theirs / times["farm"],
    }
