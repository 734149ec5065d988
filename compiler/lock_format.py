"""Format 1 of the schedules and digests in `farm.lock`: every name, order and default that users' files depend on.

Python's names appear here only to be looked up, so the IR may be renamed and reordered freely. Nothing stored may
change. A new field goes last in its row, with a default, so that files and digests without it stay as they are.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from farm.compiler.ir import algorithm as a
from farm.compiler.ir import schedule as s
from farm.compiler.ir.expr import Op
from farm.compiler.ir.schedule import LoopKind, Memory, PartitionPolicy, Tail
from farm.compiler.ir.types import TypeCode

Fields = Mapping[str, str | None]  # each attribute, in the stored order, with its default as it would be stored


def _fields(*required: str, **optional: str) -> Fields:
    return {**dict.fromkeys(required), **optional}


class Key(NamedTuple):
    attribute: str
    default: object = None  # as it would be stored; a key with none is always written


# Records that are stored as JSON objects, with their keys in order.
OBJECTS: dict[type, dict[str, Key]] = {
    s.Schedule: {"funcs": Key("funcs"), "derived": Key("derived", [])},
    s.FuncSchedule: {
        "compute": Key("compute", "Level('', '__inline')"),
        "store": Key("store", "None"),
        "hoist": Key("hoist", "None"),
        "stages": Key("stages", []),
        "bounds": Key("bounds", []),
        "storage": Key("storage", []),
        "memory": Key("memory", "Auto"),
        "memoized": Key("memoized", "False"),
        "eviction_key": Key("eviction_key", "None"),
        "asynchronous": Key("asynchronous", "False"),
        "ring_buffer": Key("ring_buffer", "None"),
        "trace_loads": Key("trace_loads", "False"),
        "trace_stores": Key("trace_stores", "False"),
        "trace_realizations": Key("trace_realizations", "False"),
        "trace_tags": Key("trace_tags", []),
        "streams": Key("streams", "None"),
    },
    s.StageSchedule: {
        "directives": Key("directives", []),
        "specializations": Key("specializations", []),
        "prefetches": Key("prefetches", []),
        "compute_with": Key("compute_with", "None"),
    },
    s.Specialization: {"condition": Key("condition"), "schedule": Key("schedule"), "failure": Key("failure", "None")},
}

# Records that are stored as `Name(field, ...)`. The last fields are left out while they have their defaults.
CALLS: dict[type, tuple[str, Fields]] = {
    s.Split: ("Split", _fields("old", "outer", "inner", "factor", tail="Auto")),
    s.Fuse: ("Fuse", _fields("inner", "outer", "fused")),
    s.Rename: ("Rename", _fields("old", "new")),
    s.Reorder: ("Reorder", _fields("loops")),
    s.SetKind: ("SetKind", _fields("loop", "kind", device="''")),
    s.SetPartition: ("SetPartition", _fields("loop", "policy")),
    s.AllowRaces: ("AllowRaces", _fields()),
    s.Atomic: ("Atomic", _fields(override_associativity_test="False")),
    s.Tabulate: ("Tabulate", _fields("loop", reach="0")),
    s.Offload: ("Offload", _fields("loop")),
    s.Level: ("Level", _fields("func", "loop", stage="None")),
    s.Prefetch: ("Prefetch", _fields("source", "at", "along", "offset")),
    s.Bound: ("Bound", _fields("var", min="None", extent="None", modulus="None", remainder="None")),
    s.StorageDim: ("StorageDim", _fields("var", alignment="None", bound="None", fold="None", fold_forward="True")),
    s.Wrapper: ("Wrapper", _fields("name", "wrapped", consumers="()", clone="False")),
    s.RFactor: (
        "RFactor",
        _fields("name", "func", "stage", "directives", "preserved", specialization="None", spared="0"),
    ),
    s.SplitWindow: ("SplitWindow", _fields("names", "func", "stage", "rvars", "blocks")),
    s.SplitSelection: ("SplitSelection", _fields("names", "func", "stage", "rvar", "lanes")),
    s.PackProducts: ("PackProducts", _fields("names", "func", "stage", "rvar", "inner", "group", "across")),
    s.CacheWrite: ("CacheWrite", _fields("names", "func", "stage")),
}

# What the digest of an algorithm takes in. It leaves out source lines and estimates.
DIGESTED: dict[type, Fields] = {
    a.Algorithm: _fields("functions", "inputs", "outputs", "embedded", "requirements"),
    a.Function: _fields("name", "args", "types", "stages", "extern"),
    a.Definition: _fields("args", "values", "rvars", "predicate"),
    a.ReductionVar: _fields("name", "min", "extent"),
    a.ExternDefinition: _fields("symbol", "args"),
    a.BufferParam: _fields("name", "type", "dims", "host_alignment", "contents"),
    a.DimSpec: _fields("min", "extent", "stride"),
    a.ScalarParam: _fields("name", "type", "default", "min", "max", pointee=""),
    a.Output: _fields("func", "buffers"),
    a.Requirement: _fields("condition", "message"),
}

ENUMS: dict[type[Enum], Mapping[Any, str]] = {
    Tail: {
        Tail.RoundUp: "RoundUp", Tail.GuardWithIf: "GuardWithIf", Tail.Predicate: "Predicate",
        Tail.PredicateLoads: "PredicateLoads", Tail.PredicateStores: "PredicateStores",
        Tail.ShiftInwards: "ShiftInwards", Tail.ShiftInwardsAndBlend: "ShiftInwardsAndBlend",
        Tail.RoundUpAndBlend: "RoundUpAndBlend", Tail.Auto: "Auto",
    },
    LoopKind: {
        LoopKind.Serial: "Serial", LoopKind.Parallel: "Parallel", LoopKind.Vectorized: "Vectorized",
        LoopKind.Unrolled: "Unrolled", LoopKind.GPUBlock: "GPUBlock", LoopKind.GPUThread: "GPUThread",
        LoopKind.GPULane: "GPULane",
    },
    PartitionPolicy: {PartitionPolicy.Auto: "Auto", PartitionPolicy.Never: "Never", PartitionPolicy.Always: "Always"},
    Memory: {
        Memory.Auto: "Auto", Memory.Heap: "Heap", Memory.Stack: "Stack", Memory.Register: "Register",
        Memory.GPUShared: "GPUShared", Memory.VTCM: "VTCM",
    },
    TypeCode: {
        TypeCode.INT: "INT", TypeCode.UINT: "UINT", TypeCode.FLOAT: "FLOAT", TypeCode.HANDLE: "HANDLE",
        TypeCode.BFLOAT: "BFLOAT",
    },
    Op: {
        Op.CONST: "CONST", Op.STRING: "STRING", Op.VAR: "VAR", Op.PARAM: "PARAM", Op.BUFFER_MIN: "BUFFER_MIN",
        Op.BUFFER_EXTENT: "BUFFER_EXTENT", Op.BUFFER_STRIDE: "BUFFER_STRIDE", Op.UNDEF: "UNDEF", Op.CALL: "CALL",
        Op.CAST: "CAST", Op.SATURATING_CAST: "SATURATING_CAST", Op.REINTERPRET: "REINTERPRET", Op.ADD: "ADD",
        Op.SUB: "SUB", Op.MUL: "MUL", Op.DIV: "DIV", Op.MOD: "MOD", Op.DIV_TO_ZERO: "DIV_TO_ZERO",
        Op.MOD_TO_ZERO: "MOD_TO_ZERO", Op.MIN: "MIN", Op.MAX: "MAX", Op.ABS: "ABS", Op.ABSD: "ABSD", Op.LERP: "LERP",
        Op.EQ: "EQ", Op.NE: "NE", Op.LT: "LT", Op.LE: "LE", Op.GT: "GT", Op.GE: "GE", Op.AND: "AND", Op.OR: "OR",
        Op.XOR: "XOR", Op.NOT: "NOT", Op.SELECT: "SELECT", Op.SHL: "SHL", Op.SHR: "SHR", Op.POPCOUNT: "POPCOUNT",
        Op.LEADING_ZEROS: "LEADING_ZEROS", Op.TRAILING_ZEROS: "TRAILING_ZEROS", Op.SATURATING_ADD: "SATURATING_ADD",
        Op.SATURATING_SUB: "SATURATING_SUB", Op.HALVING_ADD: "HALVING_ADD", Op.HALVING_SUB: "HALVING_SUB",
        Op.ROUNDING_HALVING_ADD: "ROUNDING_HALVING_ADD", Op.ROUNDING_SHIFT_RIGHT: "ROUNDING_SHIFT_RIGHT",
        Op.ROUNDING_SHIFT_LEFT: "ROUNDING_SHIFT_LEFT", Op.MUL_SHIFT_RIGHT: "MUL_SHIFT_RIGHT",
        Op.ROUNDING_MUL_SHIFT_RIGHT: "ROUNDING_MUL_SHIFT_RIGHT", Op.MATH: "MATH", Op.EXTERN: "EXTERN",
        Op.LIKELY: "LIKELY", Op.LIKELY_IF_INNERMOST: "LIKELY_IF_INNERMOST", Op.STRICT_FLOAT: "STRICT_FLOAT",
        Op.MEMOIZE_TAG: "MEMOIZE_TAG", Op.PROMISE_CLAMPED: "PROMISE_CLAMPED", Op.PRINT: "PRINT", Op.REQUIRE: "REQUIRE",
        Op.PLACEHOLDER: "PLACEHOLDER", Op.SUM: "SUM", Op.LOAD: "LOAD", Op.AT_MOST: "AT_MOST", Op.AT_LEAST: "AT_LEAST",
        Op.MUL_HIGH: "MUL_HIGH", Op.DOT: "DOT", Op.ANSWER: "ANSWER", Op.SHAPE: "SHAPE", Op.TRACE: "TRACE",
        Op.DISTANCE_SUMS: "DISTANCE_SUMS",
        Op.ADDRESS: "ADDRESS", Op.WINDOWED: "WINDOWED", Op.SCAN: "SCAN", Op.MATRIX_DOT: "MATRIX_DOT",
        Op.SHUFFLE: "SHUFFLE",
    },
}  # fmt: skip
