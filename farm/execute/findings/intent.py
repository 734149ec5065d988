"""Recognises code that wraps or drops bits on purpose, from its form alone."""

from __future__ import annotations

from farm.compiler.ir.algorithm import Algorithm
from farm.compiler.ir.expr import COMPARISONS, Expr, Op
from farm.compiler.ir.walk import nodes
from farm.execute.findings.events import is_narrowing, is_number

_DIVIDING = (
    *(Op.DIV, Op.DIV_TO_ZERO, Op.SHR, Op.ROUNDING_SHIFT_RIGHT, Op.LERP, Op.MUL_SHIFT_RIGHT),
    *(Op.ROUNDING_MUL_SHIFT_RIGHT, Op.HALVING_ADD, Op.HALVING_SUB, Op.ROUNDING_HALVING_ADD),
)
_COMPARING = (*COMPARISONS, Op.MIN, Op.MAX, Op.ABS, Op.ABSD, Op.SATURATING_ADD, Op.SATURATING_SUB, Op.SATURATING_CAST)
_HASH_BITS = 32


class Intent:
    def __init__(self, algorithm: Algorithm) -> None:
        self._hashes: set[Expr] = set()
        self._shifts: set[tuple[Op, Expr, int]] = set()  # each value that is shifted by a constant
        self._mixed: set[Expr] = set()  # the operands of an exclusive or
        hashed_funcs: set[tuple[str, int]] = set()
        for function in algorithm.functions:
            found = list(nodes(function.exprs()))
            self._shifts.update(shift for e in found if (shift := _shift_of(e)))
            self._mixed.update(arg for e in found if e.op is Op.XOR for arg in e.args)
            for _ in function.stages:  # an update may make a hash of what its Func's other stages read
                for e in found:
                    if (e.name, e.value) in hashed_funcs if e.op is Op.CALL else self._scrambles(e, function.name):
                        self._hashes.add(e)
                values = ((at, e) for stage in function.stages for at, e in enumerate(stage.values))
                hashed_funcs.update((function.name, at) for at, e in values if e in self._hashes)

    def _scrambles(self, e: Expr, func: str) -> bool:
        if not is_number(e.type) or is_narrowing(e) or _is_bounded(e):
            return False
        if (e.op is Op.XOR and e.type.bits >= _HASH_BITS) or any(arg in self._hashes for arg in e.args):
            return True
        if e.op not in (Op.MUL, Op.SHL) or e.type.is_signed or e.type.bits < _HASH_BITS:
            return False
        a, b = e.args[::-1] if e.args[0].op is Op.CONST and e.op is Op.MUL else e.args
        if b.op is not Op.CONST:
            return False
        # An odd one of under 20 bits in 32 is more likely a gain with 16 bits of fraction.
        is_large = e.op is Op.MUL and b.value >= 1 << (e.type.bits * 5 // 8 if b.value % 2 else e.type.bits - 8)
        return func in a.reads or (is_large and b.value.bit_count() > 2)

    def is_meant(self, e: Expr) -> bool:
        """Whether an integer operation is part of a hash, or takes one byte or word of a value that is split up."""
        if e in self._hashes or any(arg in self._hashes or arg.op is Op.XOR for arg in e.args):
            return True
        if not is_narrowing(e) or (whole := e.args[0]).type.is_float:
            return False
        if whole.op is Op.SHR:
            # One byte for each channel; or `extract_bits`, which alone makes such a constant signed.
            amount = whole.args[1]
            if (amount.free and not amount.reads) or (amount.op is Op.CONST and amount.type.is_signed):
                return True
        shift = _shift_of(whole)
        source, low = shift[1:] if shift and shift[0] is Op.SHR else (whole, 0)
        return (Op.SHR, source, low + e.type.bits) in self._shifts

    def use_of(self, e: Expr, operand: Expr) -> str | None:
        """Says what an operation is, if it needs the high bits that a wrapped integer has lost."""
        if e.op is Op.SHR:
            rotation = (shift := _shift_of(e)) and (Op.SHL, operand, e.type.bits - shift[2]) in self._shifts
            if e in self._mixed or operand.op is Op.SHL or rotation:
                return None
        if e.op in (Op.MOD, Op.MOD_TO_ZERO):
            is_mask = e.args[1].op is Op.CONST and e.args[1].value.bit_count() == 1
            return None if is_mask or e.type.bits >= _HASH_BITS else "a division"
        if e.op in COMPARISONS:
            starts = operand.args if operand.op is Op.ADD else operand.args[:1] if operand.op is Op.SUB else ()
            is_carry = any(arg in starts for arg in e.args)
            is_range = operand.op is Op.CAST and operand.args[0].type.is_signed and not is_narrowing(operand)
            return None if is_carry or is_range else "a comparison"
        if e.op is Op.CAST:
            return "a widening" if e.type.is_float or e.type.bits > operand.type.bits else None
        return "a division" if e.op in _DIVIDING else "a comparison" if e.op in _COMPARING else None


def field_of(e: Expr) -> tuple[Expr, int] | None:
    """Gives the value and the amount, if a cast keeps none of the bits that a right shift has brought in."""
    if is_narrowing(e) and (shift := _shift_of(e.args[0])) and shift[0] is Op.SHR:
        return shift[1:] if 0 <= shift[2] <= shift[1].type.bits - e.type.bits else None
    return None


def _shift_of(e: Expr) -> tuple[Op, Expr, int] | None:
    if e.op not in (Op.SHL, Op.SHR, Op.DIV) or not is_number(e.type) or (amount := e.args[1]).op is not Op.CONST:
        return None
    if e.op is Op.DIV:
        is_power = amount.value > 0 and amount.value.bit_count() == 1
        return (Op.SHR, e.args[0], amount.value.bit_length() - 1) if is_power else None
    return e.op, e.args[0], amount.value


def _is_bounded(e: Expr) -> bool:
    """A few bits of a hash are an ordinary small number again."""
    return e.op in (Op.AND, Op.MOD) and e.args[1].op is Op.CONST and 0 < e.args[1].value < 1 << e.type.bits // 2
