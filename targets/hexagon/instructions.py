"""HVX instructions. Those that widen put the even lanes in one register and the odd lanes in the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import I8, I16, I32, U8, U16, U32, Type
from farm.compiler.machine import Instruction, Lookup, vector_of

_REGISTER, _PAIR = "<32 x i32>", "<64 x i32>"
_PRODUCTS = {(U8, U8): "ubv", (U8, I8): "busv", (I8, I8): "bv", (U16, U16): "uhv", (I16, I16): "hv", (I16, U16): "hus"}
_LETTERS = {I8: "b", U8: "ub", I16: "h", U16: "uh", I32: "w", U32: "uw"}

# LLVM takes any absolute value of bytes for `vabs`, which came with v65. These forms it does not recognise.
_BYTES = r"(<\d+ x i8>)"
WITHOUT_BYTE_ABS = (
    (
        rf"%(\S+) = (?:tail )?call {_BYTES} @llvm\.abs\.(\w+)\(<[^>]*> (%[^,]+), i1 \w+\)",
        r"%minus.\1 = sub \2 zeroinitializer, \4\n%\1 = call \2 @llvm.umin.\3(\2 \4, \2 %minus.\1)",
    ),
    (
        rf"%(\S+) = sub {_BYTES} zeroinitializer, (%[^,\s]+)",
        r"%flipped.\1 = xor \2 \3, splat (i8 128)\n%\1 = sub \2 splat (i8 128), %flipped.\1",
    ),
)


def _call(result: str, name: str, *args: str) -> str:
    return f"call {result} @llvm.hexagon.V6.{name}.128B({', '.join(args)})"


def _halves(pair: str) -> list[str]:
    return [f"%{half} = {_call(_REGISTER, half[:2], f'{_PAIR} {pair}')}" for half in ("low", "high")]


def _row(op: Op, result: Type, operands: Sequence[Type], expect: str, *steps: str) -> Instruction:
    """`steps` make %done from the operands as words: %x, %y and %z, or %low and %high if the first is a pair."""
    lanes = 128 // min(type_.bytes for type_ in (result, *operands))

    def words(type_: Type) -> str:
        return _REGISTER if type_.bytes * lanes == 128 else _PAIR

    body = [
        f"%{new} = bitcast {vector_of(type_, lanes)} %{old} to {words(type_)}"
        for type_, old, new in zip(operands, "abc", "xyz", strict=False)
    ]
    if words(operands[0]) == _PAIR:
        body += _halves("%x")
    body += [*steps, f"%result = bitcast {words(result)} %done to {vector_of(result, lanes)}"]
    name = ".".join(("hvx", op.name, expect, *map(str, (result, *operands))))
    return Instruction(op, result, tuple(operands), lanes, name, expect, tuple(body))


def _plain(op: Op, result: Type, operands: Sequence[Type], name: str, expect: str) -> Instruction:
    is_wide = result.bits > operands[-1].bits
    args = [
        f"{_PAIR if type_.bits > operands[-1].bits else _REGISTER} %{x}"
        for type_, x in zip(operands, "xyz", strict=False)
    ]
    row = _row(op, result, operands, expect, f"%done = {_call(_PAIR if is_wide else _REGISTER, name, *args)}")
    return replace(row, deinterleaved=is_wide)


def instructions(version: int) -> Iterator[Instruction]:
    for type_, letter in _LETTERS.items():
        if version >= 65 or type_ not in (I8, U32):
            yield _plain(Op.HALVING_ADD, type_, (type_, type_), f"vavg{letter}", "vavg")
            yield _plain(Op.ROUNDING_HALVING_ADD, type_, (type_, type_), f"vavg{letter}rnd", "vavg")
        yield _plain(Op.SATURATING_ADD, type_, (type_, type_), f"vadd{letter}sat", "vadd")
        yield _plain(Op.SATURATING_SUB, type_, (type_, type_), f"vsub{letter}sat", "vsub")
        if type_ not in (I8, U32):
            yield _plain(Op.ABSD, type_.unsigned(), (type_, type_), f"vabsdiff{letter}", "vabsdiff")
    yield from _widening()
    yield from _counts()
    yield from _narrowing()
    yield from _high_halves()


def _counts() -> Iterator[Instruction]:
    """LLVM counts the leading zeros of bytes one lane at a time. Each byte takes its turn at the top of a halfword."""
    halves = vector_of(U16, 64)
    steps = (
        *(f"%h = bitcast {_REGISTER} %x to {halves}", f"%up = shl {halves} %h, splat (i16 8)"),
        *(f"%{n}.capped = or {halves} %{n}, splat (i16 128)" for n in ("h", "up")),
        *(f"%{n}.words = bitcast {halves} %{n}.capped to {_REGISTER}" for n in ("h", "up")),
        *(f"%{n}.count = {_call(_REGISTER, 'vcl0h', f'{_REGISTER} %{n}.words')}" for n in ("h", "up")),
        f"%done = {_call(_REGISTER, 'vshuffeb', f'{_REGISTER} %h.count', f'{_REGISTER} %up.count')}",
    )
    for type_ in (U8, I8):
        yield _row(Op.LEADING_ZEROS, type_, (type_,), "vcl0", *steps)


def _widening() -> Iterator[Instruction]:
    for narrow, name in ((U8, "vzb"), (I8, "vsb"), (U16, "vzh"), (I16, "vsh")):
        for wide in (narrow.widened().signed(), narrow.widened().unsigned()):
            yield _plain(Op.CAST, wide, (narrow,), name, "vsxt" if narrow.is_signed else "vzxt")
    for (a, b), product in _PRODUCTS.items():
        for wide in (a.widened().signed(), a.widened().unsigned()):
            yield _plain(Op.MUL, wide, (a, b), f"vmpy{product}", "vmpy")
        wide = a.widened().signed()
        yield _plain(Op.DOT, wide, (wide, a, b), f"vmpy{product}.acc", "vmpy")
    for narrow, letters in ((U8, "ubh"), (U16, "uhw"), (I16, "hw")):
        for wide in (narrow.widened().signed(), narrow.widened().unsigned()):
            yield _plain(Op.ADD, wide, (narrow, narrow), f"vadd{letters}", "vadd")
            yield _plain(Op.SUB, wide, (narrow, narrow), f"vsub{letters}", "vsub")
    halves = (
        *(f"%{new} = bitcast <64 x i16> %{old} to {_REGISTER}" for new, old in ("yb", "zc")),
        f"%pair = {_call(_PAIR, 'vmpyhv', f'{_REGISTER} %y', f'{_REGISTER} %z')}",
        *_halves("%pair"),
        *(f"%sums = add {_REGISTER} %low, %high", f"%result = add {_REGISTER} %a, %sums"),
    )
    # vdmpy would do it in one, but saturates.
    yield Instruction(Op.DOT, I32, (I32, I16, I16), 32, "hvx.pairs", "vmpy", halves, group=2)
    for a, b, name in ((U8, U8, "ubv"), (U8, I8, "busv"), (I8, I8, "bv")):
        body = (
            *(f"%{new} = bitcast <128 x i8> %{old} to {_REGISTER}" for new, old in ("yb", "zc")),
            f"%result = {_call(_REGISTER, f'vrmpy{name}.acc', *(f'{_REGISTER} %{x}' for x in 'ayz'))}",
        )
        yield Instruction(Op.DOT, I32, (I32, a, b), 32, f"hvx.vrmpy{name}", "vrmpy", body, group=4)


def _narrowing() -> Iterator[Instruction]:
    def row(op: Op, narrow: Type, wide: Type, name: str, expect: str, *extra: str) -> Instruction:
        step = _call(_REGISTER, name, f"{_REGISTER} %high", f"{_REGISTER} %low", *extra)
        return _row(op, narrow, (wide,), expect, f"%done = {step}")

    for narrow in (I8, U8, I16, U16):
        signed, name = narrow.widened().signed(), "hw"[narrow.bytes - 1] + _LETTERS[narrow]
        yield row(Op.SATURATING_CAST, narrow, signed, f"vpack{name}.sat", "vpack")
        yield replace(row(Op.SATURATING_CAST, narrow, signed, f"vasr{name}sat", "vasr", "i32 0"), deinterleaved=True)
        for wide in (signed, signed.unsigned()):
            evens = "vshuffeb" if narrow.bits == 8 else "vshufeh"
            yield replace(row(Op.CAST, narrow, wide, evens, "vshuffe"), deinterleaved=True)


def _high_halves() -> Iterator[Instruction]:
    x, y = f"{_REGISTER} %x", f"{_REGISTER} %y"
    for type_ in (U8, I8, U16, I16):
        products = _call(_PAIR, f"vmpy{_PRODUCTS[type_, type_]}", x, y)
        odd = _call(_REGISTER, "vshuffob" if type_.bits == 8 else "vshufoh", f"{_REGISTER} %high", f"{_REGISTER} %low")
        steps = f"%pair = {products}", *_halves("%pair"), f"%done = {odd}"
        yield _row(Op.MUL_HIGH, type_, (type_, type_), "vshuffo", *steps)
    q15 = _plain(Op.ROUNDING_MUL_SHIFT_RIGHT, I16, (I16, I16), "vmpyhvsrs", "vmpy")
    yield replace(q15, operands=(I16, I16, U16), last_operand=range(15, 16))
    for op, name in ((Op.MUL_SHIFT_RIGHT, "vmpyowh.sacc"), (Op.ROUNDING_MUL_SHIFT_RIGHT, "vmpyowh.rnd.sacc")):
        steps = (
            f"%even = {_call(_REGISTER, 'vmpyewuh', x, y)}",
            f"%done = {_call(_REGISTER, name, f'{_REGISTER} %even', x, y)}",
        )
        yield replace(_row(op, I32, (I32, I32), "vmpyo", *steps), operands=(I32, I32, U32), last_operand=range(31, 32))


def lookups() -> Iterator[Lookup]:
    """Each vlut32 answers for 32 entries, from a table whose two halves are interleaved."""
    for entries in (32, 64, 128):
        table = vector_of(U8, entries)
        padded = ", ".join(f"i32 {at}" if at < entries else "i32 poison" for at in range(128))
        body = [
            f"%padded = shufflevector {table} %a, {table} poison, <128 x i32> <{padded}>",
            f"%words = bitcast <128 x i8> %padded to {_REGISTER}",
            f"%table = {_call(_REGISTER, 'vshuffb', f'{_REGISTER} %words')}",
            f"%low = and <128 x i8> %b, splat (i8 {entries - 1})",
            f"%numbers = bitcast <128 x i8> %low to {_REGISTER}",
        ]
        operands = f"{_REGISTER} %numbers", f"{_REGISTER} %table"
        body.append(f"%found0 = {_call(_REGISTER, 'vlutvvbi', *operands, 'i32 0')}")
        for at in range(1, entries // 32):
            so_far = f"{_REGISTER} %found{at - 1}"
            body.append(f"%found{at} = {_call(_REGISTER, 'vlutvvb.oracci', so_far, *operands, f'i32 {at}')}")
        body.append(f"%result = bitcast {_REGISTER} %found{entries // 32 - 1} to <128 x i8>")
        yield Lookup(1, entries, 128, tuple(body), cost=2 + entries // 32)
