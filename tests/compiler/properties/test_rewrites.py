"""Each rewrite keeps the value, wherever the language defines one."""

import numpy as np
import pytest

from farm.compiler.ir import arith
from farm.compiler.ir.expr import Op, make
from farm.compiler.ir.types import BOOL


def keeps_value(expressions, before, after):
    assert after.type is before.type, f"{before} became {after}, of another type"
    (expected, defined), (found, _) = expressions.values(before), expressions.values(after)
    return expressions.require(found == expected, defined, f"{before}\n  ==  {after}") and after is not before


@pytest.mark.parametrize("kind", ["index", "any"])
def test_simplifying_keeps_the_value(expressions, kind):
    changed = 0
    for _ in expressions.rounds(1200):
        e = getattr(expressions, kind)(depth=expressions.rng.randint(1, 4))
        changed += keeps_value(expressions, e, expressions.simplified(e))
    assert changed > 300


def test_comparisons_of_near_copies_keep_their_truth(expressions):
    decided = 0
    for _ in expressions.rounds(800):
        a = expressions.index(3)
        e = make(expressions.rng.choice((Op.LT, Op.LE, Op.EQ, Op.GE)), BOOL, (a, expressions.shifted(a)))
        simplified = expressions.simplified(e)
        keeps_value(expressions, e, simplified)
        decided += simplified.op is Op.CONST
    assert decided > 100


def test_substitution_is_evaluation_at_another_point(expressions):
    tested = 0
    for _ in expressions.rounds(500):
        e, value = (expressions.simplified(expressions.index(depth)) for depth in (3, 2))
        result = arith.substitute(e, "x", value)
        moved, moved_is_defined = expressions.values(value)
        expected, defined = expressions.values(e, x=moved)
        holds = expressions.values(result)[0] == expected
        claim = f"{e} at x = {value}\n  ==  {result}"
        tested += expressions.require(holds, defined & moved_is_defined, claim)
    assert tested > 400


def test_inverting_and_taking_apart_a_condition_keep_its_truth(expressions):
    taken_apart = 0
    for _ in expressions.rounds(400):
        condition = expressions.simplified(expressions.any(BOOL, 4))
        keeps_value(expressions, make(Op.NOT, BOOL, (condition,)), arith.invert(condition))
        parts = arith.conjuncts(condition)
        expected, defined = expressions.values(condition)
        together = np.logical_and.reduce([expressions.values(part)[0] for part in parts])
        expressions.require(together == expected, defined, f"{condition}\n  ==  all of {parts}")
        taken_apart += len(parts) > 1
    assert taken_apart > 5
