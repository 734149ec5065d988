"""Turns a stage's directives into the splits and loops that a file holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

from farm.compiler.analysis.loop_order import Loop, LoopOrder
from farm.compiler.ir import schedule as records
from farm.compiler.ir.algorithm import Function
from farm.compiler.ir.expr import Op
from farm.compiler.ir.schedule import INLINE, OUTERMOST, Level, Tail
from farm.hl.hlpipe.exporting.expressions import Expressions
from farm.hl.hlpipe.format import tables


def level_table(level: Level | None, expressions: Expressions) -> tables.LoopLevel:
    if level is None or level == INLINE:
        return tables.LoopLevel()
    if not level.func:
        return tables.LoopLevel(var_name=level.loop)
    stage = -1 if level.stage is None else level.stage
    return tables.LoopLevel(expressions.func_name(level.func), stage, expressions.loop_name(level.loop))


@dataclass(frozen=True)
class _History:
    """What a loop's ancestors mean for it."""

    path: str  # Halide's name for it, such as x.xo.xi
    is_rvar: bool = False
    is_exact: bool = False  # no point may be added to it
    shifted_by: int = 0  # it is the outer loop of a ShiftInwards split by this much
    is_left_to_extern: bool = False
    device: str = ""


class StageExport:
    def __init__(self, function: Function, index: int, expressions: Expressions) -> None:
        self._function, self._index, self._expressions = function, index, expressions

    def table(self, schedule: records.StageSchedule) -> tables.StageSchedule:
        function, name, table = self._function, self._expressions.loop_name, self._expressions.table
        order = LoopOrder(function, self._index)
        loops = {
            loop.name: _History(
                name(loop.name),
                is_rvar=bool(loop.rvars),
                is_exact=bool(loop.rvars or function.extern) or loop.name == OUTERMOST,
                is_left_to_extern=bool(function.extern) and loop.name != OUTERMOST,
            )
            for loop in order.loops
        }
        splits: list[tables.Split] = []
        for directive in schedule.directives:
            order.apply(directive)
            if split := self._follow(directive, loops):
                _add(split, splits)
            loops.setdefault(OUTERMOST, _History(OUTERMOST, is_exact=True))
        rvars = function.stages[self._index].rvars if function.stages else ()
        # Halide locks levels before it reads them, but passes over those of specializations.
        partner = replace(level_table(schedule.compute_with, self._expressions), locked=True)
        return tables.StageSchedule(
            [tables.ReductionVariable(name(rvar.name), table(rvar.min), table(rvar.extent)) for rvar in rvars],
            splits,
            [_dim(loop, loops[loop.name]) for loop in order.loops],
            # Halide cannot read a prefetch that names an input. No value depends on one.
            [self._prefetch(each) for each in schedule.prefetches if each.source in self._expressions.func_index],
            tables.FuseLoopLevel(partner, [], []),
            [],
            touched=bool(schedule.directives),
            allow_race_conditions=order.allows_races,
            atomic=order.atomic is not None,
            override_associativity_test=bool(order.atomic and order.atomic.override_associativity_test),
        )

    def _follow(self, step: records.Directive, loops: dict[str, _History]) -> tables.Split | None:
        """Applies a directive to `loops`, and gives its record if Halide keeps one."""
        name = self._expressions.loop_name
        match step:
            case records.Split():
                old = loops.pop(step.old)
                tail = self._tail(step, old)
                shift = step.factor.value if tail is Tail.ShiftInwards and step.factor.op is Op.CONST else 0
                inner, outer = (f"{old.path}.{name(part)}" for part in (step.inner, step.outer))
                loops[step.inner] = replace(old, path=inner, is_exact=old.is_exact or self._index > 0, shifted_by=0)
                loops[step.outer] = replace(old, path=outer, shifted_by=shift, is_left_to_extern=False)
                factor = self._expressions.table(step.factor)
                return tables.Split(old.path, outer, inner, factor, old.is_rvar, cast(Any, tail.name), "Split")
            case records.Fuse():
                first, second = loops.pop(step.inner), loops.pop(step.outer)
                path, is_rvar = f"{first.path}.{second.path}.{name(step.fused)}", first.is_rvar or second.is_rvar
                loops[step.fused] = replace(first, path=path, is_rvar=is_rvar, is_exact=True)
                return tables.Split(path, second.path, first.path, None, True, "RoundUp", "Fuse")
            case records.Rename():
                old = loops.pop(step.old)
                loops[step.new] = replace(old, path=f"{old.path}.{name(step.new)}")
                return tables.Split(old.path, loops[step.new].path, "", None, old.is_rvar, "RoundUp", "Rename")
            case records.SetKind():
                loops[step.loop] = replace(loops[step.loop], is_left_to_extern=False, device=step.device)
        return None

    def _tail(self, split: records.Split, old: _History) -> Tail:
        """Halide chooses for Auto when `split` is called, so a file never has it."""
        if split.tail is not Tail.Auto:
            return split.tail
        if old.is_exact:
            return Tail.GuardWithIf
        repeats_safely = split.factor.op is Op.CONST and split.factor.value <= old.shifted_by
        return Tail.RoundUp if self._index or repeats_safely else Tail.ShiftInwards

    def _prefetch(self, record: records.Prefetch) -> tables.PrefetchDirective:
        expressions = self._expressions
        return tables.PrefetchDirective(
            expressions.func_name(record.source),
            expressions.loop_name(record.at),
            expressions.loop_name(record.along),
            expressions.table(record.offset),
            "GuardWithIf",
            "",
        )


def _add(step: tables.Split, steps: list[tables.Split]) -> None:
    """Halide renames an inner loop in the split that made it. After a predicated split it allows no other way."""
    maker = next((each for each in steps if each.kind == "Split" and each.inner == step.old_var), None)
    if step.kind == "Rename" and maker:
        maker.inner = step.outer
    else:
        steps.append(step)


def _dim(loop: Loop, history: _History) -> tables.Dim:
    kind: Any = "Extern" if history.is_left_to_extern else loop.kind.name
    device: Any = (history.device or "Default_GPU") if loop.kind.is_on_gpu else "None"
    device = "Hexagon" if loop.offload else device
    return tables.Dim(
        history.path, kind, device, "ImpureRVar" if loop.rvars else "PureVar", cast(Any, loop.partition.name)
    )
