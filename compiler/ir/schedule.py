"""How a pipeline is computed, as frozen data. Scheduling calls only record into it; lowering reads nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar

from farm.compiler.errors import Location
from farm.compiler.ir.expr import Expr

# The name of the one-iteration loop around every stage.
OUTERMOST = "__outermost"


class Tail(Enum):
    """What a split does when its factor does not divide the extent."""

    RoundUp = auto()
    GuardWithIf = auto()
    Predicate = auto()
    PredicateLoads = auto()
    PredicateStores = auto()
    ShiftInwards = auto()
    ShiftInwardsAndBlend = auto()
    RoundUpAndBlend = auto()
    Auto = auto()


class LoopKind(Enum):
    Serial = auto()
    Parallel = auto()
    Vectorized = auto()
    Unrolled = auto()
    GPUBlock = auto()
    GPUThread = auto()
    GPULane = auto()  # runs as a thread does

    @property
    def word(self) -> str:
        return self.name.lower().replace("gpu", "gpu_")

    @property
    def is_on_gpu(self) -> bool:
        return self in (LoopKind.GPUBlock, LoopKind.GPUThread, LoopKind.GPULane)

    @property
    def is_concurrent(self) -> bool:
        return self not in (LoopKind.Serial, LoopKind.Unrolled)


class PartitionPolicy(Enum):
    Auto = auto()
    Never = auto()
    Always = auto()


class Memory(Enum):
    Auto = auto()
    Heap = auto()
    Stack = auto()
    Register = auto()
    GPUShared = auto()
    VTCM = auto()  # a DSP's tightly coupled memory


@dataclass(frozen=True)
class Located:
    """A record that remembers the user's line, for errors."""

    where: Location | None = field(default=None, compare=False, kw_only=True)


@dataclass(frozen=True)
class Split(Located):
    """for old  ->  for outer: for inner in range(factor)"""

    old: str
    outer: str
    inner: str
    factor: Expr
    tail: Tail = Tail.Auto


@dataclass(frozen=True)
class Fuse(Located):
    """for outer: for inner  ->  for fused, in the place of inner"""

    inner: str
    outer: str
    fused: str


@dataclass(frozen=True)
class Rename(Located):
    old: str
    new: str


@dataclass(frozen=True)
class Reorder(Located):
    """Put these loops, innermost first, into the places that they hold between them."""

    loops: tuple[str, ...]


@dataclass(frozen=True)
class SetKind(Located):
    loop: str
    kind: LoopKind
    device: str = ""  # the DeviceAPI that a GPU loop insists on, if any


@dataclass(frozen=True)
class SetPartition(Located):
    loop: str
    policy: PartitionPolicy


@dataclass(frozen=True)
class AllowRaces(Located):
    """The user vouches that the RVars of this stage may run in any order, or at once."""


@dataclass(frozen=True)
class Atomic(Located):
    """Each update is applied as a whole, so its RVars may be parallel or vectorised."""

    override_associativity_test: bool = False


@dataclass(frozen=True)
class Tabulate(Located):
    """Compute what depends on this loop and its vectors, but not on the loops around it, once into tables.

    A positive `reach` is how many of the source's points 16 neighbouring points are expected to read across.
    """

    loop: str
    reach: int = 0


@dataclass(frozen=True)
class Offload(Located):
    """Run this loop, and all that is within it, on the DSP beside the processor. With none it changes nothing."""

    loop: str


Directive = Split | Fuse | Rename | Reorder | SetKind | SetPartition | AllowRaces | Atomic | Tabulate | Offload


@dataclass(frozen=True)
class Level(Located):
    """A loop of a Func, in one stage (0 is the pure definition) or in each stage that has it."""

    func: str
    loop: str
    stage: int | None = None


ROOT = Level("", "__root")
INLINE = Level("", "__inline")


@dataclass(frozen=True)
class Prefetch(Located):
    """In loop `at`, fetch the part of `source` that is needed `offset` iterations of loop `along` later."""

    source: str
    at: str
    along: str
    offset: Expr


@dataclass(frozen=True)
class Specialization(Located):
    """Another schedule, complete in itself, for when `condition` holds. With a `failure` the pipeline stops."""

    condition: Expr
    schedule: StageSchedule
    failure: str | None = None


@dataclass(frozen=True)
class StageSchedule:
    directives: tuple[Directive, ...] = ()
    specializations: tuple[Specialization, ...] = ()  # the first that holds is taken
    prefetches: tuple[Prefetch, ...] = ()
    compute_with: Level | None = None  # always names a stage

    def variants(self) -> list[StageSchedule]:
        """Lists this schedule and those of all its specializations, however deep."""
        return [self, *(each for special in self.specializations for each in special.schedule.variants())]


