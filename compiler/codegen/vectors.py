"""Moving lanes about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from farm.compiler.codegen.builder import Builder, Value
from farm.compiler.codegen.spelling import shaped

UNUSED = -1


def numbers(element: str, values: Iterable[int]) -> Value:
    parts = [f"{element} {value}" for value in values]
    return Value(f"<{', '.join(parts)}>", element, len(parts))


def shuffle(code: Builder, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
    """Lanes of `b` are numbered after those of `a`."""
    if len(picks) == a.lanes and all(pick == lane for lane, pick in enumerate(picks)):
        return a
    b = b or Value("poison", a.element, a.lanes)
    mask = ", ".join(["i32 poison" if pick == UNUSED else f"i32 {pick}" for pick in picks])
    return code.pure(a.element, len(picks), f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>", a, b)


def broadcast(code: Builder, value: Value, lanes: int) -> Value:
    if value.lanes or not lanes:
        return value
    if value.is_constant:
        return Value(f"splat ({value})", value.element, lanes)
    type_ = shaped(value.element, lanes)
    first = code.pure(value.element, lanes, f"insertelement {type_} poison, {value}, i32 0", value)
    spread = f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer"
    return code.pure(value.element, lanes, spread, first)


def extract(code: Builder, value: Value, lane: int) -> Value:
    return code.pure(value.element, 0, f"extractelement {value}, i32 {lane}", value) if value.lanes else value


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
    middle = 1 << (len(parts) - 1).bit_length() - 1
    a, b = concatenate(code, parts[:middle]), concatenate(code, parts[middle:])
    return shuffle(code, a, part(code, b, 0, a.lanes), picks)


def interleave(code: Builder, parts: Sequence[Value], lanes: int) -> Value:
    """The parts take turns. The first is the longest."""
    width, count = parts[0].lanes, len(parts)
    even = [part(code, each, 0, width) for each in parts]
    return pick(code, even, [lane % count * width + lane // count for lane in range(lanes)])


def in_pieces(code: Builder, operands: Sequence[Value], width: int, operate: Callable[..., Value]) -> Value:
    """Apply an operation that takes exactly `width` lanes."""
    lanes = operands[0].lanes
    pieces = [operate(*[part(code, each, start, width) for each in operands]) for start in range(0, lanes, width)]
    return part(code, concatenate(code, pieces), 0, lanes)
