"""SVE and SVE2 instructions, for vectors of more than 128 bits. Up to that NEON does as much, with no predicate.

The compiler's vectors have fixed sizes, which LLVM keeps in SVE registers once it knows their length. Its intrinsics
take scalable types, so each row wraps its operands and unwraps its result, which costs no instruction.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from farm.compiler.ir.expr import Op
from farm.compiler.ir.types import F32, I8, I16, I32, U8, U16, U32, Type
from farm.compiler.machine import Instruction, Lookup, lane_list, vector_of
from farm.targets.arm.instructions import BINARY, BYTE_PRODUCTS, on_halves

_INTEGERS = (I8, U8, I16, U16, I32, U32)


def _element(type_: Type) -> str:
    return "float" if type_ is F32 else f"i{type_.bits}"


def _scalable(type_: Type) -> str:
    return f"<vscale x {16 // type_.bytes} x {_element(type_)}>"


def _all_lanes(type_: Type) -> str:
    return f"<vscale x {16 // type_.bytes} x i1> splat (i1 true)"


def _wrapped(name: str, type_: Type, size: int) -> str:
    """Makes %z.NAME from the `size` bytes of %NAME."""
    own, fixed = _scalable(type_), f"<{size // type_.bytes} x {_element(type_)}>"
    return f"%z.{name} = call {own} @llvm.vector.insert({own} poison, {fixed} %{name}, i64 0)"


def _unwrapped(name: str, type_: Type, size: int) -> str:
    fixed = f"<{size // type_.bytes} x {_element(type_)}>"
    return f"%{name} = call {fixed} @llvm.vector.extract({_scalable(type_)} %z.{name}, i64 0)"


def _call(name: str, type_: Type, intrinsic: str, *operands: str) -> str:
    return f"%z.{name} = call {_scalable(type_)} @llvm.aarch64.sve.{intrinsic}({', '.join(operands)})"


def _body(intrinsic: str, result: Type, operands: Sequence[Type], size: int, *first: str) -> tuple[str, ...]:
    named = list(zip("abc", operands, strict=False))
    return (
        *(_wrapped(name, type_, size) for name, type_ in named),
        _call("result", result, intrinsic, *first, *(f"{_scalable(type_)} %z.{name}" for name, type_ in named)),
        _unwrapped("result", result, size),
    )


def _sizes(register_bytes: int) -> list[int]:
    return [size for size in (32, 64) if size <= register_bytes]


def instructions(register_bytes: int, extensions: Collection[str]) -> Iterator[Instruction]:
    for size in _sizes(register_bytes):
        for type_ in _INTEGERS:
            yield from _of_type(type_, size, "sve2" in extensions)
        for a, b, signs, _ in BYTE_PRODUCTS:
            # Linux reports SVE's forms of i8mm apart, but the architecture has them wherever it has both.
            for op, name, group in ((Op.DOT, f"{signs}dot", 4), (Op.MATRIX_DOT, f"{signs}mmla", 1)):
                if "i8mm" in extensions or (op is Op.DOT and a is b):
                    body = _body(name, I32, (I32, a, b), size)
                    yield Instruction(op, I32, (I32, a, b), size // 4, f"sve.{name}.{size}", name, body, group=group)
        yield from _on_floats(size)
        yield from on_halves((size // 2,))
    for narrow in _INTEGERS if register_bytes > 16 else ():
        wide = narrow.widened()
        yield from _resizing(narrow, register_bytes)
        forms = [(wide, "sqxtnb" if narrow.is_signed else "uqxtnb")] + [(wide.signed(), "sqxtunb")] * (
            not narrow.is_signed
        )
        for source, name in forms:
            for size in (*_sizes(register_bytes), 2 * register_bytes):
                yield _narrowing(name if "sve2" in extensions else "", narrow, source, size, register_bytes)


def _of_type(type_: Type, size: int, has_sve2: bool) -> Iterator[Instruction]:
    sign, lanes, every = "s" if type_.is_signed else "u", size // type_.bytes, _all_lanes(type_)
    pair, unsigned = (type_, type_), type_.unsigned()
    for op, stem in BINARY.items():
        if has_sve2 or op is Op.ABSD:
            name, result = sign + stem, unsigned if op is Op.ABSD else type_
            body = _body(f"{name}.u" if op is Op.ABSD else name, type_, pair, size, every)
            yield Instruction(op, result, pair, lanes, f"sve.{name}.{type_.bits}.{size}", name, body)
    name = f"{sign}mulh"
    body = _body(f"{name}.u", type_, pair, size, every)
    yield Instruction(Op.MUL_HIGH, type_, pair, lanes, f"sve.{name}.{type_.bits}.{size}", name, body)
    if not has_sve2:
        return
    own, counts = _scalable(type_), range(1, type_.bits)
    body = (
        f"%left = sub {vector_of(type_, lanes)} zeroinitializer, %b",
        *(_wrapped("a", type_, size), _wrapped("left", type_, size)),
        _call("result", type_, f"{sign}rshl", every, f"{own} %z.a", f"{own} %z.left"),
        _unwrapped("result", type_, size),
    )
    name = f"sve.{sign}rshl.{type_.bits}.{size}"
    yield Instruction(Op.ROUNDING_SHIFT_RIGHT, type_, (type_, unsigned), lanes, name, f"{sign}rsh", body, counts)
    if type_ in (I16, I32):
        for op, name in ((Op.MUL_SHIFT_RIGHT, "sqdmulh"), (Op.ROUNDING_MUL_SHIFT_RIGHT, "sqrdmulh")):
            body, count = _body(name, type_, pair, size), range(type_.bits - 1, type_.bits)
            yield Instruction(op, type_, (*pair, unsigned), lanes, f"sve.{name}.{type_.bits}.{size}", name, body, count)


def _resizing(narrow: Type, size: int) -> Iterator[Instruction]:
    """Casts between one register and two, for which LLVM takes twice the instructions."""
    wide, lanes, sign = narrow.widened(), size // narrow.bytes, "s" if narrow.is_signed else "u"
    half, whole, own = vector_of(wide, lanes // 2), vector_of(wide, lanes), _scalable(narrow)
    up, down = [_wrapped("a", narrow, size)], []
    for name, start in (("lo", 0), ("hi", lanes // 2)):
        up += [_call(name, wide, f"{sign}unpk{name}", f"{own} %z.a"), _unwrapped(name, wide, size)]
        down.append(
            f"%{name} = shufflevector {whole} %a, {whole} poison, {lane_list(range(start, start + lanes // 2))}"
        )
        down += [_wrapped(name, wide, size), f"%{name}.cut = bitcast {_scalable(wide)} %z.{name} to {own}"]
    up.append(f"%result = shufflevector {half} %lo, {half} %hi, {lane_list(range(lanes))}")
    down += [_call("result", narrow, "uzp1", f"{own} %lo.cut", f"{own} %hi.cut"), _unwrapped("result", narrow, size)]
    for other in (wide.signed(), wide.unsigned()):
        yield Instruction(Op.CAST, other, (narrow,), lanes, f"sve.{sign}unpk.{narrow.bits}", "unpkhi", tuple(up))
        yield Instruction(Op.CAST, narrow, (other,), lanes, f"sve.pack.{narrow.bits}", "uzp1", tuple(down))


def _narrowing(name: str, narrow: Type, source: Type, size: int, register_bytes: int) -> Instruction:
    """Saturates up to two registers into their even lanes, and packs those. With no `name`, it clamps them."""
    lanes, part = size // source.bytes, min(size, register_bytes)
    whole, own, wide, body = vector_of(source, lanes), _scalable(narrow), _scalable(source), []
    width, packed = part // source.bytes, []
    for at in range(0, lanes, width):
        body.append(f"%part{at} = shufflevector {whole} %a, {whole} poison, {lane_list(range(at, at + width))}")
        body.append(_wrapped(f"part{at}", source, part))
        if name:
            body.append(_call(f"even{at}", narrow, name, f"{wide} %z.part{at}"))
        else:
            sign, kind = "s" if source.is_signed else "u", _element(source)
            body += [
                f"%low{at} = call {wide} @llvm.{sign}min({wide} %z.part{at}, {wide} splat ({kind} {narrow.max}))",
                f"%both{at} = call {wide} @llvm.{sign}max({wide} %low{at}, {wide} splat ({kind} {narrow.min}))",
                f"%z.even{at} = bitcast {wide} %both{at} to {own}",
            ]
        packed.append(f"{own} %z.even{at}")
    body += [_call("result", narrow, "uzp1", packed[0], packed[-1]), _unwrapped("result", narrow, size // 2)]
    title = f"sve.narrow.{name}.{source.is_signed:d}{narrow.is_signed:d}.{narrow.bits}.{size}"
    return Instruction(Op.SATURATING_CAST, narrow, (source,), lanes, title, name or "uzp1", tuple(body))


def _on_floats(size: int) -> Iterator[Instruction]:
    own, lanes = _scalable(F32), size // 4
    # The same estimates and steps as NEON's.
    for function, word, factor in (("fast_inverse", "recp", "e"), ("fast_inverse_sqrt", "rsqrt", "square")):
        body: tuple[str, ...] = (
            *(_wrapped("a", F32, size), _call("e", F32, f"f{word}e.x", f"{own} %z.a")),
            f"%z.square = fmul {own} %z.e, %z.e",
            _call("step", F32, f"f{word}s.x", f"{own} %z.a", f"{own} %z.{factor}"),
            *(f"%z.result = fmul {own} %z.e, %z.step", _unwrapped("result", F32, size)),
        )
        yield Instruction(Op.MATH, F32, (F32,), lanes, f"sve.{word}.{size}", f"{word}e", body, function=function)
    body = _body("fcvtzs", I32, (F32,), size, f"{_scalable(I32)} undef", _all_lanes(I32))
    yield Instruction(Op.SATURATING_CAST, I32, (F32,), lanes, f"sve.fcvtzs.{size}", "fcvtzs", body)


def lookups(register_bytes: int, extensions: Collection[str]) -> Iterator[Lookup]:
    """A table is one whole register, or with SVE2 two."""
    for type_ in (U8, U16, U32) if register_bytes > 16 else ():
        lanes, own = register_bytes // type_.bytes, _scalable(type_)
        for count in (1, 2) if "sve2" in extensions else (1,):
            entries = count * lanes
            table, names = vector_of(type_, entries), [*(f"part{at}" for at in range(count)), "low"]
            parts = [lane_list(range(at * lanes, (at + 1) * lanes)) for at in range(count)]
            body = (
                *(f"%part{at} = shufflevector {table} %a, {table} poison, {part}" for at, part in enumerate(parts)),
                f"%low = and {vector_of(type_, lanes)} %b, splat (i{type_.bits} {entries - 1})",
                *(_wrapped(name, type_, register_bytes) for name in names),
                _call("result", type_, "tbl2" if count == 2 else "tbl", *(f"{own} %z.{name}" for name in names)),
                _unwrapped("result", type_, register_bytes),
            )
            yield Lookup(type_.bytes, entries, lanes, body, cost=2 + count // 2)
