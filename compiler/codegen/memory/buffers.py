"""Where buffers lie, and plain reads and writes of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from farm.compiler.analysis.intervals import Bounds
from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Builder, LexicalScope, Value
from farm.compiler.codegen.expressions import ExprEmitter
from farm.compiler.codegen.memory import partial_loads
from farm.compiler.codegen.spelling import shaped, stored, suffix
from farm.compiler.ir.expr import Expr, Op
from farm.compiler.ir.linear import Terms, accumulate
from farm.compiler.ir.ranges import alignment
from farm.compiler.ir.types import Type

# A read may run this far past the end of memory that the pipeline allocated.
PADDING_BYTES = 128
_MOST_REMEMBERED = 32


@dataclass(frozen=True)
class BufferInfo:
    name: str
    type: Type
    start: Value
    alignment: int  # of `start`, in bytes
    is_padded: bool = False
    readable: Bounds | None = None  # element numbers, where it is known that all between may be read
    scratchpad_bytes: Value | None = None  # its size, if it lies there

    @property
    def element(self) -> str:
        return stored(self.type)


@dataclass(frozen=True)
class Address:
    """An element of a buffer. Its address in bytes leaves `remainder` when divided by `modulus`."""

    buffer: BufferInfo
    base: Value
    offset: int
    modulus: int
    remainder: int

    def plus(self, elements: int) -> Address:
        remainder = self.remainder + elements * self.buffer.type.bytes
        return Address(self.buffer, self.base, self.offset + elements, self.modulus, remainder)

    @property
    def alignment(self) -> int:
        return math.gcd(self.modulus, self.remainder)


@dataclass(frozen=True)
class _StoredVector:
    offset: int
    value: Value
    scope: LexicalScope  # of the store, which may not have happened once that has closed


def index_terms(index: Expr) -> tuple[Terms, int]:
    """Splits an index as `linear.split` does, but also through the sums that add data to it."""
    terms: Terms = {}
    constant, pending = 0, [(index, 1)]
    while pending:
        e, scale = pending.pop()
        if e.op is Op.ADD or e.op is Op.SUB:
            pending += [(e.args[0], scale), (e.args[1], scale if e.op is Op.ADD else -scale)]
        elif e.op is Op.MUL and e.args[1].op is Op.CONST:
            pending.append((e.args[0], scale * e.args[1].value))
        else:
            constant += accumulate(terms, e, scale)
    return terms, constant


class Buffers:
    def __init__(self, code: Builder, values: ExprEmitter, are_large: bool) -> None:
        self.code, self.values, self.are_large = code, values, are_large
        self.named: dict[str, BufferInfo] = {}
        self.mask: Value | None = None  # the lanes that vector reads and writes may touch
        self.preheader: tuple[LexicalScope, frozenset[str]] | None = None  # of this loop, and what the loop writes
        # For each buffer: a version of it, and the vectors that were last stored to make that.
        self._recent: dict[str, tuple[int, list[_StoredVector]]] = {}

    def address(self, name: str, index: Expr) -> Address:
        return self.address_of_terms(name, *index_terms(index))

    def address_of_terms(self, name: str, terms: Terms, constant: int) -> Address:
        """The pointer moves once for each loop, and the constant is left for the addressing mode."""
        buffer, values = self.named[name], self.values
        base = buffer.start
        for _, parts in groupby(values.scaled(terms.items(), values.wide), lambda value: value.scope.depth):
            base = self.code.offset(base, buffer.element, values.total(list(parts)))
        known = [(alignment(atom), factor * buffer.type.bytes) for atom, factor in terms.items()]
        modulus = math.gcd(buffer.alignment, *[step * scale for (step, _), scale in known])
        return Address(buffer, base, 0, modulus, sum(rest * scale for (_, rest), scale in known)).plus(constant)

    def pointer(self, place: Address) -> Value:
        return self.code.offset(place.base, place.buffer.element, place.offset)

    def read(self, place: Address, lanes: int = 0, mask: Value | None = None, otherwise: Value | None = None) -> Value:
        code, buffer, pointer = self.code, place.buffer, self.pointer(place)
        type_ = shaped(buffer.element, lanes)
        if not mask and lanes and (forwarded := self._forwarded(place, lanes)):
            return forwarded
        if not mask and (skipped := self._misalignment(place, lanes)):
            # Neighbouring loads share these registers, and an unaligned load costs as much as two.
            width = code.machine.vector_bytes // buffer.type.bytes
            lines = [self.read(place.plus(at - skipped), width) for at in range(0, lanes + width, width)]
            window = range(skipped, skipped + width)
            return vectors.concatenate(code, [vectors.shuffle(code, a, b, window) for a, b in pairwise(lines)])
        if not mask and not buffer.is_padded and partial_loads.overreads(code, buffer.type, lanes):
            tag = code.tag(buffer.name)
            return partial_loads.load_exactly(code, pointer, buffer.element, lanes, buffer.type.bytes, tag)
        if lanes and mask and (pieces := self._masked_registers(place, mask)):
            rests = [otherwise and vectors.part(code, otherwise, at, own.lanes) for at, own in pieces]
            parts = [self.read(place.plus(at), own.lanes, own, rests[n]) for n, (at, own) in enumerate(pieces)]
            return vectors.part(code, vectors.concatenate(code, parts), 0, lanes)
        if lanes and mask:
            name = f"@llvm.masked.load.{suffix(buffer.element, lanes)}.p0"
            code.declare(name, f"declare {type_} {name}(ptr, {mask.type}, {type_})")
            rest = otherwise or Value("zeroinitializer", buffer.element, lanes)
            instruction = f"call {type_} {name}(ptr align {place.alignment} {pointer.name}, {mask}, {rest})"
        else:
            instruction = f"load {type_}, {pointer}, align {place.alignment}"
        key, shared = f"{instruction} {self.values.version(buffer.name)}", code.scope.function.shared
        if key not in shared or not shared[key].scope.is_open:
            scope = code.scope if mask else self._earliest_scope(buffer.name, pointer)
            shared[key] = code.fresh(buffer.element, lanes, scope)
            scope.lines.append(f"{shared[key].name} = {instruction}, {code.tag(buffer.name)}")
        return shared[key]

    def _masked_registers(self, place: Address, mask: Value) -> list[tuple[int, Value]]:
        """Gives the first lane and the mask of each register, if the access must be cut or padded to those."""
        code, width = self.code, self.code.machine.vector_bytes // place.buffer.type.bytes
        if not code.machine.masks_one_register or mask.lanes == width:
            return []
        picks = [min(lane, mask.lanes) for lane in range(mask.lanes + width)]
        sources = mask, Value("zeroinitializer", "i1", mask.lanes)
        return [(at, vectors.as_asked(code, sources, picks[at : at + width])) for at in range(0, mask.lanes, width)]

    def _earliest_scope(self, name: str, pointer: Value) -> LexicalScope:
        """A load that each iteration surely makes, of one unchanging element, is made before the loop."""
        if self.preheader:
            scope, written = self.preheader
            is_certain = self.code.scope.depth == scope.depth + 1 and self.code.scope.floor is scope.floor
            if is_certain and name not in written and pointer.scope.depth <= scope.depth:
                return scope
        return self.code.scope

    def _forwarded(self, place: Address, lanes: int) -> Value | None:
        """Shuffles the vectors that were just stored there. A load that spans two would wait for both to land."""
        version, stored = self._recent.get(place.buffer.name, (0, []))
        if place.base is not place.buffer.start or version != self.values.version(place.buffer.name):
            return None
        picks: list[tuple[Value, int]] = []
        for at in range(place.offset, place.offset + lanes):
            found = next((each for each in reversed(stored) if 0 <= at - each.offset < each.value.lanes), None)
            if found is None or not found.scope.is_open:
                return None
            picks.append((found.value, at - found.offset))
        first, *others = sources = list(dict.fromkeys(value for value, _ in picks))
        if len(sources) > 2 or any(value.lanes != first.lanes for value in others):
            return None
        numbers = [sources.index(value) * first.lanes + lane for value, lane in picks]
        return vectors.shuffle(self.code, first, others[0] if others else None, numbers)

    def note_stored(self, before: Mapping[str, int], written: Sequence[tuple[Address, Value]]) -> None:
        """Remembers the vectors that one statement has stored. `before` has the versions of its buffers until then."""
        for name, earlier in before.items():
            version, stored = self._recent.pop(name, (0, []))
            own = [(place, value) for place, value in written if place.buffer.name == name]
            is_known = all(place.base is place.buffer.start and value.lanes for place, value in own)
            if own and is_known and self.named[name].is_padded and not (self.mask or self.code.machine.realign):
                stored = stored if version == earlier else []
                stored += [_StoredVector(place.offset, value, self.code.scope) for place, value in own]
                self._recent[name] = self.values.version(name), stored[-_MOST_REMEMBERED:]

    def _misalignment(self, place: Address, lanes: int) -> int:
        """Gives the known offset into a register, in elements, where whole aligned ones are better shifted."""
        register, type_ = self.code.machine.vector_bytes, place.buffer.type
        if not self.code.machine.realign or not lanes or type_.is_float or type_.bytes == 8:
            return 0
        is_known = place.modulus % register == 0 and lanes * type_.bytes % register == 0
        return place.remainder % register // type_.bytes if is_known else 0

    def write(self, place: Address, value: Value) -> None:
        code = self.code
        if not (value.lanes and self.mask):
            code.line(f"store {value}, {self.pointer(place)}, align {place.alignment}, {code.tag(place.buffer.name)}")
        elif pieces := self._masked_registers(place, self.mask):
            for at, mask in pieces:
                self._write_masked(place.plus(at), vectors.part(code, value, at, mask.lanes), mask)
        else:
            self._write_masked(place, value, self.mask)

    def _write_masked(self, place: Address, value: Value, mask: Value) -> None:
        code, pointer, tag = self.code, self.pointer(place), self.code.tag(place.buffer.name)
        name = f"@llvm.masked.store.{suffix(value.element, value.lanes)}.p0"
        if code.machine.narrows_masked_stores and place.buffer.type.bytes * value.lanes <= 32:
            mask = self._hidden(mask)
        code.declare(name, f"declare void {name}({value.type}, ptr, {mask.type})")
        code.line(f"call void {name}({value}, ptr align {place.alignment} {pointer.name}, {mask}), {tag}")

    def _hidden(self, mask: Value) -> Value:
        """Hides a mask from LLVM, which writes a truncating store's lane at full width if it sees only one."""
        code = self.code
        ones = code.convert("trunc", code.opaque(Value("-1", "i32")), f"i{mask.lanes}")
        return code.binary("and", mask, vectors.bitcast(code, ones, "i1", mask.lanes))
