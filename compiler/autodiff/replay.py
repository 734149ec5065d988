"""Reverses any update at all, by recording what each step read and then undoing the steps from last to first.

A step of a Func stores to one point. So the state and the record share one dimension of a Func, laid end to end, and
each step of the original becomes a few turns. The pure Vars keep their own dimensions, and stay parallel.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from farm.compiler.analysis.intervals import Bounds, union
from farm.compiler.autodiff.forward import is_read_of
from farm.compiler.autodiff.program import call, flattened, inside_all, picked, unused
from farm.compiler.autodiff.steps import Reversal, Share, Steps
from farm.compiler.ir import arith
from farm.compiler.ir.algorithm import Function, ReductionVar
from farm.compiler.ir.expr import ZERO, Expr, const, i32, var
from farm.compiler.ir.walk import fold

_Place = tuple[Expr, ...]


def replayed(steps: Steps) -> Reversal:
    return _Replay(steps).reversal()


class _Replay:
    def __init__(self, steps: Steps) -> None:
        self._steps, function = steps, steps.function
        self._places = list(dict.fromkeys(read.args for read in steps.own_reads))
        reaches = (
            steps.forward.reach(function.name, p, steps.domain, steps.where) for p in (steps.place, *self._places)
        )
        self._box = reduce(union, reaches)
        self._state = {
            dim: Bounds(span.low, arith.maximum(*span))
            for dim, span in enumerate(self._box)
            if function.args[dim] not in steps.pure
        }
        self._size = flattened([ZERO] * len(self._state), self._state.values())[1]
        self._count = flattened([ZERO] * len(steps.rvars), steps.rvars.values())[1]
        self._cell, self._turn = (var(unused(name, [*function.args, *steps.rvars])) for name in ("cell", "turn"))

    def reversal(self) -> Reversal:
        steps, function = self._steps, self._steps.function
        elements, seen = steps.forward.active_elements(function), self._recorded()
        undone = self._new(f"d_{function.name}_undone", [steps.adjoint_at(at, self._point()) for at in elements])
        slot = self._slot(steps.number, 1)
        seeds = {at: self._read(undone, slot, element) for element, at in enumerate(elements)}
        shares, returned = [], dict[_Place, dict[int, Expr]]()
        for read, adjoint in steps.pulled_back(seeds).items():
            adjoint = adjoint._replace(core=fold(adjoint.core, arith.with_operands, seen))
            place = tuple(fold(arg, arith.with_operands, seen) for arg in read.args)
            if is_read_of(function.name, read):
                terms = returned.setdefault(place, {})
                terms[read.value] = adjoint.value
            else:
                shares.append(Share(arith.with_operands(read, place), adjoint, frozenset()))

        # The turns: move the stored point's adjoint to the step's slot, clear it, and add to each point that was read.
        stored = self._index([fold(arg, arith.with_operands, seen) for arg in steps.place])
        cells, values = [slot, stored, *map(self._index, returned)], []
        for element, at in enumerate(elements):
            zero = const(undone.types[element], 0)
            sums = [
                arith.add(self._read(undone, cell, element), terms.get(at, zero))
                for cell, terms in zip(cells[2:], returned.values(), strict=True)
            ]
            values.append([self._read(undone, stored, element), zero, *sums])
        backwards = {name: arith.sub(arith.add(*span), var(name)) for name, span in steps.rvars.items()}
        self._take_turns(undone, cells, values, arith.Substitution(backwards))

        here = [var(arg) for arg in function.args]
        is_state = inside_all({function.args[dim]: span for dim, span in self._state.items()})
        before = {
            at: arith.select(is_state, self._read(undone, self._index(here), element), steps.adjoint_at(at, here))
            for element, at in enumerate(elements)
        }
        box = union(steps.box, self._box)
        return Reversal(shares, {at: steps.flow_on(box, value, ()) for at, value in before.items()})

    def _recorded(self) -> dict[Expr, Expr]:
        """Repeats the update, copying each point that a step reads to a slot. Gives what stands for each read."""
        steps, function, count = self._steps, self._steps.function, len(self._places)
        elements = range(len(function.types))
        initial = [steps.forward.after(steps.index - 1, call(function, self._point(), at)) for at in elements]
        record = self._new(f"{function.name}_record", initial)
        slots = [self._slot(arith.add(arith.mul(steps.number, count), at), count) for at in range(count)]
        current = arith.Rewrite(
            lambda e: self._read(record, self._index(e.args), e.value) if is_read_of(function.name, e) else e
        )
        values = [
            [*(current(call(function, p, at)) for p in self._places), current(steps.values[at])] for at in elements
        ]
        self._take_turns(record, [*slots, self._index(list(map(current, steps.place)))], values, arith.Substitution({}))
        return {e: self._read(record, slots[self._places.index(e.args)], e.value) for e in steps.own_reads}

    def _new(self, name: str, values: Sequence[Expr]) -> Function:
        return self._steps.forward.program.define(name, [*self._steps.pure, self._cell.name], values, self._steps.where)

    def _read(self, function: Function, cell: Expr, element: int) -> Expr:
        return call(function, [*map(var, self._steps.pure), cell], element)

    def _take_turns(
        self, function: Function, cells: Sequence[Expr], values: Sequence[Sequence[Expr]], order: arith.Substitution
    ) -> None:
        """`values` has, for each element, what each turn stores in its cell."""
        steps = self._steps
        rvars = [ReductionVar(self._turn.name, ZERO, i32(len(cells))), *steps.function.stages[steps.index].rvars]
        place = [*map(var, steps.pure), order(picked(self._turn, cells))]
        steps.forward.program.update(function, place, [order(picked(self._turn, each)) for each in values], rvars)

    def _index(self, place: Sequence[Expr]) -> Expr:
        number = flattened([place[dim] for dim in self._state], self._state.values())[0]
        return arith.clamp(number, 0, arith.sub(self._size, 1))

    def _slot(self, number: Expr, per_step: int) -> Expr:
        return arith.add(self._size, arith.clamp(number, 0, arith.sub(arith.mul(self._count, per_step), 1)))

    def _point(self) -> list[Expr]:
        """Gives the point of the Func that a cell stands for."""
        place, rest = [var(arg) for arg in self._steps.function.args], self._cell
        for dim, span in self._state.items():
            place[dim], rest = arith.add(span.low, arith.mod(rest, span.extent)), arith.div(rest, span.extent)
        return place
