"""All that the compiler knows of a processor. A target plugin fills it in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from farm.compiler.ir.expr import Op
from farm.compiler.ir.kernel import Kernel
from farm.compiler.ir.types import Type


def vector_of(type_: Type, lanes: int) -> str:
    """Names a vector type in LLVM's text, for the body of an Instruction."""
    return f"<{lanes} x i{type_.bits}>"


def lane_list(numbers: Iterable[int]) -> str:
    """Gives the last operand of LLVM's shufflevector."""
    parts = [f"i32 {number}" for number in numbers]
    return f"<{len(parts)} x i32> <{', '.join(parts)}>"


@dataclass(frozen=True)
class Instruction:
    """An LLVM intrinsic that does `op` on `lanes` elements. Other widths are cut or padded to fit.

    A DOT takes the total and two vectors of `group` times as many lanes, and adds each group's products to its lane.
    """

    op: Op
    result: Type
    operands: tuple[Type, ...]
    lanes: int
    intrinsic: str
    expect: str  # a pattern for the mnemonic that it becomes, which a test looks for
    # If given, `intrinsic` names a function with these lines of LLVM, which make %result from %a, %b and %c.
    body: tuple[str, ...] = ()
    last_operand: range | None = None  # it must be one of these constants, and is passed only if there are several
    group: int = 1
    saturates: bool = False  # a group's sum does, so it serves only where that cannot happen
    deinterleaved: bool = False  # its widest operands and result hold the even lanes and then the odd ones
    function: str = ""  # for MATH: which. It need not round exactly, so strict arithmetic never uses it
    needs_ceiling: bool = False  # it saturates a float only from below, and only if that is no NaN


@dataclass(frozen=True)
class Lookup:
    """Gives each of `lanes` elements from a table %a of `entries`, by the low bits of its number in %b."""

    element_bytes: int
    entries: int
    lanes: int
    body: tuple[str, ...]  # as an Instruction's
    cost: int = 2  # in instructions, with that of choosing between two results


@dataclass(frozen=True)
class Gpu:
    """A kind of GPU beside the processor. Its runtime has `farm_NAME_launch`, as runtime/gpu.h describes."""

    name: str  # the target feature
    # The text that its driver compiles, given the kernels by name.
    write: Callable[[Mapping[str, Kernel]], str] = field(repr=False, compare=False)
    # What no device of the kind exceeds, for one block. The device at hand is asked again at each launch.
    most_threads: int = 1024
    shared_bytes: int = 48 << 10


@dataclass(frozen=True)
class Scratchpad:
    """The memory of `store_in(VTCM)`. Its functions are lines of LLVM, whose parameters are %a, %b and so on.

    `take(bytes)` gives a block or null, and `give_back(block)` takes either. For each size N of element that it can
    index, `gatherN(room for a register, table, its last byte, offsets in bytes)` gives a register, and `scatterN` takes
    one as well.
    """

    declarations: Mapping[str, str] = field(compare=False)  # by symbol
    bodies: Mapping[str, tuple[str, ...]] = field(compare=False)


@dataclass(frozen=True)
class DspLibrary:
    """A pipeline's routines, ready for the DSP's loader."""

    shared: bytes
    assembly: str
    header: bytes  # what the host's runtime must be told of it; the host's code holds this, and then `shared`


@dataclass(frozen=True)
class Dsp:
    """A processor beside this one, to which loops are offloaded. Its runtime has what codegen/launches.py calls."""

    machine: Machine
    build: Callable[[str], DspLibrary] = field(repr=False, compare=False)  # from the text of codegen/routines.py
    # For autoschedule/ alone, in the host's cycles.
    call_cycles: float = 0
    cycle: float = 1  # one of the DSP's


