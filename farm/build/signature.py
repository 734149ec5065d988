"""A pipeline's arguments as plain data, for the report and for wrappers in other languages."""

from __future__ import annotations

from typing import Any

from farm.compiler.ir.algorithm import Algorithm, BufferParam
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.types import BF16, HANDLE

_STORED_AS = {BF16: "uint16", HANDLE: "uint64"}


def signature(algorithm: Algorithm) -> list[dict[str, Any]]:
    """Each has a `name`, NumPy's `dtype`, the C ABI's `type`, and whether it is an `output`.

    A buffer adds its `alignment` and `dims`. A dimension has its `min`, `extent` and `stride` where they are constant,
    and in an output `like`: the first input that is estimated to be as long in that dimension.
    """
    described = []
    for index, param in enumerate(algorithm.arguments):
        is_output = index >= len(algorithm.inputs)
        facts: dict[str, Any] = {"name": param.name, "dtype": _STORED_AS.get(param.type, repr(param.type))}
        facts |= {"type": [int(param.type.code), param.type.bits], "output": is_output}
        if isinstance(param, BufferParam):
            facts["alignment"] = param.host_alignment
            facts["dims"] = [
                {"min": _constant(dim.min), "extent": _constant(dim.extent), "stride": _constant(dim.stride)}
                | ({"like": _input_like(algorithm, at, dim.extent_estimate)} if is_output else {})
                for at, dim in enumerate(param.dims)
            ]
        described.append(facts)
    return described


def _constant(e: Expr | None) -> int | None:
    return e.value if e is not None and e.op is Op.CONST else None


def _input_like(algorithm: Algorithm, at: int, estimate: int | None) -> int | None:
    for index, param in enumerate(algorithm.inputs):
        if (
            estimate
            and isinstance(param, BufferParam)
            and at < len(param.dims)
            and param.dims[at].extent_estimate == estimate
        ):
            return index
    return None
