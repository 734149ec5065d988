"""The gradient of a whole pipeline, with the arguments that Halide's `-d 1` gives it.

They are the pipeline's inputs, an adjoint for each output buffer, and a result for each output and input buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from farm.compiler.autodiff.backward import Backward
from farm.compiler.autodiff.finishing import finished
from farm.compiler.autodiff.forward import Forward
from farm.compiler.autodiff.preparation import has_undef
from farm.compiler.autodiff.program import Program, adjoint_type, call, pure_function
from farm.compiler.errors import HalideError
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Algorithm, BufferParam, DimSpec, Function, Output, Requirement, ScalarParam
from farm.compiler.ir.expr import BUFFER_FIELDS, ONE, Expr, Op, buffer_field, const, make, var
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.stmt import ExprMap
from farm.compiler.ir.types import F32
from farm.compiler.ir.walk import nodes, transformer
from farm.compiler.limits import deep_recursion


class Pairing(NamedTuple):
    """Says which of a gradient's buffers stand for which of its pipeline's."""

    adjoints: dict[str, str]  # by output buffer
    results: dict[tuple[str, str], str]  # by output Func and input buffer


def pairing(forward: Algorithm, gradient: Algorithm) -> Pairing:
    adjoints = zip(forward.output_buffers, gradient.inputs[len(forward.inputs) :], strict=True)
    pairs = [(output.func, buffer.name) for output in forward.outputs for buffer in _input_buffers(forward)]
    results = dict(zip(pairs, (output.func for output in gradient.outputs), strict=True))
    return Pairing({buffer.name: adjoint.name for buffer, adjoint in adjoints}, results)


def models_of(forward: Algorithm, gradient: Algorithm) -> dict[str, str]:
    """Names, for each of a gradient's buffers, the one of its pipeline's that has the same shape."""
    adjoints, results = pairing(forward, gradient)
    models = {name: source for (_, source), result in results.items() for name in (source, result)}
    return models | {adjoint: output for output, adjoint in adjoints.items()}


def in_terms_of(adjoints: dict[str, str]) -> ExprMap:
    """Makes a function that puts each adjoint's shape where an expression has that of its output."""
    return transformer(
        lambda e: buffer_field(e.op, adjoints[e.name], e.value) if e.op in BUFFER_FIELDS and e.name in adjoints else e
    )


def unscheduled(algorithm: Algorithm, schedule: Schedule) -> Algorithm:
    """Keeps of a schedule only the constant bounds of the outputs, as constraints, since those decide their sizes."""
    outputs = []
    for output in algorithm.outputs:
        (first, *others), args = output.buffers, algorithm.by_name[output.func].args
        dims = dict(zip(args, first.dims, strict=True))
        for bound in schedule.of(output.func).bounds:
            if bound.min and bound.extent and bound.min.op is bound.extent.op is Op.CONST:
                dims[bound.var] = replace(dims[bound.var], min=bound.min, extent=bound.extent)
        outputs.append(Output(output.func, (replace(first, dims=tuple(dims.values())), *others)))
    return replace(algorithm, outputs=tuple(outputs))


@deep_recursion()
def gradient_of(algorithm: Algorithm) -> Algorithm:
    """Raises HalideError for what cannot be differentiated."""
    names = Program([*algorithm.by_name, *(p.name for p in (*algorithm.arguments, *algorithm.embedded))])
    adjoints = {buffer.name: names.claim(f"_grad_loss_for_{buffer.name}") for buffer in algorithm.output_buffers}
    seeded = _with_adjoints(algorithm, adjoints)
    forward = Forward(seeded, [b.name for b in _input_buffers(algorithm) if b.type.is_float], every_func=False)
    outputs, varies = [], False
    for output in algorithm.outputs:
        function, first = forward.functions[output.func], seeded.input_buffers[adjoints[output.buffers[0].name]]
        here = tuple(map(var, function.args))
        seeds = {at: make(Op.CALL, b.type, here, adjoints[b.name]) for at, b in enumerate(output.buffers)}
        backward = Backward(forward, output.func, seeds, forward.box_of(first.name))
        read = {name for each in forward.program.needed_for([output.func]) for name in each.callees()}
        for buffer in _input_buffers(algorithm):
            type_, prefix = (buffer.type, "") if buffer.name in read else (first.type, "_dummy")
            name = forward.program.claim(f"{prefix}_grad_loss_{output.func}_wrt_{buffer.name}")
            args, value = forward.vars_of(buffer.name, len(buffer.dims)), const(type_, 0)
            if tally := backward.of_input(buffer.name):
                varies, total = True, tally.total(name if adjoint_type(type_) is type_ else "")
                value = arith.cast(type_, call(total.function, map(var, args)))
            if name not in forward.program.functions:
                forward.program.add(pure_function(name, args, [value], function.where))
            outputs.append(Output(name, (BufferParam(name, type_, _dense_dims(buffer.dims)),), first.name))
    if not varies:
        raise _nothing_varies(algorithm)
    functions = forward.needed_for(output.func for output in outputs)
    _refuse_unknown_contents(algorithm, forward, functions)
    boxes = {name: forward.box_of(name) for name in seeded.input_buffers}
    read = {name for function in functions for name in function.callees()}
    embedded = tuple(buffer for buffer in algorithm.embedded if buffer.name in read)
    return Algorithm(finished(functions, boxes), seeded.inputs, tuple(outputs), embedded, seeded.requirements)


