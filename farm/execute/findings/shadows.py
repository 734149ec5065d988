"""Rewrites an algorithm so that each value carries the key of the earliest event that it owes something to.

    f[x] = (a[x] + b[x]) // 3   ->   f[x] = ((a[x] + b[x]) // 3, the key of the sum's wrap at x, or 0)

An event is *pending* while later arithmetic could still cancel it, which a float64 copy of the true value shows. It
becomes a *fault* where the lost bits are needed. Keys follow only the arm that a select takes, so what arrives at an
output is what matters there. They come from probes, which `probes.Probes` answers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from farm.compiler.ir.algorithm import Algorithm, BufferParam, Definition, Function, Output
from farm.compiler.ir.expr import TRUE, ZERO, Expr, Op, const, i32, make, var
from farm.compiler.ir.types import BOOL, F64, I32
from farm.compiler.ir.walk import fold
from farm.compiler.reference.operations import TRANSPARENT
from farm.compiler.reference.stages import accumulated_terms
from farm.execute.findings.events import RING, half_turn, is_narrowing, is_number, is_undefined
from farm.execute.findings.intent import Intent, field_of
from farm.execute.findings.probes import VISIBLE, Site, event_probe, use_probe

_ORDERING = (Op.MIN, Op.MAX, Op.LT, Op.LE, Op.GT, Op.GE, Op.SATURATING_CAST)


class _Shadow(NamedTuple):
    """None stands for a key of 0, and for an exact value that is the value itself."""

    fault: Expr | None = None
    pending: Expr | None = None
    exact: Expr | None = None


class _Slots(NamedTuple):
    """The elements of a Func that hold the shadow of one of its own."""

    fault: int | None = None
    pending: int | None = None  # and the exact value is the next


class ShadowedAlgorithm:
    """`suspects` are the operations to watch. `keys` lists for each output the elements that hold faults."""

    def __init__(self, original: Algorithm, suspects: Collection[Expr], intent: Intent) -> None:
        self._suspects, self._intent = suspects, intent
        self._slots: dict[tuple[str, int], _Slots] = {}
        self.sites: list[Site] = []
        functions = {function.name: self._function(function) for function in original.functions}
        outputs = []
        self.keys: list[list[_Slots]] = []
        for output in original.outputs:
            types, count = functions[output.func].types, len(output.buffers)
            more = [BufferParam(f"{output.func}#{at}", types[at], output.buffers[0].dims) for at in range(len(types))]
            outputs.append(Output(output.func, (*output.buffers, *more[count:])))
            self.keys.append([self._slots.get((output.func, at), _Slots()) for at in range(count)])
        self.algorithm = replace(original, functions=tuple(functions.values()), outputs=tuple(outputs))

    def _function(self, function: Function) -> Function:
        """An update reads its own Func's shadows, so this repeats until the Func has all that its stages store."""
        types, first_site = list(function.types), len(self.sites)
        while True:
            del self.sites[first_site:]
            stages = [stage for at in range(len(function.stages)) for stage in self._stages(function, at)]
            count = len(types)
            for element in range(len(function.types)):
                slots = self._slots.get((function.name, element), _Slots())
                if slots.fault is None and any(shadows[element].fault for _, shadows in stages):
                    slots, types = slots._replace(fault=len(types)), [*types, I32]
                if slots.pending is None and any(shadows[element].pending for _, shadows in stages):
                    slots, types = slots._replace(pending=len(types)), [*types, I32, F64]
                self._slots[function.name, element] = slots
            if len(types) == count:
                break
        definitions = []
        for definition, shadows in stages:
            more: dict[int, Expr] = {}
            for element, (value, shadow) in enumerate(zip(definition.values, shadows, strict=True)):
                fault, pending = self._slots[function.name, element]
                if fault is not None:
                    more[fault] = shadow.fault or ZERO
                if pending is not None:
                    more[pending], more[pending + 1] = shadow.pending or ZERO, _exact(value, shadow)
            definitions.append(replace(definition, values=(*definition.values, *(more[at] for at in sorted(more)))))
        return replace(function, types=tuple(types), stages=tuple(definitions))

    def _stages(self, function: Function, index: int) -> list[tuple[Definition, list[_Shadow]]]:
        definition, memo = function.stages[index], dict[Expr, _Shadow]()

        def probe(e: Expr, operands: Sequence[Expr], at: Sequence[Expr], is_total: bool = False) -> Expr | None:
            if e not in self._suspects or (is_number(e.type) and not is_undefined(e) and self._intent.is_meant(e)):
                return None
            self.sites.append(Site(function.name, index, e, is_total))
            return event_probe(len(self.sites) - 1, operands, at)

        def combine(e: Expr, below: list[_Shadow]) -> _Shadow:
            key = probe(e, (e, *e.args), definition.args)
            if (field := field_of(e)) and memo[field[0]].pending and not self._intent.is_meant(e):
                return _through_a_shift(e, memo[field[0]], field[1], key)
            return self._node(e, below, key)

        def shadow_of(root: Expr) -> _Shadow:
            return fold(root, combine, memo)

        placing = _earliest(shadow_of(e).fault for e in (*definition.args, definition.predicate))
        choosing = self._choosing(function, definition, shadow_of(definition.predicate).fault)
        if (terms := accumulated_terms(function.name, definition)) is None:
            shadows = [_settled(value, shadow_of(value)) for value in definition.values]
            placed = [each._replace(fault=_earliest((each.fault, placing))) for each in shadows]
            return [*choosing, (definition, placed)]

        # The shadows accumulate too, or the evaluator would take one term at a time. A further stage judges the totals.
        point = tuple(map(var, function.args))
        totals = tuple(make(Op.CALL, type_, point, function.name, at) for at, type_ in enumerate(function.types))
        during, after = [], []
        for at, (e, term, total) in enumerate(zip(definition.values, terms, totals, strict=True)):
            (added,) = self._received(e, [term], [shadow_of(term)])
            before = self._stored(make(Op.CALL, e.type, definition.args, function.name, at))
            fault, now = _earliest((added.fault, placing)), self._stored(total)
            key = probe(e, (total, _exact(total, now)), point, is_total=True) if e.op in RING else None
            exact = before.exact and make(e.op if e.op in RING else Op.ADD, F64, (before.exact, _exact(term, added)))
            pending = _accumulated(before.pending, added.pending or (key and ZERO))
            during.append(_Shadow(_accumulated(before.fault, fault), pending, exact))
            after.append(self._judged(e, total, now, key))
        return [*choosing, (definition, during), (Definition(point, totals), after)]

    def _choosing(
        self, function: Function, definition: Definition, fault: Expr | None
    ) -> list[tuple[Definition, list[_Shadow]]]:
        """A fault in a `where` may leave a point out, so a stage with no `where` stores it and changes no value.

        It is not for a scatter, whose `where` may be what keeps it in bounds.
        """
        if (
            not fault
            or definition.args != tuple(map(var, function.args))
            or function.name in definition.predicate.reads
        ):
            return []
        olds = [make(Op.CALL, type_, definition.args, function.name, at) for at, type_ in enumerate(function.types)]
        shadows = [
            _Shadow(
                _accumulated(old.fault, fault), _accumulated(old.pending, None), old.exact and _unchanged(old.exact)
            )
            for old in map(self._stored, olds)
        ]
        return [(replace(definition, values=tuple(map(_unchanged, olds)), predicate=TRUE), shadows)]

    def _judged(self, e: Expr, total: Expr, now: _Shadow, key: Expr | None) -> _Shadow:
        if e.type.is_float:
            return _Shadow(now.fault, _while_not_finite(total, _first(now.pending, key)))
        if is_undefined(e):
            return _Shadow(_earliest((now.fault, key)))
        if e.op not in RING or self._intent.is_meant(e):
            return _Shadow(now.fault)
        return _while_off(total, now._replace(pending=_first(now.pending, key)))

    def _stored(self, call: Expr) -> _Shadow:
        fault, pending = self._slots.get((call.name, call.value), _Slots())
        return _Shadow(
            None if fault is None else make(Op.CALL, I32, call.args, call.name, fault),
            None if pending is None else make(Op.CALL, I32, call.args, call.name, pending),
            None if pending is None else make(Op.CALL, F64, call.args, call.name, pending + 1),
        )

    def _node(self, e: Expr, below: list[_Shadow], key: Expr | None) -> _Shadow:
        if e.op in TRANSPARENT or e.op is Op.REQUIRE:
            return below[0]
        if e.op is Op.SELECT:
            return _selected(e, *below)
        below = self._received(e, e.args, below)
        fault, pending = _faults(e, below), _earliest(each.pending for each in below)
        if e.op is Op.CALL:
            stored = self._stored(e)
            return stored._replace(fault=_earliest((stored.fault, fault)))
        if e.type.is_float:
            return _Shadow(fault, _while_not_finite(e, _first(pending, key)))
        if is_undefined(e) or (e.op is Op.CAST and e.args[0].type.is_float):
            return _Shadow(_earliest((fault, key)))
        if not (pending or key):
            return _Shadow(fault)
        exact, *others = map(_exact, e.args, below)
        if e.op is Op.SHL:
            exact = make(Op.MUL, F64, (exact, make(Op.MATH, F64, (const(F64, 2), _wide(e.args[1])), "pow")))
        elif e.op is not Op.CAST:
            exact = make(e.op, F64, (exact, *others))
        return _while_off(
            e, _Shadow(fault, _earliest((pending, key)) if is_narrowing(e) else _first(pending, key), exact)
        )

    def _received(self, e: Expr, operands: Sequence[Expr], shadows: Sequence[_Shadow]) -> list[_Shadow]:
        """Decides what an operation does with each operand's pending event: passes it on, needs it or drops it."""
        results = []
        for operand, (fault, pending, exact) in zip(operands, shadows, strict=True):
            if pending and operand.type.is_float:
                if e.op in _ORDERING:  # the result is open for a NaN, but an infinity is just a large number
                    fault = _earliest((fault, _select(make(Op.MATH, BOOL, (operand,), "is_nan"), pending, None)))
                elif e.op is Op.CAST and not e.type.is_float:
                    fault = _earliest((fault, pending))
                pending = pending if e.type.is_float else None
            elif pending and (use := self._intent.use_of(e, operand)):
                fault, pending = _earliest((fault, use_probe(use, pending))), None
            elif pending and (is_undefined(e) or e.op is Op.CALL):
                fault, pending = _earliest((fault, _visible(pending))), None
            elif e.op not in (*RING, Op.SHL, Op.CAST) or not is_number(e.type) or self._intent.is_meant(e):
                pending = None
            results.append(_Shadow(fault, pending, exact if pending and is_number(operand.type) else None))
        return results


