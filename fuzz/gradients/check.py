"""Compares the gradient of one script with finite differences."""

from __future__ import annotations

import math
import traceback
from dataclasses import dataclass, replace
from enum import StrEnum
from random import Random

import numpy as np

from farm import hl
from farm.compiler.autodiff.fitting import Fitting
from farm.compiler.autodiff.gradient import gradient_of, models_of, pairing
from farm.compiler.autoschedule.space import Space
from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.options import Options
from farm.execute.arguments.calls import CallSpec, Valuation
from farm.execute.arguments.layout import allocate, buffers_of, dims_of, lay_out
from farm.execute.check.differences import Arrays, Differences
from farm.hl.frozen.freeze import FrozenPipeline, freeze
from farm.hl.jit.function import JitFunction
from farm.plugins.discovery import backend_for
from fuzz.subjects import Script

_TRIES = 3
_MOST_POINTS = 20_000


class Way(StrEnum):
    """How the gradient is computed."""

    REFERENCE = "by the reference in float64"
    AUTOSCHEDULED = "compiled with the autoscheduler"
    FUNCS = "through propagate_adjoints"


@dataclass(frozen=True)
class Outcome:
    kind: str  # passed, skipped or failed
    detail: str = ""


def check(text: str, way: Way) -> Outcome:
    try:
        return _Case(text, way).outcome()
    except Exception:
        return Outcome("failed", traceback.format_exc(limit=-4))


