"""Data may lie well within limits on which the same operation would overflow. Its interval must hold it even so."""

from itertools import product

import pytest

from farm.compiler.analysis.intervals import Bounder
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Op, const, make
from farm.compiler.ir.types import I32, I64

OPERATIONS = {
    **{Op.ADD: lambda a, b: a + b, Op.SUB: lambda a, b: a - b, Op.MUL: lambda a, b: a * b},
    **{Op.AND: lambda a, b: a & b, Op.OR: lambda a, b: a | b, Op.XOR: lambda a, b: a ^ b},
    Op.DIV: lambda a, b: b and a // abs(b) * (1 if b > 0 else -1),
    Op.MOD: lambda a, b: b and a % abs(b),
    Op.HALVING_ADD: lambda a, b: (a + b) >> 1,
    Op.HALVING_SUB: lambda a, b: (a - b) >> 1,
    Op.ROUNDING_HALVING_ADD: lambda a, b: (a + b + 1) >> 1,
}


@pytest.mark.parametrize("type_", [I32, I64], ids=str)
@pytest.mark.parametrize("op", OPERATIONS, ids=lambda op: op.name)
@pytest.mark.parametrize("are_parameters", [False, True])
def test_the_interval_holds_every_value_that_fits(op, type_, are_parameters):
    least, most = int(type_.min), int(type_.max)
    marks = (least, least + 1, -(most // 2) - 2, -8, -1, 0, 1, 7, most // 2 + 2, most - 1, most)
    spans = [(least, most), (least, 7), (-8, most), (least + 1, most - 1), (0, most), (marks[2], marks[-3])]
    spans += [(-8, 7), (0, 7), (-8, -1), (1, 1), (-1, -1), (-8, -8)]
    checked = 0
    for pair in product(spans, repeat=2):
        given, operands = {}, []
        for name, span in zip("ab", pair, strict=True):
            ends = [const(type_, end) for end in span]
            if are_parameters and name == "a":
                given = {make(Op.PARAM, type_, name=side): end for side, end in zip(("low", "high"), ends, strict=True)}
                ends = list(given)
            # Built as it stands, since the simplifier would drop a limit that is the type's own.
            limited = make(Op.MAX, type_, (make(Op.MIN, type_, (make(Op.CALL, type_, name=name), ends[1])), ends[0]))
            operands.append(ends[0] if ends[0] is ends[1] else limited)
        interval = Bounder({})(arith.rebuild(make(op, type_, tuple(operands)), operands))
        low, high = (end and arith.replacing(given)(end) for end in interval)
        for a, b in product(*[[mark for mark in marks if span[0] <= mark <= span[1]] for span in pair]):
            if least <= (value := OPERATIONS[op](a, b)) <= most:
                assert (low is None or low.value <= value) and (high is None or value <= high.value), (pair, a, b)
                checked += low is not None
    # A sum with an unknown limit may overflow whatever is added, so it alone is given no interval.
    assert checked > 50 or (are_parameters and op in (Op.ADD, Op.SUB))
