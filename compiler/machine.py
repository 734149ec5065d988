"""All that the compiler knows of a processor. A target plugin fills it in."""

from __future__ import annotations

from dataclasses import dataclass

from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import Type


@dataclass(frozen=True)
class Instruction:
    """An LLVM intrinsic that does `op` on `lanes` elements. Other widths are cut or padded to fit."""

    op: Op
    result: Type
    operands: tuple[Type, ...]
    lanes: int
    intrinsic: str
    expect: str  # the mnemonic that it becomes, which a test looks for


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str  # LLVM's, comma-separated
    pointer_bits: int
    vector_bytes: int  # of one register; 0 with no vector unit
    relocation: str = "pic"
    llvm_options: tuple[str, ...] = ()  # process-wide, so only for flags that no other target reads
    function_attributes: str = ""  # LLVM text, added to each function

    # Element sizes, in bytes, for which the processor has these.
    masked_access: frozenset[int] = frozenset()
    gathers: frozenset[int] = frozenset()

    float_vectors: bool = True  # False: float vectors are computed one lane at a time
    fused_multiply_add: bool = False
    native_float16: bool = False  # conversions to and from float32 need no library call
    number_min_max: bool = False  # llvm.minnum and llvm.maxnum are single instructions
    rounds_floats: bool = True  # floor and its kin need no library call
    streaming_stores: bool = False
    prefetch: bool = True
    atomics: bool = True
    combine_instructions: bool = True  # False where LLVM's InstCombine makes code that the back end gets wrong
    # Where LLVM reads a whole register to load part of one: the intrinsic that takes (high line, low line, address).
    realign: str = ""
    stack_bytes: int = 64 * 1024  # for one function's buffers; the rest go on the heap
    instructions: tuple[Instruction, ...] = ()
