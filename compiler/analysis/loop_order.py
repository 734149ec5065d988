"""The loops that a stage has after its directives. Each directive is checked as it is applied."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from farm.compiler.errors import HalideError, Location
from farm.compiler.ir import schedule as s
from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import Op
from farm.compiler.ir.schedule import OUTERMOST, Directive, LoopKind


@dataclass(frozen=True)
class Loop:
    name: str
    rvars: frozenset[str] = frozenset()  # the RVars that it steps through
    from_inner: bool = False  # part of a split's inner loop, where running over repeats points
    kind: LoopKind = LoopKind.Serial
    partition: s.PartitionPolicy = s.PartitionPolicy.Auto
    table_reach: int | None = None
    where: Location | None = None  # of the directive that set `kind`
    offload: s.Offload | None = None


def pure_vars(function: Function, stage: Definition) -> list[str]:
    """Gives the Func's Vars that this stage loops over."""
    return [name for name, arg in zip(function.args, stage.args, strict=True) if arg.op is Op.VAR and arg.name == name]


def stage_name(func: str, index: int) -> str:
    return f"{func}.update({index - 1})" if index else func


def suggest(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {close[0]}?" if close else ""


class LoopOrder:
    """`loops`, innermost first and ending with the outermost one, and the `steps` that made them."""

    def __init__(self, function: Function, index: int, directives: Iterable[Directive] = ()) -> None:
        self.title = stage_name(function.name, index)
        self.is_update = index > 0
        self.steps: list[s.Split | s.Fuse | s.Rename] = []
        self.allows_races = False
        self.atomic: s.Atomic | None = None
        if function.extern:
            self.loops = [Loop(name) for name in function.args]
        else:
            stage = function.stages[index]
            self.loops = [Loop(rvar.name, frozenset((rvar.name,))) for rvar in stage.rvars]
            self.loops += [Loop(name) for name in pure_vars(function, stage)]
        self.loops.append(Loop(OUTERMOST))
        for directive in directives:
            self.apply(directive)

    def names(self) -> list[str]:
        return [loop.name for loop in self.loops]

    def position(self, name: str, verb: str, where: Location | None) -> int:
        names = self.names()
        if name in names:
            return names.index(name)
        listed = f"Its loops, innermost first, are {', '.join(names[:-1])}." if names[:-1] else "It has no loops."
        raise HalideError(
            f"Cannot {verb} {name}: {self.title} has no loop {name}.\n{listed}{suggest(name, names[:-1])}", where
        )

    def apply(self, directive: Directive) -> None:
        """Changes the loops, or raises and leaves them as they were."""
        where = directive.where
        match directive:
            case s.Split():
                self._split(directive)
            case s.Fuse():
                self._fuse(directive)
            case s.Rename(old, new):
                at = self.position(old, "rename", where)
                self._require_unused(new, (old,), where)
                self.loops[at] = replace(self.loops[at], name=new)
                self.steps.append(directive)
            case s.Reorder(names):
                places = [self.position(name, "reorder", where) for name in names]
                if len(set(places)) != len(places):
                    raise HalideError(f"The reorder of {self.title} names a loop twice: {', '.join(names)}.", where)
                if OUTERMOST in names[:-1]:
                    raise HalideError(f"The outermost loop of {self.title} must come last in a reorder.", where)
                for place, loop in zip(sorted(places), [self.loops[place] for place in places], strict=True):
                    self.loops[place] = loop
            case s.SetKind(name, kind):
                at = self.position(name, _VERBS.get(kind, f"make a {kind.word} of"), where)
                self.loops[at] = replace(self.loops[at], kind=kind, where=where)
            case s.SetPartition(name, policy):
                at = self.position(name, "partition", where)
                self.loops[at] = replace(self.loops[at], partition=policy)
            case s.Tabulate(name, reach):
                at = self.position(name, "tabulate", where)
                if reach < 0:
                    raise HalideError(f"Cannot tabulate {name} of {self.title}: the reach is negative.", where)
                self.loops[at] = replace(self.loops[at], table_reach=reach)
            case s.Offload(name):
                at = self.position(name, "offload", where)
                self.loops[at] = replace(self.loops[at], offload=directive)
            case s.AllowRaces():
                self.allows_races = True
            case s.Atomic():
                self.atomic = directive

    def _require_unused(self, name: str, freed: tuple[str, ...], where: Location | None) -> None:
        if name not in freed and name in self.names():
            raise HalideError(f"{self.title} already has a loop {name}. Use a new Var for the new loop.", where)

    def _split(self, split: s.Split) -> None:
        where = split.where
        at = self.position(split.old, "split", where)
        old = self.loops[at]
        prefix = f"Cannot split {split.old} of {self.title}"
        if split.inner == split.outer:
            raise HalideError(f"{prefix}: the inner and outer loops are both named {split.inner}.", where)
        for name in (split.inner, split.outer):
            self._require_unused(name, (split.old,), where)
        if split.factor.op is Op.CONST and split.factor.value <= 0:
            raise HalideError(f"{prefix} by {split.factor.value}: the factor must be positive.", where)
        if split.factor.free or split.factor.reads:
            raise HalideError(f"{prefix}: the factor may depend on parameters, but not on Vars or Funcs.", where)
        if problem := self._tail_problem(old, split.tail):
            raise HalideError(f"{prefix} with {split.tail.name}: {problem}. Use TailStrategy.GuardWithIf.", where)
        self.loops[at : at + 1] = [replace(old, name=split.inner, from_inner=True), replace(old, name=split.outer)]
        if split.old == OUTERMOST != split.outer:
            self.loops.append(Loop(OUTERMOST))
        self.steps.append(split)

    def _tail_problem(self, loop: Loop, tail: s.Tail) -> str:
        if loop.rvars and tail not in (s.Tail.Auto, s.Tail.GuardWithIf, s.Tail.Predicate):
            return "it is an RVar, so no point may be added or repeated"
        if self.is_update and tail is s.Tail.ShiftInwards:
            return "that would apply the update twice to some points"
        if self.is_update and loop.from_inner and tail is s.Tail.RoundUp:
            return "it comes from the inner loop of a split, so that would apply the update twice to some points"
        if loop.from_inner and tail is s.Tail.PredicateLoads:
            return "it comes from the inner loop of a split, so that would overwrite finished points"
        return ""

    def _fuse(self, fuse: s.Fuse) -> None:
        inner_at, outer_at = (self.position(name, "fuse", fuse.where) for name in (fuse.inner, fuse.outer))
        if inner_at == outer_at or OUTERMOST in (fuse.inner, fuse.outer):
            raise HalideError(
                f"Cannot fuse {fuse.inner} with {fuse.outer}: name two loops of {self.title}.", fuse.where
            )
        self._require_unused(fuse.fused, (fuse.inner, fuse.outer), fuse.where)
        inner, outer = self.loops[inner_at], self.loops[outer_at]
        rvars, from_inner = inner.rvars | outer.rvars, inner.from_inner or outer.from_inner
        offload = inner.offload or outer.offload
        self.loops[inner_at] = replace(inner, name=fuse.fused, rvars=rvars, from_inner=from_inner, offload=offload)
        del self.loops[outer_at]
        self.steps.append(fuse)


_VERBS = {
    LoopKind.Serial: "serialise",
    LoopKind.Parallel: "parallelise",
    LoopKind.Vectorized: "vectorize",
    LoopKind.Unrolled: "unroll",
}
