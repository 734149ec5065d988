"""Makes a pipeline a PyTorch operator, with what autograd and torch.compile need to know of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from .arrays import ArgumentInfo
from .calls import Function
from .formulas import mentions
from .libraries import builds
from .symbolic import SymbolicArrays
from .values import BFLOAT, is_float, scalar

_NAMESPACE = __name__.rsplit(".", 2)[0].replace(".", "_")


def dtype_name(argument: ArgumentInfo) -> str:
    return "bfloat16" if argument["type"][0] == BFLOAT else str(argument["dtype"])


def _dtype(argument: ArgumentInfo) -> Any:
    return getattr(torch, dtype_name(argument))


def _schema_type(argument: ArgumentInfo) -> str:
    if "dims" in argument:
        return "Tensor"
    return "float" if is_float(argument) else {1: "bool", 64: "int"}.get(argument["type"][1], "SymInt")


def _require_fit(argument: ArgumentInfo, tensor: Any) -> None:
    name, rank = argument["name"], len(argument["dims"])
    if not tensor.is_cpu:
        raise TypeError(f"{name} must be on the CPU, not on {tensor.device}. Pass {name}.cpu().")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one.")
    if tensor.dtype != _dtype(argument) or tensor.ndim != rank:
        found = f"{tensor.ndim}-D of {str(tensor.dtype).removeprefix('torch.')}"
        raise TypeError(f"{name} must be a {rank}-D tensor of {dtype_name(argument)}, not {found}.")


def _for_numpy(argument: ArgumentInfo, value: Any) -> Any:
    if "dims" not in argument:
        return value % 2**64 if argument["dtype"] == "uint64" else value  # an operator's integers are signed
    tensor = value.detach() if value.requires_grad else value
    return (tensor.view(torch.uint16) if argument["type"][0] == BFLOAT else tensor).numpy()


def _define(name: str, parameters: Sequence[str], results: int, kernel: Callable[..., Any], **more: Any) -> Any:
    schema = f"({', '.join(parameters)}) -> {'Tensor' if results == 1 else '(' + ', '.join(['Tensor'] * results) + ')'}"
    return torch.library.custom_op(f"{_NAMESPACE}::{name}", kernel, schema=schema, **{"mutates_args": (), **more})


def _returned(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


class Operator:
    """`functional` takes what the wheel's function takes and writes to none of it. `in_place` takes every output."""

    def __init__(self, name: str) -> None:
        build = builds()[name][0]
        self.name, self.arguments, self._function = name, build["arguments"], Function(name)
        self.inputs = [argument for argument in self.arguments if not argument["output"]]
        self.outputs = self.arguments[len(self.inputs) :]
        self._is_gradient, self._gradient = build["is_gradient"], build["gradient"] and Function(build["gradient"])
        self._learnable = [place for place, each in enumerate(self.inputs) if "dims" in each and is_float(each)]
        dims = [dim for argument in self.outputs for dim in argument["dims"]]
        formulas = [each for dim in dims for each in (dim["stride_is"], *(dim["length"] or {"sizes": ()})["sizes"])]
        self._shaping = [any(mentions(each, "scalar", place) for each in formulas) for place in range(len(self.inputs))]
        self._cached_layouts = lru_cache(256)(self._layouts)

        inputs = [f"{_schema_type(argument)} {argument['parameter']}" for argument in self.inputs]
        outputs = [argument["parameter"] for argument in self.outputs]
        optional = [*(f"Tensor? {each}=None" for each in outputs), "SymInt[]? shape=None"]
        self.functional = _define(name, inputs + optional, len(outputs), self._forward)
        self.functional.register_fake(lambda *values: _returned(self._new_outputs(values, self._layouts)))
        written = [f"Tensor(a{at}!) {each}" for at, each in enumerate(outputs)]
        self.in_place = _define(f"_{name}_out", inputs + written, 0, self._write, mutates_args=outputs)
        self.in_place.register_fake(self._require_fits)
        if self._learnable:
            adjoints = [f"Tensor _{each}" for each in outputs]
            self._backward = _define(f"_{name}_backward", inputs + adjoints, len(self._learnable), self._gradients)
            self._backward.register_fake(self._fake_gradients)
            self._backward.register_autograd(self._refuse_double_backward)
            self.functional.register_autograd(self._propagate, setup_context=self._save)

    def _run(self, *values: Any) -> None:
        self._function.call_with_arrays(list(map(_for_numpy, self.arguments, values)), None)

    def _write(self, *values: Any) -> None:
        self._require_fits(*values)
        self._run(*values)

    def _require_fits(self, *values: Any) -> None:
        for argument, value in zip(self.arguments, values, strict=False):
            if "dims" in argument and value is not None:
                _require_fit(argument, value)

    def _layouts(self, facts: tuple[Any, ...], shape: Sequence[int] | None) -> Any:
        """`facts` has each buffer's shape, and each scalar that a layout depends on."""
        values = [
            fact if fact is None else SimpleNamespace(shape=fact) if "dims" in argument else _rounded(argument, fact)
            for argument, fact in zip(self.arguments, facts, strict=True)
        ]
        return SymbolicArrays(self.arguments, values).output_layouts(shape)

    def _new_outputs(self, values: Sequence[Any], layouts: Callable[..., Any]) -> list[Any]:
        """The real outputs and the fake ones are both made here, so their strides agree."""
        self._require_fits(*values)
        padded = [*values, *[None] * (len(self.arguments) + 1 - len(values))]  # PyTorch drops defaults
        values, shape = padded[:-1], padded[-1]
        facts = tuple(
            value if value is None else value.shape if "dims" in argument else value if self._shaping[place] else 0
            for place, (argument, value) in enumerate(zip(self.arguments, values, strict=True))
        )
        return [
            torch.empty_strided(*layout, dtype=_dtype(argument), device="cpu")
            for argument, layout in zip(
                self.outputs, layouts(facts, None if shape is None else tuple(shape)), strict=True
            )
        ]

    def _forward(self, *values: Any) -> Any:
        outputs, inputs = self._new_outputs(values, self._cached_layouts), values[: len(self.inputs)]
        for place, (argument, output) in enumerate(zip(self.outputs, outputs, strict=True), len(inputs)):
            if not argument["filled"]:
                output.zero_() if place >= len(values) or values[place] is None else output.copy_(values[place])
        self._run(*inputs, *outputs)
        return _returned(outputs)

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        pairs = list(zip(self.inputs, inputs, strict=False))
        ctx.save_for_backward(*[value if "dims" in argument else None for argument, value in pairs])
        ctx.scalars = [None if "dims" in argument else value for argument, value in pairs]

    def _propagate(self, ctx: Any, *adjoints: Any) -> tuple[Any, ...]:
        inputs = [each if each is not None else ctx.scalars[place] for place, each in enumerate(ctx.saved_tensors)]
        made = self._backward(*inputs, *adjoints)
        gradients = dict(zip(self._learnable, [made] if len(self._learnable) == 1 else made, strict=True))
        return tuple(gradients.get(place) for place in range(len(ctx.needs_input_grad)))

    def _fake_gradients(self, *values: Any) -> Any:
        return _returned([values[place].new_empty(values[place].shape) for place in self._learnable])

    def _gradients(self, *values: Any) -> Any:
        """It refuses only now, since torch.compile traces a backward pass that may never run."""
        if self._is_gradient:
            self._refuse_double_backward()
        if not self._gradient:
            raise RuntimeError(
                f"{self.name} was built with no gradient. Add `gradient: true` to its entry in the manifest, "
                "or detach its inputs."
            )
        arguments, count = builds()[self._gradient.pipelines[0]][0]["arguments"], len(self.inputs)
        # An integer output's adjoint is a float that is never read.
        adjoints = [adjoint.to(_dtype(arguments[place])) for place, adjoint in enumerate(values[count:], count)]
        buffers = [place for place, argument in enumerate(self.inputs) if "dims" in argument]
        # There is one for each output Func and input buffer, and an input's gradient is their sum.
        terms = [
            (torch.empty if argument["filled"] else torch.zeros)(
                values[buffers[at % len(buffers)]].shape, dtype=_dtype(argument), device="cpu"
            )
            for at, argument in enumerate(arguments[len(values) :])
        ]
        self._gradient.call_with_arrays(list(map(_for_numpy, arguments, [*values[:count], *adjoints, *terms])), None)
        gradients = []
        for place in self._learnable:
            first, *others = terms[buffers.index(place) :: len(buffers)]
            gradients.append(first.to(values[place].dtype))
            for other in others:
                gradients[-1] += other
        return _returned(gradients)

    def _refuse_double_backward(self, *_: object) -> NoReturn:
        raise RuntimeError(f"{self.name} has no double backward: a gradient that farm built cannot be differentiated.")


def _rounded(argument: ArgumentInfo, value: Any) -> Any:
    return value if isinstance(value, torch.SymInt) else scalar(argument, _for_numpy(argument, value))
