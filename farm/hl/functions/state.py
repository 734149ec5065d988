"""The mutable state behind Funcs and parameters.

The user's objects are handles, and several may share one state. A state is the `origin` of each node that names it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from farm.compiler.analysis.loop_order import LoopOrder
from farm.compiler.errors import Location
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import Expr as Node
from farm.compiler.ir.schedule import Directive, FuncSchedule, Prefetch, Rewrite
from farm.compiler.ir.types import Type
from farm.hl.buffers.buffer import Buffer
from farm.hl.expressions.enums import MemoryType

_revision = 0
_serial_numbers = count()


def revision() -> int:
    """Gives a number that changes whenever any definition, schedule or constraint does. Setting a Param does not."""
    return _revision


def changed() -> None:
    global _revision
    _revision += 1


@dataclass(eq=False, repr=False)
class DimensionState:
    min: Node | None = None
    extent: Node | None = None
    stride: Node | None = None
    min_estimate: Node | None = None
    extent_estimate: Node | None = None


@dataclass(eq=False, repr=False)
class ParameterState:
    """A scalar input, an input buffer, or an output buffer."""

    name: str
    type: Type
    is_buffer: bool
    dims: list[DimensionState] = field(default_factory=list)
    output_of: FuncState | None = None

    value: float | None = None
    default: Node | None = None
    min: Node | None = None
    max: Node | None = None
    estimate: Node | None = None

    buffer: Buffer | None = None
    host_alignment: int = 0
    memory: MemoryType = MemoryType.Auto
    trace_loads: bool = False
    as_func: FuncState | None = None
    derived: list[Derivation] = field(default_factory=list)


InputState = ParameterState | Buffer


@dataclass(eq=False, repr=False)
class LevelState:
    """A loop of `func`. With no Func, `loop` is that of ROOT or INLINE, or None until the level is set."""

    func: FuncState | None = None
    loop: str | None = None
    stage: int | None = None


class LevelUse(NamedTuple):
    """A directive's use of a level, which the user may still set to another loop."""

    level: LevelState
    where: Location


@dataclass(eq=False, repr=False)
class StageState:
    """The schedule of one stage, or of one specialization of it."""

    order: LoopOrder
    directives: list[Directive] = field(default_factory=list)
    specializations: list[StageState] = field(default_factory=list)
    prefetches: list[tuple[FuncState | ParameterState, Prefetch]] = field(default_factory=list)
    compute_with: LevelUse | None = None

    # Of a specialization.
    condition: Node | None = None
    failure: str | None = None
    definition: Definition | None = None  # where an rfactor has made it differ from the stage's
    where: Location | None = None


@dataclass(eq=False, repr=False)
class Derivation:
    """One call of `in_`, `clone_in`, `rfactor` or a rewrite, and a Func that it made."""

    func: FuncState
    where: Location
    consumers: tuple[FuncState, ...] = ()
    clone: bool = False
    stage: int = 0  # of an rfactor, which is never of stage 0
    directives: tuple[Directive, ...] = ()
    preserved: tuple[tuple[str, str], ...] = ()
    specialization: int | None = None
    spared: int = 0  # how many specializations the stage had already, which the rfactor leaves alone
    rewrite: Rewrite | None = None
    siblings: tuple[FuncState, ...] = ()  # all that the rewrite made
    serial: int = field(default_factory=lambda: next(_serial_numbers))


@dataclass(eq=False, repr=False)
class ExternState:
    symbol: str
    args: tuple[Node | FuncState | InputState, ...]
    is_cxx: bool | None = None  # whether it has C++ linkage; None leaves that to the target


@dataclass(eq=False, repr=False)
class FuncState:
    name: str  # unique in the process
    wanted_name: str  # as the user gave it
    where: Location | None = None
    required_types: tuple[Type, ...] = ()
    required_dimensions: int | None = None

    args: tuple[str, ...] = ()
    types: tuple[Type, ...] = ()  # empty until it is defined
    written: list[Definition] = field(default_factory=list)
    stages: list[Definition] = field(default_factory=list)  # `written`, after rfactor and rewrites
    extern: ExternState | None = None
    debug_file: str = ""
    allows_updates: bool = True  # until another Func calls it, or it is compiled
    is_imported: bool = False  # from an .hlpipe, which has its own wrappers of the inputs
    wants_storage: bool = False  # it is part of a derivative, and too costly to inline if nobody places it
    estimates: dict[str, tuple[Node, Node]] = field(default_factory=dict)
    output_buffers: list[ParameterState] = field(default_factory=list)

    schedule: FuncSchedule = field(default_factory=FuncSchedule)  # but for its levels and stages
    levels: dict[str, LevelUse] = field(default_factory=dict)  # by FuncSchedule's field
    stage_schedules: list[StageState] = field(default_factory=list)
    derived: list[Derivation] = field(default_factory=list)
    pipeline: Any = None  # the PipelineState that has it as the only output, once it has been compiled
    autoscheduler: Any = None  # of an output: completes a Schedule, given its Algorithm and the Target

    def function(self) -> Function:
        """Gives the definitions as they now stand, for the compiler's analyses."""
        return Function(self.name, self.args, self.types, tuple(self.stages), where=self.where)


class FuncHandle:
    """The base of Func, by which the modules below that class can take one."""

    state: FuncState