def _settled(value: Expr, shadow: _Shadow) -> _Shadow:
    """A Func holds nothing pending in a type whose sums must not wrap, or their totals would be blamed for it."""
    if shadow.pending and value.type.is_signed and value.type.bits >= 32:
        return _Shadow(_earliest((shadow.fault, _visible(shadow.pending))))
    return shadow._replace(exact=None) if value.type.is_float else shadow


def _through_a_shift(e: Expr, whole: _Shadow, amount: int, key: Expr | None) -> _Shadow:
    """`u8(sum >> 8)` is right even if an int16 sum has wrapped, so long as the true result fits."""
    assert whole.pending and whole.exact
    exact = make(Op.MATH, F64, (make(Op.MUL, F64, (whole.exact, const(F64, 2.0**-amount))),), "floor")
    wrong = _while_off(e, _Shadow(None, use_probe("a division", whole.pending), exact)).pending
    own = _select(make(Op.EQ, BOOL, (whole.pending, ZERO)), key, None)
    return _while_off(e, _Shadow(_earliest((whole.fault, wrong)), own, exact))


def _selected(e: Expr, condition: _Shadow, a: _Shadow, b: _Shadow) -> _Shadow:
    chosen, if_true, if_false = e.args
    pending = _select(chosen, a.pending, b.pending)
    exact = make(Op.SELECT, F64, (chosen, _exact(if_true, a), _exact(if_false, b))) if pending else None
    return _Shadow(_earliest((condition.fault, _select(chosen, a.fault, b.fault))), pending, exact)


