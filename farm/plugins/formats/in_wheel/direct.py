"""Calls a pipeline on plain tensors without its operator, which costs ten times as much, when nothing could tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad, profiler
from torch.autograd.graph import increment_version

from .plans import Plan, call_natively

PLAIN = (torch.Tensor, torch.nn.Parameter)
# They are private, so a release that lacks one gets the operator for every call.
_dispatch_modes, _has_function_mode, _is_transforming, _is_tracing = (
    getattr(torch._C, name, lambda: True)
    for name in (
        *("_len_torch_dispatch_stack", "_is_torch_function_mode_enabled"),
        *("_are_functorch_transforms_active", "_is_tracing"),
    )
)


def is_unobserved() -> bool:
    """Tells whether no mode, transform, tracer or profiler would see an operator. It leaves out torch.compile."""
    if _dispatch_modes() or _has_function_mode() or _is_transforming() or _is_tracing():
        return False
    return forward_ad._current_level < 0 and not getattr(profiler, "_is_profiler_enabled", True)


def call_directly(plans: list[Plan], given: Sequence[Any], count: int, shape: Sequence[int] | None) -> Any:
    """`count` of the arguments are inputs. Gives None if the call needs the operator, as a mistaken one does."""
    values = list(given)
    for place, value in enumerate(given):
        if type(value) in PLAIN:
            if value.requires_grad and torch.is_grad_enabled():
                return None
            try:
                values[place] = value.numpy()
            except (RuntimeError, TypeError):  # it is not dense, not on the CPU, or of a type that NumPy lacks
                return None
    outputs = given[count:]
    for output in outputs:
        if type(output) in PLAIN:
            increment_version(output)
        elif output is not None:
            return None
    if (made := call_natively(plans, *values, shape)) is None:
        return None
    if len(outputs) == 1:
        return torch.from_numpy(made) if outputs[0] is None else outputs[0]
    return tuple([torch.from_numpy(new) if own is None else own for own, new in zip(outputs, made, strict=True)])
