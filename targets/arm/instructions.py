"""The NEON instructions that LLVM finds in plain arithmetic only when nothing has rearranged it first."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import F16, F32, I8, I16, I32, U8, U16, U32, Type
from farm.compiler.machine import Instruction, Lookup, lane_list, vector_of

BINARY = {Op.HALVING_ADD: "hadd", Op.ROUNDING_HALVING_ADD: "rhadd", Op.HALVING_SUB: "hsub", Op.ABSD: "abd"}


# The factors of each product of bytes, the prefix of its mnemonics, and the extension that has its dot product.
BYTE_PRODUCTS = ((I8, I8, "s", "dotprod"), (U8, U8, "u", "dotprod"), (U8, I8, "us", "i8mm"))


def instructions(is_64: bool, extensions: Collection[str]) -> Iterator[Instruction]:
    for type_ in (I8, U8, I16, U16, I32, U32):
        for lanes in (16 // type_.bytes, 8 // type_.bytes):
            yield from _of_type(is_64, type_, lanes)
    for narrow in (I8, U8, I16, U16, I32, U32):
        lanes, wide = 8 // narrow.bytes, narrow.widened()
        forms = [(wide, "sqxtn", "vqmovns") if narrow.is_signed else (wide, "uqxtn", "vqmovnu")]
        if not narrow.is_signed:
            forms.append((wide.signed(), "sqxtun", "vqmovnsu"))
        for source, new, old in forms:
            stem, expect = (f"aarch64.neon.{new}", new) if is_64 else (f"arm.neon.{old}", "vqmov")
            intrinsic = f"llvm.{stem}.v{lanes}i{narrow.bits}"
            yield Instruction(Op.SATURATING_CAST, narrow, (source,), lanes, intrinsic, expect)
    # On ARMv7 LLVM misses these once the widening of an operand has left the loop.
    for narrow in () if is_64 else (I8, U8, I16, U16):
        lanes, sign = 8 // narrow.bytes, "s" if narrow.is_signed else "u"
        for wide in (narrow.widened().signed(), narrow.widened().unsigned()):
            intrinsic = f"llvm.arm.neon.vmull{sign}.v{lanes}i{wide.bits}"
            yield Instruction(Op.MUL, wide, (narrow, narrow), lanes, intrinsic, "vmull")
    yield from _on_floats(is_64)
    for a, b, signs, extension in BYTE_PRODUCTS:
        for lanes in (2, 4) if extension in extensions else ():
            intrinsic = f"llvm.aarch64.neon.{signs}dot.v{lanes}i32.v{4 * lanes}i8"
            yield Instruction(Op.DOT, I32, (I32, a, b), lanes, intrinsic, f"{signs}dot", group=4)
        if "i8mm" in extensions:
            intrinsic = f"llvm.aarch64.neon.{signs}mmla.v4i32.v16i8"
            yield Instruction(Op.MATRIX_DOT, I32, (I32, a, b), 4, intrinsic, f"{signs}mmla")
    if "fullfp16" in extensions:
        yield from on_halves((4, 8))


def _of_type(is_64: bool, type_: Type, lanes: int) -> Iterator[Instruction]:
    sign, own, suffix = "s" if type_.is_signed else "u", vector_of(type_, lanes), f"v{lanes}i{type_.bits}"

    def named(new: str, old: str) -> str:
        return f"llvm.aarch64.neon.{new}.{suffix}" if is_64 else f"llvm.arm.neon.{old}.{suffix}"

    for op, name in BINARY.items():
        result = type_.unsigned() if op is Op.ABSD else type_
        expect = sign + name if is_64 else f"v{name}.{sign}{type_.bits}"
        yield Instruction(op, result, (type_, type_), lanes, named(sign + name, f"v{name}{sign}"), expect)
    body = (
        f"%left = sub {own} zeroinitializer, %b",
        f"%result = call {own} @{named(f'{sign}rshl', f'vrshift{sign}')}({own} %a, {own} %left)",
    )
    operands, counts = (type_, type_.unsigned()), range(1, type_.bits)
    yield Instruction(Op.ROUNDING_SHIFT_RIGHT, type_, operands, lanes, f"{sign}rshr.{suffix}", "rshr", body, counts)
    if type_ in (I16, I32):
        operands3, count = (type_, type_, type_.unsigned()), range(type_.bits - 1, type_.bits)
        for op, name in ((Op.MUL_SHIFT_RIGHT, "qdmulh"), (Op.ROUNDING_MUL_SHIFT_RIGHT, "qrdmulh")):
            yield Instruction(op, type_, operands3, lanes, named(f"s{name}", f"v{name}"), name, (), count)


def _on_floats(is_64: bool) -> Iterator[Instruction]:
    own = "<4 x float>"
    # The estimates have only eight bits, so each takes a step of Newton's method.
    for function, word, factor in (("fast_inverse", "recp", "e"), ("fast_inverse_sqrt", "rsqrt", "square")):
        stem = f"llvm.aarch64.neon.f{word}" if is_64 else f"llvm.arm.neon.v{word}"
        body = (
            *(f"%e = call {own} @{stem}e.v4f32({own} %a)", f"%square = fmul {own} %e, %e"),
            *(f"%step = call {own} @{stem}s.v4f32({own} %a, {own} %{factor})", f"%result = fmul {own} %e, %step"),
        )
        yield Instruction(Op.MATH, F32, (F32,), 4, word, f"{word}e", body, function=function)
    if is_64:
        yield Instruction(Op.SATURATING_CAST, I32, (F32,), 4, "llvm.aarch64.neon.fcvtzs.v4i32.v4f32", "fcvtzs")
        return
    # Only for the conversion to fixed point does LLVM promise that it saturates.
    convert = (
        f"%half = fmul {own} %a, splat (float 0.5)",
        f"%result = call <4 x i32> @llvm.arm.neon.vcvtfp2fxs.v4i32.v4f32({own} %half, i32 1)",
    )
    yield Instruction(Op.SATURATING_CAST, I32, (F32,), 4, "vcvt", "vcvt.s32.f32", convert)


def on_halves(widths: Collection[int]) -> Iterator[Instruction]:
    """Lists the float16 instructions, which round as computing in float32 and rounding back does."""
    for op, name in ((Op.ADD, "fadd"), (Op.SUB, "fsub"), (Op.MUL, "fmul"), (Op.DIV, "fdiv")):
        for lanes in widths:
            bits, halves = vector_of(F16, lanes), f"<{lanes} x half>"
            body = (
                *(f"%{new} = bitcast {bits} %{old} to {halves}" for new, old in ("xa", "yb")),
                *(f"%z = {name} {halves} %x, %y", f"%result = bitcast {halves} %z to {bits}"),
            )
            yield Instruction(op, F16, (F16, F16), lanes, f"{name}.v{lanes}f16", rf"{name}\s+\w+\.\d?h", body)


def lookups(is_64: bool) -> Iterator[Lookup]:
    lanes = 16 if is_64 else 8
    own = vector_of(U8, lanes)
    for count in (1, 2, 4):
        entries = count * lanes
        table = vector_of(U8, entries)
        parts = [lane_list(range(at * lanes, (at + 1) * lanes)) for at in range(count)]
        name = f"llvm.aarch64.neon.tbl{count}.v16i8" if is_64 else f"llvm.arm.neon.vtbl{count}"
        body = (
            *(f"%part{at} = shufflevector {table} %a, {table} poison, {part}" for at, part in enumerate(parts)),
            f"%low = and {own} %b, splat (i8 {entries - 1})",
            f"%result = call {own} @{name}({''.join(f'{own} %part{at}, ' for at in range(count))}{own} %low)",
        )
        yield Lookup(1, entries, lanes, body, cost=2 + count // 2)
