"""A pipeline's arguments as plain data, for the report and for wrappers in other languages."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.schedule import Schedule
from farm.compiler.ir.types import BF16, HANDLE
from farm.compiler.ir.walk import nodes
from farm.plugins.wrappers.shapes import Formula, LengthInfo, Shapes

_STORED_AS = {BF16: "uint16", HANDLE: "uint64"}


class DimensionInfo(TypedDict):
    min: int | None  # these three are None unless they are constant
    extent: int | None
    stride: int | None
    min_is: Formula
    stride_is: Formula
    length: NotRequired[LengthInfo | None]  # these two are of an output alone
    like: NotRequired[int | None]  # the first input that is proved to be as long in this dimension


class ArgumentInfo(TypedDict):
    name: str
    dtype: str  # NumPy's
    type: list[int]  # the C ABI's code and bits
    output: bool
    alignment: NotRequired[int]  # these are of a buffer alone
    dims: NotRequired[list[DimensionInfo]]
    func: NotRequired[str]  # that an output belongs to
    filled: NotRequired[bool]  # the pipeline writes every element of the output


def signature(algorithm: Algorithm, schedule: Schedule | None = None) -> list[ArgumentInfo]:
    shapes, described = Shapes(algorithm, schedule or Schedule()), {}
    for index, param in enumerate(algorithm.arguments):
        described[param.name] = info = ArgumentInfo(
            name=param.name,
            dtype=_STORED_AS.get(param.type, repr(param.type)),
            type=[int(param.type.code), param.type.bits],
            output=index >= len(algorithm.inputs),
        )
        if isinstance(param, BufferParam):
            info["alignment"] = param.host_alignment
            info["dims"] = [
                {
                    "min": _constant(dim.min),
                    "extent": _constant(dim.extent),
                    "stride": _constant(dim.stride),
                    "min_is": shapes.min(param, at),
                    "stride_is": shapes.stride(param, at),
                }
                for at, dim in enumerate(param.dims)
            ]
    filled = _fills_its_outputs(algorithm)
    for output in algorithm.outputs:
        lengths = shapes.lengths(output)
        for buffer in output.buffers:
            described[buffer.name]["func"], described[buffer.name]["filled"] = output.func, filled
            for at, (dim, length) in enumerate(zip(described[buffer.name]["dims"], lengths, strict=True)):
                sizes = length["sizes"] if length else ()
                like = (index for index in range(len(algorithm.inputs)) if ["extent", index, at] in sizes)
                dim["length"], dim["like"] = length, next(like, None)
    return list(described.values())


def _fills_its_outputs(algorithm: Algorithm) -> bool:
    """An `undef` in any Func may be inlined into an output."""
    exprs = [e for function in algorithm.functions for e in function.exprs()]
    is_extern = any(algorithm.by_name[output.func].extern for output in algorithm.outputs)
    return not is_extern and not any(e.op is Op.UNDEF for e in nodes(exprs))


def _constant(e: Expr | None) -> int | None:
    return e.value if e is not None and e.op is Op.CONST else None
