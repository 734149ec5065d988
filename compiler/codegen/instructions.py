"""Uses the instructions and table look-ups that a target lists in its Machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import product

from farm.compiler.analysis.lanes import are_consecutive
from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.memory import strides
from farm.compiler.codegen.spelling import element
from farm.compiler.ir import arith
from farm.compiler.ir.arith import unwidened
from farm.compiler.ir.expr import STRICT, Expr, Op, make
from farm.compiler.ir.ranges import ceiling_of
from farm.compiler.ir.types import U64, Type, TypeCode
from farm.compiler.machine import Instruction, Lookup, Machine

Evaluate = Callable[[Expr], Value]


def by_instruction(code: Builder, e: Expr, lanes: int, evaluate: Evaluate) -> Value | None:
    """Computes the node with one of the machine's instructions, or gives None if none is suitable."""
    table = code.machine.instruction_table
    args = next((args for args in _readings(e) if (e.op, e.type, *[arg.type for arg in args]) in table), None)
    if args is None:
        return None
    choices = [each for each in table[e.op, e.type, *[arg.type for arg in args]] if _serves(each, e)]
    if not choices:
        return None
    # The narrowest that covers the vector, or else the widest.
    width = next((each.lanes for each in choices if each.lanes >= lanes), choices[-1].lanes)
    choices = [each for each in choices if each.lanes == width]
    if (allowed := choices[0].last_operand) is not None:
        if args[-1].op is not Op.CONST or args[-1].value not in allowed:
            return None
        args = args[: len(args) - (len(allowed) == 1)]
    # Padding a short vector to many times its length costs more than the instruction saves.
    if e.op is not Op.DOT and 2 * lanes < width:
        return None
    if choices[0].group > 1:
        operands = [vectors.broadcast(code, evaluate(args[0]), lanes)]
        operands += [_grouped(code, args[side::2], lanes, evaluate) for side in (1, 2)]
    else:
        operands = [vectors.broadcast(code, evaluate(arg), lanes) for arg in args]
    # Narrowing from deinterleaved lanes pays only if they are in that order already.
    is_narrowing = e.type.bits < args[0].type.bits
    if is_narrowing:
        is_deinterleaved = vectors.is_reinterleaved(operands[0])
        choices = [each for each in choices if each.deinterleaved == is_deinterleaved] or choices[: e.op is not Op.CAST]
    if not choices or (choices[0].deinterleaved and lanes % width):
        return None
    is_widening = e.op is Op.CAST and not is_narrowing
    if is_widening and not choices[0].deinterleaved and args[0].op is Op.LOAD and not operands[0].sources:
        return None  # it can widen as it loads
    if e.op is Op.CAST and not choices[0].deinterleaved and lanes % width:
        return None
    if choices[0].deinterleaved or choices[0].group > 1:
        result = _applied(code, choices[0], operands)
    else:
        result = vectors.pointwise(code, operands, lambda *ordered: _applied(code, choices[0], ordered))
    if is_widening and choices[0].deinterleaved:
        # A user that wants the lanes in order is better served by LLVM's own extension.
        plain = copy(code.resize(operands[0], result.element, args[0].type.is_signed))
        plain.sources, plain.picks = result.sources, result.picks
        return plain
    return result


def _serves(instruction: Instruction, e: Expr) -> bool:
    if e.op is Op.MATH:
        return instruction.function == e.name and e.value != STRICT
    return not instruction.needs_ceiling or ceiling_of(e.args[0]) < e.type.max


def _readings(e: Expr) -> Iterator[Sequence[Expr]]:
    """Gives its operands, and then, for arithmetic on widened operands, those that they were widened from."""
    yield e.args
    if e.op in (Op.ADD, Op.SUB, Op.MUL) and e.type.is_integer and e.type.bits in (16, 32):
        halves = e.type.narrowed().unsigned(), e.type.narrowed().signed()
        a, b = ([arith.cast(t, x) for t in halves if _is_within(t, x)] for x in map(unwidened, e.args))
        yield from product(a, b)
        yield from product(b, a) if e.op is not Op.SUB else ()


def _is_within(type_: Type, e: Expr) -> bool:
    return (e.type.bits <= type_.bits or not e.free) and arith.fits(e, type_)


