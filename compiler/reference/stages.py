"""One definition of a Func: which of its points may be computed together, and how their values are stored."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from farm.compiler.ir.algorithm import Definition, Function
from farm.compiler.ir.expr import TRUE, Expr, Op
from farm.compiler.ir.types import BF16
from farm.compiler.reference.boxes import Box, BoxData, blocks, volume
from farm.compiler.reference.conversions import Values
from farm.compiler.reference.effort import effort_of
from farm.compiler.reference.expressions import Arguments, ExprTape, both

# `ufunc.at` applies its operands one at a time and in order, so even float sums round as the loop would.
_ACCUMULATORS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
}

_SCATTER_EFFORT = 6
_WIDE_BLOCK = 128  # points, from which a call of NumPy for each step of a reduction is quicker than a scatter


def accumulated_terms(func: str, definition: Definition) -> list[Expr] | None:
    """Gives each element's `e`, if all are updated as `f[args] = f[args] OP e` and nothing else reads `f`."""

    def term_of(element: int, value: Expr) -> Expr | None:
        logical = value.op in (Op.AND, Op.OR, Op.XOR)
        if value.op not in _ACCUMULATORS or value.type is BF16 or (value.type.is_bool and not logical):
            return None
        for old, term in (value.args,) if value.op is Op.SUB else (value.args, value.args[::-1]):
            is_own = old.op is Op.CALL and (old.name, old.args, old.value) == (func, definition.args, element)
            if is_own and func not in term.reads:
                return term
        return None

    terms = [term for element, value in enumerate(definition.values) if (term := term_of(element, value))]
    is_apart = all(func not in e.reads for e in (*definition.args, definition.predicate))
    return terms if is_apart and len(terms) == len(definition.values) else None


class StageRunner:
    def __init__(self, function: Function, index: int, arguments: Arguments) -> None:
        definition = function.stages[index]
        self.func = function.name
        self.args = definition.args
        self.pure = [
            (name, dimension)
            for dimension, (name, arg) in enumerate(zip(function.args, self.args, strict=True))
            if arg.op is Op.VAR and arg.name == name
        ]
        self.rvars = []
        for rvar in definition.rvars:
            start, extent = map(int, ExprTape((rvar.min, rvar.extent)).values(arguments, {}))
            self.rvars.append((rvar.name, range(start, start + extent)))
        self.predicate = None if definition.predicate is TRUE else ExprTape((definition.predicate,))

        terms = accumulated_terms(self.func, definition)
        accumulates, values = terms is not None, terms or definition.values
        self.accumulations = definition.values if accumulates else ()
        self.accumulators = [_ACCUMULATORS[value.op] for value in definition.values] if accumulates else None
        self.tape = ExprTape((*self.args, *values))
        self.float_sums = [
            element
            for element, value in enumerate(definition.values)
            if accumulates and value.type.is_float and value.op in (Op.ADD, Op.SUB)
        ]
        self._fills_blocks = len(self.pure) == len(self.args) > 0 and not self.rvars and not self.tape.has_undef
        self._reduces_in_place = accumulates and len(self.pure) == len(self.args)

        everything = self.tape.order + (self.predicate.order if self.predicate else [])
        self.calls = [e for e in dict.fromkeys(everything) if e.op is Op.CALL and e.name not in arguments.buffers]
        own = [call for call in self.calls if call.name == self.func]
        # An RVar that names the same slice in the store and in each read of this Func carries nothing between steps.
        sliced = {
            arg.name for d, arg in enumerate(self.args) if arg.op is Op.VAR and all(c.args[d] is arg for c in own)
        }
        self.serial = [name for name, _ in self.rvars if own and name not in sliced]

    def reads_own_point(self, e: Expr) -> bool:
        return e.op is Op.CALL and e.name == self.func and e.args == self.args

    def domain(self, box: Box) -> list[tuple[str, range]]:
        """Gives the range of each variable, innermost first, when `box` is needed after this stage."""
        return [(name, box[dimension]) for name, dimension in self.pure] + self.rvars

    def effort(self, box: Box) -> int:
        """Gives the cost of the stage, when `box` is needed after it."""
        extents = {name: len(side) for name, side in self.domain(box)}
        steps = math.prod(extents[name] for name in self.serial)
        stores = math.prod(extents.values()) * (1 if self._fills_blocks else _SCATTER_EFFORT)
        return stores + sum(effort_of(tape, extents, steps) for tape in (self.tape, self.predicate) if tape)

    def steps(self, box: Box) -> Iterator[dict[str, Values]]:
        """Gives the values of the variables, for each group of points that can be computed at once."""
        domain = self.domain(box)
        serial = [(name, side) for name, side in reversed(domain) if name in self.serial]
        for block in blocks([(name, side) for name, side in domain if name not in self.serial]):
            for point in itertools.product(*(side for _, side in serial)):
                yield block | {name: np.int32(at) for (name, _), at in zip(serial, point, strict=True)}

    def store(
        self,
        grid: BoxData,
        variables: dict[str, Values],
        results: Sequence[Values],
        defined: Sequence[Values | None],
        mask: Values | None,
    ) -> None:
        """Stores what `tape` gave. A point outside the grid is dropped, since nothing reads it."""
        rank = len(self.args)
        if self._fills_blocks and mask is None and not self.accumulators:
            block = tuple(range(int(along.flat[0]), int(along.flat[-1]) + 1) for along in results[:rank])
            for element, values in enumerate(results[rank:]):
                grid.window(element, block)[...] = values
            return
        if self._reduces_in_place and all(where is None for where in (mask, *defined)):
            shape = np.broadcast_shapes(*(variable.shape for variable in variables.values()))
            block = tuple(range(int(along.flat[0]), int(along.flat[-1]) + 1) for along in results[:rank])
            if volume(block) >= _WIDE_BLOCK:
                for element, (combine, terms) in enumerate(zip(self.accumulators or (), results[rank:], strict=True)):
                    totals = grid.window(element, block)
                    dense = totals.copy()
                    for step in np.broadcast_to(terms, shape).reshape(-1, *totals.shape):
                        combine(dense, step, out=dense)
                    totals[...] = dense
                return
        offsets, stride = np.intp(0), 1
        for along, side, where in zip(results[:rank], grid.box, defined[:rank], strict=True):
            inside = (along >= side.start) & (along < side.stop)
            mask = both(both(mask, where), None if inside.all() else inside)
            offsets = offsets + (along.astype(np.intp) - side.start) * stride
            stride *= len(side)
        shape = np.broadcast_shapes(*(variable.shape for variable in variables.values()))
        for element, (values, where) in enumerate(zip(results[rank:], defined[rank:], strict=True)):
            places, values = _flattened(offsets, shape), _flattened(values, shape)
            if (keep := both(mask, where)) is not None:
                keep = _flattened(keep, shape)
                places, values = places[keep], values[keep]
            target = grid.arrays[element].reshape(-1)
            if self.accumulators:
                self.accumulators[element].at(target, places, values)
            else:
                target[places] = values  # of several values for one place, the last stays


def _flattened(values: Values, shape: tuple[int, ...]) -> Values:
    return (values if values.shape == shape else np.broadcast_to(values, shape)).reshape(-1)
