"""The ES module that wraps a pipeline's wasm module, and its TypeScript types."""

from __future__ import annotations

import json
import re
from pathlib import Path

from farm.compiler.ir.algorithm import Algorithm, BufferParam, ScalarParam
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.types import BOOL, F32, F64, HANDLE, U8, U32, Type
from farm.plugins.target_spec import TargetSpec

MOST_SHARED_BYTES = 1 << 31
_SOURCES = Path(__file__).parent
_SHARED_MEMORY_IMPORT = b"\x03env\x06memory\x02\x03"  # then its least and most pages
_MOST_CHANNELS = 4


def _array_of(type_: Type) -> str:
    """JavaScript's typed array for it. A 16-bit float travels as its bits."""
    if type_ is F32 or type_ is F64:
        return f"Float{type_.bits}Array"
    return f"{'Big' if type_.bits == 64 else ''}{'Int' if type_.is_signed else 'Uint'}{type_.bytes * 8}Array"


def _constant(e: Expr | None) -> int | None:
    return e.value if e is not None and e.op is Op.CONST else None


def _pixels(buffer: BufferParam, is_output: bool) -> dict[str, int | None] | None:
    """Which dimension of the buffer takes an ImageData's channels, and how many. None if it cannot take one."""
    if len(buffer.dims) == 2 and (buffer.type is U32 or (buffer.type is U8 and is_output)):
        return {"dimension": None, "channels": 1}
    if len(buffer.dims) != 3 or buffer.type not in (U8, F32):
        return None
    extents = [_constant(dim.extent) or dim.extent_estimate for dim in buffer.dims]
    dimension = 0 if extents[0] and extents[0] <= _MOST_CHANNELS else 2
    channels = extents[dimension] or _MOST_CHANNELS
    return {"dimension": dimension, "channels": channels} if channels <= _MOST_CHANNELS else None


def _described(argument: BufferParam | ScalarParam, is_output: bool) -> dict[str, object]:
    common = {"name": argument.name, "array": _array_of(argument.type)}
    if isinstance(argument, ScalarParam):
        return {**common, "isBool": argument.type is BOOL}
    return {
        **common,
        "type": [int(argument.type.code), argument.type.bits],
        "isOutput": is_output,
        "strides": [_constant(dim.stride) for dim in argument.dims],
        "alignment": max(argument.host_alignment, 16),
        "pixels": _pixels(argument, is_output),
    }


def _first_pages(module: bytes) -> int:
    at = module.index(_SHARED_MEMORY_IMPORT) + len(_SHARED_MEMORY_IMPORT)
    digits = re.match(rb"[\x80-\xff]*[\0-\x7f]", module[at : at + 5])
    assert digits is not None
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(digits[0]))


def wrapper(name: str, algorithm: Algorithm, target: TargetSpec, module: bytes) -> str:
    is_shared = "wasm_threads" in target.features
    facts = {
        "name": name,
        "userContext": "user_context" in target.features,
        "sharedPages": {"initial": _first_pages(module), "maximum": MOST_SHARED_BYTES >> 16} if is_shared else None,
        "parameters": [_described(a, i >= len(algorithm.inputs)) for i, a in enumerate(algorithm.arguments)],
    }
    return (
        f"// Made by farm. Edits will be lost.\nconst PIPELINE = {json.dumps(facts)};\n"
        # Spelled out, so that a bundler sees that it must ship the file.
        f'const besideThisFile = () => new URL("./{name}.wasm", import.meta.url);\n\n'
        + (_SOURCES / "wrapper.mjs").read_text(encoding="utf-8")
    )


def _type_of(argument: BufferParam | ScalarParam, is_output: bool) -> str:
    type_, array = argument.type, _array_of(argument.type)
    if isinstance(argument, ScalarParam):
        return "boolean" if type_ is BOOL else "bigint | number" if "Big" in array and type_ is not HANDLE else "number"
    arrays = f"{array} | Uint8ClampedArray" if type_ is U8 else array
    forms = [f"Tensor<{arrays}, [{', '.join(['number'] * len(argument.dims))}]>"]
    forms += [arrays] if len(argument.dims) <= 1 else ["Pixels"] if _pixels(argument, is_output) else []
    return " | ".join(forms)


def types(name: str, algorithm: Algorithm) -> str:
    declared: dict[str, str] = {}
    for index, argument in enumerate(algorithm.arguments):
        # The suffix keeps a name clear of keywords.
        stem = re.sub(r"^(?=\d)|\W", "_", argument.name, flags=re.ASCII) + "_"
        declared[f"{stem}{index}" if stem in declared else stem] = _type_of(argument, index >= len(algorithm.inputs))
    parameters = "".join(f"    {stem}: {type_},\n" for stem, type_ in declared.items())
    return (
        f"// Made by farm. Edits will be lost.\n\n/** The pipeline {name}: inputs, then outputs. */\n"
        f"export interface Pipeline extends Loaded {{\n  (\n{parameters}  ): void;\n}}\n\n"
        + (_SOURCES / "wrapper.d.mts").read_text(encoding="utf-8")
    )
