"""Use the instructions and table look-ups that a target lists in its Machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.spelling import element
from farm.compiler.ir.expr import Expr, Op, make
from farm.compiler.ir.types import Type, TypeCode
from farm.compiler.lower.fixed_point import are_consecutive, core
from farm.compiler.machine import Instruction, Lookup, Machine

Evaluate = Callable[[Expr], Value]


def instruction_for(machine: Machine, e: Expr, lanes: int) -> Instruction | None:
    """The narrowest that covers the vector, or else the widest."""
    choices = machine.instruction_table.get((e.op, e.type, *[arg.type for arg in e.args]))
    if not choices:
        return None
    chosen = next((each for each in choices if each.lanes >= lanes), choices[-1])
    last = e.args[-1]
    if chosen.last_operand is not None and (last.op is not Op.CONST or last.value != chosen.last_operand):
        return None
    # Padding a short vector to many times its length costs more than the instruction saves.
    return chosen if e.op is Op.DOT or 2 * lanes >= chosen.lanes else None


def use_instruction(code: Builder, instruction: Instruction, e: Expr, lanes: int, evaluate: Evaluate) -> Value:
    if e.op is Op.DOT:
        operands = [vectors.broadcast(code, evaluate(e.args[0]), lanes)]
        operands += [_grouped(code, e.args[side::2], lanes, evaluate) for side in (1, 2)]
    else:
        args = e.args if instruction.last_operand is None else e.args[:-1]
        operands = [vectors.broadcast(code, evaluate(arg), lanes) for arg in args]

    def piece(*args: Value) -> Value:
        if instruction.body:
            return code.inlined(instruction.intrinsic, instruction.body, element(e.type), instruction.lanes, *args)
        return code.intrinsic(instruction.intrinsic, element(e.type), instruction.lanes, *args)

    return vectors.in_pieces(code, operands, instruction.lanes, piece)


def _grouped(code: Builder, factors: Sequence[Expr], lanes: int, evaluate: Evaluate) -> Value:
    """Interleaved, before any widening that they all share."""
    type_, narrow, total = factors[0].type, [core(factor) for factor in factors], lanes * len(factors)
    values, word_type = [evaluate(factor) for factor in factors], Type(TypeCode.UINT, type_.bits * len(factors))
    if not any(value.lanes for value in values):
        if are_consecutive(factors):
            word = evaluate(make(Op.LOAD, word_type, factors[0].args, factors[0].name))
        else:
            word = vectors.bitcast(code, vectors.assemble(code, values), element(word_type), 0)
        return vectors.bitcast(code, vectors.broadcast(code, word, lanes), element(type_), total)
    if all(each.type is narrow[0].type for each in narrow):
        values = [evaluate(each) for each in narrow]
    mixed = vectors.interleave(code, [vectors.broadcast(code, value, lanes) for value in values], total)
    return code.resize(mixed, element(type_), narrow[0].type.is_signed)


def lookup_for(machine: Machine, element_bytes: int, entries: int, lanes: int) -> Lookup | None:
    """The cheapest, if any beats the two instructions a lane that fetching each one takes."""

    def cost(lookup: Lookup) -> int:
        return -(-entries // lookup.entries) * -(-lanes // lookup.lanes) * lookup.cost

    best = min((each for each in machine.lookups if each.element_bytes == element_bytes), key=cost, default=None)
    return best if best and cost(best) <= 2 * lanes else None


def look_up(code: Builder, lookup: Lookup, tables: Sequence[Value], numbers: Value) -> Value:
    """`tables` are consecutive parts of one table. The higher bits of a number choose between their answers."""
    kind = f"i{8 * lookup.element_bytes}"
    name = f"lookup.{kind}.{lookup.entries}.{lookup.lanes}"

    def piece(at: Value) -> Value:
        low = code.resize(at, kind, False)
        answers = [code.inlined(name, lookup.body, kind, lookup.lanes, table, low) for table in tables]
        bit = lookup.entries
        while len(answers) > 1:
            deciding = low if bit < 1 << 8 * lookup.element_bytes else at
            mask = vectors.broadcast(code, Value(str(bit), deciding.element), at.lanes)
            is_odd = code.binary("icmp eq", code.binary("and", deciding, mask), mask)
            pairs = [answers[first : first + 2] for first in range(0, len(answers), 2)]
            answers, bit = [code.select(is_odd, pair[1], pair[0]) if pair[1:] else pair[0] for pair in pairs], 2 * bit
        return answers[0]

    return vectors.in_pieces(code, [numbers], lookup.lanes, piece)
