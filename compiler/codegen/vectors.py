"""Moving lanes about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.spelling import element_bytes, shaped

UNUSED = -1


def numbers(element: str, values: Iterable[int]) -> Value:
    parts = [f"{element} {value}" for value in values]
    return Value(f"<{', '.join(parts)}>", element, len(parts))


def shuffle(code: Builder, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
    """Lanes of `b` are numbered after those of `a`. A shuffle of shuffles is done as one where that can be."""
    if a.splat_of and not b:
        return broadcast(code, a.splat_of, len(picks))
    if _keeps_order(a, picks):
        return a
    return _as_asked(code, *_composed((a, b) if b else (a,), picks))


def _keeps_order(a: Value, picks: Sequence[int]) -> bool:
    return len(picks) == a.lanes and all(pick in (lane, UNUSED) for lane, pick in enumerate(picks))


def _as_asked(code: Builder, sources: tuple[Value, ...], picks: Sequence[int]) -> Value:
    a = sources[0]
    if _keeps_order(a, picks):
        return a
    b = sources[1] if len(sources) > 1 else Value("poison", a.element, a.lanes)
    mask = ", ".join(["i32 poison" if pick == UNUSED else f"i32 {pick}" for pick in picks])
    result = code.pure(a.element, len(picks), f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>", a, b)
    result.sources, result.picks = sources, list(picks)
    return result


def _composed(sources: tuple[Value, ...], picks: Sequence[int]) -> tuple[tuple[Value, ...], Sequence[int]]:
    if not any(source.sources for source in sources):
        return sources, picks
    found: dict[Value, int] = {}
    composed, width = [], sources[0].lanes
    for pick in picks:
        source, lane = sources[pick // width], pick % width
        if pick != UNUSED and source.sources:
            pick, inner = source.picks[lane], source.sources[0].lanes
            source, lane = source.sources[pick // inner], pick % inner
        composed.append(UNUSED if pick == UNUSED else found.setdefault(source, len(found)) * source.lanes + lane)
    is_simple = 0 < len(found) <= 2 and len({source.lanes for source in found}) == 1
    return (tuple(found), composed) if is_simple else (sources, picks)


def broadcast(code: Builder, value: Value, lanes: int) -> Value:
    if value.lanes or not lanes:
        return value
    if value.is_constant:
        result = Value(f"splat ({value})", value.element, lanes)
    else:
        type_ = shaped(value.element, lanes)
        first = code.pure(value.element, lanes, f"insertelement {type_} poison, {value}, i32 0", value)
        spread = f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer"
        result = code.pure(value.element, lanes, spread, first)
    result.splat_of = value
    return result


def _deal_order(lanes: int, block: int) -> list[int]:
    return [start + at for start in range(0, lanes, block) for odd in (0, 1) for at in range(odd, block, 2)]


def dealt(code: Builder, value: Value, block: int) -> Value:
    """In each block, the even lanes and then the odd ones."""
    return shuffle(code, value, None, _deal_order(value.lanes, block))


def undealt(code: Builder, value: Value, block: int) -> Value:
    order = _deal_order(value.lanes, block)
    return _as_asked(code, (value,), sorted(range(value.lanes), key=order.__getitem__))


def is_undealt(value: Value) -> bool:
    """Whether it is a reordering of a vector that holds each pair of neighbours apart."""
    is_reordered = len(value.sources) == 1 and value.sources[0].lanes == value.lanes > 2
    return is_reordered and value.picks[0] == 0 and value.picks[1] > 2 and UNUSED not in value.picks


def pointwise(code: Builder, operands: Sequence[Value], operate: Callable[..., Value]) -> Value:
    """Operands that were all put back in order are used as they were, so that the next to deal them need not."""
    moving = [each for each in operands if each.lanes and not each.splat_of]
    if (
        not code.machine.deals
        or not moving
        or not all(is_undealt(each) and each.picks == moving[0].picks for each in moving)
    ):
        return operate(*operands)
    result = operate(*[each.sources[0] if each in moving else each for each in operands])
    return _as_asked(code, (result,), moving[0].picks)


def extract(code: Builder, value: Value, lane: int) -> Value:
    return code.pure(value.element, 0, f"extractelement {value}, i32 {lane}", value) if value.lanes else value


def any_lane(code: Builder, mask: Value) -> Value:
    return code.intrinsic(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", 0, mask)


def assemble(code: Builder, scalars: Sequence[Value]) -> Value:
    result = Value("poison", scalars[0].element, len(scalars))
    for lane, scalar in enumerate(scalars):
        result = code.pure(
            result.element, result.lanes, f"insertelement {result}, {scalar}, i32 {lane}", result, scalar
        )
    return result


def part(code: Builder, value: Value, start: int, lanes: int) -> Value:
    """Lanes past the end are junk."""
    return shuffle(code, value, None, [at if at < value.lanes else UNUSED for at in range(start, start + lanes)])


def concatenate(code: Builder, parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    middle = 1 << (len(parts) - 1).bit_length() - 1
    a, b = concatenate(code, parts[:middle]), concatenate(code, parts[middle:])
    width = max(a.lanes, b.lanes)
    picks = [*range(a.lanes), *range(width, width + b.lanes)]
    return shuffle(code, part(code, a, 0, width), part(code, b, 0, width), picks)


def pick(code: Builder, parts: Sequence[Value], picks: Sequence[int]) -> Value:
    """Lanes of the concatenation, in the one shuffle that back ends recognise as a structured access."""
    if len(parts) == 1:
        return shuffle(code, parts[0], None, picks)
    if len(parts) > 2 and (width := permuted_lanes(code, parts[0].element)) and parts[0].lanes % width == 0:
        registers = [part(code, each, start, width) for each in parts for start in range(0, each.lanes, width)]
        pieces = [_permuted(code, registers, picks[start : start + width]) for start in range(0, len(picks), width)]
        return concatenate(code, pieces)
    middle = 1 << (len(parts) - 1).bit_length() - 1
    a, b = concatenate(code, parts[:middle]), concatenate(code, parts[middle:])
    return shuffle(code, a, part(code, b, 0, a.lanes), picks)


def permuted_lanes(code: Builder, element: str) -> int:
    """Of a register, if the machine can shuffle such registers at will, and otherwise 0."""
    size = element_bytes(element)
    return code.machine.vector_bytes // size if size in code.machine.permutes else 0


def _permuted(code: Builder, registers: Sequence[Value], picks: Sequence[int]) -> Value:
    """One register of lanes from any of the others.

    With an odd stride no two lanes come from the same place in their registers, so they are merged there first.
    """
    width = registers[0].lanes
    if len({pick % width for pick in picks}) == len(picks):
        owners = {pick % width: pick // width for pick in picks}
        merged = _blended(code, registers, [owners.get(lane, picks[0] // width) for lane in range(width)])
        return _as_asked(code, (merged,), [pick % width for pick in picks])
    moved = [
        shuffle(code, each, None, [pick % width if pick // width == number else UNUSED for pick in picks])
        for number, each in enumerate(registers)
    ]
    return _blended(code, moved, [pick // width for pick in picks])


def _blended(code: Builder, registers: Sequence[Value], owners: Sequence[int]) -> Value:
    """Each lane from the same lane of the register that owns it."""
    first, *others = sorted(set(owners))
    result = registers[first]
    for number in others:
        picks = [lane + len(owners) * (owner == number) for lane, owner in enumerate(owners)]
        result = _as_asked(code, (result, registers[number]), picks)
    return result


def _interleaved_registers(code: Builder, parts: Sequence[Value]) -> list[Value]:
    """Of an odd number: each part is permuted once, to where its lanes go in their registers, and then they merge."""
    width, count = parts[0].lanes, len(parts)
    inverse = pow(count, -1, width)
    moved = [
        _as_asked(code, (each,), [(lane - at) * inverse % width for lane in range(width)])
        for at, each in enumerate(parts)
    ]
    return [
        _blended(code, moved, [(start + lane) % count for lane in range(width)])
        for start in range(0, count * width, width)
    ]


def bitcast(code: Builder, value: Value, element: str, lanes: int) -> Value:
    type_ = shaped(element, lanes)
    return value if type_ == value.type else code.pure(element, lanes, f"bitcast {value} to {type_}", value)


def interleave(code: Builder, parts: Sequence[Value], lanes: int) -> Value:
    """The parts take turns. The first is the longest."""
    width, count = parts[0].lanes, len(parts)
    even = [part(code, each, 0, width) for each in parts]
    register = permuted_lanes(code, parts[0].element)
    if count % 2 and register and width % register == 0 and lanes == count * width:
        groups = [[part(code, each, start, register) for each in even] for start in range(0, width, register)]
        return concatenate(code, [piece for group in groups for piece in _interleaved_registers(code, group)])
    if count == 4 and lanes == 4 * width and register:
        return interleave(code, [interleave(code, even[first::2], 2 * width) for first in (0, 1)], lanes)
    return pick(code, even, [lane % count * width + lane // count for lane in range(lanes)])


def transposed(code: Builder, rows: Sequence[Value]) -> list[Value]:
    """The columns. Both sides are powers of two, and the rows are no longer than the columns."""
    lanes, count = len(rows), rows[0].lanes
    return unzipped(code, [concatenate(code, rows[at : at + lanes // count]) for at in range(0, lanes, lanes // count)])


def unzipped(code: Builder, parts: Sequence[Value]) -> list[Value]:
    """The lanes of the concatenation, dealt out in turn to as many vectors. Their number is a power of two."""
    for _ in range(len(parts).bit_length() - 1):
        pairs = list(zip(parts[::2], parts[1::2], strict=True))
        parts = [shuffle(code, a, b, range(odd, 2 * a.lanes, 2)) for odd in (0, 1) for a, b in pairs]
    return list(parts)


def in_pieces(code: Builder, operands: Sequence[Value], width: int, operate: Callable[..., Value]) -> Value:
    """Apply an operation that gives exactly `width` lanes. Later operands may have several lanes for each of those."""
    lanes, pieces = operands[0].lanes, []
    for start in range(0, lanes, width):
        scales = [each.lanes // lanes for each in operands]
        pieces.append(
            operate(*[part(code, each, start * n, width * n) for each, n in zip(operands, scales, strict=True)])
        )
    return part(code, concatenate(code, pieces), 0, lanes)