def _faults(e: Expr, below: Sequence[_Shadow]) -> Expr | None:
    """A sound zero in a product or a mask makes the other operand unimportant, as does a truth in an `or`."""
    faults = [each.fault for each in below]
    if e.op in (Op.MUL, Op.AND) or (e.op is Op.OR and e.type.is_bool):
        for at, other in enumerate(e.args[::-1]):
            decides = make(Op.EQ, BOOL, (other, const(other.type, e.op is Op.OR)))
            if own := below[1 - at].fault:
                decides = make(Op.AND, BOOL, (decides, make(Op.EQ, BOOL, (own, ZERO))))
            faults[at] = faults[at] if other.op is Op.CONST and other.value > 1 else _select(decides, None, faults[at])
    return _earliest(faults)


def _while_off(value: Expr, shadow: _Shadow) -> _Shadow:
    if not (shadow.pending and shadow.exact):
        return _Shadow(shadow.fault)
    distance = make(Op.ABSD, F64, (shadow.exact, _wide(value)))
    is_off = make(Op.GE, BOOL, (distance, const(F64, half_turn(value.type))))
    return shadow._replace(pending=_select(is_off, shadow.pending, None))


def _while_not_finite(value: Expr, key: Expr | None) -> Expr | None:
    return _select(make(Op.MATH, BOOL, (value,), "is_finite"), None, key)


def _visible(key: Expr) -> Expr | None:
    return _select(make(Op.GE, BOOL, (key, i32(VISIBLE))), key, None)


def _accumulated(before: Expr | None, key: Expr | None) -> Expr | None:
    return make(Op.MAX, I32, (before, key or ZERO)) if before else key


def _unchanged(old: Expr) -> Expr:
    """Gives the same value, in the form of an accumulation."""
    return make(Op.AND if old.type.is_bool else Op.MUL, old.type, (old, const(old.type, 1)))


def _earliest(keys: Iterable[Expr | None]) -> Expr | None:
    known = list(dict.fromkeys(filter(None, keys)))
    return reduce(lambda a, b: make(Op.MAX, I32, (a, b)), known) if known else None


def _first(cause: Expr | None, effect: Expr | None) -> Expr | None:
    """What goes wrong with a value that was wrong already is not news."""
    return _select(make(Op.NE, BOOL, (cause, ZERO)), cause, effect) if cause and effect else cause or effect


def _select(condition: Expr, a: Expr | None, b: Expr | None) -> Expr | None:
    return make(Op.SELECT, I32, (condition, a or ZERO, b or ZERO)) if a or b else None


def _wide(value: Expr) -> Expr:
    return make(Op.CAST, F64, (value,))


def _exact(value: Expr, shadow: _Shadow) -> Expr:
    return shadow.exact or _wide(value)