class _Case:
    def __init__(self, text: str, way: Way) -> None:
        self._random, self._way, self._target = Random(text), way, hl.get_host_target()
        self._script = script = Script.execute(text + "runs = []\n", hl)
        self._machine = backend_for(self._target.spec).machine(self._target.spec)
        frozen = freeze(script.outputs, script.inputs, self._target, embed=True)
        self._forward, self._schedule = frozen.algorithm, frozen.schedule

    def outcome(self) -> Outcome:
        forward = self._forward
        try:
            gradient = gradient_of(forward)
        except hl.HalideError as error:
            if "no float input reaches it" in error.message:
                return Outcome("skipped", "the output does not vary")
            raise
        # The estimates, and so the schedule, have nothing to do with the sizes that are run.
        sizes = {b.name: [self._random.choice((3, 40, 600)) for _ in b.dims] for b in forward.output_buffers}
        fitting = Fitting(forward, self._machine, sizes)
        gradient, is_compiled = fitting(gradient), self._way is not Way.REFERENCE
        differences, wanted = Differences(forward, gradient), 1 + is_compiled
        compiled = self._compiled(gradient) if self._way is Way.AUTOSCHEDULED else None
        relative = 2e-3 if is_compiled and forward.inputs[0].type.bits == 32 else 1e-5
        for _ in range(_TRIES):
            if (call := self._call(fitting, gradient)) is None:
                continue
            arrays = self._filled(gradient, call)
            if compiled:
                results = self._run(compiled, gradient, call, arrays)
            else:
                results = (
                    self._realized(gradient, call, arrays) if is_compiled else differences.exact_results(call, arrays)
                )
            verdict = differences.judge(call, arrays, results, relative, directions=1)
            if verdict.wrong:
                return Outcome("failed", f"{verdict.wrong}. The call had {call}.")
            wanted -= not verdict.undecided and any(np.any(results[name]) for name in results)
            if not wanted:
                return Outcome("passed")
        return Outcome("skipped", "the gradient was zero, or could not be judged")

    def _call(self, fitting: Fitting, gradient: Algorithm) -> CallSpec | None:
        """Gives the inputs just the regions that the pipeline needs, or a little more."""
        random, forward = self._random, self._forward
        sides = {}
        for buffer in buffers_of(forward):
            lengths = (1, 2, 3, 5, 6, 9) if len(buffer.dims) > 2 else (1, 2, 4, 7, 9, 18, 35)
            sides |= {dim: (random.choice((0, 0, -2, 1)), random.choice(lengths)) for dim in dims_of(buffer)}
        if len(forward.outputs) > 1 and self._way is not Way.FUNCS and random.random() < 0.3:
            sides |= dict.fromkeys(list(dims_of(random.choice(forward.outputs).buffers[0]))[:1], (0, 0))
        for first, *others in (output.buffers for output in forward.outputs):
            sides |= {dim: sides[first.name, dim[1]] for other in others for dim in dims_of(other)}
        call = lay_out(forward, CallSpec({}, {"n": random.choice((1, 2, 3, 4)), "gain": 0.75}), sides, {})
        value = Valuation(forward, call)
        for name, box in fitting.needs.items():
            for dim, (low, high) in enumerate((value.number(span.low), value.number(span.high)) for span in box):
                start, extent = sides[name, dim]
                if low <= high and (low < start or high >= start + extent):
                    before, after = random.choices((0, 0, 0, 2), k=2)
                    sides[name, dim] = low - before, high - low + 1 + before + after
        models = models_of(forward, gradient)
        call = lay_out(
            gradient, call, {d: sides[models[b.name], d[1]] for b in buffers_of(gradient) for d in dims_of(b)}, {}
        )
        return call if all(math.prod(extents) <= _MOST_POINTS for extents in call.extents().values()) else None

    def _filled(self, gradient: Algorithm, call: CallSpec) -> Arrays:
        random, arrays = np.random.default_rng(self._random.randrange(1 << 32)), {}
        for buffer in buffers_of(gradient):
            array = arrays[buffer.name] = allocate(buffer, call.shapes[buffer.name])
            array[...] = (
                random.uniform(-1, 1, array.shape) if buffer.type.is_float else random.integers(0, 256, array.shape)
            )
        return arrays

    def _compiled(self, gradient: Algorithm) -> JitFunction:
        machine = replace(self._machine, cores=self._random.choice((1, 8)))
        plan, schedule = Space(gradient, self._schedule, machine, Options()).best()
        assert plan is not None, "the autoscheduler found no legal schedule"
        return JitFunction(FrozenPipeline(gradient, schedule, (None,) * len(gradient.inputs)), self._target.spec)

    def _run(self, compiled: JitFunction, gradient: Algorithm, call: CallSpec, arrays: Arrays) -> Arrays:
        def value(param: BufferParam) -> hl.Buffer | bytes:
            if isinstance(param, BufferParam):
                return _buffer(param.name, call, arrays)
            return np.array(call.scalars[param.name], repr(param.type)).tobytes()

        compiled.run_on(list(map(value, gradient.inputs)), list(map(value, gradient.output_buffers)))
        return {buffer.name: arrays[buffer.name] for buffer in gradient.output_buffers}

    def _realized(self, gradient: Algorithm, call: CallSpec, arrays: Arrays) -> Arrays:
        (adjoints, results), script = pairing(self._forward, gradient), self._script
        for param in script.inputs:
            param.set(
                call.scalars[param.name()] if param.name() in call.scalars else _buffer(param.name(), call, arrays)
            )
        for func, output in zip(script.outputs, self._forward.outputs, strict=True):
            given, seed = [_buffer(adjoints[buffer.name], call, arrays) for buffer in output.buffers], hl.Func("seed")
            here = func.args()
            seed[here] = hl.Tuple([each[here] if here else hl.Expr(_scalar(each)[()]) for each in given])
            derivative = hl.propagate_adjoints(
                func, seed, [axis[:2] for axis in call.shapes[adjoints[output.buffers[0].name]]]
            )
            for param in script.inputs[:-2]:
                name = results[output.func, param.name()]
                arrays[name][...] = 0
                if param.type().is_float() and (adjoint := derivative[param]).defined():
                    adjoint.realize(_buffer(name, call, arrays))
        return {name: arrays[name] for name in results.values()}


def _buffer(name: str, call: CallSpec, arrays: Arrays) -> hl.Buffer:
    buffer = hl.Buffer(arrays[name])
    buffer.set_min([axis.min for axis in call.shapes[name]])
    return buffer


def _scalar(buffer: hl.Buffer) -> hl.ImageParam:
    """A Buffer of no dimensions gives Python a number, where a definition needs an Expr."""
    param = hl.ImageParam(buffer.type(), 0)
    param.set(buffer)
    return param
