"""Vector loads, by how the index moves across the lanes. None reads outside the elements that its statement needs,
or the gaps between them, unless the buffer is padded."""

from __future__ import annotations

from collections.abc import Iterable

from farm.compiler.analysis.lanes import at_lane, clamped_ramp, lane_pattern, lane_stride, periodic_ramps
from farm.compiler.codegen import vectors
from farm.compiler.codegen.builder import Value, int32
from farm.compiler.codegen.memory import strides
from farm.compiler.codegen.memory.buffers import PADDING_BYTES, Address, Buffers, index_terms
from farm.compiler.codegen.memory.edges import load_clamped
from farm.compiler.codegen.memory.gathers import Gathers
from farm.compiler.codegen.spelling import stored
from farm.compiler.ir import arith
from farm.compiler.ir.expr import Expr, Op, const
from farm.compiler.ir.stmt import Fetch
from farm.compiler.ir.types import U64
from farm.compiler.ir.walk import nodes


def _is_short(step: int, element_bytes: int, lanes: int) -> bool:
    """Tells whether loading the gaps too and shuffling beats loading each lane."""
    return step <= 4 or (step * element_bytes <= 16 and 2 * step <= lanes)


def _family(name: str, index: Expr) -> tuple[object, int]:
    """Gives what loads a constant distance apart have in common, and this one's constant."""
    terms, constant = index_terms(index)
    return (name, frozenset(terms.items())), constant


class Loads:
    def __init__(self, buffers: Buffers) -> None:
        self.buffers, self.code, self.values = buffers, buffers.code, buffers.values
        self.gathers = Gathers(buffers)
        self._neighbours: dict[object, set[int]] = {}
        self._strides: dict[Expr, int | None] = {}
        self._touched: dict[str, tuple[int, int]] = {}  # the first and last offset from each pointer

    def stride(self, index: Expr) -> int | None:
        if index not in self._strides:
            assert self.values.lane is not None
            self._strides[index] = lane_stride(index, self.values.lane)
        return self._strides[index]

    def survey(self, exprs: Iterable[Expr]) -> None:
        """Notes the loads that are all about to happen, so that neighbours can share their reads."""
        self._touched, self._neighbours, lane = {}, {}, self.values.lane
        if lane is None:
            return
        for e in nodes(exprs, lambda e: e.reads and lane.name in e.free):
            if e.op is not Op.LOAD or (step := self.stride(e.args[0])) == 1:
                continue
            family, own = _family(e.name, e.args[0])
            self._neighbours.setdefault(family, set()).add(own)
            if step is not None and step > 1 and not e.args[0].reads:
                place = self.buffers.address(e.name, at_lane(e.args[0], lane, 0))
                last = place.offset + step * (self.values.lanes_of(e) - 1)
                low, high = self._touched.get(place.base.name, (place.offset, last))
                self._touched[place.base.name] = min(low, place.offset), max(high, last)

    def load(self, e: Expr) -> Value:
        if lanes := self.values.lanes_of(e):
            raw = self._vector(e.name, e.args[0], lanes)
        else:
            place = self.buffers.address(e.name, e.args[0])
            # A scalar that is wider than the buffer's elements is several of them.
            count = e.type.bytes // place.buffer.type.bytes
            raw = vectors.bitcast(self.code, self.buffers.read(place, count if count > 1 else 0), stored(e.type), 0)
        zero = self.values.operations.constant_like(raw, "0")
        return self.code.binary("icmp ne", raw, zero) if e.type.is_bool else raw

    def prefetch(self, fetch: Fetch) -> None:
        code, element = self.code, fetch.element
        pointer = self.buffers.pointer(self.buffers.address(element.name, element.args[0]))
        if not fetch.box:
            code.perform("llvm.prefetch.p0", pointer, int32(0), int32(3), int32(1))
            return
        below, width, height = fetch.box
        stride, packed = arith.mul(arith.sub(below.args[0], element.args[0]), element.type.bytes), const(U64, 0)
        for field in (stride, width, height):
            packed = arith.either(arith.shl(packed, 16), arith.cast(U64, arith.clamp(field, 0, 0xFFFF)))
        code.perform(code.machine.box_prefetch, pointer, self.values.value(packed))

    def _vector(self, name: str, index: Expr, lanes: int) -> Value:
        buffers, code, lane = self.buffers, self.code, self.values.lane
        assert lane is not None
        size = buffers.named[name].type.bytes
        if (step := self.stride(index)) is not None:
            if _is_short(abs(step), size, lanes):
                return self._strided(buffers.address(name, at_lane(index, lane, 0)), step, lanes)
        elif clamped := clamped_ramp(index, lane):
            return load_clamped(buffers, name, clamped, lanes)
        elif (found := self._patterned(name, index, lane)) is not None:
            return found
        elif periodic := periodic_ramps(index, lane):
            starts, step = periodic
            counts = [len(range(turn, lanes, len(starts))) for turn in range(len(starts))]
            places = [buffers.address(name, start) for start in starts]
            return strides.interleave(code, list(map(self._strided, places, [step] * len(places), counts)), lanes)
        family, own = _family(name, index)
        return self.gathers.load(name, index, {offset - own for offset in self._neighbours.get(family, (own,))})

    def _patterned(self, name: str, index: Expr, lane: Expr) -> Value | None:
        if self.code.machine.realign or (pattern := lane_pattern(index, lane)) is None:
            return None
        first = self.buffers.address(name, at_lane(index, lane, 0))

        def read(offset: int, count: int) -> Value:
            return self.buffers.read(first.plus(offset), count)

        if max(pattern) - min(pattern) < len(pattern) and periodic_ramps(index, lane):
            return None
        return strides.patterned(self.code, read, first.buffer.element, pattern)

    def _strided(self, place: Address, step: int, lanes: int) -> Value:
        buffers, code = self.buffers, self.code
        if step == 1 or lanes == 1:
            return buffers.read(place, lanes, buffers.mask)
        if step == 0:
            return vectors.broadcast(code, buffers.read(place), lanes)
        if step < 0:
            forwards = self._strided(place.plus(step * (lanes - 1)), -step, lanes)
            return vectors.shuffle(code, forwards, None, range(lanes - 1, -1, -1))
        span, own = step * lanes, (place.offset, place.offset + step * (lanes - 1))
        low, high = self._touched.get(place.base.name, own)
        low, high = min(low, own[0]), max(high, own[1])
        if place.buffer.is_padded:
            high += PADDING_BYTES // place.buffer.type.bytes
        start = min(place.offset - (place.offset - low) % step, high + 1 - span)
        if start >= low:
            skipped = place.offset - start

            def read(offset: int, count: int) -> Value:
                return buffers.read(place.plus(offset - skipped), count)

            return strides.channel(code, read, place.buffer.element, lanes, step, skipped)
        if lanes < step:
            return vectors.assemble(code, [buffers.read(place.plus(at)) for at in range(0, span, step)])
        # The last piece is moved back, to end at the last element.
        last = span - lanes
        parts = [buffers.read(place.plus(min(at, last - step + 1)), lanes) for at in range(0, span, lanes)]
        return strides.pick(code, parts, [at if at < last else at + step - 1 for at in range(0, span, step)])