@dataclass(frozen=True)
class Bound(Located):
    """Fix or align the region computed along a Var: `bound`, `bound_extent`, `align_bounds`, `align_extent`."""

    var: str
    min: Expr | None = None
    extent: Expr | None = None
    modulus: Expr | None = None
    remainder: Expr | None = None  # None with a modulus aligns the extent alone


@dataclass(frozen=True)
class StorageDim(Located):
    var: str
    alignment: Expr | None = None
    bound: Expr | None = None
    fold: Expr | None = None
    fold_forward: bool = True


@dataclass(frozen=True)
class FuncSchedule:
    compute: Level = INLINE  # an output is computed at the root
    store: Level | None = None  # None: where it is computed
    hoist: Level | None = None
    stages: tuple[StageSchedule, ...] = ()  # stages past the end are unscheduled
    bounds: tuple[Bound, ...] = ()
    storage: tuple[StorageDim, ...] = ()  # every dimension, innermost first; empty for the default
    memory: Memory = Memory.Auto
    memoized: bool = False
    eviction_key: Expr | None = None
    asynchronous: bool = False
    ring_buffer: Expr | None = None
    trace_loads: bool = False
    trace_stores: bool = False
    trace_realizations: bool = False
    trace_tags: tuple[str, ...] = ()
    streams: bool | None = None  # whether a large output's stores bypass the cache; None leaves it to the compiler

    @property
    def is_traced(self) -> bool:
        return self.trace_loads or self.trace_stores or self.trace_realizations

    @property
    def is_stored_outside(self) -> bool:
        """Whether its storage outlives the loop that it is computed in."""
        return self.store not in (None, self.compute)

    def stage(self, index: int) -> StageSchedule:
        return self.stages[index] if index < len(self.stages) else StageSchedule()


@dataclass(frozen=True)
class Wrapper(Located):
    """A new Func `name` that `consumers` (or, with none, all others) call in place of `wrapped`."""

    name: str
    wrapped: str
    consumers: tuple[str, ...] = ()
    clone: bool = False  # it repeats the definition, and does not call it


@dataclass(frozen=True)
class RFactor(Located):
    """Move an update into a new Func `name`, where each preserved RVar is a Var, and merge its results."""

    name: str
    func: str
    stage: int
    directives: tuple[Directive, ...]  # those that the stage had by then
    preserved: tuple[tuple[str, str], ...]  # (RVar, Var)
    specialization: int | None = None  # it applies to this one of the stage's specializations alone
    spared: int = 0  # or else to all but this many, which were made before it


@dataclass(frozen=True)
class Rewriting(Located):
    """Compute an update of `func` in another way, with the help of new Funcs that have these `names`."""

    method: ClassVar[str]  # that asks for it in the language
    names: tuple[str, ...]
    func: str
    stage: int


@dataclass(frozen=True)
class SplitWindow(Rewriting):
    """Reduce along each of `rvars` in turn, through written-out blocks of the sizes that `blocks` has for it."""

    method = "split_window"
    rvars: tuple[str, ...]
    blocks: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class SplitSelection(Rewriting):
    """Find an argmin or its like in each of some lanes, which take the points of `rvar` in turn."""

    method = "split_selection"
    rvar: str
    lanes: int


@dataclass(frozen=True)
class PackProducts(Rewriting):
    """Copy both factors of a sum so that each `group` of terms along `rvar` lies together. `inner` crosses one.

    A factor that depends on the Var `across` has the groups of neighbouring points side by side, for a vector.
    """

    method = "pack_products"
    rvar: str
    inner: str
    group: int
    across: str


@dataclass(frozen=True)
class CacheWrite(Rewriting):
    """Move all the stages into a new Func, which `func` copies."""

    method = "cache_write"


Rewrite = SplitWindow | SplitSelection | PackProducts | CacheWrite
Derived = Wrapper | RFactor | Rewrite


def made_by(record: Derived) -> tuple[str, ...]:
    """Names the Funcs that it adds."""
    return (record.name,) if isinstance(record, Wrapper | RFactor) else record.names


def source_of(record: Derived) -> str:
    return record.wrapped if isinstance(record, Wrapper) else record.func


@dataclass(frozen=True)
class Schedule:
    funcs: Mapping[str, FuncSchedule] = field(default_factory=dict)  # derived Funcs included
    derived: tuple[Derived, ...] = ()  # applied in order

    def of(self, func: str) -> FuncSchedule:
        return self.funcs.get(func, _UNSCHEDULED)


_UNSCHEDULED = FuncSchedule()