def _applied(code: Builder, instruction: Instruction, operands: Sequence[Value]) -> Value:
    kind, width = element(instruction.result), instruction.lanes
    widest = max(type_.bits for type_ in (instruction.result, *instruction.operands))

    def piece(*args: Value) -> Value:
        if instruction.body:
            return code.inlined(instruction.intrinsic, instruction.body, kind, width, *args)
        return code.intrinsic(instruction.intrinsic, kind, width, *args)

    if not instruction.deinterleaved:
        return vectors.in_pieces(code, operands, width, piece)
    args = [vectors.deinterleaved(code, each, width) if each.element == f"i{widest}" else each for each in operands]
    result = vectors.in_pieces(code, args, width, piece)
    return vectors.reinterleaved(code, result, width) if kind == f"i{widest}" else result


def _grouped(code: Builder, factors: Sequence[Expr], lanes: int, evaluate: Evaluate) -> Value:
    """Interleaves the factors of a dot product, before any widening that they all share."""
    type_, narrow, total = factors[0].type, [unwidened(factor) for factor in factors], lanes * len(factors)
    values, word_type = [evaluate(factor) for factor in factors], Type(TypeCode.UINT, type_.bits * len(factors))
    if not any(value.lanes for value in values):
        if are_consecutive(factors):
            word = evaluate(make(Op.LOAD, word_type, factors[0].args, factors[0].name))
        else:
            # LLVM would fill every lane apart if they were joined as a vector.
            kind = element(word_type)
            word = code.resize(values[0], kind, False)
            for at, value in enumerate(values[1:], 1):
                moved = code.binary("shl", code.resize(value, kind, False), Value(str(at * type_.bits), kind))
                word = code.binary("or", word, moved)
        return vectors.bitcast(code, vectors.broadcast(code, word, lanes), element(type_), total)
    if all(each.type is narrow[0].type for each in narrow):
        values = [evaluate(each) for each in narrow]
    mixed = strides.interleave(code, [vectors.broadcast(code, value, lanes) for value in values], total)
    return code.resize(mixed, element(type_), narrow[0].type.is_signed)


def matrix_dot(code: Builder, e: Expr, lanes: int, evaluate: Evaluate) -> Value:
    """Each 16 bytes of one operand hold the two rows, and of the other two columns."""
    total, rows, columns = evaluate(e.args[0]), (e.args[1], e.args[9]), e.args[17:]
    order = 1 if e.ints[0] else -1
    choices = code.machine.instruction_table[e.op, e.type, e.type, *(rows[0].type, columns[0].type)[::order]]
    instruction = [each for each in choices if lanes % each.lanes == 0][-1]
    width = instruction.lanes
    upper, lower = (vectors.broadcast(code, evaluate(make(Op.LOAD, U64, r.args, r.name)), width // 2) for r in rows)
    both = vectors.as_asked(code, (upper, lower), [at // 2 + at % 2 * width // 2 for at in range(width // 2)])

    def piece(own: Value, first: Value, second: Value) -> Value:
        pairs = vectors.as_asked(code, (first, second), [at - at % 2 + e.value + at % 2 * width for at in range(width)])
        operands = [vectors.bitcast(code, each, "i8", 4 * width) for each in (both, pairs)]
        return _applied(code, instruction, [own, *operands[::order]])

    halves = [_joined(code, half, lanes, evaluate) for half in (columns[:4], columns[4:])]
    return vectors.in_pieces(code, [total, *halves], width, piece)


def _joined(code: Builder, factors: Sequence[Expr], lanes: int, evaluate: Evaluate) -> Value:
    """Gives a word for each lane, which holds that lane's byte of each factor."""
    if len(factors) == 1:
        return evaluate(factors[0])
    if are_consecutive(factors):
        mixed = _grouped(code, factors, lanes, evaluate)
    else:
        middle = len(factors) // 2
        halves = [_joined(code, half, lanes, evaluate) for half in (factors[:middle], factors[middle:])]
        mixed = strides.interleave(code, halves, 2 * lanes)
    return vectors.bitcast(code, mixed, f"i{8 * len(factors)}", lanes)


def lookup_for(machine: Machine, element_bytes: int, entries: int, lanes: int, tables: int = 1) -> Lookup | None:
    """Picks the cheapest look-up, if any beats the two instructions a lane that fetching each one takes.

    With several `tables`, cutting them apart and joining the answers costs about as much again.
    """

    def cost(lookup: Lookup) -> int:
        return -(-entries // lookup.entries) * -(-lanes // lookup.lanes) * lookup.cost

    best = min((each for each in machine.lookups if each.element_bytes == element_bytes), key=cost, default=None)
    return best if best and tables**2 * cost(best) <= 2 * lanes else None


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