@dataclass(frozen=True)
class Machine:
    """The fields stand in groups, by who reads them. Give those that have defaults by keyword."""

    triple: str
    cpu: str
    features: str  # LLVM's, comma-separated
    pointer_bits: int
    vector_bytes: int  # of one register; 0 with no vector unit

    # For LLVM itself: codegen/llvm.py and the attributes of functions.
    relocation: str = "pic"
    llvm_options: tuple[str, ...] = ()  # process-wide, so only for flags that no other target reads
    function_attributes: str = ""  # LLVM text, added to each function
    baseline_attributes: str = ""  # more of it, for the entry points, which the family's oldest processor must run
    vscale: int = 0  # with scalable vectors: the one value of llvm.vscale at which the code is right
    # Where scalable vectors add only masks and gathers: what switches them off in a function that has neither.
    unscaled_attributes: str = ""
    combine_instructions: bool = True  # False where LLVM's InstCombine makes code that the back end gets wrong
    careless_pipeliner: bool = False  # the back end may move a load above an earlier iteration's store to it
    # (regular expression, replacement), for optimised text that the back end gets wrong.
    late_rewrites: tuple[tuple[str, str], ...] = ()

    # For the passes in lower/, which shape the nest by what the processor can do.
    float_vectors: bool = True  # False: float vectors are computed one lane at a time
    least_lanes: int = 1  # of a vector that is computed with; the back end may abort on a shorter one
    masked_access: frozenset[int] = frozenset()  # the element sizes, in bytes, that it can load and store under a mask
    streaming_fence: str = ""  # where stores that bypass the cache pay: the intrinsic that waits for them
    prefetch: bool = True
    prefetches_rows: bool = False  # doing so unasked, while another stage computes, has been measured to pay
    box_prefetch: str = ""  # an intrinsic of (address, stride << 32 | row bytes << 16 | rows), to use for that
    gpu: Gpu | None = None
    dsp: Dsp | None = None

    # For arithmetic: lower/vector/idioms.py, expand/ and codegen/.
    instructions: tuple[Instruction, ...] = ()
    splits_float_arithmetic: bool = False  # into lanes, where the vector unit would flush denormals that must be kept
    native_float16: bool = False  # conversions to and from float32 need no library call
    number_min_max: bool = False  # llvm.minnum and llvm.maxnum are single instructions
    rounds_floats: bool = True  # floor and its kin need no library call
    fused_multiply_add: bool = False  # nothing reads it, since LLVM learns this from `features`

    # For loads, stores and allocations: codegen/memory/. Sets hold element sizes, in bytes.
    lookups: tuple[Lookup, ...] = ()
    gathers: frozenset[int] = frozenset()  # where they beat loading each lane
    permutes: frozenset[int] = frozenset()  # any lanes of two registers, in one instruction
    block_bytes: int = 0  # for other elements: shuffles within each block of this size are one instruction
    extracts_words: bool = False  # moves out of the vector unit are scarce, so each should take all it can
    masks_one_register: bool = False  # LLVM takes other masked accesses, and gathers of a fixed size, lane by lane
    narrows_masked_stores: bool = False  # it can truncate lanes as it stores them
    # Where LLVM reads a whole register to load part of one: the intrinsic that takes (high line, low line, address).
    realign: str = ""
    scratchpad: Scratchpad | None = None
    atomics: bool = True
    stack_bytes: int = 64 * 1024  # for one function's buffers; the rest go on the heap
    lends_vector_unit: bool = False  # a call must take it from the system, and give it back

    # For autoschedule/ alone. They describe a typical processor and never this one, so that builds repeat anywhere.
    cores: int = 4
    registers: int = 16  # for vectors
    cache_bytes: tuple[int, int, int] = (32 << 10, 256 << 10, 4 << 20)  # the last is shared by the cores
    memory_cycles: float = 0.25  # for each byte from main memory
    scalar_work: float = 1.0  # what it takes to start a row or a production, beside a processor that runs ahead
    widest_vectors: int = 2  # the registers that a wide value may span, so that a narrow one fills a register

    @cached_property
    def instruction_table(self) -> dict[tuple[object, ...], list[Instruction]]:
        """The instructions by operation, result type and operand types, the narrowest first."""
        table: dict[tuple[object, ...], list[Instruction]] = {}
        for each in sorted(self.instructions, key=lambda each: each.lanes):
            operands = each.operands[:1] + each.operands[1:] * each.group
            table.setdefault((each.op, each.result, *operands), []).append(each)
        return table

    @cached_property
    def dot_products(self) -> list[Instruction]:
        """The narrowest DOT of each kind. Those that add the most products come first."""
        kinds = [choices[0] for choices in self.instruction_table.values() if choices[0].op is Op.DOT]
        return sorted(kinds, key=lambda each: (-each.group, each.result.bits))

    @cached_property
    def multiplies_matrices(self) -> bool:
        return any(each.op is Op.MATRIX_DOT for each in self.instructions)

    @cached_property
    def deinterleaves(self) -> bool:
        return any(each.deinterleaved for each in self.instructions)