def _input_buffers(algorithm: Algorithm) -> list[BufferParam]:
    return [param for param in algorithm.inputs if isinstance(param, BufferParam)]


def _with_adjoints(algorithm: Algorithm, adjoints: dict[str, str]) -> Algorithm:
    """Gives the same Funcs, with an input in the place of each output."""
    rename = in_terms_of(adjoints)

    def moved(e: Expr | None) -> Expr | None:
        return e and rename(e)

    def restated(param: BufferParam | ScalarParam) -> BufferParam | ScalarParam:
        if isinstance(param, ScalarParam):
            return replace(param, min=moved(param.min), max=moved(param.max))
        dims = (replace(d, min=moved(d.min), extent=moved(d.extent), stride=moved(d.stride)) for d in param.dims)
        return replace(param, dims=tuple(dims))

    seeds = [each for output in algorithm.outputs for each in _adjoint_params(output, adjoints)]
    return Algorithm(
        tuple(replace(function.map(rename), estimates=()) for function in algorithm.functions),
        tuple(map(restated, (*algorithm.inputs, *seeds))),
        (),
        algorithm.embedded,
        tuple(Requirement(rename(each.condition), tuple(map(rename, each.message))) for each in algorithm.requirements),
    )


def _adjoint_params(output: Output, adjoints: dict[str, str]) -> Iterator[BufferParam]:
    first = output.buffers[0]
    dims = [replace(dim, stride=dense.stride) for dim, dense in zip(first.dims, _dense_dims(first.dims), strict=True)]
    for buffer in output.buffers:
        yield BufferParam(adjoints[buffer.name], buffer.type if buffer.type.is_float else F32, tuple(dims))
        fields = [[buffer_field(op, first.name, at) for op in BUFFER_FIELDS] for at in range(len(dims))]
        dims = [replace(dim, min=low, extent=extent) for dim, (low, extent, _) in zip(dims, fields, strict=True)]


def _dense_dims(dims: tuple[DimSpec, ...]) -> tuple[DimSpec, ...]:
    """Keeps the estimates, and the constant constraints that a dense array of that shape meets."""

    def constant(e: Expr | None) -> Expr | None:
        return e if e and e.op is Op.CONST else None

    result, dense = list[DimSpec](), constant(ONE)
    for dim in dims:
        stride = dense if dim.stride is dense or not result else None
        result.append(replace(dim, min=constant(dim.min), extent=constant(dim.extent), stride=stride))
        dense = dense and (extent := constant(dim.extent)) and arith.mul(dense, extent)
    return tuple(result)


def _nothing_varies(algorithm: Algorithm) -> HalideError:
    function = algorithm.by_name[algorithm.outputs[0].func]
    if not any(buffer.type.is_float for buffer in algorithm.output_buffers):
        reason = f"it holds {function.types[0]}, and only floats have derivatives. Make it a float"
    elif not any(buffer.type.is_float for buffer in _input_buffers(algorithm)):
        reason = "no input buffer holds floats. Make one that does; for a scalar, give it 0 dimensions"
    else:
        reason = (
            "no float input reaches it except through integers, roundings or comparisons. Keep the values in floats"
        )
    return HalideError(f"{function.name} cannot be differentiated: {reason}.", function.where)


def _refuse_unknown_contents(algorithm: Algorithm, forward: Forward, functions: list[Function]) -> None:
    """An output that starts as `undef` may read what its buffer held, and a gradient is not given that."""
    for function in (algorithm.by_name[output.func] for output in algorithm.outputs):
        updates = [e for stage in function.stages[1:] for e in stage.exprs()]
        reads_itself = any(e.op is Op.CALL and e.name == function.name for e in nodes(updates))
        is_needed = any(forward.owner_of(each.name) == function.name for each in functions)
        if reads_itself and is_needed and has_undef(*function.stages[0].values):
            problem = (
                f"{function.name} cannot be differentiated: it starts as undef, and its gradient needs its values."
            )
            raise HalideError(f"{problem} Start it from an input or from 0.", function.where)
