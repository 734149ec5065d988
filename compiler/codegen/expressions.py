"""From expressions to values. Whatever depends on the counter of a vectorised loop becomes a vector."""

from __future__ import annotations

from collections.abc import Iterable

from farm.compiler.analysis.lanes import lane_count
from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.instructions import Evaluate, by_instruction, matrix_dot
from farm.compiler.codegen.operations import Operations
from farm.compiler.codegen.spelling import element, literal
from farm.compiler.expand.operations import expand
from farm.compiler.ir import arith
from farm.compiler.ir.constants import identity_of
from farm.compiler.ir.expr import EFFECTS, LIKELY_FALSE, RARELY_FALSE, TALL, Expr, Op, i32
from farm.compiler.ir.linear import split
from farm.compiler.ir.types import I32, Type
from farm.compiler.ir.walk import nodes


class ExprEmitter:
    def __init__(self, code: Builder) -> None:
        self.code, self.operations = code, Operations(code)
        self.lane: Expr | None = None  # the counter of the vectorised loop that we are in
        self.inputs: dict[tuple[Op, str, int], Value] = {}  # scalars, and the fields of buffers
        self.counters: dict[str, Value] = {}  # as wide as a pointer
        self.handlers: dict[Op, Evaluate] = {}  # for what reads memory or has effects
        self._known: dict[Expr, tuple[Value, int]] = {}
        self._wide: dict[Expr, Value] = {}
        # A value that was read before its buffer last changed is out of date.
        self._now = self._all_changed = 0
        self._changed: dict[str, int] = {}

    def changed(self, *buffers: str) -> None:
        self._now += 1
        self._changed.update(dict.fromkeys((*buffers, EFFECTS), self._now))

    def all_changed(self) -> None:
        self._all_changed = self._now = self._now + 1

    def forget(self) -> None:
        self._known.clear()
        self._wide.clear()

    def version(self, buffer: str) -> int:
        return max(self._changed.get(buffer, 0), self._all_changed)

    def assume(self, e: Expr, value: Value) -> None:
        self._known[e] = value, self._now

    def lanes_of(self, e: Expr) -> int:
        return lane_count(self.lane) if self.lane is not None and self.lane.name in e.free else 0

    def spread(self, e: Expr, lanes: int) -> Value:
        return vectors.broadcast(self.code, self.value(e), lanes)

    def value(self, e: Expr) -> Value:
        if (known := self._known.get(e)) is not None and known[0].scope.is_open:
            value, when = known
            is_current = when == self._now or not e.reads or all(self.version(name) <= when for name in e.reads)
            if is_current and value.lanes == self.lanes_of(e):
                return value
        value = self._compute(e)
        if not value.lanes and self.lane is not None:
            # An expansion may have dropped the operand that varied.
            value = vectors.broadcast(self.code, value, self.lanes_of(e))
        self._known[e] = value, self._now
        return value

    def _compute(self, e: Expr) -> Value:
        op, code, lanes = e.op, self.code, self.lanes_of(e)
        if op is Op.CONST:
            return Value(literal(e.type, e.value), element(e.type))
        if op is Op.VAR:
            return vectors.numbers("i32", range(lanes)) if lanes else code.resize(self.counters[e.name], "i32", True)
        if op in self.handlers:
            return self.handlers[op](e)
        if op is Op.STRING:
            return code.convert("ptrtoint", code.string(e.name), "i64")
        if not e.args:
            return self.inputs[op, e.name, e.value]
        if op is Op.SUM:
            return self._sum(e, self.value, "i32")
        if op is Op.SCAN:
            return self._scan(Op(e.value), e.type, self.spread(e.args[0], lanes))
        if op is Op.MATRIX_DOT:
            return matrix_dot(code, e, lanes, self.value)
        if op is Op.SHUFFLE:
            return vectors.shuffle(code, self.spread(e.args[0], lanes), self.spread(e.args[1], lanes), e.ints)
        if lanes and (selected := by_instruction(code, e, lanes, self.value)):
            return selected
        if (expanded := expand(e, code.machine, lanes > 0)) is not None:
            return self.value(expanded)
        if op is Op.SELECT and e.value and (lazy := self._lazily(e, lanes)):
            return lazy
        args = [self.spread(arg, 0 if op is Op.SELECT and at == 0 else lanes) for at, arg in enumerate(e.args)]
        return vectors.pointwise(code, args, lambda *ordered: self.operations.apply(e, ordered))

    def _scan(self, op: Op, type_: Type, vector: Value) -> Value:
        """Doubles the span that each lane has taken in: within 16 bytes, where shifts are cheap, and then beyond."""
        code, totals = self.code, list[Value]()
        width = min(max(code.machine.vector_bytes // type_.bytes, 2), vector.lanes)
        neutral, block = self.spread(identity_of(op, type_), width), min(16 // type_.bytes, width)
        for start in range(0, vector.lanes, width):
            own = vectors.part(code, vector, start, width)
            for span in (1 << step for step in range((block - 1).bit_length())):
                picks = [lane - span if lane % block >= span else width for lane in range(width)]
                own = self.operations.combine(op, type_, own, vectors.as_asked(code, (own, neutral), picks))
            for span in (block << step for step in range((-(-width // block) - 1).bit_length())):
                picks = [lane - lane % block + block - 1 - span if lane >= span else width for lane in range(width)]
                own = self.operations.combine(op, type_, own, vectors.as_asked(code, (own, neutral), picks))
            if totals:
                own = self.operations.combine(
                    op, type_, own, vectors.as_asked(code, (totals[-1],), [width - 1] * width)
                )
            totals.append(own)
        return vectors.part(code, vectors.concatenate(code, totals), 0, vector.lanes)

    def _lazily(self, e: Expr, lanes: int) -> Value | None:
        """Skips a rare arm, or an unlikely one that divides as a wrapped boundary does, unless some lane takes it."""
        code, is_true, test = self.code, e.value != LIKELY_FALSE, e.args[0]
        likely, unlikely = e.args[1:] if is_true else e.args[:0:-1]
        divisions = (each for each in nodes((unlikely,), lambda each: each.free) if each.op in (Op.DIV, Op.MOD))
        if e.value != RARELY_FALSE and (unlikely.reads or all(each.args[1].op is Op.CONST for each in divisions)):
            return None
        is_taken, usual = self.value(arith.invert(test) if is_true else test), self.spread(likely, lanes)
        outlives_arm = e.value == RARELY_FALSE and not (unlikely.free <= test.free and unlikely.reads <= test.reads)
        if is_taken.scope is not code.scope and not is_taken.lanes and not outlives_arm:
            return None  # it is better hoisted whole
        with code.nested() as rarely:
            mixed = code.select(is_taken, self.spread(unlikely, lanes), usual)
        is_needed = vectors.any_lane(code, is_taken) if is_taken.lanes else is_taken
        stem = code.branch(is_needed, rarely.lines, [], rarely=True)
        choices = f"[{mixed.name}, %{stem}.then.end], [{usual.name}, %{stem}.else.end]"
        return code.here(usual.element, lanes, f"phi {usual.type} {choices}")

    def wide(self, e: Expr) -> Value:
        """Computes a scalar index at the width of a pointer, where LLVM can follow its arithmetic."""
        if (known := self._wide.get(e)) is not None and known.scope.is_open:
            return known
        value = self._widen(e)
        if not e.reads:
            self._wide[e] = value
        return value

    def _widen(self, e: Expr) -> Value:
        op, code = e.op, self.code
        if op is Op.CONST:
            return code.size(e.value)
        if op is Op.VAR:
            return self.counters[e.name]
        if e.height > TALL and not e.reads and (known := self._known.get(e)) and known[0].scope.is_open:
            return code.resize(self.value(e), code.size_type, True)
        if op is Op.SUM:
            return self._sum(e, self.wide, code.size_type)
        if op in (Op.ADD, Op.SUB, Op.MUL) or (op in (Op.MIN, Op.MAX) and e.free and not e.reads):
            return self.operations.combine(op, I32, self.wide(e.args[0]), self.wide(e.args[1]))
        if op in (Op.DIV, Op.MOD) and e.free and not e.reads and e.args[1].op is Op.CONST:
            divisor = e.args[1].value
            if divisor > 0 and divisor & (divisor - 1) == 0:
                operation, operand = ("ashr", divisor.bit_length() - 1) if op is Op.DIV else ("and", divisor - 1)
                return code.binary(operation, self.wide(e.args[0]), code.size(operand))
        return code.resize(self.value(e), code.size_type, True)

    def _sum(self, e: Expr, evaluate: Evaluate, type_: str) -> Value:
        terms, constant = split(e)
        parts = self.scaled(terms.items(), evaluate)
        if constant:
            is_narrow = type_ == "i32"
            parts.insert(0, self.value(i32(constant)) if is_narrow else self.code.size(constant))
        return self.total(parts)

    def scaled(self, terms: Iterable[tuple[Expr, int]], evaluate: Evaluate) -> list[Value]:
        """Multiplies out the terms of a sum, and puts first those that change least often."""
        parts = []
        for atom, factor in terms:
            value = evaluate(atom)
            if factor != 1:
                half = 1 << (int(value.element[1:]) - 1)
                wrapped = self.operations.constant_like(value, str((factor + half) % (2 * half) - half))
                value = self.code.binary("mul", value, wrapped)
            parts.append(value)
        return sorted(parts, key=lambda value: (value.lanes, value.scope.depth))

    def total(self, parts: list[Value]) -> Value:
        result = parts[0]
        for value in parts[1:]:
            result = self.code.binary("add", vectors.broadcast(self.code, result, value.lanes), value)
        return result
