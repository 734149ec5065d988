"""Calls a wheel's function on PyTorch's tensors. Importing this registers the package's operators.

torch.compile traces what is here, and stops at the operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from .arrays import ArgumentInfo, require_shape
from .calls import Function
from .direct import PLAIN, call_directly, is_unobserved
from .libraries import builds
from .operators import Operator, dtype_name
from .values import as_array, choose, is_float, require_fit, scalar

_OPERATORS = {name: Operator(name) for name in builds()}
_WITH_BFLOAT = {name for name, each in _OPERATORS.items() if "bfloat16" in map(dtype_name, each.arguments)}


def call_with_tensors(function: Function, given: Sequence[Any], shape: Sequence[int] | None) -> Any:
    pipelines = function.pipelines
    first = _OPERATORS[pipelines[0]]
    # NumPy would take a tensor of uint16 for one of bfloat16.
    is_direct = not torch.compiler.is_compiling() and is_unobserved() and _WITH_BFLOAT.isdisjoint(pipelines)
    if is_direct and (made := call_directly(function.plans, given, len(first.inputs), shape)) is not None:
        return made
    count, outputs = len(first.inputs), list(given[len(first.inputs) :])
    for argument, output in zip(first.outputs, outputs, strict=True):
        if output is not None and not isinstance(output, torch.Tensor):
            pairs = zip(first.arguments, given, strict=True)
            return function.call_with_arrays([_unrecorded(*pair, argument) for pair in pairs], shape)
    operator = first if len(pipelines) == 1 else _chosen([_OPERATORS[name] for name in pipelines], given)
    inputs = [(_tensor if "dims" in each else _number)(each, given[at]) for at, each in enumerate(operator.inputs)]
    if shape is not None:
        require_shape(shape)
        shape = list(shape)
    tensors = [value for value in (*inputs, *outputs) if isinstance(value, torch.Tensor)]
    # PyTorch would take the tangent of a custom operator's result to be zero.
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise RuntimeError(f"{operator.name} has no forward-mode derivative. Use backward, or torch.autograd.grad.")
    is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if not is_recorded and shape is None and all(output is not None for output in outputs):
        operator.in_place(*inputs, *outputs)
    else:
        earlier = [_earlier(operator.arguments[count + at], each, is_recorded) for at, each in enumerate(outputs)]
        made = operator.functional(*inputs, *earlier, shape)
        made = [made] if len(outputs) == 1 else made
        outputs = [made[at] if output is None else output.copy_(made[at]) for at, output in enumerate(outputs)]
    if is_direct and all(type(tensor) in PLAIN for tensor in tensors):
        function.load(operator.name)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _unrecorded(argument: ArgumentInfo, value: Any, array: ArgumentInfo) -> Any:
    """Readies a tensor for a call in which the output `array` is no tensor, so that autograd cannot follow it."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.requires_grad and torch.is_grad_enabled():
        raise TypeError(f"{array['name']} must be a tensor, since {argument['name']} requires grad. Or detach that.")
    if argument["output"]:
        torch.autograd.graph.increment_version(value)
    return value.detach() if argument["output"] else value.detach().resolve_neg()


def _chosen(operators: Sequence[Operator], given: Sequence[Any]) -> Operator:
    inputs = operators[0].inputs
    places = [place for place, argument in enumerate(inputs) if "dims" in argument]
    values = [given[at] if isinstance(given[at], torch.Tensor) else as_array(inputs[at], given[at]) for at in places]
    dtypes = [str(value.dtype).replace("torch.", "") for value in values]
    wanted = [[dtype_name(operator.inputs[place]) for place in places] for operator in operators]
    return operators[choose([inputs[place]["name"] for place in places], wanted, dtypes)]


def _tensor(argument: ArgumentInfo, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    require_fit(argument, array := as_array(argument, value))
    is_shareable = array.flags.writeable and array.flags.aligned and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_shareable else array.copy()).view(getattr(torch, dtype_name(argument)))


def _number(argument: ArgumentInfo, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        raise TypeError(
            f"{argument['name']} must be a {dtype_name(argument)} number, not a Tensor. Pass its item(), "
            "or for a gradient declare it as an InputBuffer with no dimensions."
        )
    kind: Any = float if is_float(argument) else bool if argument["dtype"] == "bool" else int
    if not isinstance(value, (int, torch.SymInt, *((float, torch.SymFloat) if kind is float else ()))):
        scalar(argument, value)  # refuses all but NumPy's numbers and the like
        value = kind(value)
    if kind is not int:
        return value * 1.0 if kind is float else bool(value)
    span = 2 ** argument["type"][1]
    least = 0 if argument["dtype"].startswith("u") else -span // 2
    if not least <= value < least + span:
        scalar(argument, int(value))  # refuses it
    return value - span if span == 2**64 and value >= 2**63 else value + 0


def _earlier(argument: ArgumentInfo, output: Any, is_recorded: bool) -> Any:
    """An output that was passed gives the operator a shape, and the elements that the pipeline leaves alone."""
    if output is not None and is_recorded and output.requires_grad and not argument["filled"]:
        raise RuntimeError(f"{argument['name']} may be written only in part, so it cannot require grad. Detach it.")
    return None if output is None else output.detach()
