"""The choices, other than the schedule and the machine, that change the code made for a pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class CxxAbi(Enum):
    """How C++ symbols are spelled. All but the last are Itanium's ABI, and differ in what `int64_t` and its kin are."""

    LONG = "long"
    LONG_LONG = "long long"
    QURT = "long long, and int32_t is long"
    MICROSOFT = "Microsoft's"


@dataclass(frozen=True)
class Options:
    name: str = "pipeline"  # of the C function
    cxx_abi: CxxAbi | None = None  # if the function has C++ linkage
    namespaces: tuple[str, ...] = ()  # of such a function, outermost first
    target_name: str = ""  # for the metadata
    user_context: bool = False  # the function takes a leading `void *`
    asserts: bool = True
    bounds_query: bool = True
    strict_float: bool = False
    large_buffers: bool = False
    permits_failed_unroll: bool = False  # a loop of no fixed length stays a loop, instead of being refused
    trace_pipeline: bool = False
    profile: str = ""  # the sampler, if any: thread or timer
    title: str = ""  # of the profiler's report, if not the name
    # Sizes worth a fast path: (buffer, its extents).
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    captured: tuple[str, ...] = ()  # inputs that stand for Buffers which the pipeline reads, and so have one shape
    instance: int = 0  # tells apart pipelines of one name in one process
    gpu: str = ""  # the target's feature for one, if any
    has_dsp: bool = False  # it, or another version in its library, is for a target with one
    has_fallback: bool = False  # where its DSP cannot be used it returns FALL_BACK, for another version to be called
